//! Formats for models whose weights are -1, 0 or 1 times a scale: TQ1_0, TQ2_0, Q1_0 and Q2_0.

use fearless_simd::prelude::*;
use fearless_simd::{mask8x64, u8x16, u8x64, u16x8, u32x4, u32x16};
use ggufkit_gguf::TensorType;

use super::Plane::{self, Codes, Field};
use super::bits::{pack_planes, plane_codes, read_u16, read_u32, read_u64, splat_f16, write_f16};
use super::points::pack_fields;
use super::{Format, Scales};
use crate::block::{Batch, ScaleOverflow};
use crate::search::{Grid, signs};
use crate::simd::{Isa, Target};

/// 256 weights, five to a byte in planes 32 and 16 bytes wide, then four to a byte in a plane four
/// bytes wide; an f16 scale. A byte is a base-3 fraction of 256, with the first code highest.
pub struct Tq1;

impl Format for Tq1 {
    const TYPE: TensorType = TensorType::TQ1_0;
    const PLANES: &[Plane] = &[Codes(2, 0), Field(52, 2)];
    const F16_SCALES: &[usize] = &[52];
    const FALLBACK: TensorType = TensorType::Q4_0;
    const GROUP: usize = 32;
    const ZERO: u8 = 1;
    const MAX_CODE: u8 = 2;

    #[inline(always)]
    fn codes<S: Target>(simd: S, unit: &[u8], quarter: usize) -> u8x64<S> {
        // Multiplying by a power of three brings a digit to the top.
        let mut parts = [u8x16::splat(simd, 0); 4];
        for (part, bytes) in (4 * quarter..).zip(&mut parts) {
            *bytes = match part {
                ..10 => u8x16::from_slice(simd, &unit[part % 2 * 16..][..16]) * 3u8.pow(part as u32 / 2),
                10..15 => u8x16::from_slice(simd, &unit[32..48]) * 3u8.pow(part as u32 - 10),
                _ => {
                    let powers = u8x16::load_array(simd, [1, 1, 1, 1, 3, 3, 3, 3, 9, 9, 9, 9, 27, 27, 27, 27]);
                    u32x4::splat(simd, read_u32(unit, 48)).bitcast::<u8x16<S>>() * powers
                }
            };
        }
        let tops = parts[0].combine(parts[1]).combine(parts[2].combine(parts[3]));
        let code = |code| u8x64::splat(simd, code);
        tops.simd_gt(170).select(code(2), tops.simd_gt(85).select(code(1), code(0)))
    }

    #[inline(always)]
    fn scales<S: Target>(simd: S, unit: &[u8]) -> Scales<S> {
        Scales { scales: splat_f16(simd, unit, 52), mins: None }
    }

    fn encode(isa: Isa, batch: &Batch, out: &mut [u8]) -> Result<(), ScaleOverflow> {
        signs::encode(isa, Self::TYPE, batch, out, |scale, codes, out| {
            for (plane, bytes) in [(0..160, 0..32), (160..240, 32..48), (240..256, 48..52)] {
                let codes = &codes[plane];
                let width = bytes.len();
                for (column, byte) in out[bytes].iter_mut().enumerate() {
                    let digit = |place: usize| codes.get(place * width + column).map_or(0, |&code| u16::from(code));
                    *byte = ((0..5).fold(0, |number, place| 3 * number + digit(place)) * 256).div_ceil(243) as u8;
                }
            }
            write_f16(scale, out, 52);
        })
    }
}

/// 256 weights: 2-bit codes in planes 32 bytes wide, and an f16 scale.
pub struct Tq2;

impl Format for Tq2 {
    const TYPE: TensorType = TensorType::TQ2_0;
    const PLANES: &[Plane] = &[Codes(2, 0), Field(64, 2)];
    const F16_SCALES: &[usize] = &[64];
    const FALLBACK: TensorType = TensorType::Q4_0;
    const GROUP: usize = 32;
    const ZERO: u8 = 1;
    const MAX_CODE: u8 = 3;

    #[inline(always)]
    fn codes<S: Target>(simd: S, unit: &[u8], quarter: usize) -> u8x64<S> {
        plane_codes(simd, unit, 2, quarter, 0)
    }

