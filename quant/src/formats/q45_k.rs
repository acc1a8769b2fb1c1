//! Q4_K and Q5_K: 256 weights in 8 groups, each with a 6-bit scale and a 6-bit min.
//!
//! Layout: the f16 multipliers of the scales and of the mins; 12 bytes of scales and mins; in Q5_K
//! the fifth bits, then in both the low four bits, in planes 32 bytes wide.
//!
//! Of the 12 bytes, the first four hold scales 0–3 and the next four mins 0–3. Their spare top bits
//! hold the top of scales and mins 4–7, whose low nibbles share the last four bytes.

use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u8x64, u32x4};
use ggufkit_gguf::TensorType;

use super::Plane::{self, Codes, Field};
use super::bits::{bytes_to_floats, pack_planes, plane_codes, splat_f16, write_f16};
use super::{Format, Scales, Scheme};
use crate::search::Grid;
use crate::simd::Target;

pub struct SixBitScales<const FIFTH_BIT: bool>;
pub type Q4K = SixBitScales<false>;
pub type Q5K = SixBitScales<true>;

impl<const FIFTH_BIT: bool> Format for SixBitScales<FIFTH_BIT> {
    const TYPE: TensorType = if FIFTH_BIT { TensorType::Q5_K } else { TensorType::Q4_K };
    const PLANES: &[Plane] =
        if FIFTH_BIT { &[Codes(4, 0), Field(0, 16), Codes(1, 4)] } else { &[Codes(4, 0), Field(0, 16)] };
    const F16_SCALES: &[usize] = &[0, 2];
    const FALLBACK: TensorType = if FIFTH_BIT { TensorType::Q5_1 } else { TensorType::Q5_0 };
    const GROUP: usize = 32;
    const ZERO: u8 = 0;
    const MAX_CODE: u8 = if FIFTH_BIT { 31 } else { 15 };
    const HAS_MINS: bool = true;

    #[inline(always)]
    fn codes<S: Target>(simd: S, unit: &[u8], quarter: usize) -> u8x64<S> {
        let low = plane_codes(simd, &unit[Self::UNIT_BYTES - 128..], 4, quarter, 0);
        if FIFTH_BIT { low | plane_codes(simd, &unit[16..], 1, quarter, 4) } else { low }
    }

    #[inline(always)]
    fn scales<S: Target>(simd: S, unit: &[u8]) -> Scales<S> {
        // Four words: scales 0–3, scales 4–7, mins 0–3, mins 4–7.
        let head = u8x16::from_slice(simd, &unit[..16]);
        let low: u32x4<S> = head.swizzle_dyn([4, 5, 6, 7, 12, 13, 14, 15, 8, 9, 10, 11, 12, 13, 14, 15]).bitcast();
        let top: u32x4<S> = head.swizzle_dyn([4, 5, 6, 7, 4, 5, 6, 7, 8, 9, 10, 11, 8, 9, 10, 11]).bitcast();
        let low_masks = u32x4::load_array(simd, [0x3f3f_3f3f, 0x0f0f_0f0f, 0x3f3f_3f3f, 0x0f0f_0f0f]);
        let top_masks = u32x4::load_array(simd, [0, 0x3030_3030, 0, 0x3030_3030]);
        let words = ((low >> u32x4::load_array(simd, [0, 0, 0, 4])) & low_masks) | ((top >> 2) & top_masks);
        let (scales, mins): (u8x16<S>, u8x16<S>) = (words.bitcast(), words.slide::<2>(words).bitcast());
        Scales {
            scales: bytes_to_floats(scales) * splat_f16(simd, unit, 0),
            mins: Some(bytes_to_floats(mins) * splat_f16(simd, unit, 2)),
        }
    }

    #[inline(always)]
    fn scheme() -> Scheme {
        Scheme::Grid(Grid::of::<Self>().with_sub_scales(0, 63), |block, out| {
            write_f16(block.scale, out, 0);
            write_f16(block.min, out, 2);
            for group in 0..4 {
                let late_scale = block.sub_scales[group + 4] as u8;
                let late_min = block.sub_mins[group + 4];
                out[4 + group] = block.sub_scales[group] as u8 | (late_scale >> 4) << 6;
                out[8 + group] = block.sub_mins[group] | (late_min >> 4) << 6;
                out[12 + group] = (late_scale & 15) | late_min << 4;
            }
            if FIFTH_BIT {
                pack_planes(block.codes, 4, 1, 32, &mut out[16..48]);
            }
            pack_planes(block.codes, 0, 4, 32, &mut out[Self::UNIT_BYTES - 128..]);
        })
    }
}
