//! Attention: one launch for a single token in a short context, and tiles otherwise.

use std::ops::Range;

use super::launch::{Context, Launch, Resource, Scratch};
use crate::backend::gpu::sizes::{memory_pieces, padded_head};
use crate::program::op::{Attend, Memory, Rotate, Rotation, Round, Rounding};

/// The longest head whose tiles fit every device's workgroup memory.
pub(crate) const LARGEST_HEAD: usize = 576;
/// The most queries in a tile.
const MOST_ROWS: usize = 128;
/// The most columns of keys or values that cooperative matrices take at once.
const CHUNK: usize = 128;
/// A single token's positions are shared out in runs of about this many or more, among about so many workgroups.
const RUN: usize = 256;
const WORKGROUPS: usize = 512;
/// A batch's runs are longer and fewer, since each leaves results for every token.
const BATCH_RUN: usize = 1024;
const MOST_BATCH_RUNS: usize = 4;
/// From this many positions on, a single token reads each key once for all the heads that share it.
pub(in crate::backend::gpu) const LONG_CONTEXT: usize = 2048;

/// How the subgroups of `attend_matrices.wgsl` share out a tile.
#[derive(Clone, Copy)]
struct Grid {
    row_groups: usize,
    column_groups: usize,
    /// Cooperative matrices of queries in each subgroup.
    down: usize,
    /// Positions that are taken together.
    block: usize,
}

const fn grid(row_groups: usize, column_groups: usize, down: usize, block: usize) -> Grid {
    Grid { row_groups, column_groups, down, block }
}

impl Grid {
    fn subgroups(self) -> usize {
        self.row_groups * self.column_groups
    }

    fn rows(self, side: usize) -> usize {
        self.row_groups * self.down * side
    }

    fn chunk(self, side: usize, padded: usize) -> usize {
        padded.next_multiple_of(self.column_groups * side).min(CHUNK)
    }
}

/// The best first. A wider head has more sums, so more subgroups share a query.
const NARROW_GRIDS: &[Grid] = &[grid(4, 1, 1, 64), grid(4, 1, 1, 32)];
const WIDE_GRIDS: &[Grid] = &[grid(4, 2, 1, 64), grid(4, 2, 1, 32)];
const WIDEST_GRIDS: &[Grid] = &[grid(2, 4, 1, 64), grid(1, 4, 1, 64)];
const FEW_QUERIES_GRIDS: &[Grid] = &[grid(1, 4, 1, 64), grid(1, 2, 1, 32)];

