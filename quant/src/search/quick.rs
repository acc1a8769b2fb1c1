//! A short search for the K-quants of four bits and more, which serves where weights look like trained ones.
//!
//! While a group's codes stay as they are, its error is a quadratic in its scale and min. So after a few trial roundings,
//! every way to store the scales is judged without another pass over the weights. That holds only while storing moves
//! the levels little, and the search says in which blocks it did.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, mask32x16};

use super::Grid;
use super::blocks::{block_extremes, block_sums};
use super::fit::Sums;
use super::groups::{Groups, Levels, reciprocal};
use super::store::{Stored, halved};
use super::thorough::QUIET;
use crate::simd::{Fused, Target};

// The trials were chosen to leave the least error together, on the weights of SmolLM2-135M.

/// How far past the end levels the smallest and the largest weight are tried, in steps. Below a half, none is clipped.
const OVERHANGS: [(f32, f32); 8] =
    [(0.0, 0.0), (0.45, -0.15), (-0.15, 0.45), (0.15, -0.6), (-0.6, 0.15), (0.3, 0.1), (0.1, 0.3), (-0.55, -0.55)];
/// Where Q6_K tries the weight of largest magnitude.
const POSITIONS: [f32; 7] = [-32.3, -31.9, -31.0, -30.0, -29.0, -28.0, -27.0];
/// How far short of the furthest integer a block's largest scale and min are tried.
const SHORTFALLS: [(f32, f32); 4] = [(0.0, 0.0), (1.0, 0.0), (0.0, 1.0), (1.0, 2.0)];
const SYMMETRIC_SHORTFALLS: [(f32, f32); 4] = [(0.0, 0.0), (1.0, 0.0), (2.0, 0.0), (3.0, 0.0)];
/// The most that storing may add to a block's error, as a share of it.
const MOST_LOSS: f32 = 0.5;

pub(super) fn serves(grid: &Grid) -> bool {
    grid.sub_scales.is_some() && grid.table.is_none() && grid.highest >= 15
}

/// The stored levels, and the lanes of the blocks in which they can be trusted.
#[inline(always)]
pub(super) fn search<S: Target, const N: usize>(
    groups: &Groups<S, N, false>,
    grid: &Grid,
) -> (Stored<S>, mask32x16<S>) {
    let fit = Fit::best(groups, grid);
    let per_block = grid.groups_per_block();
    let costs = groups.costs(per_block);
    let scale = fit.step * groups.span;
    let ideal = Levels { scale, min: fit.mean_level * scale - fit.mean.fused(groups.span, groups.origin) };
    let largest = Levels { scale: block_extremes(ideal.scale, per_block), min: block_extremes(ideal.min, per_block) };

    let (lowest, highest) = grid.sub_scale_range();
    let furthest = if grid.has_mins { highest } else { lowest } as f32;
    let mut best = Stored::alone(largest);
    let mut least_loss = f32x16::splat(groups.simd, f32::MAX);
    for (scale_short, min_short) in if grid.has_mins { SHORTFALLS } else { SYMMETRIC_SHORTFALLS } {
        let scale = largest.scale * (furthest - scale_short.copysign(furthest)).recip();
        let min = largest.min * if grid.has_mins { (furthest - min_short).recip() } else { 0.0 };
        let (candidate, loss) = fit.stored(groups, grid, ideal, halved(Levels { scale, min }));
        let loss = block_sums(loss * costs, per_block);
        let better = loss.simd_lt(least_loss);
        best = candidate.or(better, best);
        least_loss = better.select(loss, least_loss);
    }

    let error = block_sums(fit.error * costs, per_block);
    let noise = block_sums(fit.step * fit.step * fit.weight * costs, per_block) * (1.0 / 12.0);
    (best, least_loss.simd_lt(error * MOST_LOSS) & error.simd_gt(noise * QUIET) & noise.simd_gt(error * QUIET))
}

