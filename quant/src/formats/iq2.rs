//! IQ2_XXS, IQ2_XS and IQ2_S: points of eight magnitudes, with signs. Each starts with an f16 scale.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, mask8x64, u8x16, u8x64, u32x16};
use ggufkit_gguf::TensorType;

use super::Plane::{self, Field};
use super::bits::{fields_of, read_u16, read_u32, read_u64, splat_f16, write_f16};
use super::points::{complete_signs, odd_scales, pack_fields, pack_points, sign_word, signed, word_signs};
use super::{Format, Scales, Scheme};
use crate::lattice::{Guess, Lattice, Signs, codebook};
use crate::simd::Target;

const UNIT: f32 = 0.125;

fn lattice<F: Format>(codebook: &'static codebook::Codebook, signs: Signs) -> Lattice {
    Lattice {
        ty: F::TYPE,
        codebook,
        group: F::GROUP,
        signs,
        highest_sub_scale: 15,
        unit: UNIT,
        trials: &[0.74, 0.83, 0.92, 1.01, 1.11, 1.23],
        guess: Some(Guess { by_energy: 0.15, by_largest: 0.76, trials: 4 }),
    }
}

const ZERO: u8 = 43;

/// A byte for each coordinate of a point, with the number of its level in two bits. Each further 256 points take the
/// next two. A byte of a point's number can then index the table as it is stored, and the rest is a shift.
const fn stacked<const N: usize>(points: [u64; N]) -> [u64; 256] {
    let mut stacked = [0; 256];
    let mut index = 0;
    while index < N {
        // The levels are 8, 25 and 43.
        stacked[index % 256] |= (points[index] >> 4 & 0x0303_0303_0303_0303) << (index / 256 * 2);
        index += 1;
    }
    stacked
}

/// The codes of eight [`stacked`] points, with a minus for each set bit of `signs`.
#[inline(always)]
fn unstack<S: Target>(points: u32x16<S>, shifts: u32x16<S>, signs: u64) -> u8x64<S> {
    const CODES: [u8; 8] = [ZERO + 8, ZERO + 25, ZERO + 43, 0, ZERO - 8, ZERO - 25, ZERO - 43, 0];
    let simd = points.simd;
    let levels: u8x64<S> = ((points >> shifts) & 0x0303_0303).bitcast();
    let minus = mask8x64::from_bitmask(simd, signs).select(u8x64::splat(simd, 4), u8x64::splat(simd, 0));
    u8x64::from_fn(simd, |byte| CODES[byte % 8]).swizzle_dyn_within_blocks(levels | minus)
}

/// The scales of a unit that has 16 of four bits from byte `at` on.
#[inline(always)]
fn nibble_scales<S: Target>(simd: S, unit: &[u8], at: usize) -> Scales<S> {
    let low = fields_of(simd, read_u32(unit, at), 4).split().0;
    let high = fields_of(simd, read_u32(unit, at + 4), 4).split().0;
    let sub_scales: f32x16<S> = low.combine(high).to_float();
    Scales { scales: sub_scales.mul_add(2.0, 1.0) * (splat_f16(simd, unit, 0) * UNIT), mins: None }
}

/// For each 32 weights: four point numbers, and a word of signs and scale.
pub struct Iq2Xxs;

impl Format for Iq2Xxs {
    const TYPE: TensorType = TensorType::IQ2_XXS;
    const PLANES: &[Plane] = &[Field(2, 64), Field(0, 2)];
    const F16_SCALES: &[usize] = &[0];
    const FALLBACK: TensorType = TensorType::IQ4_NL;
    const GROUP: usize = 32;
    const ZERO: u8 = ZERO;
    const MAX_CODE: u8 = 2 * Self::ZERO;

    fn gpu_table() -> Vec<i8> {
        codebook::IQ2_XXS.coordinates().collect()
    }

    #[inline(always)]
    fn codes<S: Target>(simd: S, unit: &[u8], quarter: usize) -> u8x64<S> {
        static POINTS: [u64; 256] = codebook::IQ2_XXS.points();
        let bytes = &unit[2 + 16 * quarter..][..16];
        let magnitudes = simd.look_up_wide(&POINTS, |run| bytes[run / 4 * 8 + run % 4]);
        signed(magnitudes.bitcast(), word_signs(read_u32(bytes, 4), read_u32(bytes, 12)), Self::ZERO)
    }

    #[inline(always)]
    fn scales<S: Target>(simd: S, unit: &[u8]) -> Scales<S> {
        odd_scales(splat_f16(simd, unit, 0) * UNIT, |group| unit[9 + group % 8 * 8] >> 4)
    }

    #[inline(always)]
    fn scheme() -> Scheme {
        Scheme::Lattice(lattice::<Self>(&codebook::IQ2_XXS, Signs::Even), |block, out| {
            write_f16(block.scale, out, 0);
            for (group, out) in out[2..].chunks_exact_mut(8).enumerate() {
                out[..4].iter_mut().zip(&block.points[4 * group..]).for_each(|(byte, &point)| *byte = point as u8);
                out[4..].copy_from_slice(&sign_word(&block.signs[4 * group..], block.sub_scales[group]));
            }
        })
    }
}

