//! Which scales are tried for a block's groups. Each trial costs a search of the codebook.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, mask32x16};

use super::groups::{Groups, Rounding};
use super::nearest::Tables;
use super::{Choice, Guess};
use crate::block::{ScaleOverflow, UNIT};
use crate::search::{block_extremes, block_sums, in_whole_blocks, reciprocal, to_f16};
use crate::simd::{Fused, Target};

/// The odd multiple of the step at which a block's largest guess is put. It leaves room for trials above that.
const LARGEST_GUESS: f32 = 27.5;
/// A guess has failed in a block if free scales would take away more than this share of its error.
const MOST_LOSS: f32 = 0.12;
/// Nor is it trusted for a group whose root mean square is more than this share of its largest weight.
const FLATTEST: f32 = 0.85;

/// A group's scale is its block's `step` times an odd number, 2 × `sub_scale` + 1.
struct Scaled<S: Target> {
    step: f32x16<S>,
    sub_scale: f32x16<S>,
    rounding: Rounding<S>,
}

#[inline(always)]
pub(super) fn choose<S: Target, const N: usize>(groups: &Groups<S, N>) -> Result<Choice, ScaleOverflow> {
    let mut tables = Tables::new(groups.span.simd);
    let best = match groups.lattice.guess {
        None => from_free_scales(groups, &mut tables),
        Some(guess) => {
            let (guessed, has_failed) = around_guess(groups, &mut tables, guess);
            if has_failed.any_true() {
                let searched = from_free_scales(groups, &mut tables);
                let is_better = searched.block_error(groups).simd_lt(guessed.block_error(groups));
                searched.in_lanes(has_failed & is_better, &guessed)
            } else {
                guessed
            }
        }
    };
    let (scales, _) = to_f16(best.step / groups.lattice.unit)?;
    Ok(groups.choice(scales, best.sub_scale, &best.rounding))
}

/// Sets the step from a guess, so that every trial is of a scale that can be stored. Also gives the lanes of the blocks
/// in which the guess failed.
#[inline(always)]
fn around_guess<S: Target, const N: usize>(
    groups: &Groups<S, N>,
    tables: &mut Tables<S>,
    guess: Guess,
) -> (Scaled<S>, mask32x16<S>) {
    let highest = f32::from(groups.lattice.highest_sub_scale);
    let trials = f32::from(guess.trials);
    let by_largest = guess.by_largest / groups.lattice.codebook.top_level();
    let by_energy = groups.matching_energy();
    let guessed = by_energy.fused(guess.by_energy, by_largest) * groups.span;
    let step = block_extremes(guessed, UNIT / N) / LARGEST_GUESS;
    let first = (position(guessed, step) + (1.0 - trials / 2.0)).floor().max(0.0).min(highest + 1.0 - trials) + 0.0;
    let mut best = Scaled::new(groups, tables, step, first);
    for trial in 1..guess.trials {
        best = Scaled::new(groups, tables, step, first + f32::from(trial)).or(&best);
    }

    // One more, on the side to which the best points pull.
    let wanted = position(groups.solve(&best.rounding).0 * groups.span, step);
    let above = wanted.round_ties_even().max(first + trials);
    let below = wanted.round_ties_even().min(first - 1.0);
    let goes_up =
        (wanted.simd_gt(first + (trials - 1.0) / 2.0) & (first + trials).simd_le(highest)) | first.simd_lt(1.0);
    best = Scaled::new(groups, tables, step, goes_up.select(above, below).max(0.0).min(highest) + 0.0).or(&best);

    // The step of least error for those points.
    let (free, curvature) = groups.solve(&best.rounding);
    let curvature = curvature * groups.costs;
    let scale = best.rounding.scale;
    let factor =
        block_sums(curvature * scale * free, UNIT / N) * reciprocal(block_sums(curvature * scale * scale, UNIT / N));
    let loss = block_sums(curvature * (scale - free) * (scale - free), UNIT / N);
    let is_uneven = (by_energy * groups.lattice.codebook.index().rms).simd_lt(FLATTEST);
    let has_failed = !(loss.simd_le(best.block_error(groups) * MOST_LOSS) & in_whole_blocks(is_uneven, UNIT / N));
    let miss = scale * factor - free;
    best.rounding.error += (curvature * (miss * miss - (scale - free) * (scale - free))) * reciprocal(groups.costs);
    best.step = step * factor + 0.0;
    (best, has_failed)
}

/// Finds each group's best real-valued scale. The step follows from the block's largest, and each group then takes the
/// better of the two stored scales around its own.
#[inline(always)]
fn from_free_scales<S: Target, const N: usize>(groups: &Groups<S, N>, tables: &mut Tables<S>) -> Scaled<S> {
    let lattice = groups.lattice;
    let matched = groups.matching_energy();
    let mut best = groups.round(tables, matched * lattice.trials[0]);
    for &trial in &lattice.trials[1..] {
        best = groups.round(tables, matched * trial).or(&best);
    }
    // A group with an outlier may do best with that on the top level.
    if !lattice.is_shifted() {
        best = groups.round(tables, f32x16::splat(matched.simd, 1.0 / lattice.codebook.top_level())).or(&best);
    }
    let ideal = groups.solve(&best).0 * groups.span;

    let highest = f32::from(lattice.highest_sub_scale);
    let step = block_extremes(ideal, UNIT / N) / (2.0 * highest + 1.0);
    let below = position(ideal, step).floor().max(0.0).min(highest - 1.0) + 0.0;
    let lower = Scaled::new(groups, tables, step, below);
    Scaled::new(groups, tables, step, below + 1.0).or(&lower)
}

/// The real-valued sub-scale of `scale`.
#[inline(always)]
fn position<S: Target>(scale: f32x16<S>, step: f32x16<S>) -> f32x16<S> {
    (scale * reciprocal(step) - 1.0) * 0.5
}

impl<S: Target> Scaled<S> {
    #[inline(always)]
    fn new<const N: usize>(
        groups: &Groups<S, N>,
        tables: &mut Tables<S>,
        step: f32x16<S>,
        sub_scale: f32x16<S>,
    ) -> Self {
        // In a group far smaller than its block, the cap keeps the squared distances finite.
        let shrink = reciprocal(groups.span);
        let normalised_step = (step * shrink.simd_gt(0.0).select(shrink, shrink + 1e30)).min(1e6);
        Self { step, sub_scale, rounding: groups.round(tables, (sub_scale * 2.0 + 1.0) * normalised_step) }
    }

    #[inline(always)]
    fn block_error<const N: usize>(&self, groups: &Groups<S, N>) -> f32x16<S> {
        block_sums(self.rounding.error * groups.costs, UNIT / N)
    }

    /// In each lane, this if its error is lower, else `other`.
    #[inline(always)]
    fn or(self, other: &Self) -> Self {
        let is_better = self.rounding.error.simd_lt(other.rounding.error);
        self.in_lanes(is_better, other)
    }

    #[inline(always)]
    fn in_lanes(self, chosen: mask32x16<S>, other: &Self) -> Self {
        Self {
            step: chosen.select(self.step, other.step),
            sub_scale: chosen.select(self.sub_scale, other.sub_scale),
            rounding: self.rounding.in_lanes(chosen, &other.rounding),
        }
    }
}
