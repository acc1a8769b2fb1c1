//! Q2_K: 256 weights in 16 groups, each with a 4-bit scale and a 4-bit min.
//!
//! Layout: 16 bytes of scale (low nibble) and min; 2-bit codes in planes 32 bytes wide; the f16
//! multipliers of the scales and of the mins.

use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u8x64};
use ggufkit_gguf::TensorType;

use super::Plane::{self, Codes, Field};
use super::bits::{bytes_to_floats, pack_planes, plane_codes, splat_f16, write_f16};
use super::{Format, Scales, Scheme};
use crate::search::Grid;
use crate::simd::Target;

pub struct Q2K;

impl Format for Q2K {
    const TYPE: TensorType = TensorType::Q2_K;
    const PLANES: &[Plane] = &[Codes(2, 0), Field(0, 16), Field(80, 4)];
    const F16_SCALES: &[usize] = &[80, 82];
    const FALLBACK: TensorType = TensorType::Q4_0;
    const GROUP: usize = 16;
    const ZERO: u8 = 0;
    const MAX_CODE: u8 = 3;
    const HAS_MINS: bool = true;

    #[inline(always)]
    fn codes<S: Target>(simd: S, unit: &[u8], quarter: usize) -> u8x64<S> {
        plane_codes(simd, &unit[16..], 2, quarter, 0)
    }

    #[inline(always)]
    fn scales<S: Target>(simd: S, unit: &[u8]) -> Scales<S> {
        let packed = u8x16::from_slice(simd, &unit[..16]);
        Scales {
            scales: bytes_to_floats(packed & 15) * splat_f16(simd, unit, 80),
            mins: Some(bytes_to_floats(packed >> 4) * splat_f16(simd, unit, 82)),
        }
    }

    #[inline(always)]
    fn scheme() -> Scheme {
        Scheme::Grid(Grid::of::<Self>().with_sub_scales(0, 15), |block, out| {
            for (group, byte) in out[..16].iter_mut().enumerate() {
                *byte = block.sub_scales[group] as u8 | block.sub_mins[group] << 4;
            }
            pack_planes(block.codes, 0, 2, 32, &mut out[16..80]);
            write_f16(block.scale, out, 80);
            write_f16(block.min, out, 82);
        })
    }
}
