//! Rows times one input. These kernels are bound by memory, so each weight is touched once.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i8x64, i32x16};

use super::Rows;
use super::inputs::InputUnit;
use super::integer::Shape;
use crate::dispatch;
use crate::formats::float::Float;
use crate::formats::{Format, Spare};
use crate::simd::{ByteDot, Isa, LANES, Target, load_padded, prefetch};

/// How far ahead weights are requested. Hardware prefetchers stop at each page boundary.
const PREFETCH_BYTES: usize = 4096;

pub(super) fn dot_codes<F: Format>(isa: Isa, rows: Rows, input: &[InputUnit], out: &mut [f32]) {
    dispatch!(isa, simd => dot_rows::<_, F>(simd, rows, input, out), else super::no_byte_dot());
}

#[inline(always)]
fn dot_rows<S: ByteDot, F: Format>(simd: S, rows: Rows, input: &[InputUnit], out: &mut [f32]) {
    let shape = const { Shape::of::<F>() };
    let mut spare = Spare::new();
    for (row, out) in out.iter_mut().enumerate() {
        let bytes = rows.from(row);
        let mut sums = [f32x16::splat(simd, 0.0); 2];
        for (index, input) in input.iter().enumerate() {
            let bytes = &bytes[index * F::UNIT_BYTES..];
            for line in 0..F::UNIT_BYTES.div_ceil(64) {
                prefetch(bytes, PREFETCH_BYTES + 64 * line);
            }
            let unit = spare.unit::<F>(bytes);
            let weights = F::scales(simd, unit);
            let scales = weights.scales * f32x16::load_array_ref(simd, &input.scales);
            let first = quarter::<S, F, 0>(simd, unit, input) * simd.spread(scales, 0);
            let second = quarter::<S, F, 1>(simd, unit, input).mul_add(simd.spread(scales, 1), first);
            let third = quarter::<S, F, 2>(simd, unit, input).mul_add(simd.spread(scales, 2), second);
            sums[0] += quarter::<S, F, 3>(simd, unit, input).mul_add(simd.spread(scales, 3), third);
            // The mins and the zero code both lower every weight of a group by the same amount.
            let input_sums = f32x16::load_array_ref(simd, &input.sums);
            if let Some(mins) = weights.mins {
                sums[1] = mins.mul_add(input_sums, sums[1]);
            } else if shape.dot_zero::<S>() != 0 {
                sums[1] = weights.scales.mul_add(input_sums, sums[1]);
            }
        }
        let lowered = if F::HAS_MINS { sums[1] } else { sums[1] * shape.dot_zero::<S>() as f32 };
        *out = (sums[0] - lowered).reduce_sum();
    }
}

/// The dot products of each four codes of one quarter of a unit.
#[inline(always)]
fn quarter<S: ByteDot, F: Format, const QUARTER: usize>(simd: S, unit: &[u8], input: &InputUnit) -> f32x16<S> {
    let shape = const { Shape::of::<F>() };
    let codes = shape.dot_codes(F::codes(simd, unit, QUARTER));
    let (zero, inputs) = (i32x16::splat(simd, 0), i8x64::load_array_ref(simd, &input.codes[QUARTER]));
    let partial = if shape.is_signed::<S>() {
        simd.dot::<true>(zero, codes, inputs)
    } else {
        simd.dot::<false>(zero, codes, inputs)
    };
    simd.finish_dot(partial).to_float()
}

pub(super) fn dot_floats<F: Float>(isa: Isa, rows: Rows, input: &[f32], out: &mut [f32]) {
    #[inline(always)]
    fn dot<S: Target, F: Float>(simd: S, row: &[u8], input: &[f32]) -> f32 {
        let mut sums = [f32x16::splat(simd, 0.0); 4];
        let (blocks, rest) = input.as_chunks::<{ 4 * LANES }>();
        let (whole, tail) = row.split_at(blocks.len() * 4 * F::VECTOR_BYTES);
        for (bytes, input) in whole.chunks_exact(4 * F::VECTOR_BYTES).zip(blocks) {
            for (part, sum) in sums.iter_mut().enumerate() {
                if (part * F::VECTOR_BYTES).is_multiple_of(64) {
                    prefetch(bytes, PREFETCH_BYTES + part * F::VECTOR_BYTES);
                }
                let input = f32x16::from_slice(simd, &input[part * LANES..][..LANES]);
                *sum = F::load(simd, &bytes[part * F::VECTOR_BYTES..]).mul_add(input, *sum);
            }
        }
        for (bytes, input) in tail.chunks(F::VECTOR_BYTES).zip(rest.chunks(LANES)) {
            sums[0] = F::load_rest(simd, bytes).mul_add(load_padded(simd, input), sums[0]);
        }
        ((sums[0] + sums[1]) + (sums[2] + sums[3])).reduce_sum()
    }
    dispatch!(isa, simd => for (row, out) in rows.bytes.chunks_exact(rows.row_bytes).zip(&mut *out) {
        *out = dot::<_, F>(simd, row, input);
    });
}
