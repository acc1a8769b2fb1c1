//! Taking a band of rows through the columns. A strip of 16 rows has one row in each lane.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use super::factor::Factor;
use super::panels::{Panels, add_tile};
use super::{Drift, Feedback};
use crate::block::ScaleOverflow;
use crate::cancel::Cancel;
use crate::dispatch;
use crate::search::coder::{Coder, GROUP, Group};
use crate::simd::{Fused, Isa, LANES, Line};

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
}

/// Rounds nothing, and writes F32. What it is given are the best weights that any format could aim at.
pub(super) struct Exact(Vec<Line>);

impl Exact {
    pub fn new(columns: usize) -> Self {
        Self(vec![Line::default(); columns])
    }
}

impl Coder for Exact {
    fn group_len(&self) -> usize {
        LANES
    }

    fn round(&mut self, _: Isa, group: &Group, values: &mut [Line]) -> Result<(), ScaleOverflow> {
        group.columns.iter().zip(values).for_each(|(&column, value)| self.0[column] = *value);
        Ok(())
    }

    fn pack(&self, lane: usize, out: &mut [u8]) {
        out.as_chunks_mut().0.iter_mut().zip(&self.0).for_each(|(out, line)| *out = line.0[lane].to_le_bytes());
    }
}

/// Finite rows of a matrix, from row `first` on, which is a multiple of 16.
pub(super) struct Band<'b> {
    pub isa: Isa,
    pub rows: &'b [f32],
    pub first: usize,
    pub importance: &'b [f32],
    /// Whether the rows still have to move for the drift.
    pub drifts: bool,
    pub cancel: &'b Cancel,
}

impl Band<'_> {
    /// Encodes the rows, with a coder that `start` makes for each strip. Gives each row's cost.
    pub fn sweep<C: Coder>(
        &self,
        feedback: &Feedback,
        out: &mut [u8],
        start: impl Fn(&[f32]) -> Result<C, ScaleOverflow>,
    ) -> Result<Vec<f32>, ScaleOverflow> {
        let isa = self.isa;
        let columns = self.importance.len();
        let factor = &feedback.factor;
        let mut coders = self.rows.chunks(LANES * columns).map(start).collect::<Result<Vec<_>, _>>()?;
        // Each column's weight gives way to its error once it is rounded.
        let (mut errors, mut pulls) = self.targets(feedback);
        let len = coders[0].group_len();
        let mut costs = vec![Line::default(); coders.len()];
        for start in (0..columns).step_by(len).rev().take_while(|_| !self.cancel.is_set()) {
            let group = Group::new(factor, start, len);
            let end = start + len;
            let strips = errors.lines.chunks_exact_mut(columns).zip(pulls.lines.chunks_exact_mut(columns));
            for (((errors, pulls), coder), cost) in strips.zip(&mut coders).zip(&mut costs) {
                let pulls = &mut pulls[start..end];
                for (tile, block) in pulls.as_chunks_mut().0.iter_mut().zip(start / LANES..) {
                    add_tile(isa, tile, &errors[end..], &factor.both.panel(block)[end..]);
                }
                round_group(isa, &group, coder, &mut errors[start..end], pulls, cost)?;
            }
        }
        if self.cancel.is_set() {
            return Ok(Vec::new());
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
        let columns = self.importance.len();
        let count = self.rows.len() / self.importance.len();
        let mut weights = Panels::zeros(count, columns);
        let mut pulls = Panels::zeros(count, columns);
        for (rows, strip) in self.rows.chunks(LANES * columns).zip(weights.lines.chunks_exact_mut(columns)) {
            for (column, line) in strip.iter_mut().enumerate() {
                line.0.iter_mut().zip(rows[column..].iter().step_by(columns)).for_each(|(out, value)| *out = *value);
            }
        }
        let drift = if self.drifts { drift } else { &Drift::None };
        let mut kept = 1.0;
        match drift {
            Drift::None => {}
            Drift::Inputs(product) => {
                for block in (0..product.count()).take_while(|_| !self.cancel.is_set()) {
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
            Drift::Shortfalls(product) => {
                let len = pulls.lines.len();
                pulls.lines.copy_from_slice(&product.lines[self.first / LANES * columns..][..len]);
            }
        }
        let by_position = |panels: Panels, scale: f32| {
            let strips = panels.lines.chunks_exact(columns);
            let lines =
                strips.flat_map(|strip| factor.order.iter().map(|&column| Line(strip[column].0.map(|x| x * scale))));
            Panels { depth: columns, lines: lines.collect() }
        };
        let weights = by_position(weights, kept);
        let mut pulls = by_position(pulls, *trust);
        if !matches!(drift, Drift::None) {
            factor.solve(self.isa, &mut pulls, self.cancel);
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
    let len = weights.len();
    let mut wanted = [Line::default(); GROUP];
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
        let mut passed = [f32x16::splat(simd, 0.0); GROUP];
        let mut total = cost.load(simd);
        for index in 0..len {
            let value = rounded[index].load(simd);
            let weight = &mut weights[len - 1 - index];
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
