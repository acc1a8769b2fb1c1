//! The loops that every product with many inputs shares.
//!
//! A thread takes a strip of rows and unpacks a span of its columns into panels of 16 rows, so that
//! lane r of every vector belongs to row r. The panels stay in the second-level cache while all inputs
//! pass, a tile at a time. A tile's values are broadcast against the panel's vectors.

use std::ops::Range;

use bytemuck::Pod;
use fearless_simd::f32x16;
use ndarray::ArrayViewMut2;
use rayon::prelude::*;

use super::{Matrix, sized};
use crate::block::UNIT;
use crate::simd::{Isa, LANES, Line, Target, load_padded, prefetch, store_clipped};

/// Rows in a strip.
pub(super) const HEIGHT: usize = 4 * LANES;

/// How a kernel lays out its operands. Both are cut into steps of a few columns.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Layout {
    /// Inputs in a tile.
    pub tile: usize,
    /// Columns in a step.
    pub step: usize,
    /// What a step takes in one input, and in one panel.
    pub input_bytes: usize,
    pub panel_lines: usize,
    /// Columns in a span: whole units, in panels of up to about 150 KiB in all.
    pub span: usize,
}

/// One kind of arithmetic.
pub(super) trait Kernel: Sync {
    fn layout(&self) -> Layout;

    /// Writes `input` into `tile`, which is ordered by step and then by `place`.
    fn arrange(&self, isa: Isa, input: &[f32], place: usize, tile: &mut [u8]);

    /// Unpacks `columns` of a matrix of up to 16 rows. Lanes without a row may hold anything.
    fn unpack(&self, isa: Isa, matrix: &Matrix, columns: Range<usize>, panel: &mut [Line]);

    /// Calls [`Job::tiles`].
    fn multiply(&self, isa: Isa, job: Job);
}

impl Layout {
    fn tile_bytes(&self, columns: usize) -> usize {
        columns.div_ceil(self.step) * self.tile * self.input_bytes
    }

    /// The lines that `inputs` take when they are arranged.
    pub fn input_lines(&self, columns: usize, inputs: usize) -> usize {
        (inputs.div_ceil(self.tile) * self.tile_bytes(columns)).div_ceil(size_of::<Line>())
    }

    /// The lines that the panels of a strip take.
    pub fn strip_lines(&self, columns: usize) -> usize {
        HEIGHT / LANES * columns.min(self.span).next_multiple_of(UNIT) / self.step * self.panel_lines
    }
}

/// Puts `inputs` into the form that `kernel` takes.
pub(super) fn arrange(isa: Isa, kernel: &dyn Kernel, inputs: &[f32], columns: usize, lines: &mut [Line]) {
    /// Values below which a task is not worth another thread.
    const TASK: usize = 1 << 15;
    let layout = kernel.layout();
    let tiles = bytemuck::cast_slice_mut(lines).par_chunks_mut(layout.tile_bytes(columns));
    let tiles = tiles.zip(inputs.par_chunks(layout.tile * columns));
    tiles.with_min_len(TASK.div_ceil(layout.tile * columns)).for_each(|(tile, inputs)| {
        if inputs.len() < layout.tile * columns {
            tile.fill(0);
        }
        inputs.chunks_exact(columns).enumerate().for_each(|(place, input)| kernel.arrange(isa, input, place, tile));
    });
}

/// The steps of input `place` in a tile of `count` inputs.
#[inline(always)]
pub(super) fn steps_of<Step: Pod>(tile: &mut [u8], place: usize, count: usize) -> impl Iterator<Item = &mut Step> {
    bytemuck::cast_slice_mut(tile).chunks_exact_mut(count).map(move |steps| &mut steps[place])
}

/// Multiplies a matrix of at most [`HEIGHT`] rows by arranged `inputs`.
pub(super) fn multiply(
    isa: Isa,
    kernel: &dyn Kernel,
    matrix: &Matrix,
    inputs: &[Line],
    mut output: ArrayViewMut2<f32>,
    panels: &mut Vec<Line>,
) {
    let layout = kernel.layout();
    let columns = matrix.columns();
    for start in (0..columns).step_by(layout.span) {
        let end = columns.min(start + layout.span);
        let panels = sized(panels, layout.strip_lines(end - start));
        let panel_lines = panels.len() / (HEIGHT / LANES);
        for (first, panel) in (0..matrix.rows()).step_by(LANES).zip(panels.chunks_exact_mut(panel_lines)) {
            kernel.unpack(isa, &matrix.slice(first, LANES.min(matrix.rows() - first)), start..end, panel);
        }
        let inputs = bytemuck::cast_slice(inputs);
        let steps = start / layout.step..end.div_ceil(layout.step);
        let tile_bytes = layout.tile_bytes(columns);
        kernel.multiply(isa, Job { panels, inputs, tile_bytes, steps, output: output.view_mut() });
    }
}

/// One span of one strip times every input.
pub(super) struct Job<'a> {
    panels: &'a [Line],
    inputs: &'a [u8],
    tile_bytes: usize,
    steps: Range<usize>,
    output: ArrayViewMut2<'a, f32>,
}

impl Job<'_> {
    /// Calls `product` with each `V` panels and each tile of `T` inputs, and stores what it returns. So many
    /// tiles as `GROUP` pass one panel before the next: with one, the tile stays in the first-level cache, and with
    /// many, the panel.
    #[inline(always)]
    pub fn tiles<S: Target, Step: Pod, const V: usize, const T: usize, const GROUP: usize>(
        mut self,
        simd: S,
        product: impl Fn([&[Line]; V], &[[Step; T]]) -> [[f32x16<S>; V]; T],
    ) {
        let (count, rows) = self.output.dim();
        let panel_lines = self.panels.len() / (HEIGHT / LANES);
        for group in (0..count).step_by(GROUP * T) {
            let rows = (0..rows).step_by(V * LANES);
            let firsts = (group..count.min(group + GROUP * T)).step_by(T);
            for (row, first) in rows.flat_map(|row| firsts.clone().map(move |first| (row, first))) {
                let tile = &self.inputs[first / T * self.tile_bytes..][..self.tile_bytes];
                let steps = &bytemuck::cast_slice(tile)[self.steps.clone()];
                let inputs = first..count.min(first + T);
                let mut panels = [self.panels; V];
                for (vector, panel) in panels.iter_mut().enumerate() {
                    *panel = &self.panels[(row / LANES + vector) * panel_lines..][..panel_lines];
                }
                for input in inputs.clone() {
                    let out = &outputs_of(&mut self.output, input)[row..];
                    (0..V).for_each(|vector| prefetch(bytemuck::cast_slice(out), vector * size_of::<Line>()));
                }
                let totals = product(panels, steps);
                for (input, totals) in inputs.clone().zip(&totals) {
                    for (total, out) in totals.iter().zip(outputs_of(&mut self.output, input)[row..].chunks_mut(LANES))
                    {
                        store_clipped(
                            if self.steps.start == 0 { *total } else { *total + load_padded(simd, out) },
                            out,
                        );
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn outputs_of<'a>(output: &'a mut ArrayViewMut2<f32>, input: usize) -> &'a mut [f32] {
    output.row_mut(input).into_slice().expect("output rows are contiguous")
}
