//! AVX2 with FMA and F16C. A vector is two registers.

#![allow(unsafe_code, reason = "SIMD intrinsics")]

use std::arch::asm;
use std::arch::x86_64::*;
use std::ops::DerefMut;

use bytemuck::cast;
use fearless_simd::prelude::*;
use fearless_simd::{Avx2, f32x16, i8x16, i8x64, i16x32, i32x16, u8x64, u16x16, u32x16};

use super::{ByteDot, LANES, Target};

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

    /// Broadcasts and blends are cheaper than inserts, and on many CPUs than a gather.
    #[inline(always)]
    fn look_up(self, table: &[u32; 256], indices: &[u8; LANES]) -> u32x16<Self> {
        // SAFETY: the token proves AVX2.
        let halves = unsafe {
            let mut halves = [_mm256_setzero_si256(); 2];
            for (first, half) in [0, 8].into_iter().zip(&mut halves) {
                let splat = |lane: usize| opaque(_mm256_set1_epi32(table[usize::from(indices[first + lane])] as i32));
                let low = _mm256_blend_epi32::<0xc>(
                    _mm256_blend_epi32::<0x2>(splat(0), splat(1)),
                    _mm256_blend_epi32::<0x8>(splat(2), splat(3)),
                );
                let high = _mm256_blend_epi32::<0xc0>(
                    _mm256_blend_epi32::<0x20>(splat(4), splat(5)),
                    _mm256_blend_epi32::<0x80>(splat(6), splat(7)),
                );
                *half = _mm256_blend_epi32::<0xf0>(low, high);
            }
            halves
        };
        u32x16::load_array(self, cast(halves))
    }

    #[inline(always)]
    fn look_up_wide(self, table: &[u64; 256], index: impl Fn(usize) -> u8) -> u32x16<Self> {
        // SAFETY: the token proves AVX2.
        let halves = unsafe {
            let mut halves = [_mm256_setzero_si256(); 2];
            for (first, half) in [0, 4].into_iter().zip(&mut halves) {
                let splat = |lane: usize| opaque(_mm256_set1_epi64x(table[usize::from(index(first + lane))] as i64));
                let low = _mm256_blend_epi32::<0xc>(splat(0), splat(1));
                *half = _mm256_blend_epi32::<0xf0>(low, _mm256_blend_epi32::<0xc0>(splat(2), splat(3)));
            }
            halves
        };
        u32x16::load_array(self, cast(halves))
    }

    /// Four lanes of eight rows at a time, so that loads do the moves between the halves of a register.
    #[inline(always)]
    fn transpose<'a>(
        self,
        row: impl Fn(usize) -> &'a [f32; LANES],
        out: &mut [impl DerefMut<Target = [f32; LANES]>],
        place: impl Fn(usize) -> usize,
    ) {
        for quad in 0..4 {
            for half in 0..2 {
                let four = |index: usize| cast::<_, __m128>(row(8 * half + index).as_chunks::<4>().0[quad]);
                // SAFETY: the token proves AVX.
                let lanes = unsafe {
                    let a = _mm256_set_m128(four(4), four(0));
                    let b = _mm256_set_m128(four(5), four(1));
                    let c = _mm256_set_m128(four(6), four(2));
                    let d = _mm256_set_m128(four(7), four(3));
                    let early = _mm256_unpacklo_ps(a, b);
                    let late = _mm256_unpackhi_ps(a, b);
                    let next_early = _mm256_unpacklo_ps(c, d);
                    let next_late = _mm256_unpackhi_ps(c, d);
                    [
                        _mm256_shuffle_ps::<0x44>(early, next_early),
                        _mm256_shuffle_ps::<0xee>(early, next_early),
                        _mm256_shuffle_ps::<0x44>(late, next_late),
                        _mm256_shuffle_ps::<0xee>(late, next_late),
                    ]
                };
                for (lane, values) in lanes.into_iter().enumerate() {
                    out[place(4 * quad + lane)].as_chunks_mut::<8>().0[half] = cast(values);
                }
            }
        }
    }
}

impl ByteDot for Avx2 {
    const DOT_TAKES_FULL_BYTES: bool = false;
    const DOT_IS_NARROW: bool = true;

