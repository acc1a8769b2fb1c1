//! Rounding inputs to 8 bits, in groups of 32 with one scale each.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x4, i32x16, u32x16};

use crate::simd::LANES;

pub(super) const GROUP: usize = 32;

pub(super) struct Rounded {
    pub codes: [i8; GROUP],
    pub scale: f32,
    /// For each half, the sums of its even and of its odd pairs of codes.
    pub sums: [[i32; 2]; 2],
}

/// Comparing bits lets a NaN reach the scale, and so the output.
#[inline(always)]
pub(super) fn largest_magnitude<S: Simd>(vectors: &[f32x16<S>]) -> f32 {
    let mut largest: u32x16<S> = vectors[0].abs().bitcast();
    for vector in &vectors[1..] {
        largest = largest.max(vector.abs().bitcast::<u32x16<S>>());
    }
    f32::from_bits(largest.reduce_max())
}

#[inline(always)]
pub(super) fn round<S: Simd>(simd: S, values: &[f32; GROUP]) -> Rounded {
    #[inline(always)]
    fn pair_sums<S: Simd>(codes: i32x16<S>) -> [i32; 2] {
        let (low, high) = codes.split();
        let (low, high) = (low + high).split();
        let four: i32x4<S> = low + high;
        [four[0] + four[1], four[2] + four[3]]
    }
    let low = f32x16::from_slice(simd, &values[..LANES]);
    let high = f32x16::from_slice(simd, &values[LANES..]);
    let largest = largest_magnitude(&[low, high]);
    let inverse = if largest > 1e-30 { 127.0 / largest } else { 0.0 };
    let low: i32x16<S> = (low * inverse).round_ties_even().to_int();
    let high: i32x16<S> = (high * inverse).round_ties_even().to_int();
    let (first, second) = low.saturating_narrow(high).split();
    Rounded {
        codes: first.saturating_narrow(second).to_array(),
        scale: largest * (1.0 / 127.0),
        sums: [pair_sums(low), pair_sums(high)],
    }
}
