//! Q3_K: 256 weights in 16 groups, each with a 6-bit scale stored plus 32.
//!
//! Layout: third bits, then low two bits, in planes 32 bytes wide; the scales' low nibbles in a
//! plane 8 bytes wide and their high two bits in one 4 bytes wide; the f16 multiplier.

use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u8x64, u32x4};
use ggufkit_gguf::TensorType;

use super::Plane::{self, Codes, Field};
use super::bits::{bytes_to_floats, pack_planes, plane_codes, read_u32, splat_f16, write_f16};
use super::{Format, Scales, Scheme};
use crate::search::Grid;
use crate::simd::Target;

pub struct Q3K;

impl Format for Q3K {
    const TYPE: TensorType = TensorType::Q3_K;
    const PLANES: &[Plane] = &[Codes(2, 0), Codes(1, 2), Field(96, 12), Field(108, 2)];
    const F16_SCALES: &[usize] = &[108];
    const FALLBACK: TensorType = TensorType::Q4_0;
    const GROUP: usize = 16;
    const ZERO: u8 = 4;
    const MAX_CODE: u8 = 7;

    #[inline(always)]
    fn codes<S: Target>(simd: S, unit: &[u8], quarter: usize) -> u8x64<S> {
        plane_codes(simd, &unit[32..], 2, quarter, 0) | plane_codes(simd, unit, 1, quarter, 2)
    }

    #[inline(always)]
    fn scales<S: Target>(simd: S, unit: &[u8]) -> Scales<S> {
        let first = read_u32(unit, 96);
        let second = read_u32(unit, 100);
        let high = read_u32(unit, 104);
        let low = u32x4::load_array(simd, [first, second, first >> 4, second >> 4]) & 0x0f0f_0f0f;
        let high = (u32x4::splat(simd, high) >> u32x4::load_array(simd, [0, 2, 4, 6])) & 0x0303_0303;
        let stored: u8x16<S> = (low | (high << 4)).bitcast();
        Scales { scales: bytes_to_floats(stored - 32) * splat_f16(simd, unit, 108), mins: None }
    }

    #[inline(always)]
    fn scheme() -> Scheme {
        Scheme::Grid(Grid::of::<Self>().with_sub_scales(-32, 31), |block, out| {
            pack_planes(block.codes, 2, 1, 32, &mut out[..32]);
            pack_planes(block.codes, 0, 2, 32, &mut out[32..96]);
            for (group, scale) in block.sub_scales.iter().enumerate() {
                let stored = (scale + 32) as u8;
                out[96 + group % 8] |= (stored & 15) << (group / 8 * 4);
                out[104 + group % 4] |= (stored >> 4) << (group / 4 * 2);
            }
            write_f16(block.scale, out, 108);
        })
    }
}
