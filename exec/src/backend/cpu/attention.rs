//! Attention, one block of positions at a time, with an online softmax.
//!
//! A task takes the query rows (a token's head) of some tokens that share one key/value head. For
//! each block it scores them, rescales their running sums to the new maximum and adds the block's
//! values. No buffer grows with the context.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use ggufkit_quant::internal::simd::{LANES, Line, Target, prefetch};
use ggufkit_quant::internal::{Cancel, F16, F32, Float, share};
use ggufkit_quant::{Isa, dispatch};
use ndarray::{ArrayViewMut2, Axis};

use super::cache::{BLOCK, Cache, Geometry};
use super::math::{exp, soft_cap};
use crate::program::op::Attend;

/// Query rows in a task: enough to reuse a block while it is in the first-level cache.
const TASK_ROWS: usize = 32;
/// Query rows whose sums share the registers.
const TILE: usize = 4;
const BLOCK_VECTORS: usize = BLOCK / LANES;
const LANE_NUMBERS: [f32; LANES] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];

/// As in [`Attend`].
pub(super) struct Scoring<'o> {
    pub scale: f32,
    pub window: Option<usize>,
    pub is_chunked: bool,
    /// The length of the sequence, if tokens see later ones.
    pub end: Option<usize>,
    pub distance_bias: Option<&'o [f32]>,
    pub cap: Option<f32>,
    pub sinks: Option<&'o [f32]>,
    pub cancel: &'o Cancel,
}

/// The lengths of a [`Scratch`].
#[derive(Default)]
pub(super) struct ScratchSize([usize; 3]);

impl ScratchSize {
    pub fn add(&mut self, geometry: &Geometry) {
        let rows = TASK_ROWS.next_multiple_of(geometry.group);
        let lens = [rows * geometry.head_size, rows, rows * geometry.value_vectors()];
        self.0 = std::array::from_fn(|index| self.0[index].max(lens[index]));
    }

    pub fn bytes(&self) -> usize {
        self.0[0] * size_of::<f32>() + self.0[1] * size_of::<Row>() + self.0[2] * size_of::<Line>()
    }

    pub fn allocate(&self) -> Scratch {
        let [queries, rows, sums] = self.0;
        Scratch {
            queries: Vec::with_capacity(queries),
            rows: Vec::with_capacity(rows),
            sums: Vec::with_capacity(sums),
            cap: None,
        }
    }
}

/// One thread's state for the rows of its task.
pub(super) struct Scratch {
    /// Times the attention scale.
    queries: Vec<f32>,
    rows: Vec<Row>,
    /// Values weighted by e^(score − highest).
    sums: Vec<Line>,
    cap: Option<f32>,
}

#[derive(Clone, Copy)]
struct Row {
    position: usize,
    /// It sees the positions from `hidden` up to `visible`.
    hidden: usize,
    visible: usize,
    highest: f32,
    /// The sum of its weights.
    total: f32,
}

pub(super) fn attend(
    isa: Isa,
    cache: &Cache,
    position: usize,
    scoring: &Scoring,
    queries: &[f32],
    out: &mut [f32],
    scratch: &mut [Scratch],
) {
    let geometry = &cache.geometry;
    let group_width = geometry.group * geometry.head_size;
    let width = geometry.kv_heads * group_width;
    let task_tokens = TASK_ROWS.div_ceil(geometry.group);
    let mut out = ArrayViewMut2::from_shape((queries.len() / width, width), out).expect("one output for each query");
    let tasks = out.axis_chunks_iter_mut(Axis(1), group_width).enumerate().flat_map(|(head, columns)| {
        let mut rest = Some(columns);
        let starts = (0..queries.len() / width).step_by(task_tokens);
        starts.filter_map(move |first| {
            let all = rest.take()?;
            let count = task_tokens.min(all.nrows());
            let (taken, left) = all.split_at(Axis(0), count);
            rest = Some(left);
            Some((head, first, taken))
        })
    });
    share(scratch, tasks, |scratch, (head, first, mut out)| {
        if scoring.cancel.is_set() {
            return;
        }
        let tokens = queries.chunks_exact(width).skip(first).take(out.nrows());
        let sinks = scoring.sinks.map(|sinks| &sinks[head * geometry.group..][..geometry.group]);
        scratch.start(
            geometry,
            position + first,
            scoring,
            sinks,
            tokens.map(|token| &token[head * group_width..][..group_width]),
        );
        let biases = scoring.distance_bias.map(|biases| &biases[head * geometry.group * Attend::DISTANCES..]);
        if geometry.exact {
            dispatch!(isa, simd => scratch.run::<_, F32>(simd, geometry, cache.head(head), biases));
        } else {
            dispatch!(isa, simd => scratch.run::<_, F16>(simd, geometry, cache.head(head), biases));
        }
        let outputs = out.rows_mut().into_iter().flat_map(|token| {
            token.into_slice().expect("a token's outputs are contiguous").chunks_exact_mut(geometry.head_size)
        });
        for (out, (row, sums)) in outputs.zip(scratch.rows.iter().zip(scratch.sums.chunks(geometry.value_vectors()))) {
            let inverse = row.total.recip();
            out.iter_mut().zip(bytemuck::cast_slice::<_, f32>(sums)).for_each(|(out, sum)| *out = sum * inverse);
        }
    });
}

