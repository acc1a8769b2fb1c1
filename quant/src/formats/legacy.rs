//! Blocks of 32 weights with an f16 scale: Q4_0, Q4_1, Q5_0, Q5_1 and Q8_0.
//!
//! The 4- and 5-bit layouts are: scale; an f16 offset in the `_1` types; a u32 of fifth bits in the
//! 5-bit types; then the low four bits in one plane 16 bytes wide. Q8_0 is a scale and 32 signed bytes.

use fearless_simd::prelude::*;
use fearless_simd::{mask8x64, u8x32, u8x64};
use ggufkit_gguf::TensorType;

use super::Plane::{self, Codes, Field};
use super::bits::{block_f16s, nibble_codes, pack_planes, read_u32, write_f16};
use super::{Format, Scales, Scheme};
use crate::search::Grid;
use crate::simd::Target;

pub struct Nibbles<const FIFTH_BIT: bool, const OFFSET: bool>;
pub type Q4_0 = Nibbles<false, false>;
pub type Q4_1 = Nibbles<false, true>;
pub type Q5_0 = Nibbles<true, false>;
pub type Q5_1 = Nibbles<true, true>;

impl<const FIFTH_BIT: bool, const OFFSET: bool> Nibbles<FIFTH_BIT, OFFSET> {
    const BYTES: usize = Self::TYPE.block_bytes();
    const LOW_BITS: usize = Self::BYTES - 16;
    const HIGH_BITS: usize = if OFFSET { 4 } else { 2 };
}

impl<const FIFTH_BIT: bool, const OFFSET: bool> Format for Nibbles<FIFTH_BIT, OFFSET> {
    const TYPE: TensorType = match (FIFTH_BIT, OFFSET) {
        (false, false) => TensorType::Q4_0,
        (false, true) => TensorType::Q4_1,
        (true, false) => TensorType::Q5_0,
        (true, true) => TensorType::Q5_1,
    };
    const PLANES: &[Plane] = match (FIFTH_BIT, OFFSET) {
        (false, false) => &[Field(2, 16), Field(0, 2)],
        (false, true) => &[Field(4, 16), Field(0, 4)],
        (true, false) => &[Field(6, 16), Field(0, 2), Codes(1, 4)],
        (true, true) => &[Field(8, 16), Field(0, 4), Codes(1, 4)],
    };
    const F16_SCALES: &[usize] = if OFFSET { &[0, 2] } else { &[0] };
    const FALLBACK: TensorType = TensorType::F16;
    const GROUP: usize = 32;
    const MAX_CODE: u8 = if FIFTH_BIT { 31 } else { 15 };
    const ZERO: u8 = if OFFSET { 0 } else { Self::MAX_CODE / 2 + 1 };
    const HAS_MINS: bool = OFFSET;

    #[inline(always)]
    fn codes<S: Target>(simd: S, unit: &[u8], quarter: usize) -> u8x64<S> {
        let (first, second) = unit[2 * quarter * Self::BYTES..].split_at(Self::BYTES);
        let low = nibble_codes(simd, &first[Self::LOW_BITS..], &second[Self::LOW_BITS..]);
        if !FIFTH_BIT {
            return low;
        }
        let high = u64::from(read_u32(first, Self::HIGH_BITS)) | u64::from(read_u32(second, Self::HIGH_BITS)) << 32;
        mask8x64::from_bitmask(simd, high).select(low + 16, low)
    }

    #[inline(always)]
    fn scales<S: Target>(simd: S, unit: &[u8]) -> Scales<S> {
        Scales { scales: block_f16s(simd, unit, 0), mins: if OFFSET { Some(-block_f16s(simd, unit, 2)) } else { None } }
    }

    #[inline(always)]
    fn scheme() -> Scheme {
        Scheme::Grid(Grid::of::<Self>(), |block, out| {
            write_f16(block.scale, out, 0);
            if OFFSET {
                write_f16(-block.min, out, 2);
            }
            if FIFTH_BIT {
                for (byte, codes) in out[Self::HIGH_BITS..].iter_mut().zip(block.codes.as_chunks().0) {
                    // The product gathers bit 0 of each byte into the top byte.
                    let fifths = u64::from_le_bytes(*codes) >> 4 & 0x0101_0101_0101_0101;
                    *byte = (fifths.wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
                }
            }
            pack_planes(block.codes, 0, 4, 16, &mut out[Self::LOW_BITS..]);
        })
    }
}

pub struct Q8_0;

impl Format for Q8_0 {
    const TYPE: TensorType = TensorType::Q8_0;
    const PLANES: &[Plane] = &[Field(2, 32), Field(0, 2)];
    const F16_SCALES: &[usize] = &[0];
    const FALLBACK: TensorType = TensorType::F16;
    const GROUP: usize = 32;
    const ZERO: u8 = 128;
    const MAX_CODE: u8 = 255;

    #[inline(always)]
    fn codes<S: Target>(simd: S, unit: &[u8], quarter: usize) -> u8x64<S> {
        let pair = &unit[68 * quarter..][..68];
        u8x32::from_slice(simd, &pair[2..34]).combine(u8x32::from_slice(simd, &pair[36..])) ^ Self::ZERO
    }

    #[inline(always)]
    fn scales<S: Target>(simd: S, unit: &[u8]) -> Scales<S> {
        Scales { scales: block_f16s(simd, unit, 0), mins: None }
    }

    #[inline(always)]
    fn scheme() -> Scheme {
        // Stock encoders never write -128, and kernels that negate codes rely on that.
        Scheme::Grid(Grid { lowest: -127, ..Grid::of::<Self>() }, |block, out| {
            write_f16(block.scale, out, 0);
            out[2..].iter_mut().zip(block.codes).for_each(|(byte, code)| *byte = code ^ Self::ZERO);
        })
    }
}