impl Context<'_> {
    pub(super) fn attend(&self, op: &Attend) -> Vec<Launch> {
        let pieces = memory_pieces(Memory::Cache(op.shape), self.traits).into_iter().enumerate();
        let mut launches: Vec<_> = pieces.flat_map(|(piece, (own, _))| self.attend_piece(op, piece, own)).collect();
        if let Some(partials) = self.partials(op) {
            let bands = if self.batch.tokens == 1 { 8 } else { 1 };
            let join = self.attending("attend_join", op).with([("FIRST_KV", 0), ("BANDS", bands)]);
            let join = join.reads("partials", partials).writes("mixed", self.buffer(op.output));
            launches.push(join.by_threads(bands * op.output.width, self.batch.tokens));
        }
        launches
    }

    /// The most positions that a token of the batch sees.
    fn seen(&self, op: &Attend) -> usize {
        (self.batch.position + self.batch.tokens).min(op.window.unwrap_or(usize::MAX))
    }

    /// Into how many runs the positions are cut, so that a long context has workgroups enough to fill a large GPU.
    fn runs(&self, op: &Attend) -> usize {
        match self.batch.tokens {
            1 => self.seen(op).div_ceil(RUN).min((WORKGROUPS / op.shape.kv_heads).clamp(16, 128)),
            _ => (self.seen(op) / BATCH_RUN).clamp(1, MOST_BATCH_RUNS),
        }
    }

    fn partials(&self, op: &Attend) -> Option<Resource> {
        let runs = self.runs(op);
        let words = self.batch.tokens * op.shape.heads * runs * (op.shape.size + 2);
        (runs > 1).then_some(Resource::Scratch(Scratch::Partials, words))
    }

    /// Attention to one buffer of the cache, which has the key/value heads `own`.
    fn attend_piece(&self, op: &Attend, piece: usize, own: Range<usize>) -> Vec<Launch> {
        let tokens = self.batch.tokens;
        let shared_by = op.shape.heads / op.shape.kv_heads;
        let own_heads = own.len() * shared_by;
        let queries = tokens * shared_by;
        let padded = padded_head(op.shape);
        let runs = self.runs(op);
        let cache = Resource::Memory { number: op.memory, piece };
        let launch = |name| self.attending(name, op).with([("FIRST_KV", own.start), ("KV_COUNT", own.len())]);
        let storing = |name| {
            let launch = launch(name).reads("keys", self.buffer(op.keys)).reads("values", self.buffer(op.values));
            launch.writes("cache", cache)
        };
        // A product with the keys, and one with the values.
        let terms = [2, own_heads, op.shape.size, tokens, self.seen(op)];
        let mixing = |launch: Launch| {
            launch.writes("partials", self.partials(op)).writes("mixed", self.buffer(op.output)).summing(terms)
        };

        let grid = self.grid(padded, queries);
        if tokens == 1 && (grid.is_none() || shared_by == 1 || self.seen(op) < LONG_CONTEXT) {
            let span = (padded / 8).next_power_of_two().min(self.traits.team);
            let unroll = if self.traits.team < 32 { 1 } else { 4 };
            let one = storing("attend_one").with([("SPAN", span), ("UNROLL", unroll)]);
            return vec![mixing(one).over([own_heads, runs, 1])];
        }
        let ready = Resource::Scratch(Scratch::Bulk, own.len() * queries.next_multiple_of(MOST_ROWS) * padded / 2);
        let store = storing("store").writes("ready", ready).by_teams(own_heads + own.len(), tokens);
        let reading = |name| mixing(launch(name).reads("ready", ready).reads("cache", cache));
        let tiles = match grid.zip(self.traits.cooperative) {
            Some((grid, (side, lanes))) => {
                let rows = grid.rows(side);
                reading("attend_matrices")
                    .cooperative(self.traits)
                    .threads(grid.subgroups() * lanes)
                    .with([("ROWS", rows), ("BLOCK", grid.block), ("CHUNK", grid.chunk(side, padded))])
                    .with([("ROW_GROUPS", grid.row_groups), ("HOLDS_QUERIES", usize::from(padded <= CHUNK))])
                    .over([own.len(), queries.div_ceil(rows), runs])
                    .sliced_along(1)
            }
            None => {
                let (rows, block, threads) = self.plain_tile(padded);
                let tiles = reading("attend_tiles").threads(threads).with([("ROWS", rows), ("BLOCK", block)]);
                tiles.over([own_heads, tokens.div_ceil(rows), runs]).sliced_along(0)
            }
        };
        vec![store, tiles]
    }

    /// The best grid for this many `queries` of a key/value head, if the device has cooperative matrices and one fits.
    fn grid(&self, padded: usize, queries: usize) -> Option<Grid> {
        let (side, lanes) = self.traits.cooperative?;
        let grids = match padded {
            _ if queries <= side => FEW_QUERIES_GRIDS,
            _ if queries <= 2 * side => WIDEST_GRIDS,
            ..=128 => NARROW_GRIDS,
            129..=256 => WIDE_GRIDS,
            _ => WIDEST_GRIDS,
        };
        grids.iter().copied().find(|grid| {
            // The threads of a query lie within a team, and each takes at least four scores.
            let parts = grid.subgroups() * lanes / grid.rows(side);
            let bytes = 2 * grid.block * (grid.chunk(side, padded) + 8) + 6 * grid.rows(side) * (grid.block + 8) + 16;
            (1..=self.traits.team.min(grid.block / 4)).contains(&parts) && bytes <= self.traits.workgroup_memory
        })
    }

    /// The tokens, positions and threads of the largest tile of `attend_tiles.wgsl` that fits the workgroup's memory.
    fn plain_tile(&self, padded: usize) -> (usize, usize, usize) {
        let fits = |&(rows, block, _): &(usize, usize, usize)| {
            2 * block * (padded + 8) + 2 * rows * (block + 8) <= self.traits.workgroup_memory
        };
        [(32, 64, 128), (32, 32, 128)].into_iter().find(fits).unwrap_or((16, 16, 32))
    }

    /// Gives `launch` what decides which keys a token sees, and what is done to their scores.
    pub(super) fn masking(&self, launch: Launch, op: &Attend) -> Launch {
        launch
            .optional("WINDOW", op.window)
            .optional("CHUNKED", op.is_chunked.then_some(1))
            .optional("BIDIRECTIONAL", op.is_bidirectional.then_some(1))
            .optional("BIASES_AT", self.at(op.distance_bias))
            .optional("FARTHEST", op.distance_bias.map(|_| Attend::FARTHEST))
            .real("CAP", op.cap)
            .optional("SINKS_AT", self.at(op.sinks))
    }

    fn attending(&self, name: &'static str, op: &Attend) -> Launch {
        let [query_norm, key_norm] = op.norms.map(|norm| self.at(norm.map(|norm| norm.weight)));
        let mut launch = self
            .masking(self.launch(name), op)
            .with([("HEADS", op.shape.heads), ("KV_HEADS", op.shape.kv_heads), ("SIZE", op.shape.size)])
            .with([("QUADS", padded_head(op.shape) / 8), ("GATED", usize::from(op.gated)), ("MOST_ROWS", MOST_ROWS)])
            .optional("ROTATED_KEYS", op.has_rotated_keys.then_some(1))
            .optional("QUERY_NORM_AT", query_norm)
            .optional("KEY_NORM_AT", key_norm)
            .real("EPSILON", op.norms[0].or(op.norms[1]).map(|norm| norm.epsilon))
            .real("SCALE", op.scale)
            .reads("queries", self.buffer(op.queries));
        if let Some(rotation) = op.rotation {
            launch = self.rotating(launch, rotation);
        }
        launch.args.cells = op.shape.cells as u32;
        launch.args.splits = self.runs(op) as u32;
        launch
    }

    pub(super) fn rotate(&self, op: &Rotate) -> Launch {
        let heads = op.values.width / op.head_size;
        self.rotating(self.launch("rotate"), op.rotation)
            .with([("HEADS", heads), ("SIZE", op.head_size), ("OFFSET", op.offset), ("UNDOES", usize::from(op.undoes))])
            .with([("LAG", op.lag)])
            .writes("out", self.buffer(op.values))
            .by_threads(heads * op.rotation.rates.len / 2, self.batch.tokens)
    }

    pub(super) fn round(&self, op: &Round) -> Launch {
        let run = op.run().max(Rounding::BLOCK);
        let kind = match op.rounding {
            Rounding::Bf16 => ("BF16", 1),
            Rounding::Bytes => ("BYTES", 1),
            Rounding::Signed(levels) => ("SIGNED", levels),
            Rounding::Offset(levels) => ("OFFSET", levels),
            Rounding::Tabled => ("TABLED", 1),
        };
        self.launch("round")
            .threads(Rounding::BLOCK)
            .with([kind, ("WIDTH", op.values.width), ("RUN", run), ("ROTATES", usize::from(op.rotation.is_some()))])
            .real("NORMALISER", (run as f32).sqrt().recip())
            .writes("out", self.buffer(op.values))
            .over([op.values.width.div_ceil(run), self.batch.tokens, 1])
    }

    /// Gives `launch` what `turn.wgsl` needs.
    pub(super) fn rotating(&self, launch: Launch, rotation: Rotation) -> Launch {
        launch
            .with([("PAIRS", rotation.rates.len / 2), ("ADJACENT", usize::from(rotation.adjacent))])
            .optional("TURNS_AT", self.at(rotation.rates))
            .real("MAGNITUDE", rotation.magnitude)
    }
}
