//! Rows times one input. Each weight is used once, so these kernels wait on memory.
//!
//! They read a run of rows as several distant streams at once, which keeps more requests in flight than
//! one stream does.

use bytemuck::{Pod, Zeroable};
use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f32x16, i8x64, i32x16};

use super::inputs::{GROUP, round};
use super::shape::{Shape, fits_16_bits};
use super::{Rows, no_byte_dot};
use crate::block::UNIT;
use crate::dispatch;
use crate::formats::float::Float;
use crate::formats::{Format, Spare};
use crate::simd::{ByteDot, Isa, LANES, Target, load_padded, prefetch};

pub(super) const STREAMS: usize = 4;
/// How far ahead weights are requested.
const PREFETCH_BYTES: usize = 640;

/// 256 rounded values of one input.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct InputUnit {
    codes: [[i8; 64]; 4],
    /// For groups of 16 values, then of 32: the scale of each, and the sum of its rounded values.
    scales: [[f32; LANES]; 2],
    sums: [[f32; LANES]; 2],
}

/// Rounds an input to whole units, padded with zeros.
pub(super) fn round_to_units(isa: Isa, input: &[f32], units: &mut [InputUnit]) {
    #[inline(always)]
    fn fill<S: ByteDot>(simd: S, values: &[f32], unit: &mut InputUnit) {
        if values.len() < UNIT {
            *unit = InputUnit::zeroed();
        }
        for (group, values) in values.as_chunks().0.iter().enumerate() {
            let rounded = round(simd, values);
            unit.codes[group / 2][group % 2 * GROUP..][..GROUP].copy_from_slice(&rounded.codes);
            let [low, high] = rounded.sums.map(|[even, odd]| rounded.scale * (even + odd) as f32);
            unit.scales[0][2 * group..][..2].fill(rounded.scale);
            unit.sums[0][2 * group..][..2].copy_from_slice(&[low, high]);
            (unit.scales[1][group], unit.sums[1][group]) = (rounded.scale, low + high);
        }
    }
    dispatch!(isa, simd => for (values, unit) in input.chunks(UNIT).zip(&mut *units) {
        fill(simd, values, unit);
    }, else no_byte_dot());
}

/// Sets `out` from the sums that `dot` gives for the rows that start at each stream's bytes.
#[inline(always)]
fn by_streams<S: Target>(rows: Rows, out: &mut [f32], mut dot: impl FnMut([&[u8]; STREAMS]) -> [f32x16<S>; STREAMS]) {
    let height = out.len().div_ceil(STREAMS);
    for first in 0..height {
        // A stream that has run out repeats the last row.
        let numbers: [usize; STREAMS] = std::array::from_fn(|stream| (first + stream * height).min(out.len() - 1));
        for (row, sums) in numbers.into_iter().zip(dot(numbers.map(|row| rows.from(row)))) {
            out[row] = sums.reduce_sum();
        }
    }
}

pub(super) fn dot_codes<F: Format>(isa: Isa, rows: Rows, input: &[InputUnit], out: &mut [f32]) {
    #[inline(always)]
    fn dot<S: ByteDot, F: Format>(simd: S, rows: Rows, input: &[InputUnit], out: &mut [f32]) {
        let mut spare = Spare::new();
        by_streams(
            rows,
            out,
            #[inline(always)]
            |streams| {
                let mut sums = [f32x16::splat(simd, 0.0); STREAMS];
                for (index, input) in input.iter().enumerate() {
                    for (bytes, sum) in streams.iter().zip(&mut sums) {
                        let bytes = &bytes[index * F::UNIT_BYTES..];
                        for line in 0..F::UNIT_BYTES.div_ceil(64) {
                            prefetch(bytes, PREFETCH_BYTES + 64 * line);
                        }
                        *sum = add_unit::<S, F>(simd, spare.unit::<F>(bytes), input, *sum);
                    }
                }
                sums
            },
        );
    }
    dispatch!(isa, simd => dot::<_, F>(simd, rows, input, out), else no_byte_dot());
}

