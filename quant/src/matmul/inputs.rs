//! Rounding inputs to 8 bits, in groups of 32 with one scale each.

use bytemuck::{Pod, Zeroable};
use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16, u32x16};
use rayon::prelude::*;

use super::integer::Shape;
use super::sized;
use crate::dispatch;
use crate::formats::UNIT;
use crate::simd::{ByteDot, Isa, LANES};

pub(super) const GROUP: usize = 32;

/// 256 values of one input, laid out for products with one row at a time.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct InputUnit {
    pub codes: [[i8; 64]; 4],
    /// The scale of each 16 values.
    pub scales: [f32; LANES],
    /// The sum of each 16 rounded values.
    pub sums: [f32; LANES],
}

/// 32 values of one input, laid out for products with a strip.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct InputGroup {
    /// Four codes in each word.
    pub codes: [i32; GROUP / 4],
    pub scale: f32,
    /// For each group of weights that these values meet: with mins, the bits of the sum of the
    /// rounded values; otherwise what the weights' zero code adds to the integer sum, negated.
    pub corrections: [i32; 2],
}

struct Rounded {
    codes: [i8; GROUP],
    scale: f32,
    /// Of the codes of each half.
    sums: [i32; 2],
}

#[inline(always)]
fn round<S: ByteDot>(simd: S, values: &[f32; GROUP]) -> Rounded {
    let (low, high) = (f32x16::from_slice(simd, &values[..LANES]), f32x16::from_slice(simd, &values[LANES..]));
    // Comparing bits lets a NaN reach the scale, and so the output.
    let magnitudes = low.abs().bitcast::<u32x16<S>>().max(high.abs().bitcast::<u32x16<S>>());
    let largest = f32::from_bits(magnitudes.reduce_max());
    let inverse = if largest > 1e-30 { 127.0 / largest } else { 0.0 };
    let low: i32x16<S> = (low * inverse).round_ties_even().to_int();
    let high: i32x16<S> = (high * inverse).round_ties_even().to_int();
    let (first, second) = low.saturating_narrow(high).split();
    Rounded {
        codes: first.saturating_narrow(second).to_array(),
        scale: largest * (1.0 / 127.0),
        sums: [low.reduce_sum(), high.reduce_sum()],
    }
}

/// Rounds each input of `columns` values to whole units, padded with zeros.
pub(super) fn round_to_units<'a>(
    isa: Isa,
    inputs: &[f32],
    columns: usize,
    buffer: &'a mut Vec<InputUnit>,
) -> &'a [InputUnit] {
    #[inline(always)]
    fn fill<S: ByteDot>(simd: S, input: &[f32], units: &mut [InputUnit]) {
        for (values, unit) in input.chunks(UNIT).zip(units) {
            if values.len() < UNIT {
                *unit = InputUnit::zeroed();
            }
            for (group, values) in values.as_chunks().0.iter().enumerate() {
                let Rounded { codes, scale, sums } = round(simd, values);
                unit.codes[group / 2][group % 2 * GROUP..][..GROUP].copy_from_slice(&codes);
                unit.scales[2 * group..][..2].fill(scale);
                unit.sums[2 * group..][..2].copy_from_slice(&[scale * sums[0] as f32, scale * sums[1] as f32]);
            }
        }
    }
    let per_input = columns.div_ceil(UNIT);
    let units = sized(buffer, inputs.len() / columns * per_input);
    for (input, units) in inputs.chunks_exact(columns).zip(units.chunks_exact_mut(per_input)) {
        dispatch!(isa, simd => fill(simd, input, units), else super::no_byte_dot());
    }
    units
}

/// Rounds inputs into tiles of `tile` inputs each, ordered by tile, then group, then input.
pub(super) fn round_to_tiles<'a>(
    isa: Isa,
    inputs: &[f32],
    columns: usize,
    tile: usize,
    shape: &Shape,
    buffer: &'a mut Vec<InputGroup>,
) -> &'a [InputGroup] {
    #[inline(always)]
    fn fill<S: ByteDot>(simd: S, input: &[f32], shape: &Shape, stride: usize, groups: &mut [InputGroup]) {
        for (values, group) in input.as_chunks().0.iter().zip(groups.iter_mut().step_by(stride)) {
            let Rounded { codes, scale, sums } = round(simd, values);
            let sums = if shape.group == GROUP { [sums[0] + sums[1], 0] } else { sums };
            let zero = shape.dot_zero::<S>();
            let corrections =
                sums.map(|sum| if shape.has_mins { (scale * sum as f32).to_bits() as i32 } else { -zero * sum });
            *group = InputGroup { codes: bytemuck::cast(codes), scale, corrections };
        }
    }
    let per_tile = tile * columns / GROUP;
    let groups = sized(buffer, inputs.len().div_ceil(tile * columns) * per_tile);
    groups.par_chunks_mut(per_tile).zip(inputs.par_chunks(tile * columns)).for_each(|(groups, inputs)| {
        if inputs.len() < tile * columns {
            groups.fill(InputGroup::zeroed());
        }
        for (place, input) in inputs.chunks_exact(columns).enumerate() {
            dispatch!(isa, simd => fill(simd, input, shape, tile, &mut groups[place..]), else super::no_byte_dot());
        }
    });
    groups
}
