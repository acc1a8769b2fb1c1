//! NEON. A vector is four registers.

#![allow(unsafe_code, reason = "SIMD intrinsics")]

use std::arch::aarch64::*;
use std::arch::asm;

use bytemuck::cast;
use fearless_simd::prelude::*;
use fearless_simd::{Neon, f32x16, i8x16, i8x64, i32x16, u8x64, u16x16};

use super::{ByteDot, Target};

impl Target for Neon {
    #[inline(always)]
    fn widen_f16(self, bits: u16x16<Self>) -> f32x16<Self> {
        let parts: [uint16x4_t; 4] = cast(bits.to_array());
        // SAFETY: the token proves NEON, which on AArch64 includes the f16 conversions.
        f32x16::load_array(self, cast(parts.map(|part| unsafe { vcvt_f32_f16(vreinterpret_f16_u16(part)) })))
    }

    #[inline(always)]
    fn narrow_f16(self, values: f32x16<Self>) -> u16x16<Self> {
        let parts: [float32x4_t; 4] = cast(values.to_array());
        // SAFETY: the token proves NEON, which on AArch64 includes the f16 conversions.
        u16x16::load_array(self, cast(parts.map(|part| unsafe { vreinterpret_u16_f16(vcvt_f16_f32(part)) })))
    }

    #[inline(always)]
    fn widen_bytes(self, bytes: i8x16<Self>) -> i32x16<Self> {
        let (low, high) = bytes.widen();
        let low = low.widen();
        let high = high.widen();
        low.0.combine(low.1).combine(high.0.combine(high.1))
    }
}

impl ByteDot for Neon {
    const DOT_TAKES_FULL_BYTES: bool = false;

    #[inline(always)]
    fn dot(self, partial: i32x16<Self>, codes: u8x64<Self>, inputs: i8x64<Self>) -> i32x16<Self> {
        let mut sums: [int32x4_t; 4] = cast(partial.to_array());
        let (codes, inputs): ([int8x16_t; 4], [int8x16_t; 4]) = (cast(codes.to_array()), cast(inputs.to_array()));
        for i in 0..4 {
            // SAFETY: integer kernels run only after `Isa::has_byte_dot` has found `dotprod`.
            // The instruction touches nothing but its three registers.
            unsafe {
                asm!(
                    ".arch_extension dotprod",
                    "sdot {sum:v}.4s, {codes:v}.16b, {inputs:v}.16b",
                    sum = inout(vreg) sums[i],
                    codes = in(vreg) codes[i],
                    inputs = in(vreg) inputs[i],
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
        }
        i32x16::load_array(self, cast(sums))
    }
}
