//! Many inputs times quantized weights, in integers.
//!
//! A strip of rows is unpacked once so that lane r of every vector belongs to row r. Four codes of
//! an input are then broadcast against it, and a tile of sums stays in registers. Formats differ
//! only in their [`Shape`], so they share these kernels.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i8x64, i32x16, u8x64};
use ndarray::ArrayViewMut2;

use super::inputs::{self, GROUP, InputGroup};
use super::{IntegerKernels, Matrix, Rows, Workspace, outputs_of, sized};
use crate::dispatch;
use crate::formats::{Format, Spare, UNIT};
use crate::simd::{ByteDot, Isa, LANES, Line, prefetch, store_clipped, transpose};

/// What the kernels need to know of a format.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub group: usize,
    pub has_mins: bool,
    zero: u8,
    max_code: u8,
}

impl Shape {
    pub const fn of<F: Format>() -> Self {
        Self { group: F::GROUP, has_mins: F::HAS_MINS, zero: F::ZERO, max_code: F::MAX_CODE }
    }

    /// Whether codes go to the dot product as signed bytes.
    #[inline(always)]
    pub fn is_signed<S: ByteDot>(&self) -> bool {
        self.max_code > 127 && !S::DOT_TAKES_FULL_BYTES
    }

    /// Codes as the dot product takes them.
    #[inline(always)]
    pub fn dot_codes<S: ByteDot>(&self, codes: u8x64<S>) -> u8x64<S> {
        if self.is_signed::<S>() { codes ^ 128 } else { codes }
    }

    /// The code of zero, as the dot product sees it.
    #[inline(always)]
    pub fn dot_zero<S: ByteDot>(&self) -> i32 {
        if self.is_signed::<S>() { 0 } else { self.zero.into() }
    }

    /// Lines that 32 columns of 16 rows take: the codes, the scales, then any mins.
    #[inline(always)]
    const fn lines(&self) -> usize {
        lines(self.group, self.has_mins)
    }

    fn panel_lines(&self, columns: usize) -> usize {
        columns.next_multiple_of(UNIT) / GROUP * self.lines()
    }
}

const CODE_LINES: usize = GROUP / 4;

const fn lines(group: usize, has_mins: bool) -> usize {
    CODE_LINES + GROUP / group * (1 + has_mins as usize)
}

/// Vectors of rows, and inputs, in the tile that fills the registers.
const WIDE_TILE: (usize, usize) = (2, 6);
const NARROW_TILE: (usize, usize) = (1, 4);

fn tile_of(isa: Isa) -> (usize, usize) {
    if isa.is_wide() { WIDE_TILE } else { NARROW_TILE }
}

/// The groups that the rounded inputs take, and the lines of a strip.
pub(super) fn room(isa: Isa, kernels: &IntegerKernels, columns: usize, inputs: usize) -> (usize, usize) {
    let (vectors, tile) = tile_of(isa);
    (inputs.next_multiple_of(tile) * columns / GROUP, vectors * kernels.shape.panel_lines(columns))
}

pub(super) fn multiply(
    matrix: &Matrix,
    kernels: &IntegerKernels,
    inputs: &[f32],
    output: ArrayViewMut2<f32>,
    workspace: &mut Workspace,
) {
    let (isa, shape, columns) = (workspace.isa, &kernels.shape, matrix.columns());
    let (vectors, tile) = tile_of(isa);
    let inputs = inputs::round_to_tiles(isa, inputs, columns, tile, shape, &mut workspace.groups);
    let panel_lines = shape.panel_lines(columns);
    matrix.by_strips(vectors * LANES, output, &mut workspace.strips, |strip, rows, mut output| {
        let strip = sized(strip, vectors * panel_lines);
        for (first, panel) in (0..rows.len()).step_by(LANES).zip(strip.chunks_exact_mut(panel_lines)) {
            (kernels.unpack)(isa, rows.range(first, LANES.min(rows.len() - first)), panel);
        }
        let job = Job { strip, inputs, groups: columns / GROUP };
        dispatch!(isa, simd => job.select(simd, shape, &mut output), else super::no_byte_dot());
    });
}

