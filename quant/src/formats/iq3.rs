//! IQ3_XXS and IQ3_S: points of four magnitudes, with signs. Each starts with an f16 scale.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, u8x64, u32x16};
use ggufkit_gguf::TensorType;

use super::Plane::{self, Field};
use super::bits::{fields_of, read_u16, read_u32, read_u64, splat_f16, write_f16};
use super::points::{odd_scales, pack_fields, pack_points, sign_word, signed, word_signs};
use super::{Format, Scales, Scheme};
use crate::lattice::{Guess, Lattice, Signs, codebook};
use crate::simd::Target;

fn lattice<F: Format>(codebook: &'static codebook::Codebook, signs: Signs, unit: f32) -> Lattice {
    Lattice {
        ty: F::TYPE,
        codebook,
        group: F::GROUP,
        signs,
        highest_sub_scale: 15,
        unit,
        trials: &[0.78, 0.9, 1.03, 1.18],
        guess: Some(Guess { by_energy: 0.15, by_largest: 0.82, trials: 3 }),
    }
}

/// A word for each point. Of 512 points, whose coordinates are below 16, the later half go in the high nibbles.
const fn stacked<const N: usize>(points: [u64; N]) -> [u32; 256] {
    let mut words = [0; 256];
    let mut index = 0;
    while index < N {
        words[index % 256] |= (points[index] as u32) << (index / 256 * 4);
        index += 1;
    }
    words
}

/// 64 point numbers; then for each 32 weights a word of signs and scale.
pub struct Iq3Xxs;

impl Format for Iq3Xxs {
    const TYPE: TensorType = TensorType::IQ3_XXS;
    const PLANES: &[Plane] = &[Field(2, 64), Field(66, 32), Field(0, 2)];
    const F16_SCALES: &[usize] = &[0];
    const FALLBACK: TensorType = TensorType::IQ4_NL;
    const GROUP: usize = 32;
    const ZERO: u8 = 62;
    const MAX_CODE: u8 = 2 * Self::ZERO;

    fn gpu_table() -> Vec<i8> {
        codebook::IQ3_XXS.coordinates().collect()
    }

    #[inline(always)]
    fn codes<S: Target>(simd: S, unit: &[u8], quarter: usize) -> u8x64<S> {
        static POINTS: [u32; 256] = stacked::<256>(codebook::IQ3_XXS.points());
        let points = simd.look_up(&POINTS, &unit[2..].as_chunks().0[quarter]);
        let signs = word_signs(read_u32(unit, 66 + 8 * quarter), read_u32(unit, 70 + 8 * quarter));
        signed(points.bitcast(), signs, Self::ZERO)
    }

    #[inline(always)]
    fn scales<S: Target>(simd: S, unit: &[u8]) -> Scales<S> {
        odd_scales(splat_f16(simd, unit, 0) * 0.25, |group| unit[69 + group % 8 * 4] >> 4)
    }

    #[inline(always)]
    fn scheme() -> Scheme {
        Scheme::Lattice(lattice::<Self>(&codebook::IQ3_XXS, Signs::Even, 0.25), |block, out| {
            write_f16(block.scale, out, 0);
            out[2..66].iter_mut().zip(block.points).for_each(|(byte, &point)| *byte = point as u8);
            for (group, out) in out[66..].as_chunks_mut().0.iter_mut().enumerate() {
                *out = sign_word(&block.signs[4 * group..], block.sub_scales[group]);
            }
        })
    }
}

/// The low bytes of 64 point numbers; their ninth bits; 256 signs; eight 4-bit scales.
pub struct Iq3S;

impl Format for Iq3S {
    const TYPE: TensorType = TensorType::IQ3_S;
    const PLANES: &[Plane] = &[Field(2, 64), Field(66, 8), Field(74, 32), Field(106, 4), Field(0, 2)];
    const F16_SCALES: &[usize] = &[0];
    const FALLBACK: TensorType = TensorType::IQ4_NL;
    const GROUP: usize = 32;
    const ZERO: u8 = 15;
    const MAX_CODE: u8 = 2 * Self::ZERO;

    fn gpu_table() -> Vec<i8> {
        codebook::IQ3_S.coordinates().collect()
    }

    #[inline(always)]
    fn codes<S: Target>(simd: S, unit: &[u8], quarter: usize) -> u8x64<S> {
        static POINTS: [u32; 256] = stacked::<512>(codebook::IQ3_S.points());
        let ninths = u32x16::splat(simd, u32::from(read_u16(unit, 66 + 2 * quarter)) << 2);
        let shifts = (ninths >> u32x16::from_fn(simd, |lane| lane as u32)) & 4;
        let points = (simd.look_up(&POINTS, &unit[2..].as_chunks().0[quarter]) >> shifts) & 0x0f0f_0f0f;
        signed(points.bitcast(), read_u64(unit, 74 + 8 * quarter), Self::ZERO)
    }

    #[inline(always)]
    fn scales<S: Target>(simd: S, unit: &[u8]) -> Scales<S> {
        let sub_scales: f32x16<S> = fields_of(simd, read_u32(unit, 106), 4).to_float();
        Scales { scales: sub_scales.mul_add(2.0, 1.0) * splat_f16(simd, unit, 0), mins: None }
    }

    #[inline(always)]
    fn scheme() -> Scheme {
        Scheme::Lattice(lattice::<Self>(&codebook::IQ3_S, Signs::Free, 1.0), |block, out| {
            write_f16(block.scale, out, 0);
            let (low, high) = out[2..].split_at_mut(64);
            pack_points(block.points, low, 1, high);
            out[74..106].copy_from_slice(block.signs);
            pack_fields(block.sub_scales.iter().copied(), 4, &mut out[106..]);
        })
    }
}