impl Scratch {
    pub fn bytes(&self) -> usize {
        ScratchSize([self.queries.capacity(), self.rows.capacity(), self.sums.capacity()]).bytes()
    }

    fn start<'a>(
        &mut self,
        geometry: &Geometry,
        position: usize,
        scoring: &Scoring,
        sinks: Option<&[f32]>,
        tokens: impl Iterator<Item = &'a [f32]>,
    ) {
        self.queries.clear();
        self.rows.clear();
        self.cap = scoring.cap;
        for (position, heads) in (position..).zip(tokens) {
            self.queries.extend(heads.iter().map(|value| value * scoring.scale));
            let hidden = match scoring.window {
                Some(chunk) if scoring.is_chunked => position / chunk * chunk,
                Some(window) => (position + 1).saturating_sub(window),
                None => 0,
            };
            let visible = scoring.end.map_or(position + 1, |end| end.min(position + scoring.window.unwrap_or(end)));
            // A sink is a score without a value, so it is simply the first one seen.
            self.rows.extend((0..geometry.group).map(|head| match sinks {
                Some(sinks) => Row { position, hidden, visible, highest: sinks[head], total: 1.0 },
                None => Row { position, hidden, visible, highest: f32::MIN, total: 0.0 },
            }));
        }
        self.sums.clear();
        self.sums.resize(self.rows.len() * geometry.value_vectors(), Line::default());
    }

    #[inline(always)]
    fn run<S: Target, F: Float>(&mut self, simd: S, geometry: &Geometry, blocks: &[u8], biases: Option<&[f32]>) {
        let count = self.rows.len();
        let tiled = self.rows.len() / TILE * TILE;
        for start in (self.rows[0].hidden / BLOCK * BLOCK..self.rows[count - 1].visible).step_by(BLOCK) {
            let block = &blocks[geometry.block_of(start)];
            for first in (0..tiled).step_by(TILE) {
                if S::WIDE {
                    self.add_block::<S, F, TILE, BLOCK_VECTORS>(simd, geometry, block, biases, start, first);
                } else {
                    self.add_block::<S, F, TILE, 1>(simd, geometry, block, biases, start, first);
                }
            }
            for first in tiled..count {
                self.add_block::<S, F, 1, BLOCK_VECTORS>(simd, geometry, block, biases, start, first);
            }
        }
    }

    /// Adds the block of positions from `start` to the `T` rows from `first`, `V` vectors at a time.
    #[inline(always)]
    fn add_block<S: Target, F: Float, const T: usize, const V: usize>(
        &mut self,
        simd: S,
        geometry: &Geometry,
        block: &[u8],
        biases: Option<&[f32]>,
        start: usize,
        first: usize,
    ) {
        let head_size = geometry.head_size;
        let vectors = geometry.value_vectors();
        let rows = &mut self.rows[first..][..T];
        let depth = rows[T - 1].visible.saturating_sub(start).min(BLOCK);
        if depth == 0 {
            return;
        }
        let (keys, values) = block.split_at(geometry.key_bytes());
        let queries = &self.queries[first * head_size..][..T * head_size];

        let mut weights = [[0.0; BLOCK]; T];
        for vector in (0..depth.div_ceil(LANES)).step_by(V) {
            let scores = product::<S, F, T, V>(simd, queries, head_size, keys, BLOCK_VECTORS, vector);
            for (weights, scores) in weights.iter_mut().zip(scores) {
                for (out, scores) in weights.as_chunks_mut().0[vector..].iter_mut().zip(scores) {
                    scores.store_array(out);
                }
            }
        }
        if let Some(biases) = biases {
            for (index, (row, scores)) in rows.iter().zip(&mut weights).enumerate() {
                row.add_biases(&biases[(first + index) % geometry.group * Attend::DISTANCES..], start, scores);
            }
        }
        if let Some(cap) = self.cap {
            soft_cap(simd, cap, weights.as_flattened_mut());
        }
        let mut decays = [0.0; T];
        for ((row, weights), decay) in rows.iter_mut().zip(&mut weights).zip(&mut decays) {
            *decay = row.weigh(simd, start, weights);
        }

        let sums = &mut self.sums[first * vectors..][..T * vectors];
        let weights = weights.as_flattened();
        let whole = vectors / V * V;
        for vector in (0..whole).step_by(V) {
            accumulate(product::<S, F, T, V>(simd, weights, depth, values, vectors, vector), &decays, sums, vector);
        }
        for vector in whole..vectors {
            accumulate(product::<S, F, T, 1>(simd, weights, depth, values, vectors, vector), &decays, sums, vector);
        }
    }
}

