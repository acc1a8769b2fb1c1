//! A wider search, for the blocks in which storing the scales loses more than rounding the weights.
//!
//! In trained weights the rounding dominates, and the nearest storable levels will do. Sparse, constant
//! and few-level groups fit many levels almost perfectly, so what counts is which of those the block can
//! hold. Every candidate here is judged by its block's error as stored, against the plain result.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, mask32x16};

use super::Grid;
use super::blocks::{block_sums, in_whole_blocks};
use super::exact::Exact;
use super::fit::{Sums, extreme_positions, keeps_plain_scale};
use super::groups::{Groups, Levels, reciprocal};
use super::store::{Stored, multipliers};
use crate::simd::Target;

/// A block deserves the search if its error is below this share of what random weights would leave.
pub(super) const QUIET: f32 = 0.2;
/// How many integers, from the furthest down, are tried for a block's largest scale and min.
const MULTIPLIER_TRIALS: usize = 4;
/// How many levels, from the highest down, are tried for a group's greatest weight.
const RANGE_TRIALS: usize = 8;
/// A mean squared error, in units of a block's span, that is only the rounding of f32.
const LOSSLESS: f32 = 2e-14;

/// The lanes of the blocks that deserve the search, given each group's `error` under `stored`.
#[inline(always)]
pub(super) fn is_quiet<S: Target, const N: usize, const TABLE: bool>(
    groups: &Groups<S, N, TABLE>,
    grid: &Grid,
    stored: &Stored<S>,
    error: f32x16<S>,
) -> mask32x16<S> {
    let per_block = grid.groups_per_block();
    let costs = groups.costs(per_block);
    let mean_gap = (grid.highest - grid.lowest) as f32 / if TABLE { 15.0 } else { (grid.highest - grid.lowest) as f32 };
    let step = stored.levels().scale * reciprocal(groups.span) * mean_gap;
    let noise = step * step * groups.total_weight() * (QUIET / 12.0);
    block_sums(error * costs, per_block).simd_lt(block_sums(noise * costs, per_block))
}

/// The best that is found in the blocks that have any of the `wanted` lanes, and `plain` in the others.
/// `plain` is what comes nearest to `fitted`.
#[inline(never)]
pub(super) fn search<S: Target, const N: usize, const TABLE: bool>(
    groups: &Groups<S, N, TABLE>,
    grid: &Grid,
    wanted: mask32x16<S>,
    fitted: Levels<S>,
    exact: Option<Exact<S>>,
    plain: Stored<S>,
) -> Stored<S> {
    groups.simd.vectorize(
        #[inline(always)]
        || {
            let zero = f32x16::splat(groups.simd, 0.0);
            let mut best = Best { groups, grid, stored: plain, error: zero, lossless: zero };
            // Nothing beats an error of zero, so the other blocks do not depend on their neighbours.
            let wanted = !in_whole_blocks(!wanted, grid.groups_per_block());
            best.error = wanted.select(best.error_of(&plain), zero);
            let per_block = grid.groups_per_block();
            best.lossless = block_sums(groups.total_weight() * groups.costs(per_block), per_block) * LOSSLESS;
            match grid.sub_scales {
                Some(_) => best.try_multipliers(fitted, exact),
                None => best.try_levels(exact),
            }
            best.stored
        },
    )
}

/// The best candidate so far, and each lane's block's error under it.
struct Best<'b, S: Target, const N: usize, const TABLE: bool> {
    groups: &'b Groups<S, N, TABLE>,
    grid: &'b Grid,
    stored: Stored<S>,
    error: f32x16<S>,
    /// The error below which nothing is left to gain.
    lossless: f32x16<S>,
}

