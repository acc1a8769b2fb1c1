//! AVX2 with FMA and F16C. A vector is two registers.

#![allow(unsafe_code, reason = "SIMD intrinsics")]

use std::arch::x86_64::*;

use bytemuck::cast;
use fearless_simd::prelude::*;
use fearless_simd::{Avx2, f32x16, i8x16, i8x64, i32x16, u8x64, u16x16};

use super::{ByteDot, Target};

impl Target for Avx2 {
    #[inline(always)]
    fn widen_f16(self, bits: u16x16<Self>) -> f32x16<Self> {
        let (low, high) = bits.split();
        // SAFETY: the token proves F16C.
        f32x16::load_array(self, cast(unsafe { [_mm256_cvtph_ps(low.into()), _mm256_cvtph_ps(high.into())] }))
    }

    #[inline(always)]
    fn narrow_f16(self, values: f32x16<Self>) -> u16x16<Self> {
        const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT;
        let (low, high) = values.split();
        // SAFETY: the token proves F16C.
        unsafe { _mm256_set_m128i(_mm256_cvtps_ph::<NEAREST>(high.into()), _mm256_cvtps_ph::<NEAREST>(low.into())) }
            .simd_into(self)
    }

    #[inline(always)]
    fn widen_bytes(self, bytes: i8x16<Self>) -> i32x16<Self> {
        let bytes: __m128i = bytes.into();
        // SAFETY: the token proves AVX2.
        let halves = unsafe { [_mm256_cvtepi8_epi32(bytes), _mm256_cvtepi8_epi32(_mm_srli_si128::<8>(bytes))] };
        i32x16::load_array(self, cast(halves))
    }
}

impl ByteDot for Avx2 {
    const DOT_TAKES_FULL_BYTES: bool = false;
    const DOT_IS_NARROW: bool = true;

    #[inline(always)]
    fn spread(self, values: f32x16<Self>, quarter: usize) -> f32x16<Self> {
        let four = cast::<_, [__m128; 4]>(values.to_array())[quarter];
        // SAFETY: the token proves AVX2.
        let halves = unsafe {
            let both = _mm256_set_m128(four, four);
            [
                _mm256_permutevar_ps(both, _mm256_setr_epi32(0, 0, 0, 0, 1, 1, 1, 1)),
                _mm256_permutevar_ps(both, _mm256_setr_epi32(2, 2, 2, 2, 3, 3, 3, 3)),
            ]
        };
        f32x16::load_array(self, cast(halves))
    }

    #[inline(always)]
    fn dot<const SIGNED: bool>(self, partial: i32x16<Self>, codes: u8x64<Self>, inputs: i8x64<Self>) -> i32x16<Self> {
        let (partial, codes, inputs) = (partial.split(), codes.split(), inputs.split());
        let low = add_pairs::<SIGNED>(self, partial.0.into(), codes.0.into(), inputs.0.into());
        let high = add_pairs::<SIGNED>(self, partial.1.into(), codes.1.into(), inputs.1.into());
        self.combine_i32x8(low.simd_into(self), high.simd_into(self))
    }

    #[inline(always)]
    fn finish_dot(self, partial: i32x16<Self>) -> i32x16<Self> {
        let (low, high) = partial.split();
        // SAFETY: the token proves AVX2.
        let (low, high) = unsafe {
            let ones = _mm256_set1_epi16(1);
            (_mm256_madd_epi16(low.into(), ones), _mm256_madd_epi16(high.into(), ones))
        };
        self.combine_i32x8(low.simd_into(self), high.simd_into(self))
    }
}

/// Adds sums of two products to 16-bit lanes. The multiply wants one unsigned side, so signed codes
/// pass their signs to the inputs.
#[inline(always)]
fn add_pairs<const SIGNED: bool>(_: Avx2, partial: __m256i, codes: __m256i, inputs: __m256i) -> __m256i {
    // SAFETY: the token proves AVX2.
    unsafe {
        let (codes, inputs) =
            if SIGNED { (_mm256_abs_epi8(codes), _mm256_sign_epi8(inputs, codes)) } else { (codes, inputs) };
        _mm256_add_epi16(partial, _mm256_maddubs_epi16(codes, inputs))
    }
}
