//! IQ1_S and IQ1_M: points of eight values from -1, 0 and 1, shifted up or down by an eighth.
//! Codes count in eighths.

use fearless_simd::u8x64;
use ggufkit_gguf::TensorType;

use super::Plane::{self, Field};
use super::bits::{read_u16, read_u64, splat_f16, write_f16};
use super::points::{field, gather, odd_scales, pack_fields};
use super::{Format, Scales, Scheme};
use crate::lattice::{Lattice, Signs, codebook};
use crate::simd::Target;

const UNIT: f32 = 0.125;
static POINTS: [u64; 2048] = codebook::IQ1.points();

fn lattice<F: Format>(signs: Signs) -> Lattice {
    Lattice {
        ty: F::TYPE,
        codebook: &codebook::IQ1,
        group: F::GROUP,
        signs,
        highest_sub_scale: 7,
        unit: UNIT,
        trials: &[0.8, 0.98, 1.2],
        guess: None,
    }
}

/// The codes of a point: each coordinate plus the zero code and the shift, added modulo 32.
#[inline(always)]
fn shifted(low: u8, high: u8, down: bool) -> u64 {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let point = POINTS[usize::from(low) | usize::from(high & 7) << 8];
    ((point & (31 * ONES)) + if down { 8 * ONES } else { 10 * ONES }) & (31 * ONES)
}

/// An f16 scale; the low bytes of 32 point numbers; for each 32 weights a u16 with four times three
/// more bits of number, a 3-bit scale and the shift.
pub struct Iq1S;

impl Format for Iq1S {
    const TYPE: TensorType = TensorType::IQ1_S;
    const PLANES: &[Plane] = &[Field(2, 32), Field(34, 16), Field(0, 2)];
    const F16_SCALES: &[usize] = &[0];
    const FALLBACK: TensorType = TensorType::IQ4_NL;
    const GROUP: usize = 32;
    const ZERO: u8 = 9;
    const MAX_CODE: u8 = 2 * Self::ZERO;

    fn gpu_table() -> Vec<i8> {
        codebook::IQ1.coordinates().collect()
    }

    #[inline(always)]
    fn codes<S: Target>(simd: S, unit: &[u8], quarter: usize) -> u8x64<S> {
        gather(simd, |run| {
            let word = read_u16(unit, 34 + 4 * quarter + run / 4 * 2);
            shifted(unit[2 + 8 * quarter + run], (word >> (run % 4 * 3)) as u8, word >> 15 == 1)
        })
    }

    #[inline(always)]
    fn scales<S: Target>(simd: S, unit: &[u8]) -> Scales<S> {
        odd_scales(splat_f16(simd, unit, 0) * UNIT, |group| unit[35 + group % 8 * 2] >> 4 & 7)
    }

    #[inline(always)]
    fn scheme() -> Scheme {
        Scheme::Lattice(lattice::<Self>(Signs::GroupShift), |block, out| {
            write_f16(block.scale, out, 0);
            out[2..34].iter_mut().zip(block.points).for_each(|(byte, &point)| *byte = point as u8);
            for (group, out) in out[34..].as_chunks_mut().0.iter_mut().enumerate() {
                let top = u16::from(block.signs[4 * group] << 3 | block.sub_scales[group]);
                *out = block.points[4 * group..][..4]
                    .iter()
                    .rev()
                    .fold(top, |word, point| word << 3 | point >> 8)
                    .to_le_bytes();
            }
        })
    }
}

/// The low bytes of 32 point numbers; a nibble for each, with three more bits and the shift; four
/// u16s, each with four 3-bit scales under one nibble of the f16 scale.
pub struct Iq1M;

impl Format for Iq1M {
    const TYPE: TensorType = TensorType::IQ1_M;
    const PLANES: &[Plane] = &[Field(0, 32), Field(32, 16), Field(48, 8)];
    const F16_SCALES: &[usize] = &[];
    const FALLBACK: TensorType = TensorType::IQ4_NL;
    const GROUP: usize = 16;
    const ZERO: u8 = 9;
    const MAX_CODE: u8 = 2 * Self::ZERO;

    fn gpu_table() -> Vec<i8> {
        codebook::IQ1.coordinates().collect()
    }

    #[inline(always)]
    fn codes<S: Target>(simd: S, unit: &[u8], quarter: usize) -> u8x64<S> {
        gather(simd, |run| {
            let nibble = field(&unit[32..], 4, 8 * quarter + run);
            shifted(unit[8 * quarter + run], nibble, nibble >= 8)
        })
    }

    #[inline(always)]
    fn scales<S: Target>(simd: S, unit: &[u8]) -> Scales<S> {
        let words = read_u64(unit, 48);
        let scale = (0..4).fold(0, |scale, word| scale | ((words >> (16 * word + 12)) as u16 & 15) << (4 * word));
        let sub_scale = |lane: usize| (words >> (lane / 4 * 16 + lane % 4 * 3)) as u8 & 7;
        odd_scales(splat_f16(simd, &scale.to_le_bytes(), 0) * UNIT, sub_scale)
    }

    #[inline(always)]
    fn scheme() -> Scheme {
        Scheme::Lattice(lattice::<Self>(Signs::PointShift), |block, out| {
            out[..32].iter_mut().zip(block.points).for_each(|(byte, &point)| *byte = point as u8);
            let nibbles = block.points.iter().zip(block.signs).map(|(point, down)| (point >> 8) as u8 | down << 3);
            pack_fields(nibbles, 4, &mut out[32..48]);
            for (word, out) in out[48..].as_chunks_mut().0.iter_mut().enumerate() {
                let top = block.scale.to_bits() >> (4 * word) & 15;
                *out = block.sub_scales[4 * word..][..4]
                    .iter()
                    .rev()
                    .fold(top, |word, &sub| word << 3 | u16::from(sub))
                    .to_le_bytes();
            }
        })
    }
}
