//! Bit-level pieces that several formats share.
//!
//! Codes are stored in planes: with a width of W bytes, the lowest field of each byte holds codes
//! 0 to W − 1, the next field holds the W after them, and so on.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16, u8x16, u8x32, u8x64, u16x16, u32x16};
use half::f16;

use crate::simd::Target;

/// Packs the `bits` bits from `shift` up of each code into planes `width` bytes wide.
#[inline(always)]
pub fn pack_planes(codes: &[u8], shift: usize, bits: usize, width: usize, out: &mut [u8]) {
    let mask = u64::from_ne_bytes([(1 << bits) - 1; 8]);
    let fields = 8 / bits;
    let codes = codes.as_chunks::<8>().0;
    let out = out.as_chunks_mut::<8>().0;
    let width = width / 8;
    for (codes, out) in codes.chunks_exact(width * fields).zip(out.chunks_exact_mut(width)) {
        for (column, word) in out.iter_mut().enumerate() {
            let field = |field| (u64::from_le_bytes(codes[field * width + column]) >> shift & mask) << (field * bits);
            *word = (0..fields).map(field).fold(0, |word, field| word | field).to_le_bytes();
        }
    }
}

/// The fields of `bits` bits at `shifts`, one shift for each 16 bytes, moved up to bit `to`.
#[inline(always)]
pub fn fields<S: Target>(bytes: u8x64<S>, shifts: [usize; 4], bits: usize, to: u32) -> u8x64<S> {
    let [a, b, c, d] = [shifts[0] as u32, shifts[1] as u32, shifts[2] as u32, shifts[3] as u32];
    let shifts = u32x16::load_array(bytes.simd, [a, a, a, a, b, b, b, b, c, c, c, c, d, d, d, d]);
    let mask = u32::from_ne_bytes([(1 << bits) - 1; 4]);
    (((bytes.bitcast::<u32x16<S>>() >> shifts) & mask) << to).bitcast()
}

/// Codes `64 * quarter..` of planes 32 bytes wide, moved up to bit `to`.
#[inline(always)]
pub fn plane_codes<S: Target>(simd: S, planes: &[u8], bits: usize, quarter: usize, to: u32) -> u8x64<S> {
    let first_bit = 2 * quarter * bits;
    let bytes = u8x32::from_slice(simd, &planes[first_bit / 8 * 32..][..32]);
    let low = first_bit % 8;
    let high = first_bit % 8 + bits;
    fields(bytes.combine(bytes), [low, low, high, high], bits, to)
}

/// The 64 codes of two planes of nibbles, each 16 bytes wide.
#[inline(always)]
pub fn nibble_codes<S: Target>(simd: S, first: &[u8], second: &[u8]) -> u8x64<S> {
    let first = u8x16::from_slice(simd, &first[..16]);
    let second = u8x16::from_slice(simd, &second[..16]);
    fields(first.combine(first).combine(second.combine(second)), [0, 4, 0, 4], 4, 0)
}

/// The lowest eight fields of `bits` bits in `word`, twice.
#[inline(always)]
pub fn fields_of<S: Target>(simd: S, word: u32, bits: u32) -> i32x16<S> {
    let shifts = u32x16::load_array(simd, [0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7]) * bits;
    ((u32x16::splat(simd, word) >> shifts) & ((1 << bits) - 1)).bitcast()
}

#[inline(always)]
pub fn read_u16(bytes: &[u8], at: usize) -> u16 {
    u16::from_le_bytes(bytes[at..][..2].as_chunks().0[0])
}

#[inline(always)]
pub fn read_u32(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(bytes[at..][..4].as_chunks().0[0])
}

#[inline(always)]
pub fn read_u64(bytes: &[u8], at: usize) -> u64 {
    u64::from(read_u32(bytes, at)) | u64::from(read_u32(bytes, at + 4)) << 32
}

#[inline(always)]
pub fn write_f16(value: f16, bytes: &mut [u8], at: usize) {
    bytes[at..at + 2].copy_from_slice(&value.to_le_bytes());
}

/// The f16 at byte `at`, in every lane.
#[inline(always)]
pub fn splat_f16<S: Target>(simd: S, bytes: &[u8], at: usize) -> f32x16<S> {
    simd.widen_f16(u16x16::splat(simd, read_u16(bytes, at)))
}

/// The f16 at byte `at` of each of a unit's eight blocks.
#[inline(always)]
pub fn block_f16s<S: Target>(simd: S, unit: &[u8], at: usize) -> f32x16<S> {
    let mut bits = fearless_simd::u16x8::splat(simd, 0);
    for block in 0..8 {
        bits[block] = read_u16(unit, block * (unit.len() / 8) + at);
    }
    simd.widen_f16(bits.combine(bits))
}

/// Sixteen signed bytes as floats.
#[inline(always)]
pub fn bytes_to_floats<S: Target>(bytes: u8x16<S>) -> f32x16<S> {
    bytes.simd.widen_bytes(bytes.bitcast()).to_float()
}
