//! Reading any part of a stored tensor in GGUF's order and type, in fixed memory.
//!
//! Three steps, each over the one below: bytes from whole values, values widened to F32, and
//! values reordered. All reads are positioned, so no page of the mapping becomes resident.

use half::{bf16, f16};

use crate::error::Result;
use crate::file::InputFile;
use crate::tensor::TensorType;

/// The most bytes that a step holds beside its output.
const SCRATCH_BYTES: usize = 1 << 18;
/// Stored rows that are transposed together: at least one cache line of every output row.
const BAND_ROWS: usize = 32;

/// The order of the presented values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    Stored,
    Transposed,
    /// In each head, stored row j becomes row 2j, and row j + head_size / 2 becomes row 2j + 1.
    RopePairs {
        head_size: u64,
    },
}

/// One presented tensor. A vector counts as a single column.
#[derive(Debug)]
pub(super) struct View {
    pub file: usize,
    pub position: u64,
    /// The stored dimensions, both above zero.
    pub rows: u64,
    pub columns: u64,
    pub stored_type: TensorType,
    /// The stored type, or F32.
    pub ty: TensorType,
    pub order: Order,
}

impl View {
    fn stored_size(&self) -> usize {
        self.stored_type.block_bytes()
    }

    /// The data, if it is stored as presented. safetensors does not promise alignment, and callers
    /// may cast mapped bytes to floats, so misaligned data has to be read.
    pub fn mapped<'a>(&self, file: &'a InputFile) -> Option<&'a [u8]> {
        let size = self.stored_size() as u64;
        let as_stored =
            self.order == Order::Stored && self.ty == self.stored_type && self.position.is_multiple_of(size);
        let end = self.position + self.rows * self.columns * size;
        file.bytes().get(self.position as usize..end as usize).filter(|_| as_stored)
    }

    /// Fills `out` with presented bytes from `offset` on. The range must lie in the tensor.
    pub fn read(&self, file: &InputFile, offset: u64, out: &mut [u8]) -> Result<()> {
        let size = self.ty.block_bytes();
        for_each_piece(offset, size as u64, out, 1, |index, skip, piece| {
            if piece.len() >= size {
                return self.read_values(file, index, piece);
            }
            let mut value = [0; 4];
            self.read_values(file, index, &mut value[..size])?;
            piece.copy_from_slice(&value[skip as usize..][..piece.len()]);
            Ok(())
        })
    }

    fn read_values(&self, file: &InputFile, first: u64, out: &mut [u8]) -> Result<()> {
        if self.ty == self.stored_type {
            return self.read_reordered(file, first, out);
        }
        let widen: fn([u8; 2]) -> f32 = match self.stored_type {
            TensorType::BF16 => |bytes| bf16::from_le_bytes(bytes).to_f32(),
            _ => |bytes| f16::from_le_bytes(bytes).to_f32(),
        };
        let mut narrow = Vec::new();
        for (wide, first) in out.chunks_mut(SCRATCH_BYTES).zip((first..).step_by(SCRATCH_BYTES / 4)) {
            narrow.resize(wide.len() / 2, 0);
            self.read_reordered(file, first, &mut narrow)?;
            for (wide, &narrow) in wide.as_chunks_mut().0.iter_mut().zip(narrow.as_chunks().0) {
                *wide = widen(narrow).to_le_bytes();
            }
        }
        Ok(())
    }

    /// Values of the stored type, in the presented order.
    fn read_reordered(&self, file: &InputFile, first: u64, out: &mut [u8]) -> Result<()> {
        match self.order {
            Order::Stored => self.read_stored(file, first, out),
            Order::RopePairs { head_size } => self.read_rope_pairs(file, head_size, first, out),
            Order::Transposed if self.stored_size() == 2 => self.read_transposed::<2>(file, first, out),
            Order::Transposed => self.read_transposed::<4>(file, first, out),
        }
    }

    fn read_stored(&self, file: &InputFile, first: u64, out: &mut [u8]) -> Result<()> {
        file.read_at(self.position + first * self.stored_size() as u64, out)
    }

    fn read_rope_pairs(&self, file: &InputFile, head_size: u64, first: u64, out: &mut [u8]) -> Result<()> {
        let size = self.stored_size();
        for_each_piece(first, self.columns, out, size, |first_row, column, piece| {
            piece.chunks_mut(self.columns as usize * size).zip(first_row..).try_for_each(|(part, row)| {
                let j = row % head_size;
                let stored_row = row - j + j / 2 + j % 2 * (head_size / 2);
                self.read_stored(file, stored_row * self.columns + column, part)
            })
        })
    }

    fn read_transposed<const SIZE: usize>(&self, file: &InputFile, first: u64, out: &mut [u8]) -> Result<()> {
        let tile_columns = SCRATCH_BYTES / SIZE / BAND_ROWS;
        for_each_piece(first, self.rows, out, SIZE, |first_column, first_row, piece| {
            let values = piece.as_chunks_mut::<SIZE>().0;
            let height = values.len().min(self.rows as usize);
            let mut tiles = values.chunks_mut(tile_columns * height).zip((first_column..).step_by(tile_columns));
            tiles.try_for_each(|(tile, column)| self.transpose_tile(file, first_row, column, height, tile))
        })
    }

    /// Fills `out` with stored columns from `column` on, each `height` values from `row` down.
    fn transpose_tile<const SIZE: usize>(
        &self,
        file: &InputFile,
        row: u64,
        column: u64,
        height: usize,
        out: &mut [[u8; SIZE]],
    ) -> Result<()> {
        let width = out.len() / height;
        let mut band = vec![[0; SIZE]; BAND_ROWS.min(height) * width];
        for top in (0..height).step_by(BAND_ROWS) {
            let rows = BAND_ROWS.min(height - top);
            // Whole rows lie back to back, so one read takes them all.
            let run = if width as u64 == self.columns { rows * width } else { width };
            for (line, row) in band[..rows * width].chunks_mut(run).zip(row + top as u64..) {
                self.read_stored(file, row * self.columns + column, line.as_flattened_mut())?;
            }
            for (x, out_row) in out.chunks_mut(height).enumerate() {
                for (y, value) in out_row[top..top + rows].iter_mut().enumerate() {
                    *value = band[y * width + x];
                }
            }
        }
        Ok(())
    }
}

/// Cuts a run of `size`-byte items that starts at item `first` where groups of `group` items meet:
/// into the rest of a group, whole groups, and the start of a group. `visit` gets each piece that
/// is not empty, after the index of its first group and its position in that group.
fn for_each_piece(
    first: u64,
    group: u64,
    out: &mut [u8],
    size: usize,
    mut visit: impl FnMut(u64, u64, &mut [u8]) -> Result<()>,
) -> Result<()> {
    let len = (out.len() / size) as u64;
    let head = (first.next_multiple_of(group) - first).min(len);
    let tail = (len - head) % group;
    for (start, end) in [(0, head), (head, len - tail), (len - tail, len)] {
        if start < end {
            let at = first + start;
            visit(at / group, at % group, &mut out[start as usize * size..end as usize * size])?;
        }
    }
    Ok(())
}
