//! Keeping weights that already lie on a grid, as after quantization-aware training.
//!
//! The usual trials put the largest weight near the end of the range. On such a grid it may belong
//! anywhere, and only the true step adds no error.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, mask32x16};

use super::Grid;
use super::groups::{Groups, Levels};
use crate::simd::{LANES, Target};

/// How far from a level a weight may be, in the format's finest steps. BF16 rounds 4-bit grids by less.
const TOLERANCE: f32 = 0.07;

/// The lanes whose weights lie on a grid that the format can hold, and its levels in those lanes.
#[inline(always)]
pub(super) fn find<S: Target, const N: usize>(
    groups: &Groups<S, N, false>,
    grid: &Grid,
) -> Option<(mask32x16<S>, Levels<S>)> {
    let (simd, most) = (groups.simd, grid.highest.max(-grid.lowest) as f32);
    let (zero, one) = (f32x16::splat(simd, 0.0), f32x16::splat(simd, 1.0));
    // The number of steps between x = 0 and x = 1: a common denominator of all x.
    let mut steps = one;
    for x in &groups.x {
        // Euclid's algorithm on the step so far and this weight, in units of that step.
        let (mut divisor, mut rest) = (one, *x * steps);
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
        let (finer, scale) = (steps * multiple as f32, groups.span / (steps * multiple as f32));
        let is_storable = simd.widen_f16(simd.narrow_f16(scale)).simd_eq(scale) & finer.simd_le(most);
        refined = is_storable.select(finer, refined);
    }
    // Without mins, the largest weight goes to the negative side, which reaches further.
    let position = if grid.has_mins { refined } else { -refined };
    let mut fits = steps.simd_le(most);
    for x in &groups.x {
        fits &= (groups.nearest(*x * position) - *x * position).abs().simd_le(refined * (TOLERANCE / most));
    }
    fits.any_true().then_some((fits, Levels { scale: groups.span / position + 0.0, min: zero - groups.origin }))
}

/// In each block whose groups are all `exact`, replaces the multiplier with an f16 of which every
/// value is a multiple within `range`, if there is one.
pub(super) fn common_multipliers(
    values: [f32; LANES],
    exact: u64,
    per_block: usize,
    range: (i32, i32),
    multipliers: &mut [f32],
) {
    let all = (1 << per_block) - 1;
    for (block, (values, multipliers)) in values.chunks(per_block).zip(multipliers.chunks_mut(per_block)).enumerate() {
        let largest = values.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
        let divides = |multiplier: &f32| {
            let is_multiple = |value: &f32| {
                (value / multiplier).fract() == 0.0 && (range.0..=range.1).contains(&((value / multiplier) as i32))
            };
            half::f16::from_f32(*multiplier).to_f32() == *multiplier && values.iter().all(is_multiple)
        };
        let mut candidates = (range.0..=range.1).rev().filter(|&count| count != 0).map(|count| largest / count as f32);
        if exact >> (block * per_block) & all == all
            && let Some(multiplier) = candidates.find(divides)
        {
            multipliers.fill(multiplier);
        }
    }
}
