//! Matrix products: one vector at a time for a few tokens, and in tiles for many.

use std::ops::Range;

use ggufkit_gguf::TensorType;
use ggufkit_quant::internal::RowLayout;

use super::launch::{Context, Launch, Part, Resource, Scratch};
use crate::backend::gpu::range::WeightRange;
use crate::backend::gpu::sizes::{matrix_pieces, table_of};
use crate::program::Value;
use crate::program::op::{Combine, Project, Routing, ScaleGradient};
use crate::program::tensors::Matrix;

/// Up to this many tokens, reading the weights once for each costs less than a tile.
const FEW_TOKENS: usize = 4;
/// F32 matrices of up to this many rows, such as routers, are never rounded to f16.
const FEW_ROWS: usize = 512;
/// The results of a product that is small, and the rows of one that is tall.
const SMALL_PRODUCT: usize = 4096;
const MANY_ROWS: usize = 1 << 15;
/// Quantized weights that a thread unpacks together.
const UNIT: usize = 32;
/// Units of input that a workgroup holds at once: 16 KiB of values.
const SEGMENT: usize = 512;
/// Columns of a tile.
const DEPTH: usize = 64;
const FEWEST_TILE_TOKENS: usize = 32;
const WEIGHTS: [&str; Project::MOST_OUTPUTS] = ["weights0", "weights1", "weights2", "weights3"];
const OUTPUTS: [&str; Project::MOST_OUTPUTS] = ["out0", "out1", "out2", "out3"];

/// Whether this many tokens go through `matrix` in tiles, for which its weights are rounded to f16.
pub(crate) fn takes_tiles(matrix: &Matrix, tokens: usize, exact: bool) -> bool {
    let has_few_tokens = tokens <= FEW_TOKENS && (matrix.ty.block_len() == 1 || !exact);
    let is_small_f32 = matrix.ty == TensorType::F32 && matrix.rows <= FEW_ROWS && matrix.experts == 1;
    !has_few_tokens && !is_small_f32
}

/// The results that one workgroup makes.
struct Tile {
    rows: usize,
    tokens: usize,
    threads: usize,
    /// How many subgroups lie along its rows.
    row_warps: usize,
}

/// One buffer of one of an operation's matrices.
struct Piece<'p> {
    matrix: &'p Matrix,
    out: Value,
    resource: Resource,
    rows: Range<usize>,
    /// Whether it takes the vector kernel.
    by_vectors: bool,
}

impl Piece<'_> {
    fn is_float(&self) -> bool {
        self.matrix.ty.block_len() == 1
    }

    fn is_whole(&self) -> bool {
        self.rows.len() == self.matrix.rows
    }
}

