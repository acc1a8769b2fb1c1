//! What the codebook formats share: points to codes, signs, and odd scales.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, mask8x64, u8x16, u8x64, u64x8};

use super::Scales;
use super::bits::bytes_to_floats;
use crate::simd::Target;

/// Eight runs of eight coordinates, a byte each.
#[inline(always)]
pub fn gather<S: Target>(simd: S, run: impl Fn(usize) -> u64) -> u8x64<S> {
    u64x8::load_array(simd, [run(0), run(1), run(2), run(3), run(4), run(5), run(6), run(7)]).bitcast()
}

/// The codes of `magnitudes`, with a minus for each set bit of `signs`.
#[inline(always)]
pub fn signed<S: Target>(magnitudes: u8x64<S>, signs: u64, zero: u8) -> u8x64<S> {
    let simd = magnitudes.simd;
    let minus = mask8x64::from_bitmask(magnitudes.simd, signs);
    let flips = minus.select(u8x64::splat(simd, 255), u8x64::splat(simd, 0));
    (magnitudes ^ flips) - flips + zero
}

/// Gives each byte of seven signs the eighth that makes its count of minuses even.
#[inline(always)]
pub fn complete_signs(sevens: u64) -> u64 {
    let mut parity = sevens ^ sevens << 4 & 0xf0f0_f0f0_f0f0_f0f0;
    parity ^= parity << 2;
    parity ^= parity << 1;
    sevens | parity & 0x8080_8080_8080_8080
}

/// The 64 signs in two words that each hold four fields of seven, under a 4-bit scale.
#[inline(always)]
pub fn word_signs(first: u32, second: u32) -> u64 {
    let words = u64::from(first) | u64::from(second) << 32;
    let field = |index: u32| (words & 0x7f_0000_007f << (7 * index)) << index;
    complete_signs(field(0) | field(1) | field(2) | field(3))
}

/// The inverse of [`word_signs`], for one word.
pub fn sign_word(signs: &[u8], sub_scale: u8) -> [u8; 4] {
    let word = signs[..4].iter().rev().fold(u32::from(sub_scale), |word, signs| word << 7 | u32::from(signs & 127));
    word.to_le_bytes()
}

/// `multiplier * (2 * sub_scale + 1)`, with `sub_scale` giving that of each lane.
#[inline(always)]
pub fn odd_scales<S: Target>(multiplier: f32x16<S>, sub_scale: impl Fn(usize) -> u8) -> Scales<S> {
    let mut subs = [0; 16];
    for (lane, sub) in subs.iter_mut().enumerate() {
        *sub = sub_scale(lane);
    }
    let subs = u8x16::load_array(multiplier.simd, subs);
    Scales { scales: bytes_to_floats(subs + subs + 1) * multiplier, mins: None }
}

/// Field `index` of `bits` bits, counting from the lowest of the first byte.
#[inline(always)]
pub fn field(bytes: &[u8], bits: usize, index: usize) -> u8 {
    bytes[index * bits / 8] >> (index * bits % 8) & ((1 << bits) - 1)
}

/// The inverse of [`field`]; `out` is zeroed.
pub fn pack_fields(values: impl Iterator<Item = u8>, bits: usize, out: &mut [u8]) {
    values.enumerate().for_each(|(index, value)| out[index * bits / 8] |= value << (index * bits % 8));
}

/// Stores the low byte of each point's number, and its `bits` higher bits apart.
pub fn pack_points(points: &[u16], low: &mut [u8], bits: usize, high: &mut [u8]) {
    low.iter_mut().zip(points).for_each(|(byte, &point)| *byte = point as u8);
    pack_fields(points.iter().map(|point| (point >> 8) as u8), bits, high);
}
