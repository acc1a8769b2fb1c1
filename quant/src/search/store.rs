//! From each group's ideal levels to the nearest that its block can store.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16, mask32x16, u16x16};

use super::blocks::block_extremes;
use super::groups::{Groups, Levels, reciprocal};
use super::{Choice, Grid};
use crate::block::ScaleOverflow;
use crate::simd::{LANES, Target};

/// Levels as a block holds them: each is an f16 multiplier, which may have overflowed, times an integer.
#[derive(Clone, Copy)]
pub(super) struct Stored<S: Target> {
    pub multipliers: Levels<S>,
    pub subs: Levels<S>,
}

impl<S: Target> Stored<S> {
    /// For blocks that have one scale and one min.
    #[inline(always)]
    pub fn alone(ideal: Levels<S>) -> Self {
        let one = f32x16::splat(ideal.scale.simd, 1.0);
        Self { multipliers: halved(ideal), subs: Levels { scale: one, min: one } }
    }

    /// What comes nearest to `ideal` where groups share `multipliers`, and each group's error under it.
    #[inline(always)]
    pub fn shared<const N: usize, const TABLE: bool>(
        groups: &Groups<S, N, TABLE>,
        grid: &Grid,
        ideal: Levels<S>,
        multipliers: Levels<S>,
    ) -> (Self, f32x16<S>) {
        let multipliers = halved(multipliers);
        let (subs, error) = choose_subs(groups, grid, ideal, multipliers);
        (Self { multipliers, subs }, error)
    }

    /// The same integers under other multipliers.
    #[inline(always)]
    pub fn with_multipliers(self, multipliers: Levels<S>) -> Self {
        Self { multipliers: halved(multipliers), ..self }
    }

    #[inline(always)]
    pub fn levels(&self) -> Levels<S> {
        Levels { scale: self.multipliers.scale * self.subs.scale, min: self.multipliers.min * self.subs.min }
    }

    #[inline(always)]
    pub fn is_finite(&self) -> mask32x16<S> {
        self.multipliers.scale.is_finite() & self.multipliers.min.is_finite()
    }

    /// This in the lanes of `chosen`, and `other` in the rest.
    #[inline(always)]
    pub fn or(self, chosen: mask32x16<S>, other: Self) -> Self {
        Self { multipliers: self.multipliers.or(chosen, other.multipliers), subs: self.subs.or(chosen, other.subs) }
    }

    /// Rounds the weights to these levels.
    #[inline(always)]
    pub fn finish<const N: usize, const TABLE: bool>(
        self,
        groups: &Groups<S, N, TABLE>,
        grid: &Grid,
    ) -> Result<Choice, ScaleOverflow> {
        // A range that overflowed has left no trace in the fit, so it is checked apart.
        if !(self.is_finite() & groups.span.is_finite()).all_true() {
            return Err(ScaleOverflow);
        }
        Ok(Choice {
            scales: groups.simd.narrow_f16(self.multipliers.scale).to_array(),
            mins: groups.simd.narrow_f16(self.multipliers.min).to_array(),
            sub_scales: self.subs.scale.to_int::<i32x16<S>>().to_array().map(|sub| sub as i8),
            sub_mins: self.subs.min.to_int::<i32x16<S>>().to_array().map(|sub| sub as u8),
            codes: groups.codes(self.levels(), grid.zero),
        })
    }
}

/// The multipliers that give each block's largest `ideal` scale and min the integer that is `short` of the furthest.
#[inline(always)]
pub(super) fn multipliers<S: Target>(grid: &Grid, ideal: Levels<S>, short: usize) -> Levels<S> {
    let (lowest, highest) = grid.sub_scale_range();
    let furthest = if lowest < 0 { lowest + short as i32 } else { highest - short as i32 };
    let per_block = grid.groups_per_block();
    Levels {
        scale: block_extremes(ideal.scale, per_block) / furthest as f32,
        min: block_extremes(ideal.min, per_block) / furthest.abs() as f32,
    }
}

/// The nearest levels in half precision.
#[inline(always)]
pub(super) fn halved<S: Target>(Levels { scale, min }: Levels<S>) -> Levels<S> {
    let simd = scale.simd;
    Levels { scale: simd.widen_f16(simd.narrow_f16(scale + 0.0)), min: simd.widen_f16(simd.narrow_f16(min + 0.0)) }
}

/// For scales that are powers of two: the better of the two around the largest weight's.
#[inline(always)]
pub(super) fn power_of_two<S: Target, const N: usize>(groups: &Groups<S, N, true>, grid: &Grid) -> Choice {
    let zero = f32x16::splat(groups.simd, 0.0);
    // The stored byte is the f32 exponent field plus one. The bounds keep every level finite.
    let field = ((groups.span.abs() / grid.highest as f32).bitcast::<i32x16<S>>() >> 23).max(1).min(250);
    let levels = |field: i32x16<S>| Levels { scale: (field << 23).bitcast(), min: zero };
    let field = groups.error(levels(field + 1)).simd_lt(groups.error(levels(field))).select(field + 1, field);
    Choice {
        scales: (field + 1).to_array().map(|byte| byte as u16),
        mins: [0; LANES],
        sub_scales: [1; LANES],
        sub_mins: [0; LANES],
        codes: groups.codes(levels(field), grid.zero),
    }
}

/// The bits and the value of the nearest f16.
#[inline(always)]
pub(crate) fn to_f16<S: Target>(values: f32x16<S>) -> Result<(u16x16<S>, f32x16<S>), ScaleOverflow> {
    let bits = values.simd.narrow_f16(values + 0.0);
    let rounded = values.simd.widen_f16(bits);
    if rounded.is_finite().all_true() { Ok((bits, rounded)) } else { Err(ScaleOverflow) }
}

/// Tries the integers on both sides of each ideal scale and min, and gives the pair of least error, with that error.
#[inline(always)]
fn choose_subs<S: Target, const N: usize, const TABLE: bool>(
    groups: &Groups<S, N, TABLE>,
    grid: &Grid,
    ideal: Levels<S>,
    multipliers: Levels<S>,
) -> (Levels<S>, f32x16<S>) {
    let (lowest, highest) = grid.sub_scale_range();
    let zero = f32x16::splat(groups.simd, 0.0);
    let per_scale = reciprocal(multipliers.scale);
    let per_min = reciprocal(multipliers.min);
    let mut best = Levels { scale: zero, min: zero };
    let mut best_error = f32x16::splat(groups.simd, f32::MAX);
    let min_steps: &[f32] = if grid.has_mins { &[0.0, 1.0] } else { &[0.0] };
    for scale_step in [0.0, 1.0] {
        let sub_scale = ((ideal.scale * per_scale).floor() + scale_step).max(lowest as f32).min(highest as f32);
        let scale = sub_scale * multipliers.scale;
        // The min follows the scale so that the middle level stays where it was.
        let centred_min = ideal.min + (scale - ideal.scale) * (grid.highest as f32 / 2.0);
        for &min_step in min_steps {
            let sub_min = ((centred_min * per_min).floor() + min_step).max(0.0).min(highest as f32);
            let error = groups.error(Levels { scale, min: sub_min * multipliers.min });
            let better = error.simd_lt(best_error);
            best = Levels { scale: sub_scale, min: sub_min }.or(better, best);
            best_error = better.select(error, best_error);
        }
    }
    (best, best_error)
}
