//! Formats whose nibbles index a table of 16 uneven levels: IQ4_NL, IQ4_XS, MXFP4 and NVFP4.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, u8x16, u8x64};
use ggufkit_gguf::TensorType;

use super::Plane::{self, Field};
use super::bits::{block_f16s, fields_of, nibble_codes, pack_planes, read_u32, read_u64, splat_f16, write_f16};
use super::points::{gather, pack_fields};
use super::{Format, Scales, Scheme};
use crate::search::Grid;
use crate::simd::Target;

/// The levels of a format, in the order of their nibbles.
struct Table {
    codes: [u8; 16],
    /// The nibble of each code.
    nibbles: [u8; 256],
}

/// What the sixteen codes of IQ4_NL and IQ4_XS stand for, in rising order.
pub const IQ4_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
static IQ4: Table = Table::new(IQ4_LEVELS, 128);
/// The 4-bit floats of the OCP microscaling formats, doubled.
pub const FP4_LEVELS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];
static FP4: Table = Table::new(FP4_LEVELS, 12);
const FP4_RISING: [i8; 16] = [-12, -8, -6, -4, -3, -2, -1, 0, 0, 1, 2, 3, 4, 6, 8, 12];

impl Table {
    const fn new(levels: [i8; 16], zero: u8) -> Self {
        let mut table = Self { codes: [0; 16], nibbles: [0; 256] };
        let mut nibble = 16;
        while nibble > 0 {
            nibble -= 1;
            table.codes[nibble] = zero.wrapping_add_signed(levels[nibble]);
            table.nibbles[table.codes[nibble] as usize] = nibble as u8;
        }
        table
    }

    #[inline(always)]
    fn look_up<S: Target>(&self, nibbles: u8x64<S>) -> u8x64<S> {
        // Dot products of signed bytes flip the top bit of wide codes, which then cancels the flip here.
        let flip = if self.codes[15] > 127 { 128 } else { 0 };
        (u8x64::block_splat(u8x16::load_array(nibbles.simd, self.codes)) ^ flip).swizzle_dyn_within_blocks(nibbles)
            ^ flip
    }

    /// The codes of a quarter whose two groups' nibbles start at `first` and `stride` bytes later.
    #[inline(always)]
    fn codes<S: Target>(&self, simd: S, unit: &[u8], first: usize, stride: usize) -> u8x64<S> {
        self.look_up(nibble_codes(simd, &unit[first..], &unit[first + stride..]))
    }

    /// Stores `codes` as nibbles, in planes 16 bytes wide.
    fn pack(&self, codes: &[u8], out: &mut [u8]) {
        for (codes, out) in codes.as_chunks::<32>().0.iter().zip(out.chunks_exact_mut(16)) {
            pack_planes(&codes.map(|code| self.nibbles[usize::from(code)]), 0, 4, 16, out);
        }
    }
}

fn nibble_pairs(levels: [i8; 16]) -> Vec<i8> {
    (0..256).flat_map(|byte| [levels[byte & 15], 0, levels[byte >> 4], 0]).collect()
}

/// 32 weights: an f16 scale and the nibbles.
pub struct Iq4Nl;

impl Format for Iq4Nl {
    const TYPE: TensorType = TensorType::IQ4_NL;
    const PLANES: &[Plane] = &[Field(2, 16), Field(0, 2)];
    const F16_SCALES: &[usize] = &[0];
    const FALLBACK: TensorType = TensorType::F16;
    const GROUP: usize = 32;
    const ZERO: u8 = 128;
    const MIN_CODE: u8 = 1;
    const MAX_CODE: u8 = 241;

    fn gpu_table() -> Vec<i8> {
        nibble_pairs(IQ4_LEVELS)
    }

    #[inline(always)]
    fn codes<S: Target>(simd: S, unit: &[u8], quarter: usize) -> u8x64<S> {
        IQ4.codes(simd, unit, 36 * quarter + 2, 18)
    }

    #[inline(always)]
    fn scales<S: Target>(simd: S, unit: &[u8]) -> Scales<S> {
        Scales { scales: block_f16s(simd, unit, 0), mins: None }
    }

    #[inline(always)]
    fn scheme() -> Scheme {
        Scheme::Grid(Grid::of::<Self>().with_table(&IQ4_LEVELS), |block, out| {
            write_f16(block.scale, out, 0);
            IQ4.pack(block.codes, &mut out[2..]);
        })
    }
}

/// 256 weights: an f16 multiplier; the high two bits, then the low four, of eight scales that are
/// stored plus 32; the nibbles.
pub struct Iq4Xs;

impl Format for Iq4Xs {
    const TYPE: TensorType = TensorType::IQ4_XS;
    const PLANES: &[Plane] = &[Field(8, 128), Field(0, 8)];
    const F16_SCALES: &[usize] = &[0];
    const FALLBACK: TensorType = TensorType::IQ4_NL;
    const MULTIPLIER_AT: Option<usize> = Some(0);
    const GROUP: usize = 32;
    const ZERO: u8 = 128;
    const MIN_CODE: u8 = 1;
    const MAX_CODE: u8 = 241;

