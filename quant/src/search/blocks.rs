//! Combining the lanes whose groups share a block. Each lane gets its block's result.
//!
//! Lanes meet in a fixed order, which no instruction set's own reduction promises.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, mask32x16};

use crate::simd::Target;

/// Each lane's value from the lane `DISTANCE` away in its block.
#[inline(always)]
fn partners<S: Target, const DISTANCE: usize>(values: f32x16<S>) -> f32x16<S> {
    match DISTANCE {
        1 => values.swizzle_dyn_within_blocks(byte_indices(values.simd, 1)),
        2 => values.slide_within_blocks::<2>(values),
        4 => {
            let (low, high) = values.split();
            low.slide::<4>(low).combine(high.slide::<4>(high))
        }
        _ => {
            let (low, high) = values.split();
            high.combine(low)
        }
    }
}

#[inline(always)]
fn byte_indices<S: Target>(simd: S, distance: u8) -> fearless_simd::u8x64<S> {
    fearless_simd::u8x64::from_fn(simd, |byte| (byte as u8 % 16) ^ (4 * distance))
}

/// Folds blocks of 1, 2, 8 or 16 lanes with an operation whose two sides may be exchanged.
#[inline(always)]
fn fold<S: Target>(
    mut values: f32x16<S>,
    per_block: usize,
    join: impl Fn(f32x16<S>, f32x16<S>) -> f32x16<S>,
) -> f32x16<S> {
    if per_block >= 2 {
        values = join(values, partners::<S, 1>(values));
    }
    if per_block >= 8 {
        values = join(values, partners::<S, 2>(values));
        values = join(values, partners::<S, 4>(values));
    }
    if per_block == 16 {
        values = join(values, partners::<S, 8>(values));
    }
    values
}

#[inline(always)]
pub(crate) fn block_sums<S: Target>(values: f32x16<S>, per_block: usize) -> f32x16<S> {
    fold(
        values,
        per_block,
        #[inline(always)]
        |a, b| a + b,
    )
}

/// The greatest value, with no sign if it is zero.
#[inline(always)]
pub(crate) fn block_maxima<S: Target>(values: f32x16<S>, per_block: usize) -> f32x16<S> {
    let greatest = fold(
        values,
        per_block,
        #[inline(always)]
        |a, b| a.max(b),
    );
    greatest + 0.0
}

/// The lanes of the blocks that `lanes` covers entirely.
#[inline(always)]
pub(crate) fn in_whole_blocks<S: Target>(lanes: mask32x16<S>, per_block: usize) -> mask32x16<S> {
    let zero = f32x16::splat(lanes.token(), 0.0);
    block_sums(lanes.select(zero, zero + 1.0), per_block).simd_eq(0.0)
}

/// The value of largest magnitude.
#[inline(always)]
pub(crate) fn block_extremes<S: Target>(values: f32x16<S>, per_block: usize) -> f32x16<S> {
    let above = block_maxima(values, per_block);
    let below = block_maxima(-values, per_block);
    above.simd_ge(below).select(above, -below)
}
