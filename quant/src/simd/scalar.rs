//! The portable target: plain loops that define what the others must compute.

use fearless_simd::prelude::*;
use fearless_simd::{Fallback, f32x16, i8x16, i32x16, u16x16};
use half::f16;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};

use super::{LANES, Target};

// Inlined, these would be repeated for each lane of each use, and take minutes to compile.
impl Target for Fallback {
    #[inline(never)]
    fn fused(self, a: f32x16<Self>, b: f32x16<Self>, c: f32x16<Self>) -> f32x16<Self> {
        a.mul_add_precise(b, c)
    }

    #[inline(never)]
    fn round_within(self, value: f32x16<Self>, lowest: f32x16<Self>, highest: f32x16<Self>) -> f32x16<Self> {
        value.max(lowest).min(highest).round_ties_even()
    }

    #[inline(never)]
    fn widen_f16(self, bits: u16x16<Self>) -> f32x16<Self> {
        let mut values = [0.0; LANES];
        bits.as_slice().reinterpret_cast::<f16>().convert_to_f32_slice(&mut values);
        values.simd_into(self)
    }

    #[inline(never)]
    fn narrow_f16(self, values: f32x16<Self>) -> u16x16<Self> {
        values.to_array().map(|value| f16::from_f32(value).to_bits()).simd_into(self)
    }

    #[inline(never)]
    fn widen_bytes(self, bytes: i8x16<Self>) -> i32x16<Self> {
        bytes.to_array().map(i32::from).simd_into(self)
    }
}