    #[inline(always)]
    fn sum_groups(self, [a, b, c, d]: [i32x16<Self>; 4], group: usize, short_folds: usize) -> i32x16<Self> {
        let short_folds = short_folds.min(if group == LANES { 2 } else { 3 });
        let low = fold_four(self, cast([a.to_array(), b.to_array()]), short_folds);
        let high = fold_four(self, cast([c.to_array(), d.to_array()]), short_folds);
        // SAFETY: the token proves AVX2.
        i32x16::load_array(
            self,
            cast(unsafe {
                if group == LANES {
                    let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
                    [_mm256_permutevar8x32_epi32(low, order), _mm256_permutevar8x32_epi32(high, order)]
                } else {
                    let kept = _mm256_blend_epi32::<0xf0>(low, high);
                    let crossed = _mm256_permute2x128_si256::<0x21>(low, high);
                    [fold(self, kept, crossed, 3, short_folds); 2]
                }
            }),
        )
    }

    #[inline(always)]
    fn pin(self, sum: i32x16<Self>) -> i32x16<Self> {
        let (low, high) = sum.split();
        // SAFETY: the token proves AVX2.
        let (low, high) = unsafe { (opaque(low.into()), opaque(high.into())) };
        self.combine_i32x8(low.simd_into(self), high.simd_into(self))
    }

    #[inline(always)]
    fn dot(self, partial: i32x16<Self>, codes: u8x64<Self>, inputs: i8x64<Self>) -> i32x16<Self> {
        let codes = codes.split();
        let inputs = inputs.split();
        // SAFETY: the token proves AVX2.
        let pairs = unsafe {
            [
                _mm256_maddubs_epi16(codes.0.into(), inputs.0.into()),
                _mm256_maddubs_epi16(codes.1.into(), inputs.1.into()),
            ]
        };
        (partial.bitcast::<i16x32<Self>>() + i16x32::load_array(self, cast(pairs))).bitcast()
    }

    /// The multiply wants one unsigned side, so the first passes its signs to the second.
    #[inline(always)]
    fn dot_signed(self, first: i8x64<Self>, second: i8x64<Self>) -> i32x16<Self> {
        let ([a, b], [x, y]): ([__m256i; 2], [__m256i; 2]) = (cast(first.to_array()), cast(second.to_array()));
        // SAFETY: the token proves AVX2.
        let (magnitudes, signed) =
            unsafe { ([_mm256_abs_epi8(a), _mm256_abs_epi8(b)], [_mm256_sign_epi8(x, a), _mm256_sign_epi8(y, b)]) };
        self.dot(
            i32x16::splat(self, 0),
            u8x64::load_array(self, cast(magnitudes)),
            i8x64::load_array(self, cast(signed)),
        )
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

/// The same register, with no history that the compiler could rewrite.
#[inline]
#[target_feature(enable = "avx2")]
fn opaque(mut register: __m256i) -> __m256i {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {0} */", inout(ymm_reg) register, options(nomem, nostack, preserves_flags)) };
    register
}

/// Adds partial dot products in fold number `number`, and finishes them if it is the last short one.
#[inline(always)]
fn fold(_: Avx2, a: __m256i, b: __m256i, number: usize, short_folds: usize) -> __m256i {
    // SAFETY: the token proves AVX2.
    unsafe {
        let sums = if number <= short_folds { _mm256_add_epi16(a, b) } else { _mm256_add_epi32(a, b) };
        if number == short_folds { _mm256_madd_epi16(sums, _mm256_set1_epi16(1)) } else { sums }
    }
}

/// Folds twice, so that lane i of each half holds the sum of that half of register i.
#[inline(always)]
fn fold_four(simd: Avx2, mut registers: [__m256i; 4], short_folds: usize) -> __m256i {
    // SAFETY: the token proves AVX2.
    unsafe {
        for register in &mut registers {
            *register = fold(simd, *register, _mm256_setzero_si256(), 0, short_folds);
        }
        let [a, b, c, d] = registers;
        let first = fold(simd, _mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b), 1, short_folds);
        let second = fold(simd, _mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d), 1, short_folds);
        fold(simd, _mm256_unpacklo_epi64(first, second), _mm256_unpackhi_epi64(first, second), 2, short_folds)
    }
}

/// The dot product of each lane's two words in `a` and in `b`.
#[inline(always)]
pub(crate) fn multiply_words(a: i16x32<Avx2>, b: i16x32<Avx2>) -> i32x16<Avx2> {
    let simd = a.simd;
    let a = a.split();
    let b = b.split();
    // SAFETY: the vectors' token proves AVX2.
    let (low, high) = unsafe { (_mm256_madd_epi16(a.0.into(), b.0.into()), _mm256_madd_epi16(a.1.into(), b.1.into())) };
    simd.combine_i32x8(low.simd_into(simd), high.simd_into(simd))
}