/// For each eight weights a u16, with a 9-bit point number under seven signs; then 16 4-bit scales.
pub struct Iq2Xs;

impl Format for Iq2Xs {
    const TYPE: TensorType = TensorType::IQ2_XS;
    const PLANES: &[Plane] = &[Field(2, 64), Field(66, 8), Field(0, 2)];
    const F16_SCALES: &[usize] = &[0];
    const FALLBACK: TensorType = TensorType::IQ4_NL;
    const GROUP: usize = 16;
    const ZERO: u8 = ZERO;
    const MAX_CODE: u8 = 2 * Self::ZERO;

    fn gpu_table() -> Vec<i8> {
        codebook::IQ2_XS.coordinates().collect()
    }

    #[inline(always)]
    fn codes<S: Target>(simd: S, unit: &[u8], quarter: usize) -> u8x64<S> {
        static POINTS: [u64; 256] = stacked::<512>(codebook::IQ2_XS.points());
        let bytes = &unit[2 + 16 * quarter..][..16];
        let sevens = |words: u64| {
            let spread = words >> 9 & 0x007f_007f_007f_007f;
            let pairs = (spread | spread >> 8) & 0x0000_ffff_0000_ffff;
            (pairs | pairs >> 16) & 0xffff_ffff
        };
        let signs = complete_signs(sevens(read_u64(bytes, 0)) | sevens(read_u64(bytes, 8)) << 32);
        let words = u8x16::from_slice(simd, bytes);
        let words = words.combine(words).combine(words.combine(words));
        let high_bytes = words.swizzle_dyn_within_blocks(u8x64::from_fn(simd, |byte| byte as u8 / 8 * 2 + 1));
        let shifts = (high_bytes.bitcast::<u32x16<S>>() & 1) << 1;
        unstack(simd.look_up_wide(&POINTS, |run| bytes[2 * run]), shifts, signs)
    }

    #[inline(always)]
    fn scales<S: Target>(simd: S, unit: &[u8]) -> Scales<S> {
        nibble_scales(simd, unit, 66)
    }

    #[inline(always)]
    fn scheme() -> Scheme {
        Scheme::Lattice(lattice::<Self>(&codebook::IQ2_XS, Signs::Even), |block, out| {
            write_f16(block.scale, out, 0);
            for (out, (point, &signs)) in
                out[2..66].as_chunks_mut().0.iter_mut().zip(block.points.iter().zip(block.signs))
            {
                *out = (point | u16::from(signs) << 9).to_le_bytes();
            }
            pack_fields(block.sub_scales.iter().copied(), 4, &mut out[66..]);
        })
    }
}

/// The low bytes of 32 point numbers; 256 signs; the numbers' high two bits; 16 4-bit scales.
pub struct Iq2S;

impl Format for Iq2S {
    const TYPE: TensorType = TensorType::IQ2_S;
    const PLANES: &[Plane] = &[Field(2, 32), Field(34, 32), Field(66, 8), Field(74, 8), Field(0, 2)];
    const F16_SCALES: &[usize] = &[0];
    const FALLBACK: TensorType = TensorType::IQ4_NL;
    const GROUP: usize = 16;
    const ZERO: u8 = ZERO;
    const MAX_CODE: u8 = 2 * Self::ZERO;

    fn gpu_table() -> Vec<i8> {
        codebook::IQ2_S.coordinates().collect()
    }

    #[inline(always)]
    fn codes<S: Target>(simd: S, unit: &[u8], quarter: usize) -> u8x64<S> {
        static POINTS: [u64; 256] = stacked::<1024>(codebook::IQ2_S.points());
        let high_bits = u32x16::splat(simd, u32::from(read_u16(unit, 66 + 2 * quarter)) << 1);
        let shifts = (high_bits >> u32x16::from_fn(simd, |lane| lane as u32 / 2 * 2)) & 6;
        let points = simd.look_up_wide(&POINTS, |run| unit[2 + 8 * quarter + run]);
        unstack(points, shifts, read_u64(unit, 34 + 8 * quarter))
    }

    #[inline(always)]
    fn scales<S: Target>(simd: S, unit: &[u8]) -> Scales<S> {
        nibble_scales(simd, unit, 74)
    }

    #[inline(always)]
    fn scheme() -> Scheme {
        Scheme::Lattice(lattice::<Self>(&codebook::IQ2_S, Signs::Free), |block, out| {
            write_f16(block.scale, out, 0);
            let (low, high) = out[2..].split_at_mut(64);
            pack_points(block.points, low, 2, high);
            out[34..66].copy_from_slice(block.signs);
            pack_fields(block.sub_scales.iter().copied(), 4, &mut out[74..]);
        })
    }
}
