//! The best real-valued scale, and min, of each group.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, mask32x16};

use super::Grid;
use super::groups::{Groups, Levels};
use crate::simd::{Fused, Target};

/// A trial must gain this many times as much as an earlier one. Less is rounding noise, which would
/// choose at random among the many scales that fit a sparse group.
pub(super) const MARGIN: f32 = 1.0 + 4.0 * f32::EPSILON;

/// Trial positions for the weight of largest magnitude.
///
/// Most lie around the lowest level, which is the one furthest from zero. Beyond it they clip that
/// weight for a finer step; short of it they give up range for a luckier rounding.
#[inline(always)]
pub(super) fn extreme_positions(grid: &Grid) -> impl Iterator<Item = f32> {
    let (outermost, step, count) = match grid.highest {
        _ if grid.table.is_some() => (-141.0, 3.5, 12),
        ..=3 => (-4.9, 0.2, 12),
        4..=7 => (-9.0, 0.25, 10),
        8..=15 => (-16.8, 0.25, 12),
        16..=31 => (-32.6, 0.35, 16),
        _ => (-127.0, 1.0, 4),
    };
    // A table is not symmetric, so its other end gives other roundings.
    let other_end: &[f32] = if grid.table.is_some() { &[125.0, 119.0, 113.0, 107.0, 101.0] } else { &[] };
    (0..count).map(move |trial| outermost + step * trial as f32).chain(other_end.iter().copied())
}

#[inline(always)]
pub(super) fn symmetric<S: Target, const N: usize, const TABLE: bool>(
    groups: &Groups<S, N, TABLE>,
    grid: &Grid,
) -> Levels<S> {
    let zero = f32x16::splat(groups.simd, 0.0);
    let mut best_step = zero;
    let mut best_gain = zero;
    for position in extreme_positions(grid) {
        let sums = Sums::at_extreme(groups, grid, position);
        let step = sums.wxl / sums.wll.max(1e-20);
        let gain = step * sums.wxl;
        let better = gain.simd_gt(best_gain * MARGIN);
        (best_step, best_gain) = (better.select(step, best_step), better.select(gain, best_gain));
    }
    let plain = groups.span / grid.lowest as f32;
    Levels { scale: keeps_plain_scale(groups, grid).select(plain, best_step * groups.span) + 0.0, min: zero }
}

/// The groups of an 8-bit grid in which one weight is over 45 times the root mean square of the rest.
///
/// Rounding the scale to f16 moves such an outlier by as much as the others' errors, and its column
/// tends to carry a huge activation. With one scale for one value, it moves alike in every row, and
/// a softmax cancels that. A search would gain little, and move it differently in each.
#[inline(always)]
pub(super) fn keeps_plain_scale<S: Target, const N: usize, const TABLE: bool>(
    groups: &Groups<S, N, TABLE>,
    grid: &Grid,
) -> mask32x16<S> {
    groups.energy.simd_lt(if grid.highest == 127 { 1.0 + 1.0 / 64.0 } else { 0.0 })
}

/// How far past the end levels the smallest and the largest weight are tried, in steps.
const OVERHANGS: [(f32, f32); 13] = [
    (0.0, 0.0),
    (0.3, 0.3),
    (-0.3, -0.3),
    (0.3, -0.3),
    (-0.3, 0.3),
    (0.0, 0.35),
    (0.35, 0.0),
    (0.0, -0.35),
    (-0.35, 0.0),
    (0.65, 0.15),
    (0.15, 0.65),
    (-0.75, 0.0),
    (0.0, -0.75),
];

/// Rounds of rounding to the best levels so far and solving again.
const REFINEMENTS: usize = 2;

