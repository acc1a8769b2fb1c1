//! Many inputs times weights of any type, in f32.
//!
//! A strip of rows is decoded and transposed, a span of columns at a time, so that lane r of every
//! vector belongs to row r. Input values are then broadcast against it.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use ndarray::ArrayViewMut2;
use rayon::prelude::*;

use super::{Matrix, Rows, Workspace, outputs_of, sized};
use crate::codec::Codec;
use crate::dispatch;
use crate::formats::UNIT;
use crate::simd::{Isa, LANES, Line, Target, load_padded, store_clipped, transpose};

/// Columns of a strip that are held at once: 256 KiB at most, within any second-level cache.
const SPAN: usize = 1024;
/// Vectors of rows, and inputs, in the tile that fills the registers.
const WIDE_TILE: (usize, usize) = (4, 6);
const NARROW_TILE: (usize, usize) = (1, 6);
const TILE: usize = WIDE_TILE.1;

fn strip_vectors(isa: Isa) -> usize {
    if isa.is_wide() { WIDE_TILE.0 } else { NARROW_TILE.0 }
}

/// The lines that the arranged inputs take, and those of a strip.
pub(super) fn room(isa: Isa, columns: usize, inputs: usize) -> (usize, usize) {
    let strip = strip_vectors(isa) * columns.min(SPAN).next_multiple_of(LANES);
    (inputs.next_multiple_of(TILE) * columns.div_ceil(LANES), strip)
}

pub(super) fn multiply(matrix: &Matrix, inputs: &[f32], output: ArrayViewMut2<f32>, workspace: &mut Workspace) {
    let (isa, columns) = (workspace.isa, matrix.columns());
    let vectors = strip_vectors(isa);
    let inputs = arrange(inputs, columns, &mut workspace.lines);
    matrix.by_strips(vectors * LANES, output, &mut workspace.strips, |strip, rows, mut output| {
        for start in (0..columns).step_by(SPAN) {
            let len = SPAN.min(columns - start);
            let strip = sized(strip, vectors * len.next_multiple_of(LANES));
            decode_strip(isa, matrix.codec, rows, start..start + len, vectors, strip);
            let job = Job { strip, inputs, tile_len: columns.div_ceil(LANES), start: start / LANES };
            dispatch!(isa, simd => job.run(simd, &mut output));
        }
    });
}

/// Orders inputs by tile, then by 16 columns, then by input, so that a tile reads one stream.
fn arrange<'a>(inputs: &[f32], columns: usize, buffer: &'a mut Vec<Line>) -> &'a [[Line; TILE]] {
    let tile_len = columns.div_ceil(LANES);
    let tiles = sized(buffer, inputs.len().div_ceil(TILE * columns) * tile_len * TILE).as_chunks_mut::<TILE>().0;
    tiles.par_chunks_mut(tile_len).zip(inputs.par_chunks(TILE * columns)).for_each(|(tile, inputs)| {
        if inputs.len() < TILE * columns {
            tile.fill(Default::default());
        }
        for (place, input) in inputs.chunks_exact(columns).enumerate() {
            let (whole, rest) = input.as_chunks::<LANES>();
            tile.iter_mut().zip(whole).for_each(|(lines, values)| lines[place] = Line(*values));
            if let Some(lines) = tile.get_mut(whole.len()) {
                lines[place] = Line::default();
                lines[place].0[..rest.len()].copy_from_slice(rest);
            }
        }
    });
    tiles
}

/// Fills `strip[column * vectors + v]` with that column of rows `16 * v..16 * v + 16`.
fn decode_strip(
    isa: Isa,
    codec: &Codec,
    rows: Rows,
    columns: std::ops::Range<usize>,
    vectors: usize,
    strip: &mut [Line],
) {
    #[inline(always)]
    fn scatter<S: Target>(simd: S, decoded: &[[f32; UNIT]; LANES], len: usize, stride: usize, strip: &mut [Line]) {
        for first in (0..len).step_by(LANES) {
            let mut block = [f32x16::splat(simd, 0.0); LANES];
            for (vector, row) in block.iter_mut().zip(decoded) {
                *vector = load_padded(simd, &row[first..len]);
            }
            for (column, vector) in transpose(block).into_iter().enumerate() {
                strip[(first + column) * stride] = Line(vector.to_array());
            }
        }
    }
    let mut decoded = [[0.0; UNIT]; LANES];
    for vector in 0..vectors {
        for start in columns.clone().step_by(UNIT) {
            let len = UNIT.min(columns.end - start);
            for (row, out) in (vector * LANES..rows.len()).zip(&mut decoded) {
                let bytes = &rows.from(row)[codec.ty().bytes_for(start)..][..codec.ty().bytes_for(len)];
                codec.decode(isa, bytes, &mut out[..len]);
            }
            let strip = &mut strip[(start - columns.start) * vectors + vector..];
            dispatch!(isa, simd => scatter(simd, &decoded, len, vectors, strip));
        }
    }
}

/// One span of one strip times every input.
struct Job<'a> {
    strip: &'a [Line],
    inputs: &'a [[Line; TILE]],
    /// The length of a tile of inputs, and where this span starts in it.
    tile_len: usize,
    start: usize,
}

impl Job<'_> {
    #[inline(always)]
    fn run<S: Target>(&self, simd: S, output: &mut ArrayViewMut2<f32>) {
        if S::WIDE {
            self.tiles::<S, { WIDE_TILE.0 }>(simd, output);
        } else {
            self.tiles::<S, { NARROW_TILE.0 }>(simd, output);
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "constant bounds keep the tile in registers")]
    fn tiles<S: Target, const V: usize>(&self, simd: S, output: &mut ArrayViewMut2<f32>) {
        let blocks = self.strip.as_chunks::<V>().0.as_chunks::<LANES>().0;
        for (tile, inputs) in self.inputs.chunks_exact(self.tile_len).enumerate() {
            let mut totals = [[f32x16::splat(simd, 0.0); V]; TILE];
            for (block, inputs) in blocks.iter().zip(&inputs[self.start..]) {
                for column in 0..LANES {
                    for t in 0..TILE {
                        let input = f32x16::splat(simd, inputs[t].0[column]);
                        for v in 0..V {
                            totals[t][v] = block[column][v].load(simd).mul_add(input, totals[t][v]);
                        }
                    }
                }
            }
            let finished = totals;
            for (input, totals) in (tile * TILE..output.nrows()).zip(&finished) {
                for (total, out) in totals.iter().zip(outputs_of(output, input).chunks_mut(LANES)) {
                    store_clipped(if self.start == 0 { *total } else { *total + load_padded(simd, out) }, out);
                }
            }
        }
    }
}
