//! The steps that change values. They compute in F32, and round once to the view's type.

use std::path::PathBuf;
use std::sync::Arc;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::{Location, Node, SCRATCH_BYTES, View, for_each_group, for_each_piece};
use crate::error::{Error, Result};
use crate::repository::DataFile;
use crate::tensor::TensorType;

/// Values computed at once.
const WINDOW: usize = SCRATCH_BYTES;

impl View {
    pub fn read_floats(&self, files: &[Arc<DataFile>], first: u64, values: &mut [f32]) -> Result<()> {
        fn widen<const N: usize>(bytes: &[u8], values: &mut [f32], convert: impl Fn([u8; N]) -> f32) {
            values.iter_mut().zip(bytes.as_chunks().0).for_each(|(value, &bytes)| *value = convert(bytes));
        }
        let mut bytes = vec![0; self.ty.bytes_for(values.len())];
        self.read_items(files, first, &mut bytes)?;
        match self.ty {
            TensorType::F16 => widen(&bytes, values, |bytes| f16::from_le_bytes(bytes).to_f32()),
            TensorType::BF16 => widen(&bytes, values, |bytes| bf16::from_le_bytes(bytes).to_f32()),
            _ => widen(&bytes, values, f32::from_le_bytes),
        }
        Ok(())
    }

    /// Fills `out` with what `make` computes, a window at a time, from the index of its first value.
    pub(super) fn compute(
        &self,
        first: u64,
        out: &mut [u8],
        make: impl Fn(u64, &mut [f32]) -> Result<()>,
    ) -> Result<()> {
        let size = self.ty.block_bytes();
        for (out, first) in out.chunks_mut(WINDOW * size).zip((first..).step_by(WINDOW)) {
            let mut values = vec![0.0; out.len() / size];
            make(first, &mut values)?;
            store(self.ty, &values, out);
        }
        Ok(())
    }

    /// Whether every value of a float tensor passes `test`.
    pub fn all(&self, files: &[Arc<DataFile>], test: impl Fn(f32) -> bool) -> Result<bool> {
        let total = self.items();
        for first in (0..total).step_by(WINDOW) {
            let mut values = vec![0.0; (total - first).min(WINDOW as u64) as usize];
            self.read_floats(files, first, &mut values)?;
            if !values.into_iter().all(&test) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The whole of a small I32 tensor. A negative index reads as a huge one.
    pub fn read_indices(&self, files: &[Arc<DataFile>]) -> Result<Vec<u32>> {
        let mut words = vec![[0; 4]; self.items() as usize];
        self.read_items(files, 0, words.as_flattened_mut())?;
        Ok(words.into_iter().map(u32::from_le_bytes).collect())
    }
}

/// Rounds `values` to the float type `ty`.
pub(super) fn store(ty: TensorType, values: &[f32], out: &mut [u8]) {
    fn each<T: Copy, const N: usize>(values: &[T], out: &mut [u8], convert: impl Fn(T) -> [u8; N]) {
        out.as_chunks_mut().0.iter_mut().zip(values).for_each(|(bytes, &value)| *bytes = convert(value));
    }
    match ty {
        TensorType::F16 => {
            // Only slices are converted with vector instructions.
            let mut halves = vec![f16::ZERO; values.len()];
            halves.convert_from_f32_slice(values);
            each(&halves, out, f16::to_le_bytes);
        }
        TensorType::BF16 => each(values, out, |value| bf16::from_f32(value).to_le_bytes()),
        _ => each(values, out, f32::to_le_bytes),
    }
}

/// A float of one byte, as the Open Compute Project's specifications define them.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Byte {
    E4M3,
    E5M2,
    E8M0,
}

impl Byte {
    pub(super) fn value(self, code: u8) -> f32 {
        match self {
            Self::E4M3 if code & 0x7f == 0x7f => f32::NAN,
            // Set into an F16, whose exponent bias is larger by 8, subnormals come out right too.
            Self::E4M3 => {
                f16::from_bits((u16::from(code & 0x80) << 8) | (u16::from(code & 0x7f) << 7)).to_f32() * 256.0
            }
            Self::E5M2 => f16::from_bits(u16::from(code) << 8).to_f32(),
            Self::E8M0 if code == u8::MAX => f32::NAN,
            Self::E8M0 => 2f64.powi(i32::from(code) - 127) as f32,
        }
    }