    #[inline(always)]
    fn scales<S: Target>(simd: S, unit: &[u8]) -> Scales<S> {
        Scales { scales: splat_f16(simd, unit, 64), mins: None }
    }

    fn encode(isa: Isa, batch: &Batch, out: &mut [u8]) -> Result<(), ScaleOverflow> {
        signs::encode(isa, Self::TYPE, batch, out, |scale, codes, out| {
            pack_planes(codes, 0, 2, 32, &mut out[..64]);
            write_f16(scale, out, 64);
        })
    }
}

/// 128 weights: an f16 scale, and a bit for each that is set for plus.
pub struct Q1;

impl Format for Q1 {
    const TYPE: TensorType = TensorType::Q1_0;
    const PLANES: &[Plane] = &[Codes(1, 1), Field(0, 2)];
    const F16_SCALES: &[usize] = &[0];
    const FALLBACK: TensorType = TensorType::Q4_0;
    const GROUP: usize = 32;
    const ZERO: u8 = 1;
    const MAX_CODE: u8 = 2;

    #[inline(always)]
    fn codes<S: Target>(simd: S, unit: &[u8], quarter: usize) -> u8x64<S> {
        let plus = mask8x64::from_bitmask(simd, read_u64(unit, quarter / 2 * 18 + 2 + quarter % 2 * 8));
        plus.select(u8x64::splat(simd, 2), u8x64::splat(simd, 0))
    }

    #[inline(always)]
    fn scales<S: Target>(simd: S, unit: &[u8]) -> Scales<S> {
        let [first, second] =
            [splat_f16(simd, unit, 0).split().0.split().0, splat_f16(simd, unit, 18).split().0.split().0];
        Scales { scales: first.combine(second).combine(first.combine(second)), mins: None }
    }

    fn encode(isa: Isa, batch: &Batch, out: &mut [u8]) -> Result<(), ScaleOverflow> {
        signs::encode(isa, Self::TYPE, batch, out, |scale, codes, out| {
            write_f16(scale, out, 0);
            pack_fields(codes.iter().map(|code| code / 2), 1, &mut out[2..]);
        })
    }
}

/// 64 weights: an f16 scale, and 2-bit codes, four in a row to each byte. The fourth level is 2.
pub struct Q2;

impl Format for Q2 {
    const TYPE: TensorType = TensorType::Q2_0;
    const PLANES: &[Plane] = &[Codes(2, 0), Field(0, 2)];
    const F16_SCALES: &[usize] = &[0];
    const FALLBACK: TensorType = TensorType::Q4_0;
    const GROUP: usize = 32;
    const ZERO: u8 = 1;
    const MAX_CODE: u8 = 3;

    #[inline(always)]
    fn codes<S: Target>(simd: S, unit: &[u8], quarter: usize) -> u8x64<S> {
        // Each byte gets a word, over whose bytes its four codes are spread.
        let bytes = u8x16::from_slice(simd, &unit[18 * quarter + 2..][..16]);
        let words = simd.widen_bytes(bytes.bitcast()).bitcast::<u32x16<S>>() & 0xff;
        let halves = words | (words << 12);
        ((halves | (halves << 6)) & 0x0303_0303).bitcast()
    }

    #[inline(always)]
    fn scales<S: Target>(simd: S, unit: &[u8]) -> Scales<S> {
        let mut bits = u16x8::splat(simd, 0);
        for group in 0..8 {
            bits[group] = read_u16(unit, group / 2 * 18);
        }
        Scales { scales: simd.widen_f16(bits.combine(bits)), mins: None }
    }

    fn encode(isa: Isa, batch: &Batch, out: &mut [u8]) -> Result<(), ScaleOverflow> {
        Grid::of::<Self>().encode(isa, batch, out, |block, out| {
            write_f16(block.scale, out, 0);
            for (byte, [a, b, c, d]) in out[2..].iter_mut().zip(block.codes.as_chunks().0) {
                *byte = a | b << 2 | c << 4 | d << 6;
            }
        })
    }
}