    fn gpu_table() -> Vec<i8> {
        nibble_pairs(IQ4_LEVELS)
    }

    #[inline(always)]
    fn codes<S: Target>(simd: S, unit: &[u8], quarter: usize) -> u8x64<S> {
        IQ4.codes(simd, unit, 8 + 32 * quarter, 16)
    }

    #[inline(always)]
    fn scales<S: Target>(simd: S, unit: &[u8]) -> Scales<S> {
        let low = fields_of(simd, read_u32(unit, 4), 4);
        let stored: f32x16<S> = (low | fields_of(simd, read_u32(unit, 2), 2) << 4).to_float();
        Scales { scales: (stored - 32.0) * splat_f16(simd, unit, 0), mins: None }
    }

    #[inline(always)]
    fn scheme() -> Scheme {
        Scheme::Grid(Grid::of::<Self>().with_table(&IQ4_LEVELS).with_sub_scales(-32, 31), |block, out| {
            let stored = || block.sub_scales.iter().map(|scale| (scale + 32) as u8);
            write_f16(block.scale, out, 0);
            pack_fields(stored().map(|scale| scale >> 4), 2, &mut out[2..4]);
            pack_fields(stored().map(|scale| scale & 15), 4, &mut out[4..8]);
            IQ4.pack(block.codes, &mut out[8..]);
        })
    }
}

/// 32 weights: an exponent e, for a scale of 2^(e − 128), and the nibbles.
pub struct Mxfp4;

impl Format for Mxfp4 {
    const TYPE: TensorType = TensorType::MXFP4;
    const PLANES: &[Plane] = &[Field(1, 16), Field(0, 1)];
    const F16_SCALES: &[usize] = &[];
    const FALLBACK: TensorType = TensorType::F16;
    const GROUP: usize = 32;
    const ZERO: u8 = 12;
    const MAX_CODE: u8 = 24;

    fn gpu_table() -> Vec<i8> {
        nibble_pairs(FP4_LEVELS)
    }

    #[inline(always)]
    fn codes<S: Target>(simd: S, unit: &[u8], quarter: usize) -> u8x64<S> {
        FP4.codes(simd, unit, 34 * quarter + 1, 17)
    }

    #[inline(always)]
    fn scales<S: Target>(simd: S, unit: &[u8]) -> Scales<S> {
        let mut exponents = fearless_simd::u32x8::splat(simd, 0);
        for block in 0..8 {
            exponents[block] = unit[17 * block].into();
        }
        // The two lowest scales are subnormal.
        let subnormal = fearless_simd::u32x8::splat(simd, 1 << 21) << (exponents & 1);
        let bits = exponents.simd_lt(2).select(subnormal, (exponents - 1) << 23);
        Scales { scales: bits.combine(bits).bitcast(), mins: None }
    }

    #[inline(always)]
    fn scheme() -> Scheme {
        let grid = Grid { power_of_two: true, ..Grid::of::<Self>().with_table(&FP4_RISING) };
        Scheme::Grid(grid, |block, out| {
            out[0] = block.scale.to_bits() as u8;
            FP4.pack(block.codes, &mut out[1..]);
        })
    }
}

/// 64 weights: four unsigned E4M3 scales, then the nibbles in planes eight bytes wide.
pub struct Nvfp4;

/// Half of each E4M3 value, since the levels are doubled. The code for NaN counts as zero.
static E4M3_HALVES: [f32; 256] = {
    let mut halves = [0.0; 256];
    let mut code = 0;
    while code < 256 {
        let exponent = code >> 3 & 15;
        let fraction = code & 7;
        let in_smallest_steps = if exponent == 0 { fraction } else { (8 + fraction) << (exponent - 1) };
        halves[code] = if code == 0x7f { 0.0 } else { in_smallest_steps as f32 / 1024.0 };
        code += 1;
    }
    halves
};

impl Format for Nvfp4 {
    const TYPE: TensorType = TensorType::NVFP4;
    const PLANES: &[Plane] = &[Field(4, 32), Field(0, 4)];
    const F16_SCALES: &[usize] = &[];
    const FALLBACK: TensorType = TensorType::F16;
    const GROUP: usize = 16;
    const ZERO: u8 = 12;
    const MAX_CODE: u8 = 24;
    const ENCODES: bool = false;

    fn gpu_table() -> Vec<i8> {
        nibble_pairs(FP4_LEVELS)
    }

    #[inline(always)]
    fn codes<S: Target>(simd: S, unit: &[u8], quarter: usize) -> u8x64<S> {
        FP4.look_up(gather(simd, |run| read_u64(unit, 36 * quarter + 4 + run / 2 * 8) >> (run % 2 * 4)) & 15)
    }

    #[inline(always)]
    fn scales<S: Target>(simd: S, unit: &[u8]) -> Scales<S> {
        let scale = |lane: usize| E4M3_HALVES[usize::from(unit[lane / 4 * 36 + lane % 4])];
        Scales { scales: f32x16::from_fn(simd, scale), mins: None }
    }
}
