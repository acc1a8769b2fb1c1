//! Many inputs times weights, in 16-bit words. Only AVX2 gains by it: there, words multiply faster than
//! floats, and faster than bytes that use all eight bits.
//!
//! A lane holds two weights of its row. With weights (a, b) and inputs (x, y), each a pair of words,
//!
//! > (a + y) · (b + x) = a · x + b · y + a · b + x · y,
//!
//! so one multiplication does the work of two (Winograd, 1968). The last two terms belong to the row alone
//! and to the input alone, and sums start from their negatives. All of this is exact, modulo 2³².

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use fearless_simd::prelude::*;
use fearless_simd::{Avx2, f32x16, i8x64, i16x32, i32x16};

use super::Matrix;
use super::inputs::{GROUP, largest_magnitude};
use super::strips::{Job, Kernel, Layout, steps_of};
use crate::block::UNIT;
use crate::formats::bits::splat_f16;
use crate::formats::{Format, Spare};
use crate::simd::{ByteDot, Isa, LANES, Line, Target, load_padded, multiply_words};

const TILE: usize = 4;
/// The kernel reads weights faster than the second-level cache gives them, so a panel stays in the first for so many.
const TILES_FOR_PANEL: usize = 16;
/// Lines that 32 columns of a panel take: the words, then the scales and the starts of the sums.
const LINES: usize = LANES + 2;
const STEPS_IN_UNIT: usize = UNIT / GROUP;

/// How far the values of a block are scaled up before they are rounded.
#[derive(Clone, Copy, Debug)]
struct Limits {
    /// A word of each side must add up within an i16. A multiple of 127 keeps 8-bit values exact.
    largest: f32,
    /// Of the block as a vector.
    length: f32,
}

impl Limits {
    /// For both sides. Two such lengths, rounding included, bound a dot product below 2³¹.
    const SHARED: Self = Self { largest: 127.0 * 128.0, length: 46_300.0 };
    /// For inputs to 32 weights of 8 bits.
    const STEP: Self = Self { length: f32::INFINITY, ..Self::SHARED };
    /// For inputs to 256 weights of up to 127 × 32.
    const UNIT: Self = Self { largest: 127.0 * 16.0, ..Self::STEP };
}

/// 32 values of one input. Only the first step of a block has its scale and start.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Step {
    words: [i32; LANES],
    scale: f32,
    start: i32,
}

#[derive(Debug)]
pub(super) struct Words {
    /// Steps that share a scale.
    block: usize,
    limits: Limits,
    unpack: fn(Isa, &Matrix, Range<usize>, &mut [Line]),
}

impl Words {
    /// For any type: weights are decoded, and rounded like the inputs, a unit at a time.
    pub const ROUNDED: Self = Self {
        block: STEPS_IN_UNIT,
        limits: Limits::SHARED,
        unpack: |isa, matrix, columns, panel| {
            let mut decoded = [Line::default(); UNIT / LANES];
            unpack(
                avx2(isa),
                STEPS_IN_UNIT,
                matrix.rows(),
                columns,
                panel,
                #[inline(always)]
                |simd, row, start, out| {
                    matrix.decode_unit(isa, row, start, &mut decoded);
                    let (words, scale) = round::<STEPS_IN_UNIT>(simd, bytemuck::cast_slice(&decoded), Limits::SHARED);
                    for (words, out) in words.into_iter().zip(&mut *out) {
                        *out = words.bitcast::<f32x16<_>>().into();
                    }
                    out[STEPS_IN_UNIT] = Line([scale; LANES]);
                },
            );
        },
    };

    /// For a format with groups of 32 and no mins, whose weights are taken as they are.
    pub const fn of<F: Format>() -> Self {
        assert!(F::GROUP == GROUP && !F::HAS_MINS);
        Self {
            block: block_of::<F>(),
            limits: if block_of::<F>() == 1 { Limits::STEP } else { Limits::UNIT },
            unpack: |isa, matrix, columns, panel| {
                let mut spare = Spare::new();
                unpack(
                    avx2(isa),
                    block_of::<F>(),
                    matrix.rows(),
                    columns,
                    panel,
                    #[inline(always)]
                    |simd, row, start, out| {
                        let bytes = matrix.rows.unit(row, start / UNIT * F::UNIT_BYTES, F::UNIT_BYTES);
                        widen::<F>(simd, spare.unit::<F>(bytes), out);
                    },
                );
            },
        }
    }
}

