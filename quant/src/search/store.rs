//! From each group's ideal levels to the nearest that its block can store.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16, u16x16};

use super::exact::common_multipliers;
use super::groups::{Groups, Levels, reciprocal};
use super::{Choice, Grid, ScaleOverflow};
use crate::simd::{LANES, Target};

#[inline(always)]
pub(super) fn choose<S: Target, const N: usize, const TABLE: bool>(
    groups: &Groups<S, N, TABLE>,
    grid: &Grid,
    ideal: Levels<S>,
    exact_lanes: u64,
) -> Result<Choice, ScaleOverflow> {
    let simd = groups.simd;
    // A range that overflowed has left no trace in the fit, so it is checked apart.
    if !groups.span.is_finite().all_true() {
        return Err(ScaleOverflow);
    }
    let multipliers = match grid.sub_scales {
        None => ideal,
        Some((lowest, highest)) => {
            let furthest = if lowest < 0 { lowest } else { highest } as f32;
            let per_block = grid.groups_per_block();
            let (scale, min) = (block_extremes(ideal.scale, per_block), block_extremes(ideal.min, per_block));
            let mut multipliers = Levels { scale: scale / furthest, min: min / highest as f32 };
            if exact_lanes != 0 {
                common_multipliers(
                    ideal.scale.to_array(),
                    exact_lanes,
                    per_block,
                    (lowest, highest),
                    multipliers.scale.as_mut_slice(),
                );
                common_multipliers(
                    ideal.min.to_array(),
                    exact_lanes,
                    per_block,
                    (0, highest),
                    multipliers.min.as_mut_slice(),
                );
            }
            multipliers
        }
    };
    let ((scales, scale), (mins, min)) = (to_f16(multipliers.scale)?, to_f16(multipliers.min)?);
    let one = f32x16::splat(simd, 1.0);
    let subs = match grid.sub_scales {
        None => Levels { scale: one, min: one },
        Some(range) => choose_subs(groups, grid, ideal, Levels { scale, min }, range),
    };
    Ok(Choice {
        scales: scales.to_array(),
        mins: mins.to_array(),
        sub_scales: subs.scale.to_int::<i32x16<S>>().to_array().map(|sub| sub as i8),
        sub_mins: subs.min.to_int::<i32x16<S>>().to_array().map(|sub| sub as u8),
        codes: groups.codes(Levels { scale: scale * subs.scale, min: min * subs.min }, grid.zero),
    })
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

/// In each lane, the value of largest magnitude in that lane's block.
#[inline(always)]
pub(crate) fn block_extremes<S: Target>(values: f32x16<S>, per_block: usize) -> f32x16<S> {
    let mut lanes: [f32; LANES] = values.to_array();
    for block in lanes.chunks_exact_mut(per_block) {
        let extreme = block.iter().fold(0.0, |best: f32, &value| if value.abs() > best.abs() { value } else { best });
        block.fill(extreme);
    }
    lanes.simd_into(values.simd)
}

/// The bits and the value of the nearest f16.
#[inline(always)]
pub(crate) fn to_f16<S: Target>(values: f32x16<S>) -> Result<(u16x16<S>, f32x16<S>), ScaleOverflow> {
    let bits = values.simd.narrow_f16(values + 0.0);
    let rounded = values.simd.widen_f16(bits);
    if rounded.is_finite().all_true() { Ok((bits, rounded)) } else { Err(ScaleOverflow) }
}

/// Tries the integers on both sides of each ideal scale and min, and keeps the pair of least error.
#[inline(always)]
fn choose_subs<S: Target, const N: usize, const TABLE: bool>(
    groups: &Groups<S, N, TABLE>,
    grid: &Grid,
    ideal: Levels<S>,
    multipliers: Levels<S>,
    (lowest, highest): (i32, i32),
) -> Levels<S> {
    let zero = f32x16::splat(groups.simd, 0.0);
    let (per_scale, per_min) = (reciprocal(multipliers.scale), reciprocal(multipliers.min));
    let (mut best, mut best_error) = (Levels { scale: zero, min: zero }, f32x16::splat(groups.simd, f32::MAX));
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
            best = Levels { scale: better.select(sub_scale, best.scale), min: better.select(sub_min, best.min) };
            best_error = better.select(error, best_error);
        }
    }
    best
}