/// The dot product of the codes of each group of a unit.
#[inline(always)]
fn group_products<S: ByteDot, F: Format>(simd: S, unit: &[u8], input: &InputUnit) -> i32x16<S> {
    let partials = [
        quarter::<S, F, 0>(simd, unit, input),
        quarter::<S, F, 1>(simd, unit, input),
        quarter::<S, F, 2>(simd, unit, input),
        quarter::<S, F, 3>(simd, unit, input),
    ];
    let short_folds = [4, 8, 16].into_iter().filter(|&count| fits_16_bits(count, F::MAX_CODE)).count();
    simd.sum_groups(partials, F::GROUP, short_folds)
}

#[inline(always)]
fn add_unit<S: ByteDot, F: Format>(simd: S, unit: &[u8], input: &InputUnit, sum: f32x16<S>) -> f32x16<S> {
    let weights = F::scales(simd, unit);
    let kind = F::GROUP / GROUP;
    let scales = f32x16::load_array_ref(simd, &input.scales[kind]);
    let sums = f32x16::load_array_ref(simd, &input.sums[kind]);
    let sum = group_products::<S, F>(simd, unit, input).to_float::<f32x16<S>>().mul_add(weights.scales * scales, sum);
    // The mins and the zero code both lower every weight of a group by the same amount.
    let sum = match (weights.mins, const { Shape::of::<F>().dot_zero::<S>() }) {
        (Some(mins), _) => (-mins).mul_add(sums, sum),
        (None, 0) => sum,
        (None, zero) => (weights.scales * -f32::from(zero)).mul_add(sums, sum),
    };
    if F::GROUP == GROUP { sum.split().0.combine(f32x8::splat(simd, 0.0)) } else { sum }
}

/// The partial dot products of one quarter of a unit.
#[inline(always)]
fn quarter<S: ByteDot, F: Format, const QUARTER: usize>(simd: S, unit: &[u8], input: &InputUnit) -> i32x16<S> {
    let shape = const { Shape::of::<F>() };
    let codes = shape.dot_codes(F::codes(simd, unit, QUARTER));
    let zero = i32x16::splat(simd, 0);
    let inputs = i8x64::load_array_ref(simd, &input.codes[QUARTER]);
    match (shape.is_signed::<S>(), F::MIN_CODE) {
        (false, _) => simd.dot(zero, codes, inputs),
        (true, 0) => simd.dot_signed(codes.bitcast(), inputs),
        // This way round, the streams share the work on the first operand.
        (true, _) => simd.dot_signed(inputs, codes.bitcast()),
    }
}

pub(super) fn dot_floats<F: Float>(isa: Isa, rows: Rows, input: &[f32], out: &mut [f32]) {
    #[inline(always)]
    fn dot<S: Target, F: Float>(simd: S, rows: Rows, input: &[f32], out: &mut [f32]) {
        let (pairs, rest) = input.as_chunks::<{ 2 * LANES }>();
        by_streams(
            rows,
            out,
            #[inline(always)]
            |streams| {
                let mut sums = [f32x16::splat(simd, 0.0); STREAMS];
                for (index, input) in pairs.iter().enumerate() {
                    for (bytes, sum) in streams.iter().zip(&mut sums) {
                        let bytes = &bytes[index * 2 * F::VECTOR_BYTES..][..2 * F::VECTOR_BYTES];
                        let low = F::load(simd, bytes) * f32x16::from_slice(simd, &input[..LANES]);
                        let high = F::load(simd, &bytes[F::VECTOR_BYTES..]);
                        *sum += high.mul_add(f32x16::from_slice(simd, &input[LANES..]), low);
                    }
                }
                for (bytes, sum) in streams.iter().zip(&mut sums) {
                    let tail = &bytes[pairs.len() * 2 * F::VECTOR_BYTES..rows.row_bytes];
                    for (bytes, input) in tail.chunks(F::VECTOR_BYTES).zip(rest.chunks(LANES)) {
                        *sum = F::load_rest(simd, bytes).mul_add(load_padded(simd, input), *sum);
                    }
                }
                sums
            },
        );
    }
    dispatch!(isa, simd => dot::<_, F>(simd, rows, input, out));
}
