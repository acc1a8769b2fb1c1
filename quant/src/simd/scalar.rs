//! The portable target: plain loops that define what the others must compute.

use fearless_simd::prelude::*;
use fearless_simd::{Fallback, f32x16, i8x16, i8x64, i32x16, u8x64, u16x16};
use half::f16;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};

use super::{LANES, Target};

impl Target for Fallback {
    const DOT_TAKES_FULL_BYTES: bool = true;

    fn widen_f16(self, bits: u16x16<Self>) -> f32x16<Self> {
        let mut values = [0.0; LANES];
        bits.as_slice().reinterpret_cast::<f16>().convert_to_f32_slice(&mut values);
        values.simd_into(self)
    }

    fn narrow_f16(self, values: f32x16<Self>) -> u16x16<Self> {
        values.to_array().map(|value| f16::from_f32(value).to_bits()).simd_into(self)
    }

    fn widen_bytes(self, bytes: i8x16<Self>) -> i32x16<Self> {
        bytes.to_array().map(i32::from).simd_into(self)
    }

    fn spread(self, values: f32x16<Self>, quarter: usize) -> f32x16<Self> {
        f32x16::from_fn(self, |lane| values[4 * quarter + lane / 4])
    }

    #[inline(never)]
    fn dot<const SIGNED: bool>(self, partial: i32x16<Self>, codes: u8x64<Self>, inputs: i8x64<Self>) -> i32x16<Self> {
        let product = |i: usize| i32::from(codes[i]) * i32::from(inputs[i]);
        i32x16::from_fn(self, |lane| partial[lane] + (4 * lane..4 * lane + 4).map(product).sum::<i32>())
    }
}
