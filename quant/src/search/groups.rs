//! Sixteen groups of weights, one in each lane.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16, mask32x16};

use super::Grid;
use super::blocks::block_maxima;
use crate::block::{BATCH, Batch};
use crate::simd::{Fused, LANES, Line, Target};

/// A range or a scale below this counts as zero, which keeps every reciprocal finite.
pub(super) const TINY: f32 = 1e-30;
/// What every weight's importance is raised by, as a share of the greatest.
const LEAST_IMPORTANCE: f32 = 1e-5;

/// A group's levels: a weight is `scale * level - min`.
#[derive(Clone, Copy)]
pub(super) struct Levels<S: Target> {
    pub scale: f32x16<S>,
    pub min: f32x16<S>,
}

impl<S: Target> Levels<S> {
    /// These in the lanes of `chosen`, and `other` in the rest.
    #[inline(always)]
    pub fn or(self, chosen: mask32x16<S>, other: Self) -> Self {
        Self { scale: chosen.select(self.scale, other.scale), min: chosen.select(self.min, other.min) }
    }
}

/// Groups of `N` weights, normalised so that the search is blind to their magnitude.
///
/// A weight is `origin + span * x`. With mins, x runs from 0 to 1. Without, the origin is zero and
/// the weight of largest magnitude has x = 1.
///
/// Levels are the integers in a range, or with `TABLE` those of a table.
pub(super) struct Groups<S: Target, const N: usize, const TABLE: bool> {
    pub simd: S,
    pub x: [f32x16<S>; N],
    /// The cost of an error in each weight; above zero.
    pub w: [f32x16<S>; N],
    pub origin: f32x16<S>,
    pub span: f32x16<S>,
    /// The greatest weight.
    pub top: f32x16<S>,
    /// The sum of the squared weights, over the square of the largest.
    pub energy: f32x16<S>,
    /// The largest importance, to which `w` is relative.
    importance: f32x16<S>,
    lowest: f32x16<S>,
    highest: f32x16<S>,
    steps: Steps,
}

/// The midpoint below each level of a table after the first, and that level.
pub(super) type Steps = [(f32, f32); 15];

#[inline(always)]
pub(super) fn nearest_in_table<S: Target>(position: f32x16<S>, lowest: f32x16<S>, steps: &Steps) -> f32x16<S> {
    let mut nearest = lowest;
    for &(midpoint, level) in steps {
        nearest = position.simd_gt(midpoint).select(f32x16::splat(position.simd, level), nearest);
    }
    nearest
}

impl<S: Target, const N: usize, const TABLE: bool> Groups<S, N, TABLE> {
    #[inline(always)]
    pub fn load(simd: S, grid: &Grid, batch: &Batch, start: usize) -> Self {
        let zero = f32x16::splat(simd, 0.0);
        let Lanes { mut x, w, low, high, extreme, energy, importance } = Lanes::<S, N>::load(simd, batch, start);
        let origin = match (grid.has_mins, grid.sub_scales) {
            (false, _) => zero,
            (true, None) => low,
            // Mins that share one multiplier cannot differ in sign.
            (true, Some(_)) => low.simd_lt(0.0).select(low, zero),
        };
        // A constant group has no range, but its error still needs a unit.
        let span = if grid.has_mins { high.simd_gt(origin).select(high - origin, origin.abs()) } else { extreme };
        let shrink = reciprocal(span);
        for value in &mut x {
            *value = (*value - origin) * shrink;
        }
        let lowest = f32x16::splat(simd, grid.lowest as f32);
        let highest = f32x16::splat(simd, grid.highest as f32);
        Self { simd, x, w, origin, span, top: high, energy, importance, lowest, highest, steps: grid.steps() }
    }

    /// The sum of `w`.
    #[inline(always)]
    pub fn total_weight(&self) -> f32x16<S> {
        let mut sums = [f32x16::splat(self.simd, 0.0); 4];
        for (index, w) in self.w.iter().enumerate() {
            sums[index % 4] += *w;
        }
        (sums[0] + sums[1]) + (sums[2] + sums[3])
    }

    /// The sum of `w * x`.
    #[inline(always)]
    pub fn weighted_sum(&self) -> f32x16<S> {
        let mut sums = [f32x16::splat(self.simd, 0.0); 4];
        for (index, (w, x)) in self.w.iter().zip(&self.x).enumerate() {
            sums[index % 4] = w.fused(*x, sums[index % 4]);
        }
        (sums[0] + sums[1]) + (sums[2] + sums[3])
    }

    /// The groups whose weights differ at most in sign.
    #[inline(always)]
    pub fn has_one_magnitude(&self) -> mask32x16<S> {
        self.energy.simd_gt(N as f32 - 0.01)
    }

    /// Each group's importance beside the greatest in its block; above zero.
    #[inline(always)]
    pub fn relative_importance(&self, per_block: usize) -> f32x16<S> {
        self.importance.fused(reciprocal(block_maxima(self.importance, per_block)), LEAST_IMPORTANCE)
    }

    /// The factors that bring the errors of a block's groups to one unit.
    #[inline(always)]
    pub fn costs(&self, per_block: usize) -> f32x16<S> {
        let share = self.span * reciprocal(block_maxima(self.span.abs(), per_block));
        share * share * self.relative_importance(per_block)
    }

    /// The level nearest to `position`.
    #[inline(always)]
    pub fn nearest(&self, position: f32x16<S>) -> f32x16<S> {
        if TABLE {
            nearest_in_table(position, self.lowest, &self.steps)
        } else {
            self.simd.round_within(position, self.lowest, self.highest)
        }
    }