impl<S: Target, const N: usize, const TABLE: bool> Best<'_, S, N, TABLE> {
    /// For blocks with one scale: the exact step, and each trial of the fit by itself.
    #[inline(always)]
    fn try_levels(&mut self, exact: Option<Exact<S>>) {
        let groups = self.groups;
        let grid = self.grid;
        let zero = f32x16::splat(groups.simd, 0.0);
        if let Some(exact) = exact {
            self.offer(Stored::alone(exact.levels.or(exact.lanes, self.stored.levels())));
        }
        if self.is_lossless() {
            return;
        }
        if grid.has_mins {
            // The min is rounded first and outwards, so that the scale makes up for it.
            let outwards = groups.origin.abs() / 2048.0 - groups.origin;
            for min in [-groups.origin, outwards] {
                let min = Stored::alone(Levels { scale: zero, min }).levels().min;
                self.offer(Stored::alone(Levels { scale: (groups.top + min).max(0.0) / grid.highest as f32, min }));
            }
            return;
        }
        let is_fixed = keeps_plain_scale(groups, grid);
        for position in extreme_positions(grid) {
            let sums = Sums::of::<N, TABLE, false>(groups, zero + position, zero);
            let levels = Levels { scale: sums.wxl / sums.wll.max(1e-20) * groups.span, min: zero };
            self.offer(Stored::alone(self.stored.levels().or(is_fixed, levels)));
        }
    }

    /// For blocks whose groups share multipliers: the exact steps, then several multipliers for the fitted ones.
    #[inline(always)]
    fn try_multipliers(&mut self, fitted: Levels<S>, exact: Option<Exact<S>>) {
        let grid = self.grid;
        if let Some(exact) = exact {
            let ideal = exact.levels.or(exact.lanes, fitted);
            let common = exact.common_multipliers(grid, multipliers(grid, ideal, 0));
            self.offer_nearest(ideal, common);
            // Beside the rounding of f32, an error in a group without importance does not show. It is an error still.
            let (stored, _) = Stored::shared(self.groups, grid, ideal, common);
            let error = self.error_of(&stored);
            let is_exact = in_whole_blocks(exact.lanes, grid.groups_per_block()) & error.simd_le(self.lossless);
            self.stored = stored.or(is_exact & stored.is_finite(), self.stored);
        }
        for trial in 0..MULTIPLIER_TRIALS {
            if self.is_lossless() {
                return;
            }
            self.offer_nearest(fitted, multipliers(grid, fitted, trial));
        }
        if grid.has_mins {
            self.offer_other_ranges();
        }
    }

    /// Under the best multipliers, lets each group spread over fewer levels, which may suit its integers better.
    #[inline(never)]
    fn offer_other_ranges(&mut self) {
        let groups = self.groups;
        let grid = self.grid;
        groups.simd.vectorize(
            #[inline(always)]
            || {
                let mut stored = self.stored;
                let mut least = groups.error(stored.levels());
                for top in (1..=grid.highest).rev().take(RANGE_TRIALS) {
                    let ideal = Levels { scale: (groups.top - groups.origin) / top as f32, min: -groups.origin };
                    let (candidate, error) = Stored::shared(groups, grid, ideal, stored.multipliers);
                    stored = candidate.or(error.simd_lt(least), stored);
                    least = least.min(error);
                }
                self.offer(stored);
                self.offer(stored.with_multipliers(self.refit(&stored)));
            },
        );
    }

    /// Offers the integers that bring `multipliers` nearest to `ideal`, then the multipliers that suit those integers.
    #[inline(never)]
    fn offer_nearest(&mut self, ideal: Levels<S>, multipliers: Levels<S>) {
        self.groups.simd.vectorize(
            #[inline(always)]
            || {
                let (stored, _) = Stored::shared(self.groups, self.grid, ideal, multipliers);
                self.offer(stored);
                self.offer(stored.with_multipliers(self.refit(&stored)));
            },
        );
    }

    /// The multipliers of least error, if every code and every group's integers stay as in `stored`.
    #[inline(always)]
    fn refit(&self, stored: &Stored<S>) -> Levels<S> {
        let groups = self.groups;
        let per_block = self.grid.groups_per_block();
        let (slope, intercept) = groups.positions(stored.levels());
        let Sums { wl, wll, wxl } = Sums::of::<N, TABLE, true>(groups, slope, intercept);
        let w = groups.total_weight();
        let cost = groups.costs(per_block);

        // In units of its span, a weight is x + base, and is stored as step × level − min.
        let shrink = reciprocal(groups.span);
        let base = groups.origin * shrink;
        let step = stored.levels().scale * shrink;
        let min = stored.levels().min * shrink;
        // The normal equations for a factor on every step and one on every min.
        let steps = block_sums(cost * step * step * wll, per_block);
        let mins = block_sums(cost * min * min * w, per_block);
        let cross = block_sums(cost * step * min * wl, per_block);
        let along_steps = block_sums(cost * step * (wxl + base * wl), per_block);
        let along_mins = block_sums(cost * min * (groups.weighted_sum() + base * w), per_block);

        let determinant = steps * mins - cross * cross;
        let is_regular = determinant.simd_gt(steps * mins * 1e-4);
        let min_factor = is_regular
            .select((cross * along_steps - steps * along_mins) / determinant, f32x16::splat(groups.simd, 1.0));
        let step_factor = (along_steps + cross * min_factor) * reciprocal(steps);
        Levels { scale: stored.multipliers.scale * step_factor, min: stored.multipliers.min * min_factor }
    }

    #[inline(always)]
    fn is_lossless(&self) -> bool {
        self.error.simd_le(self.lossless).all_true()
    }

    /// Takes `candidate` in the blocks where its error is lower.
    #[inline(always)]
    fn offer(&mut self, candidate: Stored<S>) {
        let error = self.error_of(&candidate);
        let better = error.simd_lt(self.error) & self.error.simd_gt(self.lossless) & candidate.is_finite();
        self.stored = candidate.or(better, self.stored);
        self.error = better.select(error, self.error);
    }

    #[inline(never)]
    fn error_of(&self, stored: &Stored<S>) -> f32x16<S> {
        self.groups.simd.vectorize(
            #[inline(always)]
            || {
                let per_block = self.grid.groups_per_block();
                block_sums(self.groups.error(stored.levels()) * self.groups.costs(per_block), per_block)
            },
        )
    }
}