/// The regression of each group's x on its levels under one rounding. Without mins it goes through zero, and the means
/// count as zero.
#[derive(Clone, Copy)]
struct Fit<S: Target> {
    step: f32x16<S>,
    error: f32x16<S>,
    /// The weighted sum of squares of the levels, about their mean.
    spread: f32x16<S>,
    mean_level: f32x16<S>,
    /// The weighted mean of x, and the sum of the weights.
    mean: f32x16<S>,
    weight: f32x16<S>,
}

impl<S: Target> Fit<S> {
    #[inline(always)]
    fn best<const N: usize>(groups: &Groups<S, N, false>, grid: &Grid) -> Self {
        let zero = f32x16::splat(groups.simd, 0.0);
        let [weight, sum, squares] = groups.moments();
        let per_weight = reciprocal(weight);
        let mean = if grid.has_mins { sum * per_weight } else { zero };
        let squares = squares - mean * mean * weight;
        let mut best = Self { step: zero, error: squares, spread: zero, mean_level: zero, mean, weight };
        if grid.has_mins {
            for (below, above) in OVERHANGS {
                let slope = zero + (grid.highest as f32 + below + above);
                best.consider(Sums::with::<N, false, true, false>(groups, slope, zero - below), per_weight, squares);
            }
            let slope = reciprocal(best.step);
            let sums = Sums::of::<N, false, true>(groups, slope, best.mean_level - mean * slope);
            best.consider(sums, per_weight, squares);
        } else {
            for position in POSITIONS {
                best.consider(Sums::at_extreme(groups, grid, position), per_weight, squares);
            }
        }
        best
    }

    /// Takes the rounding that gave `sums` where it fits better. `squares` is the error of a step of zero.
    #[inline(always)]
    fn consider(&mut self, sums: Sums<S>, per_weight: f32x16<S>, squares: f32x16<S>) {
        let mean_level = sums.wl * per_weight;
        let spread = sums.wll - sums.wl * mean_level;
        let covariance = sums.wxl - sums.wl * self.mean;
        let step = covariance / spread;
        let error = squares - step * covariance;
        // Levels that are all equal leave nothing but the rounding of f32.
        let better = error.simd_lt(self.error) & spread.simd_gt(sums.wll * 1e-4);
        self.step = better.select(step, self.step);
        self.error = better.select(error, self.error);
        self.spread = better.select(spread, self.spread);
        self.mean_level = better.select(mean_level, self.mean_level);
    }

    /// The best integers under `multipliers`, and what they add to each group's error.
    #[inline(always)]
    fn stored<const N: usize>(
        &self,
        groups: &Groups<S, N, false>,
        grid: &Grid,
        ideal: Levels<S>,
        multipliers: Levels<S>,
    ) -> (Stored<S>, f32x16<S>) {
        let zero = f32x16::splat(groups.simd, 0.0);
        let (lowest, highest) = grid.sub_scale_range();
        let (lowest, highest) = (zero + lowest as f32, zero + highest as f32);
        let position = ideal.scale * reciprocal(multipliers.scale);
        if !grid.has_mins {
            let scale = groups.simd.round_within(position, lowest, highest);
            let miss = scale.fused(multipliers.scale, -ideal.scale) * groups.shrink;
            return (Stored { multipliers, subs: Levels { scale, min: zero } }, self.spread * miss * miss);
        }
        let per_min = reciprocal(multipliers.min);
        let mut subs = Levels { scale: zero, min: zero };
        let mut least = f32x16::splat(groups.simd, f32::MAX);
        for side in [0.0, 1.0] {
            let scale = (position.floor() + side).max(lowest).min(highest);
            let scale_miss = scale.fused(multipliers.scale, -ideal.scale);
            // The min follows the scale so that the mean stays where it was.
            let wanted_min = scale_miss.fused(self.mean_level, ideal.min);
            let min = groups.simd.round_within(wanted_min * per_min, zero, highest);
            let min_miss = min.fused(multipliers.min, -wanted_min) * groups.shrink;
            let scale_miss = scale_miss * groups.shrink;
            let loss = self.spread * scale_miss * scale_miss + self.weight * min_miss * min_miss;
            let better = loss.simd_lt(least);
            subs = Levels { scale, min }.or(better, subs);
            least = better.select(loss, least);
        }
        (Stored { multipliers, subs }, least)
    }
}