impl Row {
    fn add_biases(&self, biases: &[f32], start: usize, scores: &mut [f32; BLOCK]) {
        for (key, score) in (start..).zip(scores) {
            *score += biases[(key + Attend::FARTHEST).saturating_sub(self.position).min(Attend::DISTANCES - 1)];
        }
    }

    /// Turns a block's scores into weights, and returns the factor for the earlier blocks' sums.
    #[inline(always)]
    fn weigh<S: Target>(&mut self, simd: S, start: usize, scores: &mut [f32; BLOCK]) -> f32 {
        let [first, end] = [self.hidden, self.visible].map(|position| position.saturating_sub(start).min(BLOCK) as f32);
        let hidden = f32x16::splat(simd, f32::NEG_INFINITY);
        let mut masked = [hidden; BLOCK_VECTORS];
        let mut highest = f32x16::splat(simd, self.highest);
        for (vector, (masked, scores)) in masked.iter_mut().zip(scores.as_chunks().0).enumerate() {
            let slots = f32x16::load_array(simd, LANE_NUMBERS) + (vector * LANES) as f32;
            let seen = slots.simd_ge(first) & slots.simd_lt(end);
            *masked = seen.select(f32x16::load_array_ref(simd, scores), hidden);
            highest = highest.max(*masked);
        }
        let highest = highest.reduce_max();
        let mut total = f32x16::splat(simd, 0.0);
        for (masked, out) in masked.into_iter().zip(scores.as_chunks_mut().0) {
            let weights = exp(masked - highest);
            weights.store_array(out);
            total += weights;
        }
        let decay = exp(f32x16::splat(simd, self.highest - highest))[0];
        (self.highest, self.total) = (highest, self.total * decay + total.reduce_sum());
        decay
    }
}

/// Multiplies the first `depth` columns of the `T` rows of `left` by vectors `first..first + V` of a
/// matrix whose rows are `stride` vectors long.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant bounds keep the tile in registers")]
fn product<S: Target, F: Float, const T: usize, const V: usize>(
    simd: S,
    left: &[f32],
    depth: usize,
    right: &[u8],
    stride: usize,
    first: usize,
) -> [[f32x16<S>; V]; T] {
    let mut rows = [&left[..depth]; T];
    for t in 0..T {
        rows[t] = &left[t * (left.len() / T)..][..depth];
    }
    let mut sums = [[f32x16::splat(simd, 0.0); V]; T];
    for (k, right) in (0..depth).zip(right.chunks_exact(stride * F::VECTOR_BYTES)) {
        let right = &right[first * F::VECTOR_BYTES..][..V * F::VECTOR_BYTES];
        for v in 0..V {
            // A lone row uses each entry once, so it waits on memory.
            if T == 1 && (v * F::VECTOR_BYTES).is_multiple_of(64) {
                prefetch(right, 4096 + v * F::VECTOR_BYTES);
            }
            let entries = F::load(simd, &right[v * F::VECTOR_BYTES..]);
            for t in 0..T {
                sums[t][v] = entries.mul_add(rows[t][k], sums[t][v]);
            }
        }
    }
    sums
}

#[inline(always)]
fn accumulate<S: Target, const T: usize, const V: usize>(
    added: [[f32x16<S>; V]; T],
    decays: &[f32; T],
    sums: &mut [Line],
    first: usize,
) {
    let vectors = sums.len() / T;
    for (t, added) in added.iter().enumerate() {
        for (sum, added) in sums[t * vectors + first..][..V].iter_mut().zip(added) {
            sum.load(added.simd).mul_add(decays[t], *added).store_array(&mut sum.0);
        }
    }
}
