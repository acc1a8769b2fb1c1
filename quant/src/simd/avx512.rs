//! AVX-512 with VNNI, as on Ice Lake and Zen 4.

#![allow(unsafe_code, reason = "SIMD intrinsics")]

use std::arch::x86_64::*;

use fearless_simd::prelude::*;
use fearless_simd::{Avx512, f32x16, i8x16, i8x64, i32x16, u8x64, u16x16};

use super::{ByteDot, Target};

impl Target for Avx512 {
    const WIDE: bool = true;

    #[inline(always)]
    fn widen_f16(self, bits: u16x16<Self>) -> f32x16<Self> {
        // SAFETY: the token proves AVX-512F.
        unsafe { _mm512_cvtph_ps(bits.into()) }.simd_into(self)
    }

    #[inline(always)]
    fn narrow_f16(self, values: f32x16<Self>) -> u16x16<Self> {
        // SAFETY: the token proves AVX-512F.
        unsafe { _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(values.into()) }.simd_into(self)
    }

    #[inline(always)]
    fn widen_bytes(self, bytes: i8x16<Self>) -> i32x16<Self> {
        // SAFETY: the token proves AVX-512F.
        unsafe { _mm512_cvtepi8_epi32(bytes.into()) }.simd_into(self)
    }
}

impl ByteDot for Avx512 {
    const DOT_TAKES_FULL_BYTES: bool = true;

    #[inline(always)]
    fn dot(self, partial: i32x16<Self>, codes: u8x64<Self>, inputs: i8x64<Self>) -> i32x16<Self> {
        // SAFETY: the token proves AVX-512 VNNI.
        unsafe { _mm512_dpbusd_epi32(partial.into(), codes.into(), inputs.into()) }.simd_into(self)
    }
}