/// Unpacks up to 16 rows into a panel, one row in each lane.
pub(super) fn unpack<F: Format>(isa: Isa, rows: Rows, panel: &mut [Line]) {
    dispatch!(isa, simd => unpack_rows::<_, F>(simd, rows, panel), else super::no_byte_dot());
}

#[inline(always)]
fn unpack_rows<S: ByteDot, F: Format>(simd: S, rows: Rows, panel: &mut [Line]) {
    let shape = const { Shape::of::<F>() };
    let mut spare = Spare::new();
    // Four quarters of codes, then scales and mins, each for 16 rows.
    let mut parts = [[f32x16::splat(simd, 0.0); LANES]; 6];
    for (index, out) in panel.chunks_exact_mut(UNIT / GROUP * shape.lines()).enumerate() {
        for row in 0..rows.len().min(LANES) {
            let bytes = &rows.from(row)[index * F::UNIT_BYTES..];
            for line in 0..F::UNIT_BYTES.div_ceil(64) {
                prefetch(bytes, LANES * rows.row_bytes + 64 * line);
            }
            let unit = spare.unit::<F>(bytes);
            for (quarter, part) in parts[..4].iter_mut().enumerate() {
                part[row] = shape.dot_codes(F::codes(simd, unit, quarter)).bitcast();
            }
            let scales = F::scales(simd, unit);
            parts[4][row] = scales.scales;
            parts[5][row] = -scales.mins.unwrap_or(scales.scales);
        }
        let per_group = GROUP / F::GROUP;
        for (part, vectors) in parts[..5 + usize::from(F::HAS_MINS)].iter().enumerate() {
            for (lane, vector) in transpose(*vectors).into_iter().enumerate() {
                let (group, line) = match part {
                    0..4 => (2 * part + lane / CODE_LINES, lane % CODE_LINES),
                    _ => (lane / 2, CODE_LINES + (part - 4) * per_group + lane % per_group),
                };
                out[group * shape.lines() + line] = Line(vector.to_array());
            }
        }
    }
}

/// One strip times every input.
struct Job<'a> {
    strip: &'a [Line],
    inputs: &'a [InputGroup],
    /// Groups of 32 in a row.
    groups: usize,
}