    /// The slope and intercept that take x to a position among `levels`.
    #[inline(always)]
    pub fn positions(&self, levels: Levels<S>) -> (f32x16<S>, f32x16<S>) {
        let inverse = reciprocal(levels.scale);
        (self.span * inverse, (self.origin + levels.min) * inverse)
    }

    /// The weighted squared error of rounding to `levels`, in normalised terms.
    #[inline(always)]
    pub fn error(&self, levels: Levels<S>) -> f32x16<S> {
        let (slope, intercept) = self.positions(levels);
        let shrink = reciprocal(self.span);
        let step = levels.scale * shrink;
        let base = (self.origin + levels.min) * shrink;
        let mut sums = [f32x16::splat(self.simd, 0.0); 2];
        for pair in 0..N / 2 {
            for (half, sum) in sums.iter_mut().enumerate() {
                let x = self.x[2 * pair + half];
                let w = self.w[2 * pair + half];
                let miss = self.nearest(x.fused(slope, intercept)).fused(step, -(x + base));
                *sum = (w * miss).fused(miss, *sum);
            }
        }
        sums[0] + sums[1]
    }

    /// The codes under `levels`, in the order of the weights.
    #[inline(always)]
    pub fn codes(&self, levels: Levels<S>, zero: u8) -> [u8; BATCH] {
        let (slope, intercept) = self.positions(levels);
        let mut words = [0; BATCH / 4];
        for word in 0..N / 4 {
            let mut packed = i32x16::splat(self.simd, 0);
            for byte in 0..4 {
                let level = self.nearest(self.x[4 * word + byte].fused(slope, intercept));
                packed |= (level.to_int::<i32x16<S>>() + i32::from(zero)) << (8 * byte as u32);
            }
            for (lane, four_codes) in packed.to_array().into_iter().enumerate() {
                words[lane * (N / 4) + word] = four_codes;
            }
        }
        bytemuck::cast(words)
    }
}

/// Sixteen groups as they are in a batch.
pub(crate) struct Lanes<S: Target, const N: usize> {
    pub x: [f32x16<S>; N],
    /// The cost of an error in each weight.
    pub w: [f32x16<S>; N],
    pub low: f32x16<S>,
    pub high: f32x16<S>,
    /// The weight of largest magnitude.
    pub extreme: f32x16<S>,
    /// The sum of the squared weights, over the square of the largest.
    pub energy: f32x16<S>,
    /// The largest importance, to which `w` is relative.
    pub importance: f32x16<S>,
}

impl<S: Target, const N: usize> Lanes<S, N> {
    /// The groups from weight `start` on.
    #[inline(always)]
    pub fn load(simd: S, batch: &Batch, start: usize) -> Self {
        let x = by_lane::<S, N>(simd, &batch.values[start..]);
        let (low, high) = range(&x);
        let extreme = high.simd_ge(-low).select(high, low);
        let (mut w, energy) = magnitude_weights(&x, reciprocal(extreme));
        let importance = match batch.importance {
            Some(all) => weigh(&mut w, &by_lane(simd, &all[start..])),
            None => f32x16::splat(simd, 1.0),
        };
        Self { x, w, low, high, extreme, energy, importance }
    }
}

#[inline(always)]
pub(super) fn range<S: Target>(x: &[f32x16<S>]) -> (f32x16<S>, f32x16<S>) {
    let mut low = x[0];
    let mut high = x[0];
    for value in &x[1..] {
        (low, high) = (low.min(*value), high.max(*value));
    }
    // Instruction sets disagree on the minimum of 0 and -0; adding zero removes the sign.
    (low + 0.0, high + 0.0)
}

/// One over `value`, or zero where it is tiny.
#[inline(always)]
pub(crate) fn reciprocal<S: Target>(value: f32x16<S>) -> f32x16<S> {
    value.abs().simd_gt(TINY).select(f32x16::splat(value.simd, 1.0) / value, f32x16::splat(value.simd, 0.0))
}

/// Puts group `g` of `values` in lane `g`.
#[inline(always)]
fn by_lane<S: Target, const N: usize>(simd: S, values: &[f32]) -> [f32x16<S>; N] {
    let values = &values.as_chunks().0[..N];
    let mut out = [f32x16::splat(simd, 0.0); N];
    for (part, out) in out.chunks_exact_mut(LANES).enumerate() {
        let mut lines = [Line::default(); LANES];
        simd.transpose(|group| &values[group * N / LANES + part], &mut lines, |lane| lane);
        for (vector, line) in out.iter_mut().zip(&lines) {
            *vector = line.load(simd);
        }
    }
    out
}

/// Large weights matter more than their squared error says: clipping them costs the model more
/// than the same error spread over small ones. Also gives the sum of the squares of `x * shrink`.
#[inline(always)]
fn magnitude_weights<S: Target, const N: usize>(x: &[f32x16<S>; N], shrink: f32x16<S>) -> ([f32x16<S>; N], f32x16<S>) {
    let mut w = *x;
    let mut squares = f32x16::splat(shrink.simd, 0.0);
    for value in &mut w {
        *value = (*value * shrink).abs();
        squares = value.fused(*value, squares);
    }
    let floor = (squares * (1.0 / N as f32)).sqrt() * 1.5 + 1e-6;
    for value in &mut w {
        *value += floor;
    }
    (w, squares)
}

/// Multiplies `w` by the importance, scaled to the group's largest and kept above zero. Gives that largest.
#[inline(always)]
fn weigh<S: Target, const N: usize>(w: &mut [f32x16<S>; N], importance: &[f32x16<S>; N]) -> f32x16<S> {
    let mut largest = importance[0];
    for value in importance {
        largest = largest.max(*value);
    }
    let shrink = reciprocal(largest);
    for (w, importance) in w.iter_mut().zip(importance) {
        *w *= importance.fused(shrink, LEAST_IMPORTANCE);
    }
    largest
}
