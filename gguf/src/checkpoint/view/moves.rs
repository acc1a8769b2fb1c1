//! The steps that move values without changing them.

use std::sync::Arc;

use super::{SCRATCH_BYTES, View, for_each_group, for_each_piece};
use crate::error::Result;
use crate::repository::DataFile;

/// The output that is gathered at once. Up to [`SPREAD`] times as much is held beside it.
const GATHER_BYTES: usize = 1 << 21;
/// Runs that make up at least one part in this many of the range they lie in are read as one.
const SPREAD: u64 = 3;
/// Stored rows that are transposed together: at least one cache line of every output row.
const BAND_ROWS: usize = 32;
const LINE_BYTES: usize = 64;

/// Of every `parts` runs of `run` items, those that `order` lists.
#[derive(Debug)]
pub(super) struct Gather {
    pub inner: View,
    pub run: u64,
    pub parts: u64,
    pub order: Vec<u64>,
}

impl Gather {
    pub fn read(&self, files: &[Arc<DataFile>], first: u64, out: &mut [u8]) -> Result<()> {
        let size = self.inner.ty.block_bytes();
        let step = GATHER_BYTES / size;
        let mut windows = out.chunks_mut(step * size).zip((first..).step_by(step));
        windows.try_for_each(|(window, first)| self.read_window(files, first, window))
    }

    fn read_window(&self, files: &[Arc<DataFile>], first: u64, out: &mut [u8]) -> Result<()> {
        let size = self.inner.ty.block_bytes();
        let kept = self.order.len() as u64;
        let source = |run: u64| (run / kept * self.parts + self.order[(run % kept) as usize]) * self.run;
        let mut start = u64::MAX;
        let mut end = 0;
        let mut runs = 0;
        for_each_group(first, self.run, out, size, |run, skip, piece| {
            let at = source(run) + skip;
            (start, end, runs) = (start.min(at), end.max(at + (piece.len() / size) as u64), runs + 1);
            Ok(())
        })?;
        if runs <= 2 || end - start > SPREAD * (out.len() / size) as u64 {
            return for_each_group(first, self.run, out, size, |run, skip, piece| {
                self.inner.read_items(files, source(run) + skip, piece)
            });
        }
        let mut range = vec![0; (end - start) as usize * size];
        self.inner.read_items(files, start, &mut range)?;
        for_each_group(first, self.run, out, size, |run, skip, piece| {
            piece.copy_from_slice(&range[(source(run) + skip - start) as usize * size..][..piece.len()]);
            Ok(())
        })
    }
}

/// Reads `inner` with each of its matrices transposed.
pub(super) fn transpose<const SIZE: usize>(
    inner: &View,
    files: &[Arc<DataFile>],
    first: u64,
    out: &mut [u8],
) -> Result<()> {
    let (rows, columns) = inner.matrix_shape();
    for_each_group(first, rows * columns, out.as_chunks_mut::<SIZE>().0, 1, |matrix, first, out| {
        for_each_piece(first, rows, out, 1, |first_column, row, values| {
            let height = values.len().min(rows as usize);
            transpose_part(inner, files, matrix * rows + row, first_column, height, values)
        })
    })
}

/// Fills `out` with stored columns from `column` on, each `height` values from `row` down.
pub(super) fn transpose_part<const SIZE: usize>(
    inner: &View,
    files: &[Arc<DataFile>],
    row: u64,
    column: u64,
    height: usize,
    out: &mut [[u8; SIZE]],
) -> Result<()> {
    let tile_columns = SCRATCH_BYTES / SIZE / BAND_ROWS;
    let mut tiles = out.chunks_mut(tile_columns * height).zip((column..).step_by(tile_columns));
    tiles.try_for_each(|(tile, column)| transpose_tile(inner, files, row, column, height, tile))
}

fn transpose_tile<const SIZE: usize>(
    inner: &View,
    files: &[Arc<DataFile>],
    row: u64,
    column: u64,
    height: usize,
    out: &mut [[u8; SIZE]],
) -> Result<()> {
    let width = out.len() / height;
    let (_, columns) = inner.matrix_shape();
    // Whole rows lie back to back, so one read takes them all. Parts of rows are kept an odd number of cache lines
    // apart, or a column's values would evict one another.
    let is_whole = width as u64 == columns;
    let stride = if is_whole { width } else { (width.div_ceil(LINE_BYTES / SIZE) | 1) * (LINE_BYTES / SIZE) };
    let mut band = vec![[0; SIZE]; BAND_ROWS.min(height) * stride];
    for top in (0..height).step_by(BAND_ROWS) {
        let rows = BAND_ROWS.min(height - top);
        let (run, step) = if is_whole { (rows * width, rows * width) } else { (width, stride) };
        for (line, row) in band[..rows * stride].chunks_mut(step).zip(row + top as u64..) {
            inner.read_items(files, row * columns + column, line[..run].as_flattened_mut())?;
        }
        for (x, out_row) in out.chunks_mut(height).enumerate() {
            let column = band[x..].iter().step_by(stride);
            out_row[top..top + rows].iter_mut().zip(column).for_each(|(value, stored)| *value = *stored);
        }
    }
    Ok(())
}

/// A stored byte j holds codes 2j (low) and 2j + 1. A GGUF block is the scale, then bytes that hold
/// codes j (low) and j + 16.
pub(super) fn repack_mxfp4(
    codes: &View,
    scales: &View,
    files: &[Arc<DataFile>],
    first: u64,
    out: &mut [u8],
) -> Result<()> {
    const STEP: usize = SCRATCH_BYTES / 17;
    for (blocks, first) in out.as_chunks_mut::<17>().0.chunks_mut(STEP).zip((first..).step_by(STEP)) {
        let mut stored = vec![[0; 16]; blocks.len()];
        let mut exponents = vec![0; blocks.len()];
        codes.read_items(files, first * 16, stored.as_flattened_mut())?;
        scales.read_items(files, first, &mut exponents)?;
        for ((block, stored), exponent) in blocks.iter_mut().zip(stored).zip(exponents) {
            block[0] = exponent;
            for j in 0..8 {
                let low = stored[j];
                let high = stored[j + 8];
                block[1 + 2 * j] = (low & 0x0f) | (high << 4);
                block[2 + 2 * j] = (low >> 4) | (high & 0xf0);
            }
        }
    }
    Ok(())
}

impl View {
    /// The last two dimensions of a tensor that has at least two.
    pub fn matrix_shape(&self) -> (u64, u64) {
        (self.shape[self.shape.len() - 2], self.shape[self.shape.len() - 1])
    }
}
