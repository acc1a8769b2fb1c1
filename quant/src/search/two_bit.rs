//! One scale for 64 weights whose levels are -1, 0, 1 and 2. A block takes two lanes.
//!
//! The scale may be negative, which puts the fourth level on the other side.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use super::Grid;
use super::blocks::{block_extremes, block_sums};
use super::fit::{MARGIN, Sums};
use super::groups::{Groups, Levels, reciprocal};
use super::store::Stored;
use crate::simd::Target;

/// Trial positions for the weight of largest magnitude, after the one that suits ternary weights.
const POSITIONS: [f32; 7] = [2.0, 2.6, 3.3, -1.4, -2.0, -2.6, -3.3];
/// Rounds of rounding to the best levels so far and solving again.
const REFINEMENTS: usize = 2;

#[inline(always)]
pub(super) fn fit<S: Target, const N: usize>(groups: &Groups<S, N, false>, grid: &Grid) -> Stored<S> {
    let per_block = grid.groups_per_block();
    let zero = f32x16::splat(groups.simd, 0.0);
    let extreme = block_extremes(groups.span, per_block);
    // Takes a group's x to the block's, in which the largest weight is 1.
    let share = groups.span * reciprocal(extreme);
    let cost = groups.relative_importance(per_block) * share.abs();

    let mut best_step = zero;
    let mut best_gain = zero;
    for trial in 0..1 + POSITIONS.len() + REFINEMENTS {
        let position = match trial.checked_sub(1).map(|index| POSITIONS.get(index)) {
            None => (zero + 1.0).copysign(extreme),
            Some(Some(&position)) => zero + position,
            Some(None) => reciprocal(best_step),
        };
        let sums = Sums::of::<N, false, false>(groups, position * share, zero);
        let wxl = block_sums(sums.wxl * share * cost, per_block);
        let step = wxl / block_sums(sums.wll * cost, per_block).max(1e-20);
        let better = (step * wxl).simd_gt(best_gain * MARGIN);
        best_step = better.select(step, best_step);
        best_gain = better.select(step * wxl, best_gain);
    }
    Stored::alone(Levels { scale: best_step * extreme, min: zero })
}