const fn block_of<F: Format>() -> usize {
    if F::MULTIPLIER_AT.is_some() { STEPS_IN_UNIT } else { 1 }
}

/// A unit's levels. Scales that are small multiples of one number go into them.
#[inline(always)]
fn widen<F: Format>(simd: Avx2, unit: &[u8], out: &mut [Line; STEPS_IN_UNIT + 1]) {
    let scales = F::scales(simd, unit).scales;
    let multiplier = F::MULTIPLIER_AT.map_or(
        scales,
        #[inline(always)]
        |at| splat_f16(simd, unit, at),
    );
    let multiples: i32x16<_> = (scales / multiplier).to_int();
    for quarter in 0..4 {
        let (low, high) = (F::codes(simd, unit, quarter) - F::ZERO).bitcast::<i8x64<_>>().widen();
        for (step, levels) in [(2 * quarter, low), (2 * quarter + 1, high)] {
            let words = if F::MULTIPLIER_AT.is_some() { levels * multiples[step] as i16 } else { levels };
            out[step] = words.bitcast::<f32x16<_>>().into();
        }
    }
    out[STEPS_IN_UNIT] = multiplier.into();
}

fn avx2(isa: Isa) -> Avx2 {
    isa.as_avx2().expect("words are chosen only for AVX2")
}

impl Kernel for Words {
    fn layout(&self) -> Layout {
        Layout { tile: TILE, step: GROUP, input_bytes: size_of::<Step>(), panel_lines: LINES, span: 2 * UNIT }
    }

    fn arrange(&self, isa: Isa, input: &[f32], place: usize, tile: &mut [u8]) {
        let arrange = if self.block == 1 { arrange::<1> } else { arrange::<STEPS_IN_UNIT> };
        arrange(avx2(isa), self.limits, input, place, tile);
    }

    fn unpack(&self, isa: Isa, matrix: &Matrix, columns: Range<usize>, panel: &mut [Line]) {
        (self.unpack)(isa, matrix, columns, panel);
    }

    fn multiply(&self, isa: Isa, job: Job) {
        let multiply = if self.block == 1 { multiply::<1> } else { multiply::<STEPS_IN_UNIT> };
        multiply(avx2(isa), job);
    }
}

/// Rounds a block of `BLOCK` steps, and gives its scale. Missing values count as zero.
#[inline(always)]
fn round<const BLOCK: usize>(simd: Avx2, values: &[f32], limits: Limits) -> ([i16x32<Avx2>; BLOCK], f32) {
    let mut vectors = [[f32x16::splat(simd, 0.0); 2]; BLOCK];
    for (vector, values) in vectors.as_flattened_mut().iter_mut().zip(values.chunks(LANES)) {
        *vector = load_padded(simd, values);
    }
    let largest = largest_magnitude(vectors.as_flattened());
    let mut scale = largest / limits.largest;
    let mut inverse = if largest > 1e-30 { limits.largest / largest } else { 0.0 };
    if limits.length.is_finite() {
        let mut squares = [f32x16::splat(simd, 0.0); 2];
        for pair in &vectors {
            for (vector, squares) in pair.iter().zip(&mut squares) {
                *squares = (*vector * inverse).mul_add(*vector * inverse, *squares);
            }
        }
        let excess = ((squares[0] + squares[1]).reduce_sum().sqrt() / limits.length).max(1.0);
        scale *= excess;
        inverse /= excess;
    }
    let mut words = [i16x32::splat(simd, 0); BLOCK];
    for (words, [low, high]) in words.iter_mut().zip(vectors) {
        let low: i32x16<_> = (low * inverse).round_ties_even().to_int();
        *words = low.saturating_narrow((high * inverse).round_ties_even().to_int());
    }
    (words, scale)
}

