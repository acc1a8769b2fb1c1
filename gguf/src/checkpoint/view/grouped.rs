//! Matrices of integer codes with a scale for each group of columns, as GGUF's blocks or as floats.

use std::ops::Range;
use std::sync::Arc;

use half::f16;

use super::arithmetic::store;
use super::codes::{AWQ_NIBBLES, unpack};
use super::panels::PANEL_BYTES;
use super::{Node, SCRATCH_BYTES, View, blocks, for_each_piece, moves};
use crate::error::Result;
use crate::repository::DataFile;
use crate::tensor::TensorType;

/// The columns of a transposed matrix that are made at once, so that their codes stay in the cache.
const STRIP: usize = 512;

/// How the codes of a matrix lie in the bytes of a view.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packing {
    /// Each row is a stream of codes, lowest bits first.
    Rows,
    /// Each row is signed bytes. Adding 128 gives the codes.
    SignedBytes,
    /// A row of 32-bit words holds eight rows of the matrix, one in each nibble, in AWQ's order.
    EightRows,
}

/// What moves a group's values away from `scale · code`.
#[derive(Debug)]
pub(crate) enum Offset {
    /// `scale · (code − zero)`, with one zero for the matrix.
    Zero(u8),
    /// The same, with a zero for each scale.
    Zeros(View),
    /// `scale · code + bias`.
    Biases(View),
}

/// Which scale a column has.
#[derive(Debug)]
pub(crate) enum Groups {
    /// Runs of this many columns. The last may be cut short.
    Runs(u64),
    /// The I32 index of each column's group.
    Listed(View),
}

#[derive(Debug)]
pub(crate) struct Grouped {
    pub codes: View,
    pub packing: Packing,
    /// The bits of a code, from 1 to 8.
    pub bits: u32,
    pub columns: u64,
    /// `[.., rows, groups]`, as zeros and biases are.
    pub scales: View,
    pub offset: Offset,
    pub groups: Groups,
}

/// The groups of a run of rows.
struct Band {
    scales: Vec<f32>,
    /// The zero or the bias for each scale.
    offsets: Vec<f32>,
}

impl Grouped {
    /// The matrix in the smallest type of blocks that holds it exactly, or else as floats of its scales' type.
    pub fn view(self, files: &[Arc<DataFile>]) -> Result<View> {
        let exact = self.exact_type(files)?;
        let ty = exact.unwrap_or(self.scales.ty);
        let obstacle = exact.is_none().then(|| self.obstacle());
        let shape = [&self.scales.shape[..self.scales.shape.len() - 1], &[self.columns]].concat();
        Ok(View::new(shape, ty, Node::Grouped { matrix: Box::new(self), obstacle }))
    }

    fn exact_type(&self, files: &[Arc<DataFile>]) -> Result<Option<TensorType>> {
        let Some(ty) = self.block_type().filter(|_| self.has_whole_blocks()) else { return Ok(None) };
        let biases_fit = match &self.offset {
            Offset::Biases(biases) => fits_f16(biases, files)?,
            _ => true,
        };
        Ok((biases_fit && fits_f16(&self.scales, files)?).then_some(ty))
    }

    /// The smallest type whose codes have the range.
    fn block_type(&self) -> Option<TensorType> {
        let signed_bits = match self.offset {
            Offset::Biases(_) if self.bits <= 4 => return Some(TensorType::Q4_1),
            Offset::Biases(_) => return (self.bits == 5).then_some(TensorType::Q5_1),
            Offset::Zero(zero) if u32::from(zero) == 1 << (self.bits - 1) => self.bits,
            Offset::Zero(_) | Offset::Zeros(_) => self.bits + 1,
        };
        match signed_bits {
            ..=4 => Some(TensorType::Q4_0),
            5 => Some(TensorType::Q5_0),
            6..=8 => Some(TensorType::Q8_0),
            _ => None,
        }
    }

