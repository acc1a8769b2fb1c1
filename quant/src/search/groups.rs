//! Sixteen groups of weights, one in each lane.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16, mask32x16};

use super::Grid;
use super::blocks::block_maxima;
use crate::block::{BATCH, Batch};
use crate::simd::{Fused, LANES, Target};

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
    /// One over the span, or zero.
    pub shrink: f32x16<S>,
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
    /// Groups to [`load`](Self::load) into. They are too large to be moved.
    #[inline(always)]
    pub fn blank(simd: S, grid: &Grid) -> Self {
        let zero = f32x16::splat(simd, 0.0);
        Self {
            simd,
            x: [zero; N],
            w: [zero; N],
            origin: zero,
            span: zero,
            shrink: zero,
            top: zero,
            energy: zero,
            importance: zero,
            lowest: f32x16::splat(simd, grid.lowest as f32),
            highest: f32x16::splat(simd, grid.highest as f32),
            steps: grid.steps(),
        }
    }

    #[inline(always)]
    pub fn load(&mut self, grid: &Grid, batch: &Batch, start: usize) {
        let zero = f32x16::splat(self.simd, 0.0);
        let Lanes { low, high, extreme, energy, importance } = Lanes::load(batch, start, &mut self.x, &mut self.w);
        let origin = match (grid.has_mins, grid.sub_scales) {
            (false, _) => zero,
            (true, None) => low,
            // Mins that share one multiplier cannot differ in sign.
            (true, Some(_)) => low.simd_lt(0.0).select(low, zero),
        };
        // A constant group has no range, but its error still needs a unit.
        let span = if grid.has_mins { high.simd_gt(origin).select(high - origin, origin.abs()) } else { extreme };
        let shrink = reciprocal(span);
        for value in &mut self.x {
            *value = (*value - origin) * shrink;
        }
        self.origin = origin;
        self.span = span;
        self.shrink = shrink;
        self.top = high;
        self.energy = energy;
        self.importance = importance;
    }

    /// The sums of `w`, of `w * x` and of `w * x * x`.
    #[inline(always)]
    pub fn moments(&self) -> [f32x16<S>; 3] {
        let [mut total, mut sum, mut squares] = [f32x16::splat(self.simd, 0.0); 3];
        for (&w, &x) in self.w.iter().zip(&self.x) {
            total += w;
            sum += w * x;
            squares = (w * x).fused(x, squares);
        }
        [total, sum, squares]
    }

    /// The sum of `w`.
    #[inline(always)]
    pub fn total_weight(&self) -> f32x16<S> {
        self.moments()[0]
    }

    /// The sum of `w * x`.
    #[inline(always)]
    pub fn weighted_sum(&self) -> f32x16<S> {
        self.moments()[1]
    }

    /// The groups whose weights differ at most in sign.
    #[inline(always)]
    pub fn has_one_magnitude(&self) -> mask32x16<S> {
        self.energy.simd_gt(N as f32 - 0.01)
    }

    /// Each group's importance beside the greatest in its block; above zero.
    #[inline(always)]
    pub fn relative_importance(&self, per_block: usize) -> f32x16<S> {
        relative_importance(self.importance, per_block)
    }

    /// The factors that bring the errors of a block's groups to one unit.
    #[inline(always)]
    pub fn costs(&self, per_block: usize) -> f32x16<S> {
        group_costs(self.span, self.importance, per_block)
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
        let shrink = self.shrink;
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

#[inline(always)]
fn relative_importance<S: Target>(importance: f32x16<S>, per_block: usize) -> f32x16<S> {
    importance.fused(reciprocal(block_maxima(importance, per_block)), LEAST_IMPORTANCE)
}

/// The factors that bring errors to one unit in a block, when each group's are relative to its span and importance.
#[inline(always)]
pub(crate) fn group_costs<S: Target>(span: f32x16<S>, importance: f32x16<S>, per_block: usize) -> f32x16<S> {
    let share = span * reciprocal(block_maxima(span.abs(), per_block));
    share * share * relative_importance(importance, per_block)
}

/// What is known of sixteen groups as they are in a batch.
pub(crate) struct Lanes<S: Target> {
    pub low: f32x16<S>,
    pub high: f32x16<S>,
    /// The weight of largest magnitude.
    pub extreme: f32x16<S>,
    /// The sum of the squared weights, over the square of the largest.
    pub energy: f32x16<S>,
    /// The largest importance, to which `w` is relative.
    pub importance: f32x16<S>,
}

impl<S: Target> Lanes<S> {
    /// Fills `x` with the groups from weight `start` on, and `w` with the cost of an error in each weight.
    ///
    /// Large weights matter more than their squared error says: clipping them costs the model more than the same error
    /// spread over small ones. That is multiplied by the importance, scaled to the group's largest and kept above zero.
    #[inline(always)]
    pub fn load<const N: usize>(batch: &Batch, start: usize, x: &mut [f32x16<S>; N], w: &mut [f32x16<S>; N]) -> Self {
        let one = f32x16::splat(x[0].simd, 1.0);
        by_lane(&batch.values[start..], x);
        let (low, high) = range(x);
        let extreme = high.simd_ge(-low).select(high, low);
        let shrink = reciprocal(extreme);
        let mut squares = [f32x16::splat(one.simd, 0.0); 2];
        for pair in x.as_chunks::<2>().0 {
            for (value, sum) in pair.iter().zip(&mut squares) {
                *sum = (*value * shrink).fused(*value * shrink, *sum);
            }
        }
        let energy = squares[0] + squares[1];
        let floor = (energy * (1.0 / N as f32)).sqrt() * 1.5 + 1e-6;
        let Some(all) = batch.importance else {
            for (w, x) in w.iter_mut().zip(x) {
                *w = x.abs().fused(shrink.abs(), floor);
            }
            return Self { low, high, extreme, energy, importance: one };
        };
        by_lane(&all[start..], w);
        let importance = range(w).1;
        let per_importance = reciprocal(importance);
        for (w, x) in w.iter_mut().zip(x) {
            *w = x.abs().fused(shrink.abs(), floor) * w.fused(per_importance, LEAST_IMPORTANCE);
        }
        Self { low, high, extreme, energy, importance }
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

/// Puts group `g` of `values` in lane `g` of `out`.
#[inline(always)]
fn by_lane<S: Target, const N: usize>(values: &[f32], out: &mut [f32x16<S>; N]) {
    let simd = out[0].simd;
    let values = &values.as_chunks().0[..N];
    for (part, out) in out.chunks_exact_mut(LANES).enumerate() {
        simd.transpose(|group| &values[group * N / LANES + part], out, |lane| lane);
    }
}
