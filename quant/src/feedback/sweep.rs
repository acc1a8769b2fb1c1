//! Taking a band of rows through the columns. A strip of 16 rows has one row in each lane.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use super::factor::Factor;
use super::panels::{Panels, add_tile};
use super::{Drift, Feedback};
use crate::dispatch;
use crate::search::{BATCH, Batch, ScaleOverflow};
use crate::simd::{Fused, Isa, LANES, Line, Target};

/// The most columns that share a scale.
const GROUP: usize = 32;

/// One value for each column of a group.
pub(crate) type Vectors<S> = [f32x16<S>; GROUP];

/// Chooses the scales and codes of one strip.
pub(crate) trait Coder {
    /// The columns that share a scale.
    fn group_len(&self) -> usize;

    /// Replaces the `values` that a group should have with those that it will have.
    fn round(&mut self, isa: Isa, group: &Group, values: &mut [Line]) -> Result<(), ScaleOverflow>;

    /// Writes one row into zeroed bytes.
    fn pack(&self, lane: usize, out: &mut [u8]);
}

/// The columns that share a scale, in the order in which they are rounded.
pub(crate) struct Group {
    pub columns: Vec<usize>,
    /// The cost of missing each one's target by one.
    pub costs: [f32; GROUP],
    /// `passes[i][j]` of the error in column i moves the target of a later column j.
    pub passes: [[f32; GROUP]; GROUP],
    pivots: [f32; GROUP],
}

impl Group {
    fn new(factor: &Factor, start: usize, len: usize) -> Self {
        let position = |index: usize| start + len - 1 - index;
        let columns = (0..len).map(|index| factor.order[position(index)]).collect();
        let mut group = Self { columns, costs: [0.0; _], passes: [[0.0; _]; _], pivots: [0.0; _] };
        for later in 0..len {
            let pivot = factor.both.get(position(later), position(later));
            group.pivots[later] = pivot;
            for (index, passes) in group.passes[..later].iter_mut().enumerate() {
                passes[later] = factor.both.get(position(index), position(later)) / pivot;
            }
        }
        let largest = group.pivots.iter().fold(0.0, |largest: f32, &pivot| largest.max(pivot));
        group.costs = group.pivots.map(|pivot| (pivot / largest).powi(2));
        group
    }

    /// Its number among the groups of a row.
    pub fn number(&self) -> usize {
        self.columns[0] / self.columns.len()
    }

    /// Moves the later of `targets` to make up for an `error` in column `index`.
    #[inline(always)]
    pub fn pass_on<S: Target>(&self, index: usize, error: f32x16<S>, targets: &mut [f32x16<S>]) {
        for (target, &share) in targets[index + 1..].iter_mut().zip(&self.passes[index][index + 1..]) {
            *target = error.fused(share, *target);
        }
    }

    /// `values` as vectors, and for each a factor that counts errors in large weights more than
    /// their squares say, as the plain encoders do.
    #[inline(always)]
    pub fn load<S: Target>(&self, simd: S, values: &[Line]) -> (Vectors<S>, Vectors<S>) {
        let (mut x, mut squares) = ([f32x16::splat(simd, 0.0); GROUP], f32x16::splat(simd, 0.0));
        for (x, value) in x.iter_mut().zip(values) {
            *x = value.load(simd);
            squares = x.fused(*x, squares);
        }
        let (shrink, mut emphasis) = (crate::search::reciprocal((squares / values.len() as f32).sqrt()), x);
        for value in &mut emphasis {
            *value = value.abs().fused(shrink, 1.5);
        }
        (x, emphasis)
    }
}

/// Calls `encode` with `rows` in batches, the last completed with zeros, and with zeroed bytes enough
/// for any format.
pub(crate) fn for_batches(
    rows: &[f32],
    importance: &[f32],
    mut encode: impl FnMut(&Batch, &mut [u8]) -> Result<(), ScaleOverflow>,
) -> Result<(), ScaleOverflow> {
    let (mut costs, mut batch) = (importance.iter().cycle(), [[0.0; BATCH]; 2]);
    rows.chunks(BATCH).try_for_each(|values| {
        let [padded, importance] = &mut batch;
        padded[values.len()..].fill(0.0);
        padded[..values.len()].copy_from_slice(values);
        importance.iter_mut().zip(&mut costs).for_each(|(out, cost)| *out = *cost);
        encode(&Batch { values: padded, importance: Some(importance) }, &mut [0; 2 * BATCH])
    })
}

/// Finite rows of a matrix, from row `first` on, which is a multiple of 16.
pub(super) struct Band<'b> {
    pub isa: Isa,
    pub rows: &'b [f32],
    pub first: usize,
    pub importance: &'b [f32],
}