    fn has_whole_blocks(&self) -> bool {
        let is_whole = |len: u64| len.is_multiple_of(blocks::LEN as u64);
        matches!(self.groups, Groups::Runs(len) if is_whole(len) && is_whole(self.columns))
    }

    /// Why no type of blocks holds the matrix, given that none does.
    fn obstacle(&self) -> &'static str {
        match self.groups {
            Groups::Listed(_) => "the columns of a group are not neighbours",
            _ if !self.has_whole_blocks() => "their groups are not whole blocks of 32",
            _ if self.block_type().is_none() => "no GGUF type has such codes",
            _ => "F16 cannot hold all of their scales exactly",
        }
    }

    /// The rows of the matrix in one stored row, and that row's bytes.
    fn stored_row(&self) -> (u64, usize) {
        let rows = if self.packing == Packing::EightRows { 8 } else { 1 };
        (rows, self.codes.ty.bytes_for(self.codes.matrix_shape().1 as usize))
    }

    pub(super) fn read(&self, ty: TensorType, files: &[Arc<DataFile>], first: u64, out: &mut [u8]) -> Result<()> {
        let row_bytes = ty.bytes_for(self.columns as usize);
        let (rows_together, stored_bytes) = self.stored_row();
        let budget = if self.codes.is_transposed() { PANEL_BYTES } else { SCRATCH_BYTES };
        let step = (budget / stored_bytes).max(1) * rows_together as usize;
        for_each_piece(first, self.columns / ty.block_len() as u64, out, ty.block_bytes(), |row, skip, piece| {
            if piece.len() >= row_bytes {
                let mut bands = piece.chunks_mut(step * row_bytes).zip((row..).step_by(step));
                return bands.try_for_each(|(band, row)| self.read_rows(ty, files, row, band));
            }
            let mut whole = vec![0; row_bytes];
            self.read_rows(ty, files, row, &mut whole)?;
            piece.copy_from_slice(&whole[skip as usize * ty.block_bytes()..][..piece.len()]);
            Ok(())
        })
    }

    fn band(&self, files: &[Arc<DataFile>], rows: Range<u64>) -> Result<Band> {
        let (_, groups) = self.scales.matrix_shape();
        let mut scales = vec![0.0; ((rows.end - rows.start) * groups) as usize];
        self.scales.read_floats(files, rows.start * groups, &mut scales)?;
        let mut offsets = vec![0.0; scales.len()];
        match &self.offset {
            Offset::Zero(zero) => offsets.fill(f32::from(*zero)),
            Offset::Zeros(view) | Offset::Biases(view) => view.read_floats(files, rows.start * groups, &mut offsets)?,
        }
        Ok(Band { scales, offsets })
    }

    /// The stored words, if the matrix is their transpose and its groups let it be made strip by strip.
    fn strips_of(&self) -> Option<&View> {
        let has_whole_groups = !matches!(self.groups, Groups::Runs(len) if !STRIP.is_multiple_of(len as usize));
        match self.codes.node() {
            Some(Node::Transposed(words))
                if has_whole_groups && words.shape.len() == 2 && words.ty.block_bytes() == 4 =>
            {
                Some(words)
            }
            _ => None,
        }
    }

    /// Fills `out` with the codes of some `columns` in the `stored` rows, and gives the bytes of each row.
    fn read_codes(
        &self,
        files: &[Arc<DataFile>],
        stored: Range<u64>,
        columns: &Range<usize>,
        out: &mut Vec<u8>,
    ) -> Result<usize> {
        let (rows_together, stored_bytes) = self.stored_row();
        let rows = (stored.end - stored.start) as usize;
        let Some(words) = self.strips_of() else {
            out.resize(rows * stored_bytes, 0);
            return self.codes.read(files, stored.start * stored_bytes as u64, out).map(|()| stored_bytes);
        };
        let column_bits = rows_together as usize * self.bits as usize;
        let first = columns.start * column_bits / 32;
        let height = (columns.end * column_bits).div_ceil(32) - first;
        out.resize(rows * height * 4, 0);
        moves::transpose_part::<4>(words, files, first as u64, stored.start, height, out.as_chunks_mut().0)?;
        Ok(height * 4)
    }

    fn read_rows(&self, ty: TensorType, files: &[Arc<DataFile>], first: u64, out: &mut [u8]) -> Result<()> {
        let all_columns = self.columns as usize;
        let row_bytes = ty.bytes_for(all_columns);
        let rows = first..first + (out.len() / row_bytes) as u64;
        let band = self.band(files, rows.clone())?;
        let groups = self.scales.matrix_shape().1 as usize;
        let listed = match &self.groups {
            Groups::Listed(view) => view.read_indices(files)?,
            Groups::Runs(_) => Vec::new(),
        };
        let (rows_together, _) = self.stored_row();
        let stored_rows = rows.start / rows_together..rows.end.div_ceil(rows_together);
        let strip = if self.strips_of().is_some() { STRIP } else { all_columns };
        let mut stored = Vec::new();
        for start in (0..all_columns).step_by(strip) {
            let columns = start..all_columns.min(start + strip);
            let stored_bytes = self.read_codes(files, stored_rows.clone(), &columns, &mut stored)?;
            let (first_group, listed) = match self.groups {
                Groups::Runs(len) => (start / len as usize, &[][..]),
                Groups::Listed(_) => (0, &listed[columns.clone()]),
            };
            let mut codes = vec![0; columns.len()];
            let mut values = vec![0.0; if ty.is_float() { columns.len() } else { 0 }];
            let bytes = ty.bytes_for(columns.start)..ty.bytes_for(columns.end);
            for (index, out) in out.chunks_mut(row_bytes).enumerate() {
                let row = first + index as u64;
                let stored_index = (row / rows_together - stored_rows.start) as usize;
                self.unpack_row(&stored[stored_index * stored_bytes..][..stored_bytes], row, &mut codes);
                let own = index * groups + first_group..(index + 1) * groups;
                let scales = &band.scales[own.clone()];
                let offsets = &band.offsets[own];
                let out = &mut out[bytes.clone()];
                match self.groups {
                    Groups::Runs(len) if !ty.is_float() => blocks::pack(ty, &codes, len as usize, scales, offsets, out),
                    _ => {
                        self.expand(&codes, listed, scales, offsets, &mut values);
                        store(ty, &values, out);
                    }
                }
            }
        }
        Ok(())
    }

    fn unpack_row(&self, stored: &[u8], row: u64, codes: &mut [u8]) {
        match self.packing {
            Packing::Rows => unpack(stored, self.bits, codes),
            Packing::SignedBytes => codes.iter_mut().zip(stored).for_each(|(code, byte)| *code = byte ^ 0x80),
            Packing::EightRows => {
                let shift = 4 * AWQ_NIBBLES[row as usize % 8];
                let code_of = |word: [u8; 4]| (u32::from_le_bytes(word) >> shift & 15) as u8;
                // Runs of a fixed length become vector instructions.
                let (runs, rest) = codes.as_chunks_mut::<16>();
                let (word_runs, words) = stored.as_chunks::<4>().0.as_chunks::<16>();
                runs.iter_mut()
                    .zip(word_runs)
                    .for_each(|(run, words)| *run = std::array::from_fn(|j| code_of(words[j])));
                rest.iter_mut().zip(words).for_each(|(code, &word)| *code = code_of(word));
            }
        }
    }

    fn expand(&self, codes: &[u8], listed: &[u32], scales: &[f32], offsets: &[f32], values: &mut [f32]) {
        let has_biases = matches!(self.offset, Offset::Biases(_));
        let value_of = |code: u8, scale: f32, offset: f32| match has_biases {
            true => scale * f32::from(code) + offset,
            false => scale * (f32::from(code) - offset),
        };
        let Groups::Runs(len) = self.groups else {
            for ((value, &code), &group) in values.iter_mut().zip(codes).zip(listed) {
                // The indices were checked, but a file may change while it is read.
                let group = (group as usize).min(scales.len() - 1);
                *value = value_of(code, scales[group], offsets[group]);
            }
            return;
        };
        for (group, (values, codes)) in values.chunks_mut(len as usize).zip(codes.chunks(len as usize)).enumerate() {
            let scale = scales[group];
            let offset = offsets[group];
            values.iter_mut().zip(codes).for_each(|(value, &code)| *value = value_of(code, scale, offset));
        }
    }
}

