//! IQ2_XXS, IQ2_XS and IQ2_S: points of eight magnitudes, with signs. Each starts with an f16 scale.

use fearless_simd::u8x64;
use ggufkit_gguf::TensorType;

use super::Plane::{self, Field};
use super::bits::{read_u16, read_u32, read_u64, splat_f16, write_f16};
use super::points::{
    complete_signs, field, gather, odd_scales, pack_fields, pack_points, sign_word, signed, word_signs,
};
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

/// For each 32 weights: four point numbers, and a word of signs and scale.
pub struct Iq2Xxs;

impl Format for Iq2Xxs {
    const TYPE: TensorType = TensorType::IQ2_XXS;
    const PLANES: &[Plane] = &[Field(2, 64), Field(0, 2)];
    const FALLBACK: TensorType = TensorType::IQ4_NL;
    const GROUP: usize = 32;
    const ZERO: u8 = 43;
    const MAX_CODE: u8 = 2 * Self::ZERO;

    fn gpu_table() -> Vec<i8> {
        codebook::IQ2_XXS.coordinates().collect()
    }

    #[inline(always)]
    fn codes<S: Target>(simd: S, unit: &[u8], quarter: usize) -> u8x64<S> {
        static POINTS: [u64; 256] = codebook::IQ2_XXS.points();
        let bytes = &unit[2 + 16 * quarter..][..16];
        let magnitudes = gather(simd, |run| POINTS[usize::from(bytes[run / 4 * 8 + run % 4])]);
        signed(magnitudes, word_signs(read_u32(bytes, 4), read_u32(bytes, 12)), Self::ZERO)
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
    const FALLBACK: TensorType = TensorType::IQ4_NL;
    const GROUP: usize = 16;
    const ZERO: u8 = 43;
    const MAX_CODE: u8 = 2 * Self::ZERO;

    fn gpu_table() -> Vec<i8> {
        codebook::IQ2_XS.coordinates().collect()
    }

    #[inline(always)]
    fn codes<S: Target>(simd: S, unit: &[u8], quarter: usize) -> u8x64<S> {
        static POINTS: [u64; 512] = codebook::IQ2_XS.points();
        let word = |run: usize| read_u16(unit, 2 + 16 * quarter + 2 * run);
        let sevens = (0..8).fold(0, |sevens, run| sevens | u64::from(word(run) >> 9) << (8 * run));
        signed(gather(simd, |run| POINTS[usize::from(word(run) & 511)]), complete_signs(sevens), Self::ZERO)
    }

    #[inline(always)]
    fn scales<S: Target>(simd: S, unit: &[u8]) -> Scales<S> {
        odd_scales(splat_f16(simd, unit, 0) * UNIT, |lane| field(&unit[66..], 4, lane))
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
    const FALLBACK: TensorType = TensorType::IQ4_NL;
    const GROUP: usize = 16;
    const ZERO: u8 = 43;
    const MAX_CODE: u8 = 2 * Self::ZERO;

    fn gpu_table() -> Vec<i8> {
        codebook::IQ2_S.coordinates().collect()
    }

    #[inline(always)]
    fn codes<S: Target>(simd: S, unit: &[u8], quarter: usize) -> u8x64<S> {
        static POINTS: [u64; 1024] = codebook::IQ2_S.points();
        let point = |run: usize| usize::from(unit[2 + run]) | usize::from(field(&unit[66..], 2, run)) << 8;
        signed(gather(simd, |run| POINTS[point(8 * quarter + run)]), read_u64(unit, 34 + 8 * quarter), Self::ZERO)
    }

    #[inline(always)]
    fn scales<S: Target>(simd: S, unit: &[u8]) -> Scales<S> {
        odd_scales(splat_f16(simd, unit, 0) * UNIT, |lane| field(&unit[74..], 4, lane))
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
