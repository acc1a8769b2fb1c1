//! Many inputs times quantized weights, in bytes.
//!
//! A lane holds four codes of its row. Formats differ only in their [`Shape`], so they share these kernels.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i8x64, i32x16};

use super::inputs::{GROUP, round};
use super::shape::Shape;
use super::strips::{Job, Kernel, Layout, steps_of};
use super::{Matrix, no_byte_dot};
use crate::block::UNIT;
use crate::dispatch;
use crate::formats::{Format, Spare};
use crate::simd::{ByteDot, Isa, LANES, Line};

const TILE: usize = 6;
const CODE_LINES: usize = GROUP / 4;

/// Lines that 32 columns of a panel take: the codes, the scales, then any mins, negated.
const fn lines(group: usize, has_mins: bool) -> usize {
    CODE_LINES + GROUP / group * (1 + has_mins as usize)
}

/// 32 values of one input.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Step {
    /// Four codes in each word.
    codes: [i32; CODE_LINES],
    scale: f32,
    /// What each group's integer sum starts from, to cancel the [centre](Shape::centre). With mins, the
    /// last word for each group is the bits of the sum of its rounded values instead.
    terms: [i32; 2],
}

#[derive(Debug)]
pub(super) struct Codes {
    pub shape: Shape,
    unpack: fn(Isa, &Matrix, Range<usize>, &mut [Line]),
}

impl Codes {
    pub const fn of<F: Format>() -> Self {
        Self {
            shape: Shape::of::<F>(),
            unpack: |isa, matrix, columns, panel| {
                dispatch!(isa, simd => unpack::<_, F>(simd, matrix, columns, panel), else no_byte_dot());
            },
        }
    }
}

impl Kernel for Codes {
    fn layout(&self) -> Layout {
        let panel_lines = lines(self.shape.group, self.shape.has_mins);
        Layout { tile: TILE, step: GROUP, input_bytes: size_of::<Step>(), panel_lines, span: 8 * UNIT }
    }

    fn arrange(&self, isa: Isa, input: &[f32], place: usize, tile: &mut [u8]) {
        dispatch!(isa, simd => arrange(simd, &self.shape, input, steps_of(tile, place, TILE)), else no_byte_dot());
    }

    fn unpack(&self, isa: Isa, matrix: &Matrix, columns: Range<usize>, panel: &mut [Line]) {
        (self.unpack)(isa, matrix, columns, panel);
    }

    fn multiply(&self, isa: Isa, job: Job) {
        dispatch!(isa, simd => select(simd, &self.shape, job), else no_byte_dot());
    }
}

#[inline(always)]
fn arrange<'a, S: ByteDot>(simd: S, shape: &Shape, input: &[f32], steps: impl Iterator<Item = &'a mut Step>) {
    let centre = i32::from(shape.centre::<S>());
    let is_short = shape.sums_in_16_bits::<S>();
    for (values, step) in input.as_chunks().0.iter().zip(steps) {
        let rounded = round(simd, values);
        let [low, high] = rounded.sums;
        let sums = if shape.group == GROUP { [[low[0] + high[0], low[1] + high[1]]; 2] } else { [low, high] };
        let mut terms = [0; 2];
        for (index, (term, [even, odd])) in terms.iter_mut().zip(sums).enumerate() {
            *term = if shape.has_mins && (index == 1 || shape.group < GROUP) {
                (rounded.scale * (even + odd) as f32).to_bits() as i32
            } else if is_short {
                (-centre * even) & 0xffff | (-centre * odd) << 16
            } else {
                -centre * (even + odd)
            };
        }
        *step = Step { codes: bytemuck::cast(rounded.codes), scale: rounded.scale, terms };
    }
}

#[inline(always)]
fn unpack<S: ByteDot, F: Format>(simd: S, matrix: &Matrix, columns: Range<usize>, panel: &mut [Line]) {
    let (shape, lines) = const { (Shape::of::<F>(), lines(F::GROUP, F::HAS_MINS)) };
    let mut spare = Spare::new();
    // For each row, four quarters of codes, then scales and mins.
    let mut rows = [[Line::default(); 6]; LANES];
    for (start, out) in columns.step_by(UNIT).zip(panel.chunks_exact_mut(UNIT / GROUP * lines)) {
        for (row, parts) in rows[..matrix.rows()].iter_mut().enumerate() {
            let unit = spare.unit::<F>(matrix.rows.unit(row, start / UNIT * F::UNIT_BYTES, F::UNIT_BYTES));
            for (quarter, part) in parts[..4].iter_mut().enumerate() {
                *part = shape.dot_codes(F::codes(simd, unit, quarter)).bitcast::<f32x16<S>>().into();
            }
            let scales = F::scales(simd, unit);
            parts[4] = scales.scales.into();
            if let Some(mins) = scales.mins {
                parts[5] = (scales.scales * f32::from(shape.centre::<S>()) - mins).into();
            }
        }
        for (quarter, out) in out.chunks_exact_mut(2 * lines).enumerate() {
            simd.transpose(|row| &rows[row][quarter].0, out, |lane| lane / CODE_LINES * lines + lane % CODE_LINES);
        }
        let per_step = GROUP / F::GROUP;
        for part in 0..1 + usize::from(F::HAS_MINS) {
            let mut groups = [Line::default(); LANES];
            simd.transpose(|row| &rows[row][4 + part].0, &mut groups, |lane| lane);
            for (group, line) in groups[..UNIT / F::GROUP].iter().enumerate() {
                out[group / per_step * lines + CODE_LINES + part * per_step + group % per_step] = *line;
            }
        }
    }
}