fn fits_f16(values: &View, files: &[Arc<DataFile>]) -> Result<bool> {
    Ok(values.ty == TensorType::F16 || values.all(files, |value| f16::from_f32(value).to_f32() == value)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROWS: usize = 24;
    const COLUMNS: usize = 2 * STRIP + 128;
    const GROUPS: usize = COLUMNS / 64;

    fn words(shape: Vec<usize>, words: &[u32]) -> View {
        let bytes = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        View::new(Vec::from_iter(shape.into_iter().map(|len| len as u64)), TensorType::I32, Node::Constant(bytes))
    }

    #[test]
    fn a_transposed_matrix_of_several_strips_has_each_code_under_its_own_scale() {
        let mut random = fastrand::Rng::with_seed(1);
        let scale = |row: usize, group: usize| (1 + row * GROUPS + group) as f32 / 64.0;
        let scales = Vec::from_iter((0..ROWS * GROUPS).map(|at| scale(at / GROUPS, at % GROUPS)));
        for (packing, bits, is_listed) in [
            (Packing::Rows, 4, false),
            (Packing::Rows, 3, false),
            (Packing::Rows, 4, true),
            (Packing::EightRows, 4, false),
        ] {
            let stored = Vec::from_iter((0..ROWS * COLUMNS * bits / 32).map(|_| random.u32(..)));
            let group_of = |column: usize| if is_listed { column % GROUPS } else { column / 64 };
            let list = Vec::from_iter((0..COLUMNS).map(|column| group_of(column) as u32));
            let width = if packing == Packing::Rows { ROWS } else { ROWS / 8 };
            let matrix = Grouped {
                codes: words(vec![stored.len() / width, width], &stored).transposed(),
                packing,
                bits: bits as u32,
                columns: COLUMNS as u64,
                scales: View::vector(&scales).reshaped(vec![ROWS as u64, GROUPS as u64]),
                offset: Offset::Zero(1 << (bits - 1)),
                groups: if is_listed { Groups::Listed(words(vec![COLUMNS], &list)) } else { Groups::Runs(64) },
            };
            let code = |row: usize, column: usize| match packing {
                Packing::EightRows => stored[column * width + row / 8] >> (4 * AWQ_NIBBLES[row % 8]) & 15,
                _ => (0..bits)
                    .map(|bit| {
                        (stored[(column * bits + bit) / 32 * ROWS + row] >> ((column * bits + bit) % 32) & 1) << bit
                    })
                    .sum(),
            };

            let view = matrix.view(&[]).unwrap();
            assert_eq!(view.ty, if is_listed { TensorType::F32 } else { TensorType::Q4_0 });
            // The read starts inside a stored row of eight.
            let row_bytes = view.ty.bytes_for(COLUMNS);
            let mut bytes = vec![0; (ROWS - 3) * row_bytes];
            view.read(&[], 3 * row_bytes as u64, &mut bytes).unwrap();
            for (found, row) in bytes.chunks(row_bytes).zip(3..) {
                for column in 0..COLUMNS {
                    let value = if is_listed {
                        f32::from_le_bytes(found.as_chunks().0[column])
                    } else {
                        let block = &found[column / 32 * 18..];
                        let nibble = block[2 + column % 16] >> (column % 32 / 16 * 4) & 15;
                        f16::from_le_bytes([block[0], block[1]]).to_f32() * (f32::from(nibble) - 8.0)
                    };
                    let level = code(row, column) as f32 - (1 << (bits - 1)) as f32;
                    assert_eq!(value, level * scale(row, group_of(column)), "{packing:?}, {bits}: {row}, {column}");
                }
            }
        }
    }
}