impl Band<'_> {
    /// Encodes the rows, with a coder that `start` makes for each strip. Gives each row's cost.
    pub fn sweep<C: Coder>(
        &self,
        feedback: &Feedback,
        out: &mut [u8],
        start: impl Fn(&[f32]) -> Result<C, ScaleOverflow>,
    ) -> Result<Vec<f32>, ScaleOverflow> {
        let (isa, columns, factor) = (self.isa, self.importance.len(), &feedback.factor);
        let mut coders = self.rows.chunks(LANES * columns).map(start).collect::<Result<Vec<_>, _>>()?;
        // Each column's weight gives way to its error once it is rounded.
        let (mut errors, mut pulls) = self.targets(feedback);
        let (len, mut costs) = (coders[0].group_len(), vec![Line::default(); coders.len()]);
        for start in (0..columns).step_by(len).rev() {
            let (group, end) = (Group::new(factor, start, len), start + len);
            let strips = errors.lines.chunks_exact_mut(columns).zip(pulls.lines.chunks_exact_mut(columns));
            for (((errors, pulls), coder), cost) in strips.zip(&mut coders).zip(&mut costs) {
                let pulls = &mut pulls[start..end];
                for (tile, block) in pulls.as_chunks_mut().0.iter_mut().zip(start / LANES..) {
                    add_tile(isa, tile, &errors[end..], &factor.both.panel(block)[end..]);
                }
                round_group(isa, &group, coder, &mut errors[start..end], pulls, cost)?;
            }
        }
        out.fill(0);
        let count = self.rows.len() / columns;
        for (row, out) in out.chunks_exact_mut(out.len() / count).enumerate() {
            coders[row / LANES].pack(row % LANES, out);
        }
        Ok(costs.iter().flat_map(|line| line.0).take(count).collect())
    }

    /// Weights w and pulls p, by position, such that the row q to seek has the least |(w − q) L + p|².
    fn targets(&self, Feedback { factor, drift, trust }: &Feedback) -> (Panels, Panels) {
        let (columns, count) = (self.importance.len(), self.rows.len() / self.importance.len());
        let (mut weights, mut pulls) = (Panels::zeros(count, columns), Panels::zeros(count, columns));
        for (rows, strip) in self.rows.chunks(LANES * columns).zip(weights.lines.chunks_exact_mut(columns)) {
            for (column, line) in strip.iter_mut().enumerate() {
                line.0.iter_mut().zip(rows[column..].iter().step_by(columns)).for_each(|(out, value)| *out = *value);
            }
        }
        let mut kept = 1.0;
        match drift {
            Drift::None => {}
            Drift::Inputs(product) => {
                for block in 0..product.count() {
                    for (strip, pulls) in pulls.lines.chunks_exact_mut(columns).enumerate() {
                        let tile = &mut pulls.as_chunks_mut().0[block];
                        add_tile(self.isa, tile, weights.panel(strip), product.panel(block));
                    }
                }
            }
            // This product stands for the whole row, so the weights keep only the rest.
            Drift::Outputs(product) => {
                kept = 1.0 - trust;
                let known = product.lines[self.first / LANES * columns..].iter().zip(&weights.lines);
                for ((pull, (known, weight)), damping) in
                    pulls.lines.iter_mut().zip(known).zip(factor.damping.iter().cycle())
                {
                    *pull = Line(std::array::from_fn(|lane| known.0[lane] + damping * weight.0[lane]));
                }
            }
        }
        let by_position = |panels: Panels, scale: f32| {
            let strips = panels.lines.chunks_exact(columns);
            let lines =
                strips.flat_map(|strip| factor.order.iter().map(|&column| Line(strip[column].0.map(|x| x * scale))));
            Panels { depth: columns, lines: lines.collect() }
        };
        let (weights, mut pulls) = (by_position(weights, kept), by_position(pulls, *trust));
        if !matches!(drift, Drift::None) {
            factor.solve(self.isa, &mut pulls);
        }
        (weights, pulls)
    }
}

/// Finds the values that would cancel a group's `pulls`, has them rounded, and takes the result
/// from `weights`. Both are by position.
fn round_group(
    isa: Isa,
    group: &Group,
    coder: &mut dyn Coder,
    weights: &mut [Line],
    pulls: &[Line],
    cost: &mut Line,
) -> Result<(), ScaleOverflow> {
    let (len, mut wanted) = (weights.len(), [Line::default(); GROUP]);
    dispatch!(isa, simd => {
        let mut moves = [f32x16::splat(simd, 0.0); GROUP];
        for index in 0..len {
            let moved = moves[index] + pulls[len - 1 - index].load(simd) / group.pivots[index];
            wanted[index] = (weights[len - 1 - index].load(simd) + moved).into();
            group.pass_on(index, -moved, &mut moves[..len]);
        }
    });
    let mut rounded = wanted;
    coder.round(isa, group, &mut rounded[..len])?;
    dispatch!(isa, simd => {
        let (mut passed, mut total) = ([f32x16::splat(simd, 0.0); GROUP], cost.load(simd));
        for index in 0..len {
            let (value, weight) = (rounded[index].load(simd), &mut weights[len - 1 - index]);
            let error = wanted[index].load(simd) - value;
            let miss = (error + passed[index]) * group.pivots[index];
            total = miss.fused(miss, total);
            group.pass_on(index, error, &mut passed[..len]);
            *weight = (weight.load(simd) - value).into();
        }
        *cost = total.into();
    });
    if cost.0.iter().all(|cost| cost.is_finite()) { Ok(()) } else { Err(ScaleOverflow) }
}
