//! Q6_K: 256 weights in 16 groups, each with a signed 8-bit scale.
//!
//! Layout: low four bits in planes 64 bytes wide; high two bits in planes 32 bytes wide; 16 scales;
//! the f16 multiplier.

use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u8x64};
use ggufkit_gguf::TensorType;

use super::Plane::{self, Codes, Field};
use super::bits::{bytes_to_floats, fields, pack_planes, plane_codes, splat_f16, write_f16};
use super::{Format, Scales, Scheme};
use crate::search::Grid;
use crate::simd::Target;

pub struct Q6K;

impl Format for Q6K {
    const TYPE: TensorType = TensorType::Q6_K;
    const PLANES: &[Plane] = &[Codes(4, 0), Codes(2, 4), Field(192, 16), Field(208, 2)];
    const F16_SCALES: &[usize] = &[208];
    const FALLBACK: TensorType = TensorType::Q8_0;
    const GROUP: usize = 16;
    const ZERO: u8 = 32;
    const MAX_CODE: u8 = 63;

    #[inline(always)]
    fn codes<S: Target>(simd: S, unit: &[u8], quarter: usize) -> u8x64<S> {
        let low = u8x64::from_slice(simd, &unit[quarter / 2 * 64..][..64]);
        fields(low, [quarter % 2 * 4; 4], 4, 0) | plane_codes(simd, &unit[128..], 2, quarter, 4)
    }

    #[inline(always)]
    fn scales<S: Target>(simd: S, unit: &[u8]) -> Scales<S> {
        let scales = bytes_to_floats(u8x16::from_slice(simd, &unit[192..208]));
        Scales { scales: scales * splat_f16(simd, unit, 208), mins: None }
    }

    #[inline(always)]
    fn scheme() -> Scheme {
        Scheme::Grid(Grid::of::<Self>().with_sub_scales(-128, 127), |block, out| {
            pack_planes(block.codes, 0, 4, 64, &mut out[..128]);
            pack_planes(block.codes, 4, 2, 32, &mut out[128..192]);
            out[192..208].copy_from_slice(bytemuck::cast_slice(block.sub_scales));
            write_f16(block.scale, out, 208);
        })
    }
}