#[inline(always)]
pub(super) fn with_min<S: Target, const N: usize>(groups: &Groups<S, N, false>, grid: &Grid) -> Levels<S> {
    let simd = groups.simd;
    let zero = f32x16::splat(simd, 0.0);
    let [w, wx, _] = groups.moments();
    // Where mins cannot be negative, the lowest level cannot lie above the weight zero.
    let highest_base = match grid.sub_scales {
        Some(_) => -groups.origin * super::groups::reciprocal(groups.span),
        None => f32x16::splat(simd, 1.0),
    };

    let mut best_step = zero;
    let mut best_base = zero;
    let mut best_error = f32x16::splat(simd, f32::MAX);
    for trial in 0..OVERHANGS.len() + REFINEMENTS {
        let stays_within = OVERHANGS.get(trial).is_some_and(|&(below, above)| below.max(above) < 0.4);
        let (slope, intercept) = match OVERHANGS.get(trial) {
            Some(&(below, above)) => (f32x16::splat(simd, grid.highest as f32 + below + above), zero - below),
            None => {
                let slope = super::groups::reciprocal(best_step);
                (slope, -best_base * slope)
            }
        };
        // Less than half a step past an end rounds to that end, so most trials need no clamping.
        let Sums { wl, wll, wxl } = if stays_within {
            Sums::with::<N, false, true, false>(groups, slope, intercept)
        } else {
            Sums::of::<N, false, true>(groups, slope, intercept)
        };
        // Fit x = step * level + base. If all levels are equal, any base does, so take zero.
        let determinant = w * wll - wl * wl;
        let base = determinant.simd_gt(w * wll * 1e-5).select((wll * wx - wl * wxl) / determinant, zero);
        let base = base.simd_lt(highest_base).select(base, highest_base);
        let step = (wxl - base * wl) / wll.max(1e-20);
        // The error, less the sum of w·x², which is the same in every trial.
        let error = base * (base * w - wx * 2.0) - step * (wxl - base * wl);
        let better = error.simd_lt(best_error);
        best_step = better.select(step, best_step);
        best_base = better.select(base, best_base);
        best_error = better.select(error, best_error);
    }
    Levels { scale: best_step * groups.span + 0.0, min: zero - (groups.origin + best_base * groups.span) }
}

/// Weighted sums over a group of the level l, its square, and its product with x.
pub(super) struct Sums<S: Target> {
    pub wl: f32x16<S>,
    pub wll: f32x16<S>,
    pub wxl: f32x16<S>,
}

impl<S: Target> Sums<S> {
    /// The sums when x is placed at `slope * x + intercept`. `wl` is left out unless `MINS`.
    #[inline(always)]
    pub fn of<const N: usize, const TABLE: bool, const MINS: bool>(
        groups: &Groups<S, N, TABLE>,
        slope: f32x16<S>,
        intercept: f32x16<S>,
    ) -> Self {
        Self::with::<N, TABLE, MINS, true>(groups, slope, intercept)
    }

    /// The sums of a grid without mins, when the weight of largest magnitude is placed at `position`.
    #[inline(always)]
    pub fn at_extreme<const N: usize, const TABLE: bool>(
        groups: &Groups<S, N, TABLE>,
        grid: &Grid,
        position: f32,
    ) -> Self {
        let slope = f32x16::splat(groups.simd, position);
        let zero = f32x16::splat(groups.simd, 0.0);
        if !TABLE && position.abs() < grid.highest as f32 + 0.4 {
            Self::with::<N, TABLE, false, false>(groups, slope, zero)
        } else {
            Self::of::<N, TABLE, false>(groups, slope, zero)
        }
    }

    /// Without `CLAMPS`, the levels must be even and every position must round to one of them.
    #[inline(always)]
    pub fn with<const N: usize, const TABLE: bool, const MINS: bool, const CLAMPS: bool>(
        groups: &Groups<S, N, TABLE>,
        slope: f32x16<S>,
        intercept: f32x16<S>,
    ) -> Self {
        let zero = f32x16::splat(groups.simd, 0.0);
        let mut sums = Self { wl: zero, wll: zero, wxl: zero };
        for i in 0..N {
            let position = groups.x[i].fused(slope, intercept);
            let level = if CLAMPS { groups.nearest(position) } else { position.round_ties_even() };
            let weighted = groups.w[i] * level;
            if MINS {
                sums.wl += weighted;
            }
            sums.wll = weighted.fused(level, sums.wll);
            sums.wxl = weighted.fused(groups.x[i], sums.wxl);
        }
        sums
    }
}