impl Job<'_> {
    /// Picks the kernel for `shape`. Its last parameter is how many steps a 16-bit partial sum can
    /// take, each of two products with an input of up to 127.
    #[inline(always)]
    fn select<S: ByteDot>(&self, simd: S, shape: &Shape, output: &mut ArrayViewMut2<f32>) {
        let max_code = if S::DOT_IS_NARROW || shape.is_signed::<S>() { shape.max_code } else { 0 };
        match (shape.group, shape.has_mins, max_code) {
            (32, true, ..=16) => self.run::<S, 32, true, false, 8>(simd, output),
            (32, true, _) => self.run::<S, 32, true, false, 4>(simd, output),
            (_, true, _) => self.run::<S, 16, true, false, 4>(simd, output),
            (32, false, ..=16) => self.run::<S, 32, false, false, 8>(simd, output),
            (32, false, ..=32) => self.run::<S, 32, false, false, 4>(simd, output),
            (32, false, ..=127) => self.run::<S, 32, false, false, 1>(simd, output),
            (32, false, _) => self.run::<S, 32, false, true, 1>(simd, output),
            (_, false, ..=32) => self.run::<S, 16, false, false, 4>(simd, output),
            (_, false, ..=64) => self.run::<S, 16, false, false, 2>(simd, output),
            (_, false, _) => self.run::<S, 16, false, false, 1>(simd, output),
        }
    }

    #[inline(always)]
    fn run<S: ByteDot, const G: usize, const MINS: bool, const SIGNED: bool, const STEPS: usize>(
        &self,
        simd: S,
        output: &mut ArrayViewMut2<f32>,
    ) {
        if S::WIDE {
            self.tiles::<S, G, MINS, SIGNED, STEPS, { WIDE_TILE.0 }, { WIDE_TILE.1 }>(simd, output);
        } else {
            self.tiles::<S, G, MINS, SIGNED, STEPS, { NARROW_TILE.0 }, { NARROW_TILE.1 }>(simd, output);
        }
    }

    #[inline(always)]
    fn tiles<
        S: ByteDot,
        const G: usize,
        const MINS: bool,
        const SIGNED: bool,
        const STEPS: usize,
        const V: usize,
        const T: usize,
    >(
        &self,
        simd: S,
        output: &mut ArrayViewMut2<f32>,
    ) {
        let (lines, panel_lines) = (lines(G, MINS), self.strip.len() / V);
        for (tile, inputs) in self.inputs.as_chunks::<T>().0.chunks_exact(self.groups).enumerate() {
            let mut totals = [[f32x16::splat(simd, 0.0); V]; T];
            for (group, inputs) in inputs.iter().enumerate() {
                let mut weights = [&self.strip[..0]; V];
                for (vector, weights) in weights.iter_mut().enumerate() {
                    *weights = &self.strip[vector * panel_lines + group * lines..][..lines];
                }
                add_group::<S, G, MINS, SIGNED, STEPS, V, T>(simd, &weights, inputs, 0, &mut totals);
                if G < GROUP {
                    add_group::<S, G, MINS, SIGNED, STEPS, V, T>(simd, &weights, inputs, 1, &mut totals);
                }
            }
            let finished = totals;
            for (input, totals) in (tile * T..output.nrows()).zip(&finished) {
                for (total, out) in totals.iter().zip(outputs_of(output, input).chunks_mut(LANES)) {
                    store_clipped(*total, out);
                }
            }
        }
    }
}

/// Adds to `totals` the products over one group of `G` weights: part `part` of 32 columns.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant bounds keep the tile in registers")]
fn add_group<
    S: ByteDot,
    const G: usize,
    const MINS: bool,
    const SIGNED: bool,
    const STEPS: usize,
    const V: usize,
    const T: usize,
>(
    simd: S,
    weights: &[&[Line]; V],
    inputs: &[InputGroup; T],
    part: usize,
    totals: &mut [[f32x16<S>; V]; T],
) {
    let zero = i32x16::splat(simd, 0);
    let mut sums = [[zero; V]; T];
    if !MINS && !SIGNED {
        for t in 0..T {
            sums[t] = [i32x16::splat(simd, inputs[t].corrections[part]); V];
        }
    }
    let steps = if S::DOT_IS_NARROW { STEPS } else { G / 4 };
    for run in 0..G / 4 / steps {
        let mut partials = if S::DOT_IS_NARROW { [[zero; V]; T] } else { sums };
        for step in 0..steps {
            let word = part * G / 4 + run * steps + step;
            for t in 0..T {
                let four: i8x64<S> = i32x16::splat(simd, inputs[t].codes[word]).bitcast();
                for v in 0..V {
                    partials[t][v] = simd.dot::<SIGNED>(partials[t][v], weights[v][word].load(simd).bitcast(), four);
                }
            }
        }
        for t in 0..T {
            for v in 0..V {
                sums[t][v] =
                    if S::DOT_IS_NARROW { sums[t][v] + simd.finish_dot(partials[t][v]) } else { partials[t][v] };
            }
        }
    }
    for t in 0..T {
        for v in 0..V {
            let scale = weights[v][CODE_LINES + part].load(simd) * inputs[t].scale;
            totals[t][v] = sums[t][v].to_float::<f32x16<S>>().mul_add(scale, totals[t][v]);
            if MINS {
                let negated_min = weights[v][CODE_LINES + GROUP / G + part].load(simd);
                totals[t][v] = negated_min.mul_add(f32::from_bits(inputs[t].corrections[part] as u32), totals[t][v]);
            }
        }
    }
}