    /// Reads the bytes at `location` as BF16.
    pub(super) fn read(self, location: Location, files: &[Arc<DataFile>], first: u64, out: &mut [u8]) -> Result<()> {
        let table: [_; 256] = std::array::from_fn(|code| bf16::from_f32(self.value(code as u8)).to_le_bytes());
        for (values, first) in out.as_chunks_mut().0.chunks_mut(WINDOW).zip((first..).step_by(WINDOW)) {
            let mut codes = vec![0; values.len()];
            location.read(files, first, &mut codes)?;
            values.iter_mut().zip(codes).for_each(|(value, code)| *value = table[usize::from(code)]);
        }
        Ok(())
    }
}

/// Matrices with a factor for each block. The last blocks of a row or column may be cut short.
#[derive(Debug)]
pub(crate) struct BlockScales {
    pub values: View,
    pub scales: View,
    /// The rows and columns of a block.
    pub block: (u64, u64),
}

impl BlockScales {
    pub fn view(self) -> View {
        View::new(self.values.shape.clone(), self.values.ty, Node::Scaled(Box::new(self)))
    }

    pub(super) fn read(&self, files: &[Arc<DataFile>], first: u64, values: &mut [f32]) -> Result<()> {
        let (rows, columns) = self.values.matrix_shape();
        let (height, width) = self.block;
        self.values.read_floats(files, first, values)?;
        let mut scales = vec![0.0; columns.div_ceil(width) as usize];
        let mut held = None;
        for_each_group(first, columns, values, 1, |row, column, values| {
            let band = row / rows * rows.div_ceil(height) + row % rows / height;
            if held.replace(band) != Some(band) {
                self.scales.read_floats(files, band * scales.len() as u64, &mut scales)?;
            }
            for_each_group(column, width, values, 1, |block, _, values| {
                values.iter_mut().for_each(|value| *value *= scales[block as usize]);
                Ok(())
            })
        })
    }
}

/// The matrix `base + scale · left × right`.
#[derive(Debug)]
pub(crate) struct LowRank {
    pub base: View,
    pub left: View,
    pub right: View,
    pub scale: f32,
    /// The adapter and the module, for an error.
    pub origin: (PathBuf, String),
}

impl LowRank {
    pub fn view(self) -> View {
        View::new(self.base.shape.clone(), self.base.ty, Node::Merged(Box::new(self)))
    }

    pub(super) fn read(&self, files: &[Arc<DataFile>], first: u64, values: &mut [f32]) -> Result<()> {
        let (_, columns) = self.base.matrix_shape();
        self.base.read_floats(files, first, values)?;
        for_each_piece(first, columns, values, 1, |row, column, piece| self.add_update(files, row, column, piece))?;
        let limit = if self.base.ty == TensorType::F16 { f16::MAX.to_f32() } else { bf16::MAX.to_f32() };
        let Some(value) = values.iter().find(|value| !(-limit..=limit).contains(*value)) else { return Ok(()) };
        let (adapter, module) = &self.origin;
        Err(Error::model(
            adapter,
            format!("merging gives {module} the weight {value}, which {} cannot hold", self.base.ty),
        ))
    }

    /// `piece` is whole rows, or a part of one.
    fn add_update(&self, files: &[Arc<DataFile>], row: u64, column: u64, piece: &mut [f32]) -> Result<()> {
        let (rank, columns) = self.right.matrix_shape();
        let width = piece.len().min(columns as usize);
        let mut left = vec![0.0; piece.len() / width * rank as usize];
        let mut right = vec![0.0; rank as usize * width];
        self.left.read_floats(files, row * rank, &mut left)?;
        let run = if width as u64 == columns { right.len() } else { width };
        for (line, k) in right.chunks_mut(run).zip(0..) {
            self.right.read_floats(files, k * columns + column, line)?;
        }
        for (values, factors) in piece.chunks_mut(width).zip(left.chunks(rank as usize)) {
            for (factor, line) in factors.iter().map(|factor| factor * self.scale).zip(right.chunks(width)) {
                values.iter_mut().zip(line).for_each(|(value, term)| *value += factor * term);
            }
        }
        Ok(())
    }
}
