//! Attention: one launch for a single token, and tiles for a batch.

use super::launch::{Context, Launch, Resource, Scratch};
use crate::backend::gpu::sizes::{memory_pieces, padded_head};
use crate::program::op::{Attend, Heads, Memory, Rotate, Rotation, Round, Rounding};

/// The longest head whose tiles fit every device's workgroup memory.
pub(crate) const LARGEST_HEAD: usize = 576;
/// A single token's positions are shared out in runs of at least this many, and at most so many runs.
const RUN: usize = 256;
const MOST_RUNS: usize = 32;
/// The tokens, positions and threads of the tile for the widest heads. It has no cooperative matrices.
const SMALLEST_TILE: (usize, usize, usize) = (16, 16, 32);

impl Context<'_> {
    pub(super) fn attend(&self, op: &Attend) -> Vec<Launch> {
        let Heads { heads, kv_heads, size, .. } = op.shape;
        let tokens = self.batch.tokens;
        let padded = padded_head(op.shape);
        let seen = (self.batch.position + 1).min(op.window.unwrap_or(usize::MAX));
        let runs = seen.div_ceil(RUN).min(MOST_RUNS);
        let partials = (runs > 1).then_some(Resource::Scratch(Scratch::Bulk, heads * runs * (size + 2)));
        let ready = Resource::Scratch(Scratch::Bulk, tokens * heads * padded / 2);
        let most_seen = (self.batch.position + tokens).min(op.window.unwrap_or(usize::MAX));
        let mut launches = Vec::new();
        for (piece, (own, _)) in memory_pieces(Memory::Cache(op.shape), self.traits).into_iter().enumerate() {
            let cache = Resource::Memory { number: op.memory, piece };
            let own_heads = own.len() * heads / kv_heads;
            let launch = |name| self.attending(name, op, runs).with([("FIRST_KV", own.start), ("KV_COUNT", own.len())]);
            let storing = |name| {
                let launch = launch(name).reads("keys", self.buffer(op.keys)).reads("values", self.buffer(op.values));
                launch.writes("cache", cache)
            };
            // A product with the keys, and one with the values.
            let terms = [2, own_heads, size, tokens, most_seen];
            if tokens == 1 {
                let span = (padded / 8).next_power_of_two().min(self.traits.team);
                let one =
                    storing("attend_one").with([("SPAN", span), ("UNROLL", if self.traits.team < 32 { 1 } else { 4 })]);
                let one = one.writes("partials", partials).writes("mixed", self.buffer(op.output));
                launches.push(one.over([own_heads, runs, 1]).summing(terms));
            } else {
                launches.push(storing("store").writes("ready", ready).by_teams(own_heads + own.len(), tokens));
                let (tiles, (rows, block, threads)) = match self.attention_tile(padded) {
                    Some(tile) => (launch("attend_tiles").cooperative(self.traits), tile),
                    None => (launch("attend_tiles"), SMALLEST_TILE),
                };
                let tiles = tiles.threads(threads).with([("ROWS", rows), ("BLOCK", block)]);
                let tiles = tiles.reads("ready", ready).reads("cache", cache).writes("mixed", self.buffer(op.output));
                launches.push(tiles.over([own_heads, tokens.div_ceil(rows), 1]).summing(terms).sliced_along(0));
            }
        }
        if tokens == 1 && runs > 1 {
            let join = self.attending("attend_join", op, runs).with([("FIRST_KV", 0)]).reads("partials", partials);
            launches.push(join.writes("mixed", self.buffer(op.output)).over([heads, 1, 1]));
        }
        launches
    }

    /// The tokens, positions and threads of the largest tile that fits the workgroup's memory.
    fn attention_tile(&self, padded: usize) -> Option<(usize, usize, usize)> {
        let (side, lanes) = self.traits.cooperative.unwrap_or((8, 32));
        let bytes = |rows: usize, block: usize| 2 * rows.max(block) * (padded + 8) + rows * (6 * block + 32) + 4;
        // Each thread needs at least one run of eight scores.
        let fits = |&(warps, block): &(usize, usize)| {
            bytes(warps * side, block) <= self.traits.workgroup_memory && block >= 8 * lanes / side
        };
        let (warps, block) = [(4, 64), (4, 32), (2, 32)].into_iter().find(fits)?;
        Some((warps * side, block, warps * lanes))
    }

    fn attending(&self, name: &'static str, op: &Attend, runs: usize) -> Launch {
        let [query_norm, key_norm] = op.norms.map(|norm| self.at(norm.map(|norm| norm.weight)));
        let mut launch = self
            .launch(name)
            .with([("HEADS", op.shape.heads), ("KV_HEADS", op.shape.kv_heads), ("SIZE", op.shape.size)])
            .with([("QUADS", padded_head(op.shape) / 8), ("GATED", usize::from(op.gated))])
            .optional("WINDOW", op.window)
            .optional("ROTATED_KEYS", op.has_rotated_keys.then_some(1))
            .optional("CHUNKED", op.is_chunked.then_some(1))
            .optional("BIDIRECTIONAL", op.is_bidirectional.then_some(1))
            .optional("BIASES_AT", self.at(op.distance_bias))
            .optional("FARTHEST", op.distance_bias.map(|_| Attend::FARTHEST))
            .real("CAP", op.cap)
            .optional("SINKS_AT", self.at(op.sinks))
            .optional("QUERY_NORM_AT", query_norm)
            .optional("KEY_NORM_AT", key_norm)
            .real("EPSILON", op.norms[0].or(op.norms[1]).map(|norm| norm.epsilon))
            .real("SCALE", op.scale)
            .reads("queries", self.buffer(op.queries));
        if let Some(rotation) = op.rotation {
            launch = self.rotating(launch, rotation);
        }
        launch.args.cells = op.shape.cells as u32;
        launch.args.splits = runs as u32;
        launch
    }

    pub(super) fn rotate(&self, op: &Rotate) -> Launch {
        let heads = op.values.width / op.head_size;
        self.rotating(self.launch("rotate"), op.rotation)
            .with([("HEADS", heads), ("SIZE", op.head_size), ("OFFSET", op.offset), ("UNDOES", usize::from(op.undoes))])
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
