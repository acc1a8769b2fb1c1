//! Keeping weights that already lie on a grid, as after quantization-aware training.
//!
//! The usual trials put the largest weight near the end of the range. On such a grid it may belong
//! anywhere, and only the true step adds no error.

use std::ops::RangeInclusive;

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, mask32x16};

use super::Grid;
use super::blocks::{block_maxima, in_whole_blocks};
use super::fit::keeps_plain_scale;
use super::groups::{Groups, Levels};
use crate::simd::Target;

/// How far from a level a weight may be, in the format's finest steps. BF16 rounds 4-bit grids by less.
const TOLERANCE: f32 = 0.07;
/// The same beside an outlier, where small weights are not to pass for zeros.
const STRICT_TOLERANCE: f32 = 1e-4;
/// On grids of more steps than this, trying each number takes longer than Euclid's algorithm.
const MOST_SCREENED: f32 = 32.0;

/// The lanes whose weights lie on a grid that the format can hold, and its levels in those lanes.
#[derive(Clone, Copy)]
pub(super) struct Exact<S: Target> {
    pub lanes: mask32x16<S>,
    pub levels: Levels<S>,
}

impl<S: Target> Exact<S> {
    /// In each block whose groups are all exact, the multipliers that keep them so, if there are any. Else `usual`.
    #[inline(always)]
    pub fn common_multipliers(&self, grid: &Grid, usual: Levels<S>) -> Levels<S> {
        let (lowest, highest) = grid.sub_scale_range();
        let per_block = grid.groups_per_block();
        let is_whole = in_whole_blocks(self.lanes, per_block);
        if !is_whole.any_true() {
            return usual;
        }
        let scale = common_divisors(self.levels.scale, is_whole, per_block, lowest..=highest, usual.scale);
        let min = common_divisors(self.levels.min, is_whole, per_block, 0..=highest, usual.min);
        Levels { scale, min }
    }
}

#[inline(always)]
pub(super) fn find<S: Target, const N: usize>(groups: &Groups<S, N, false>, grid: &Grid) -> Option<Exact<S>> {
    let simd = groups.simd;
    let most = grid.highest.max(-grid.lowest) as f32;
    if most <= MOST_SCREENED && !may_fit(groups, most).any_true() {
        return None;
    }
    let zero = f32x16::splat(simd, 0.0);
    let one = f32x16::splat(simd, 1.0);
    // The number of steps between x = 0 and x = 1: a common denominator of all x.
    let mut steps = one;
    for x in &groups.x {
        // Euclid's algorithm on the step so far and this weight, in units of that step.
        let mut divisor = one;
        let mut rest = *x * steps;
        loop {
            rest = (rest - divisor * (rest / divisor).round_ties_even()).abs();
            let unfinished = rest.simd_gt(steps * (0.3 / most)) & (divisor * (most + 0.5)).simd_gt(steps);
            if !unfinished.any_true() {
                break;
            }
            (divisor, rest) = (unfinished.select(rest, divisor), unfinished.select(divisor, zero));
        }
        steps = (steps * (one / divisor).round_ties_even()).min(2.0 * most);
        if steps.simd_gt(most).all_true() {
            return None;
        }
    }

    // The step found may be a multiple of the true one, and have no exact f16.
    let mut refined = steps;
    for multiple in (1..=if grid.sub_scales.is_none() { most as u32 } else { 0 }).rev() {
        let finer = steps * multiple as f32;
        let scale = groups.span / (steps * multiple as f32);
        let is_storable = simd.widen_f16(simd.narrow_f16(scale)).simd_eq(scale) & finer.simd_le(most);
        refined = is_storable.select(finer, refined);
    }
    // Without mins, the largest weight goes to the negative side, which reaches further.
    let position = if grid.has_mins { refined } else { -refined };
    let tolerance = keeps_plain_scale(groups, grid).select(one * STRICT_TOLERANCE, one * TOLERANCE) * refined / most;
    let mut fits = steps.simd_le(most);
    for x in &groups.x {
        fits &= (groups.nearest(*x * position) - *x * position).abs().simd_le(tolerance);
    }
    let levels = Levels { scale: groups.span / position + 0.0, min: zero - groups.origin };
    fits.any_true().then_some(Exact { lanes: fits, levels })
}

/// The lanes whose first few weights fit some grid of up to `most` steps. It dismisses most trained weights at once.
#[inline(always)]
fn may_fit<S: Target, const N: usize>(groups: &Groups<S, N, false>, most: f32) -> mask32x16<S> {
    let mut least = f32x16::splat(groups.simd, 1.0);
    // Every smaller number of steps divides one of these.
    for steps in most as u32 / 2 + 1..=most as u32 {
        let mut worst = f32x16::splat(groups.simd, 0.0);
        for x in &groups.x[..5] {
            let position = *x * steps as f32;
            worst = worst.max((position - position.round_ties_even()).abs());
        }
        least = least.min(worst);
    }
    least.simd_le(TOLERANCE * 1.01)
}

/// In each `wanted` block, an f16 of which every value is a multiple within `range`, if there is one. Else `found`.
#[inline(always)]
fn common_divisors<S: Target>(
    values: f32x16<S>,
    wanted: mask32x16<S>,
    per_block: usize,
    range: RangeInclusive<i32>,
    mut found: f32x16<S>,
) -> f32x16<S> {
    let simd = values.simd;
    let largest = block_maxima(values.abs(), per_block);
    let mut missing = wanted & largest.simd_gt(0.0);
    for count in range.clone().rev().filter(|&count| count != 0) {
        if !missing.any_true() {
            break;
        }
        let divisor = largest / count as f32;
        let multiple = (values / divisor).round_ties_even();
        let divides = simd.widen_f16(simd.narrow_f16(divisor)).simd_eq(divisor)
            & (multiple * divisor).simd_eq(values)
            & multiple.simd_ge(*range.start() as f32)
            & multiple.simd_le(*range.end() as f32);
        let divides = missing & in_whole_blocks(divides, per_block);
        found = divides.select(divisor, found);
        missing &= !divides;
    }
    found
}
