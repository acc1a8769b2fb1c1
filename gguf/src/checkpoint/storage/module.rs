//! The stored tensors of one quantized matrix, and the checks that every format makes of them.

use std::cell::RefCell;
use std::sync::{Arc, LazyLock};

use safetensors::Dtype;

use super::floats::floats;
use super::table::Stored;
use super::weights::Weights;
use crate::checkpoint::view::{Groups, Offset, View};
use crate::error::{Error, Result};
use crate::limits;
use crate::repository::DataFile;
use crate::tensor::TensorType;

/// The tensors whose names start with that of a module, such as `model.layers.0.mlp.up_proj`.
pub(super) struct Module<'w> {
    weights: &'w Weights,
    pub name: &'w str,
    /// The full name of its codes, and their file.
    pub codes: Arc<str>,
    pub file: usize,
    /// The names of the tensors that have been asked for.
    used: RefCell<Vec<&'w str>>,
}

impl<'w> Module<'w> {
    pub fn new(weights: &'w Weights, name: &'w str, codes: Arc<str>, file: usize) -> Self {
        Self { weights, name, codes, file, used: RefCell::default() }
    }

    pub fn into_used(self) -> Vec<&'w str> {
        self.used.into_inner()
    }

    pub fn files(&self) -> &'w [Arc<DataFile>] {
        &self.weights.files
    }

    /// `problem` completes a sentence about the tensor called `part`.
    pub fn fault(&self, part: &str, problem: impl ToString) -> Error {
        self.weights.fault(&format!("{}.{part}", self.name), self.file, problem.to_string())
    }

    pub fn has(&self, part: &str) -> bool {
        self.weights.tensors.contains(&format!("{}.{part}", self.name))
    }

    /// A tensor that is not empty.
    pub fn get(&self, part: &str) -> Result<&'w Stored> {
        let found = self.weights.tensors.entry(&format!("{}.{part}", self.name));
        let (name, stored) = found.ok_or_else(|| self.fault(part, "is missing"))?;
        if stored.shape.contains(&0) {
            return Err(self.fault(part, "is empty"));
        }
        let mut used = self.used.borrow_mut();
        if !used.contains(&name) {
            used.push(name);
        }
        Ok(stored)
    }

    pub fn unexpected(&self, part: &str, stored: &Stored, expected: impl ToString) -> Error {
        let Stored { dtype, shape, .. } = stored;
        self.fault(part, format!("is {dtype:?} of shape {shape:?}, where {} is expected", expected.to_string()))
    }

    /// The rows and columns of a matrix.
    pub fn matrix_shape(&self, part: &str) -> Result<(u64, u64)> {
        let stored = self.get(part)?;
        match stored.shape[..] {
            [rows, columns] => Ok((rows, columns)),
            _ => Err(self.unexpected(part, stored, "a matrix")),
        }
    }

    /// A tensor of just this type and shape, as I8 or I32.
    pub fn integers(&self, part: &str, dtype: Dtype, shape: &[u64]) -> Result<View> {
        let stored = self.get(part)?;
        if stored.dtype != dtype || *stored.shape != *shape {
            return Err(self.unexpected(part, stored, format!("{dtype:?} of shape {shape:?}")));
        }
        Ok(stored.view(if dtype.bitsize() == 8 { TensorType::I8 } else { TensorType::I32 }))
    }

    pub fn floats(&self, part: &str) -> Result<View> {
        floats(self.get(part)?).map_err(|problem| self.fault(part, problem))
    }

    /// `len` floats of any shape, as a vector.
    pub fn vector(&self, part: &str, len: u64) -> Result<View> {
        let view = self.floats(part)?;
        if view.shape.iter().product::<u64>() != len {
            return Err(self.unexpected(part, self.get(part)?, format!("a length of {len}")));
        }
        // Each matrix of each expert may have a single factor.
        static ONE: LazyLock<Arc<[u64]>> = LazyLock::new(|| [1].into());
        Ok(view.reshaped(if len == 1 { ONE.clone() } else { [len].into() }))
    }

    /// All the bytes of a small tensor.
    pub fn bytes(&self, part: &str) -> Result<Vec<u8>> {
        const MOST: u64 = 4096;
        let stored = self.get(part)?;
        if stored.byte_len() > MOST {
            return Err(self.unexpected(part, stored, format!("a size of at most {MOST} bytes")));
        }
        let mut bytes = vec![0; stored.byte_len() as usize];
        self.files()[stored.file].read_at(stored.position, &mut bytes)?;
        Ok(bytes)
    }

    /// Rows are unpacked whole, so their length is bounded.
    pub fn check_columns(&self, part: &str, columns: u64) -> Result<()> {
        let limit = limits::QUANTIZED_COLUMNS;
        if !(1..=limit).contains(&columns) {
            return Err(self.fault(part, format!("stands for rows of {columns} weights; the limit is 1 to {limit}")));
        }
        Ok(())
    }

    /// How `columns` fall into `count` groups: as the tensor called `list` says, or else evenly.
    pub fn groups(&self, list: &str, columns: u64, count: u64) -> Result<Groups> {
        if self.has(list) {
            let view = self.integers(list, Dtype::I32, &[columns])?;
            let indices = view.read_indices(self.files())?;
            if indices.iter().any(|&group| u64::from(group) >= count) {
                return Err(self.fault(list, format!("names a group outside the {count} that have scales")));
            }
            let run = indices.iter().take_while(|&&group| group == 0).count();
            let are_runs = run > 0 && indices.iter().enumerate().all(|(column, &group)| group as usize == column / run);
            return Ok(if are_runs { Groups::Runs(run as u64) } else { Groups::Listed(view) });
        }
        if !columns.is_multiple_of(count) {
            return Err(self.fault(list, format!("is missing, and {columns} columns do not make {count} equal groups")));
        }
        Ok(Groups::Runs(columns / count))
    }

    /// The offset for zero points of `bits` each, `[groups, rows]`. If all are the middle code, that spares a bit.
    pub fn offset(&self, zeros: View, bits: u32) -> Result<Offset> {
        let middle = 1u8 << (bits - 1);
        let is_symmetric = zeros.all(self.files(), |zero| zero == f32::from(middle))?;
        Ok(if is_symmetric { Offset::Zero(middle) } else { Offset::Zeros(zeros.transposed()) })
    }
}