impl Context<'_> {
    pub(super) fn project(&self, op: &Project) -> Vec<Launch> {
        let mut pieces = Vec::new();
        for (index, (matrix, out)) in op.outputs.iter().enumerate() {
            let by_vectors = !takes_tiles(matrix, self.batch.tokens, self.exact);
            for (piece, (rows, _)) in matrix_pieces(matrix, self.traits).into_iter().enumerate() {
                pieces.push(Piece {
                    matrix,
                    out: *out,
                    resource: Resource::Weights { matrix: index, piece },
                    rows,
                    by_vectors,
                });
            }
        }
        if let (Some(combine), [piece]) = (&op.combine, &pieces[..])
            && piece.by_vectors
            && piece.matrix.bias.is_none()
            && op.columns().is_multiple_of(UNIT)
        {
            return vec![self.joining_vector(op, piece, combine)];
        }
        let mut launches = if pieces.iter().all(|piece| piece.by_vectors) { Vec::new() } else { self.prepare(op) };
        let alike = |a: &Piece, b: &Piece| {
            a.is_whole() && b.is_whole() && (a.by_vectors, a.is_float()) == (b.by_vectors, b.is_float())
        };
        let mut activate = op.activate();
        for together in pieces.chunk_by(alike) {
            launches.push(match together[0].by_vectors {
                true => self.vector(op, together, together.len() == pieces.len() && activate.take().is_some()),
                false => self.tiles(op, together),
            });
        }
        launches.extend(activate.map(|activate| self.activate(&activate)));
        launches.extend(op.combine.map(|combine| self.combine(&combine)));
        launches
    }

    /// A launch that reads the operation's input under its norm, and takes so many vectors as one.
    fn reading(&self, name: &'static str, op: &Project, joined: usize) -> Launch {
        let start = op.start_of(0);
        self.launch(name)
            .with([("COLUMNS", joined * op.columns())])
            .with([("INPUT_START", start), ("INPUT_STEP", op.start_of(joined) - start)])
            .optional("NORM_AT", self.at(op.norm.map(|norm| norm.weight)))
            .real("EPSILON", op.norm.map(|norm| norm.epsilon))
            .input(self, op.input)
    }

    /// Adds `pieces` to a launch whose workgroups take `rows` rows, and counts those workgroups.
    fn multiplying(&self, mut launch: Launch, op: &Project, pieces: &[Piece], rows: usize) -> (Launch, usize) {
        let mut workgroups = 0;
        for (piece, (weights, out)) in pieces.iter().zip(WEIGHTS.into_iter().zip(OUTPUTS)) {
            let matrix = piece.matrix;
            let layout = RowLayout { ty: piece.matrix.ty, columns: op.columns() };
            launch.kernel.parts.push(Part {
                format: matrix.ty,
                table_words: table_of(matrix.ty).len() / 4,
                planes: layout.starts().collect(),
                row_bytes: layout.bytes(),
                rows: piece.rows.len(),
                first_row: piece.rows.start,
                out_rows: matrix.rows,
                bias_at: self.at(matrix.bias).map(|start| start + matrix.first + piece.rows.start),
                bias_stride: matrix.stride,
                scale_at: self.at(matrix.scale),
                first_workgroup: workgroups,
                range: WeightRange::default(),
            });
            workgroups += piece.rows.len().div_ceil(rows);
            launch = launch.reads(weights, piece.resource).writes(out, self.buffer(piece.out));
        }
        let all_rows = pieces.iter().map(|piece| piece.rows.len()).sum();
        let launch = launch.summing([all_rows, op.columns(), self.batch.tokens, Routing::results(op.routing)]);
        (launch.with([("FLOATS", usize::from(pieces[0].is_float()))]).routing(op.routing).finish(op.finish), workgroups)
    }

    /// Gives a vector kernel its `pieces`, and counts the workgroups of one vector.
    fn by_rows(&self, launch: Launch, op: &Project, pieces: &[Piece]) -> (Launch, usize) {
        // A small product needs many workgroups to fill a GPU. An output head has so many rows that preparing the input
        // less often pays.
        let all_rows: usize = pieces.iter().map(|piece| piece.rows.len()).sum();
        let rows = match all_rows * Routing::results(op.routing) * self.batch.tokens {
            ..=SMALL_PRODUCT if self.traits.team == 32 => 1,
            _ if op.activation.is_none() && pieces[0].rows.len() >= MANY_ROWS => 4,
            _ => 2,
        };
        // Steps whose weights are asked for together. Small teams mean a device with few registers.
        let unroll = if self.traits.team < 32 { 1 } else { 4 / rows };
        let per_workgroup = launch.kernel.threads / self.traits.team * rows;
        let launch = launch.with([("ROWS", rows), ("UNROLL", unroll), ("SEGMENT", SEGMENT)]);
        self.multiplying(launch, op, pieces, per_workgroup)
    }

    /// If it `fuses`, the kernel applies the activation too.
    fn vector(&self, op: &Project, pieces: &[Piece], fuses: bool) -> Launch {
        let launch = self
            .reading("vector", op, 1)
            .optional("FUSES", fuses.then_some(1))
            .activation(op.activation.filter(|_| fuses))
            .reads("routes", self.routes(op.routing));
        let (launch, workgroups) = self.by_rows(launch, op, pieces);
        let workgroups = if fuses { workgroups / pieces.len() } else { workgroups };
        launch.over([workgroups, Routing::results(op.routing), self.batch.tokens])
    }

    /// The products of all of a token's experts, and their sum.
    fn joining_vector(&self, op: &Project, piece: &Piece, combine: &Combine) -> Launch {
        let launch = self
            .reading("vector", op, combine.used())
            .with([("JOINED", combine.used()), ("WEIGHS", usize::from(combine.weighs))])
            .reads("routes", self.buffer(combine.routes))
            .reads("shared_outputs", combine.shared_output.map(|value| self.buffer(value)))
            .reads("shared_gates", combine.shared_gate.map(|value| self.buffer(value)));
        let as_one = Project { routing: None, finish: combine.finish, ..op.clone() };
        let piece = Piece { out: combine.output, rows: piece.rows.clone(), ..*piece };
        let (launch, workgroups) = self.by_rows(launch, &as_one, &[piece]);
        launch.over([workgroups, 1, self.batch.tokens])
    }

    pub(super) fn scale_gradient(&self, op: &ScaleGradient) -> Vec<Launch> {
        let matrix = &Matrix { scale: None, bias: None, ..op.matrix };
        let product = Project::plain(op.input, vec![(*matrix, op.sums)], op.routing);
        let of_piece = |(piece, (rows, _)): (usize, (Range<usize>, u64))| {
            let launch = self
                .launch("backward/scales")
                .with([("COLUMNS", matrix.columns), ("UNITS_OF_BLOCK", matrix.ty.block_len() / UNIT)])
                .reads("input", self.buffer(op.input))
                .reads("gradient", self.buffer(op.gradient))
                .reads("routes", self.routes(op.routing));
            let across = (matrix.columns / UNIT).div_ceil(launch.kernel.threads / self.traits.team);
            let piece = Piece {
                matrix,
                out: op.sums,
                resource: Resource::Weights { matrix: 0, piece },
                rows,
                by_vectors: true,
            };
            let (launch, down) = self.multiplying(launch, &product, &[piece], 2 * self.traits.team);
            launch.over([across, down, matrix.experts]).sliced_along(1)
        };
        matrix_pieces(matrix, self.traits).into_iter().enumerate().map(of_piece).collect()
    }

    /// The f16 inputs of tiles, their scales, and the routes of each expert.
    fn prepared(&self, op: &Project) -> (Resource, Resource, Option<Resource>) {
        let vectors = self.batch.tokens * Routing::inputs(op.routing);
        let experts = op.experts();
        let halves = Resource::Scratch(Scratch::Bulk, vectors * op.columns().next_multiple_of(DEPTH) / 2);
        let words = experts * (1 + self.batch.tokens) + self.most_tiles(op, FEWEST_TILE_TOKENS);
        let lists = Routing::list(op.routing).map(|_| Resource::Scratch(Scratch::Lists, words));
        (halves, Resource::Scratch(Scratch::Scales, vectors), lists)
    }

    fn prepare(&self, op: &Project) -> Vec<Launch> {
        let (halves, scales, lists) = self.prepared(op);
        let vectors = Routing::inputs(op.routing);
        let experts = op.experts();
        let prepare = self
            .reading("prepare", op, 1)
            .with([("QUADS", op.columns().next_multiple_of(DEPTH) / 8), ("VECTORS", vectors)])
            .writes("halves", halves)
            .writes("scales", scales);
        let list = lists.map(|lists| {
            let tokens = self.tile(op).tokens;
            let mut launch = self.launch("list").with([("EXPERTS", experts), ("TOKENS", tokens)]).routing(op.routing);
            launch.args.splits = self.most_tiles(op, tokens) as u32;
            launch.reads("routes", self.routes(op.routing)).writes("lists", lists).over([experts, 1, 1])
        });
        std::iter::once(prepare.over([vectors, self.batch.tokens, 1])).chain(list).collect()
    }

    /// The most tiles of this many `tokens` that the batch can fill. Each expert may leave one partly empty.
    fn most_tiles(&self, op: &Project, tokens: usize) -> usize {
        let experts = op.experts();
        let routes = self.batch.tokens * Routing::results(op.routing);
        (routes / tokens + experts.min(routes)).min(experts * self.batch.tokens.div_ceil(tokens))
    }

    fn tile(&self, op: &Project) -> Tile {
        let expected = self.batch.tokens * Routing::results(op.routing) / op.experts();
        let tile = |rows, tokens, threads, row_warps| Tile { rows, tokens, threads, row_warps };
        match self.traits.cooperative {
            Some((16, lanes)) if expected <= 32 => tile(128, 32, 4 * lanes, 4),
            Some((16, lanes)) if self.traits.workgroup_memory >= 48 << 10 && expected > 64 => {
                tile(128, 128, 8 * lanes, 4)
            }
            Some((_, lanes)) => tile(64, 64, 4 * lanes, 2),
            None => tile(64, if expected <= 32 { 32 } else { 64 }, 128, 1),
        }
    }

    fn tiles(&self, op: &Project, pieces: &[Piece]) -> Launch {
        let (halves, scales, lists) = self.prepared(op);
        let experts = op.experts();
        let Tile { rows, tokens, threads, row_warps } = self.tile(op);
        let launch = self
            .launch("tiles")
            .threads(threads)
            .cooperative(self.traits)
            .with([
                ("COLUMNS", op.columns()),
                ("QUADS", op.columns().next_multiple_of(DEPTH) / 8),
                ("EXPERTS", experts),
            ])
            .with([("ROWS", rows), ("TOKENS", tokens), ("ROW_WARPS", row_warps)])
            .reads("halves", halves)
            .reads("scales", scales)
            .reads("lists", lists);
        let (launch, workgroups) = self.multiplying(launch, op, pieces, rows);
        launch.over([self.most_tiles(op, tokens), workgroups, 1]).sliced_along(1)
    }
}