fn arrange<const BLOCK: usize>(simd: Avx2, limits: Limits, input: &[f32], place: usize, tile: &mut [u8]) {
    let mut steps = steps_of::<Step>(tile, place, TILE);
    simd.vectorize(
        #[inline(always)]
        || {
            for values in input.chunks(BLOCK * GROUP) {
                let (words, scale) = round::<BLOCK>(simd, values, limits);
                let mut start = i32x16::splat(simd, 0);
                for words in words {
                    let pairs: i32x16<_> = words.bitcast();
                    let (even, odd) = pairs.deinterleave(i32x16::splat(simd, 0));
                    start -= multiply_words(even.bitcast(), odd.bitcast());
                }
                let start = start.reduce_sum();
                for (words, step) in words.into_iter().zip(&mut steps) {
                    *step = Step { words: words.bitcast::<i32x16<_>>().to_array(), scale, start };
                }
            }
        },
    );
}

/// Fills `panel`. For a row and a first column, `read` gives a unit's words and then their scales.
#[inline(always)]
fn unpack(
    simd: Avx2,
    block: usize,
    count: usize,
    columns: Range<usize>,
    panel: &mut [Line],
    mut read: impl FnMut(Avx2, usize, usize, &mut [Line; STEPS_IN_UNIT + 1]),
) {
    let mut rows = [[Line::default(); STEPS_IN_UNIT + 1]; LANES];
    simd.vectorize(
        #[inline(always)]
        || {
            for (start, out) in columns.step_by(UNIT).zip(panel.chunks_exact_mut(STEPS_IN_UNIT * LINES)) {
                for (row, lines) in rows[..count].iter_mut().enumerate() {
                    read(simd, row, start, lines);
                }
                let mut scales = [Line::default(); LANES];
                simd.transpose(|row| &rows[row][STEPS_IN_UNIT].0, &mut scales, |lane| lane);
                for (step, out) in out.chunks_exact_mut(LINES).enumerate() {
                    simd.transpose(|row| &rows[row][step].0, out, |lane| lane);
                    out[LANES] = scales[step];
                }
                for block in out.chunks_exact_mut(block * LINES) {
                    let mut start = i32x16::splat(simd, 0);
                    for step in block.chunks_exact(LINES) {
                        for [a, b] in step[..LANES].as_chunks().0 {
                            start -= multiply_words(a.load(simd).bitcast(), b.load(simd).bitcast());
                        }
                    }
                    block[LANES + 1] = start.bitcast::<f32x16<_>>().into();
                }
            }
        },
    );
}

fn multiply<const BLOCK: usize>(simd: Avx2, job: Job) {
    simd.vectorize(
        #[inline(always)]
        || {
            job.tiles::<Avx2, Step, 1, TILE, TILES_FOR_PANEL>(
                simd,
                #[inline(always)]
                |[panel], steps| {
                    let mut totals = [[f32x16::splat(simd, 0.0)]; TILE];
                    for (weights, inputs) in panel.as_chunks().0.chunks_exact(BLOCK).zip(steps.chunks(BLOCK)) {
                        add_block(simd, weights, inputs, &mut totals);
                    }
                    totals
                },
            );
        },
    );
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant bounds keep the tile in registers")]
fn add_block(simd: Avx2, weights: &[[Line; LINES]], inputs: &[[Step; TILE]], totals: &mut [[f32x16<Avx2>; 1]; TILE]) {
    let mut sums = [weights[0][LANES + 1].load(simd).bitcast::<i32x16<_>>(); TILE];
    for t in 0..TILE {
        sums[t] += inputs[0][t].start;
    }
    for (weights, inputs) in weights.iter().zip(inputs) {
        for pair in 0..LANES / 2 {
            let a: i16x32<_> = weights[2 * pair].load(simd).bitcast();
            let b: i16x32<_> = weights[2 * pair + 1].load(simd).bitcast();
            for t in 0..TILE {
                let x: i16x32<_> = i32x16::splat(simd, inputs[t].words[2 * pair]).bitcast();
                let y: i16x32<_> = i32x16::splat(simd, inputs[t].words[2 * pair + 1]).bitcast();
                sums[t] = simd.pin(sums[t] + multiply_words(a + y, b + x));
            }
        }
    }
    for t in 0..TILE {
        let scale = weights[0][LANES].load(simd) * inputs[0][t].scale;
        totals[t][0] = sums[t].to_float::<f32x16<_>>().mul_add(scale, totals[t][0]);
    }
}