#[inline(always)]
fn select<S: ByteDot>(simd: S, shape: &Shape, job: Job) {
    let is_centred = shape.centre::<S>() != 0;
    let is_short = S::DOT_IS_NARROW && shape.sums_in_16_bits::<S>();
    match (shape.group, shape.has_mins) {
        (32, true) if S::DOT_IS_NARROW && is_centred => Variant::<32, true, true, true>::run(simd, job),
        (32, true) => Variant::<32, true, false, true>::run(simd, job),
        (_, true) => Variant::<16, true, false, true>::run(simd, job),
        (32, false) if is_short => Variant::<32, false, true, true>::run(simd, job),
        (32, false) => Variant::<32, false, true, false>::run(simd, job),
        (_, false) if is_short => Variant::<16, false, true, true>::run(simd, job),
        (_, false) => Variant::<16, false, true, false>::run(simd, job),
    }
}

/// The kernel for groups of `G` weights. If it is `SHORT`, dot products are finished only at a group's end.
struct Variant<const G: usize, const MINS: bool, const CENTRED: bool, const SHORT: bool>;

impl<const G: usize, const MINS: bool, const CENTRED: bool, const SHORT: bool> Variant<G, MINS, CENTRED, SHORT> {
    #[inline(always)]
    fn run<S: ByteDot>(simd: S, job: Job) {
        if S::WIDE { Self::tiles::<S, 2>(simd, job) } else { Self::tiles::<S, 1>(simd, job) }
    }

    #[inline(always)]
    fn tiles<S: ByteDot, const V: usize>(simd: S, job: Job) {
        job.tiles::<S, Step, V, TILE, 1>(
            simd,
            #[inline(always)]
            |panels, steps| {
                let mut totals = [[f32x16::splat(simd, 0.0); V]; TILE];
                for (step, inputs) in steps.iter().enumerate() {
                    let mut weights = panels;
                    for weights in &mut weights {
                        *weights = &weights[step * lines(G, MINS)..][..lines(G, MINS)];
                    }
                    Self::add_group(simd, weights, inputs, 0, &mut totals);
                    if G < GROUP {
                        Self::add_group(simd, weights, inputs, 1, &mut totals);
                    }
                }
                totals
            },
        );
    }

    /// Adds to `totals` the products over one group: part `part` of a step.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "constant bounds keep the tile in registers")]
    fn add_group<S: ByteDot, const V: usize>(
        simd: S,
        weights: [&[Line]; V],
        inputs: &[Step; TILE],
        part: usize,
        totals: &mut [[f32x16<S>; V]; TILE],
    ) {
        let mut sums = [[i32x16::splat(simd, 0); V]; TILE];
        for t in 0..if CENTRED { TILE } else { 0 } {
            sums[t] = [i32x16::splat(simd, inputs[t].terms[part]); V];
        }
        // Written out, because the compiler leaves such a loop rolled, which costs a tenth of the speed.
        macro_rules! add_words {
            ($($word:literal)*) => { $(if $word < G / 4 {
                Self::add_word(simd, weights, inputs, part * G / 4 + $word, &mut sums);
            })* };
        }
        add_words!(0 1 2 3 4 5 6 7);
        for t in 0..TILE {
            for v in 0..V {
                let sum = if SHORT { simd.finish_dot(sums[t][v]) } else { sums[t][v] };
                let scale = weights[v][CODE_LINES + part].load(simd) * inputs[t].scale;
                totals[t][v] = sum.to_float::<f32x16<S>>().mul_add(scale, totals[t][v]);
                if MINS {
                    let input_sum = f32::from_bits(inputs[t].terms[if G == GROUP { 1 } else { part }] as u32);
                    let negated_min = weights[v][CODE_LINES + GROUP / G + part].load(simd);
                    totals[t][v] = negated_min.mul_add(input_sum, totals[t][v]);
                }
            }
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "constant bounds keep the tile in registers")]
    fn add_word<S: ByteDot, const V: usize>(
        simd: S,
        weights: [&[Line]; V],
        inputs: &[Step; TILE],
        word: usize,
        sums: &mut [[i32x16<S>; V]; TILE],
    ) {
        let zero = i32x16::splat(simd, 0);
        let mut codes = [zero.bitcast(); V];
        for v in 0..V {
            codes[v] = weights[v][word].load(simd).bitcast();
        }
        for t in 0..TILE {
            let four: i8x64<S> = i32x16::splat(simd, inputs[t].codes[word]).bitcast();
            for v in 0..V {
                sums[t][v] = simd.pin(if SHORT || !S::DOT_IS_NARROW {
                    simd.dot(sums[t][v], codes[v], four)
                } else {
                    sums[t][v] + simd.finish_dot(simd.dot(zero, codes[v], four))
                });
            }
        }
    }
}
