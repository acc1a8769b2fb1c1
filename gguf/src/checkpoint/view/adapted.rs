//! What an adapter can do to a matrix beside adding a product to it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use super::{LowRank, Node, SCRATCH_BYTES, View, for_each_group};
use crate::error::{Error, Result};
use crate::repository::DataFile;
use crate::tensor::TensorType;

/// A changed matrix, which is computed in F32.
#[derive(Debug)]
pub(crate) struct Adapted {
    pub(super) inner: View,
    change: Change,
    /// The adapter and the module, for an error.
    origin: (PathBuf, String),
}

#[derive(Debug)]
enum Change {
    /// Each row, or each column, is scaled to a given length.
    Lengths {
        lengths: View,
        of_columns: bool,
        /// The factor of each. They take a pass over the matrix, which its first reader makes.
        factors: Mutex<Option<Arc<[f32]>>>,
    },
    /// Some rows are replaced. `places` leads from a row of the matrix to one of `rows`.
    Rows { rows: View, places: BTreeMap<u64, u64> },
}

impl Adapted {
    /// DoRA: `sum`, with each row or column scaled to its value in `lengths`.
    pub fn normalised(mut sum: LowRank, lengths: View, of_columns: bool) -> View {
        let ty = sum.base.ty;
        let origin = sum.origin.clone();
        sum.base = sum.base.widened();
        let change = Change::Lengths { lengths, of_columns, factors: Mutex::default() };
        Self { inner: sum.view(), change, origin }.view(ty)
    }

    /// `base`, with each row that is a key of `places` taken from that place in `rows`.
    pub fn with_rows(base: View, rows: View, places: BTreeMap<u64, u64>, origin: (PathBuf, String)) -> View {
        let ty = base.ty;
        Self { inner: base, change: Change::Rows { rows, places }, origin }.view(ty)
    }

    fn view(self, ty: TensorType) -> View {
        View::new(self.inner.shape.clone(), ty, Node::Adapted(Box::new(self)))
    }

    /// Reads values that `ty` can hold.
    pub(super) fn read(&self, files: &[Arc<DataFile>], ty: TensorType, first: u64, values: &mut [f32]) -> Result<()> {
        let (_, columns) = self.inner.matrix_shape();
        self.inner.read_floats(files, first, values)?;
        match &self.change {
            Change::Lengths { lengths, of_columns, factors } => {
                let mut held = factors.lock().unwrap_or_else(PoisonError::into_inner);
                let factors = match &*held {
                    Some(factors) => factors.clone(),
                    None => held.insert(self.factors(files, lengths, *of_columns)?).clone(),
                };
                drop(held);
                self.for_each_value(first, values, *of_columns, |line, value| *value *= factors[line])?;
            }
            Change::Rows { rows, places } => for_each_group(first, columns, values, 1, |row, column, piece| {
                places.get(&row).map_or(Ok(()), |place| rows.read_floats(files, place * columns + column, piece))
            })?,
        }
        let limit = if ty == TensorType::F16 { half::f16::MAX.to_f32() } else { half::bf16::MAX.to_f32() };
        let Some(value) = values.iter().find(|value| !(-limit..=limit).contains(*value)) else { return Ok(()) };
        let (adapter, module) = &self.origin;
        Err(Error::model(adapter, format!("merging gives {module} the weight {value}, which {ty} cannot hold")))
    }

    /// Each of `lengths`, divided by the length that its row or column has.
    fn factors(&self, files: &[Arc<DataFile>], lengths: &View, of_columns: bool) -> Result<Arc<[f32]>> {
        let mut squares = vec![0.0; lengths.items() as usize];
        let mut window = vec![0.0; SCRATCH_BYTES];
        let total = self.inner.items();
        for first in (0..total).step_by(SCRATCH_BYTES) {
            let values = &mut window[..(total - first).min(SCRATCH_BYTES as u64) as usize];
            self.inner.read_floats(files, first, values)?;
            self.for_each_value(first, values, of_columns, |line, value| squares[line] += f64::from(*value).powi(2))?;
        }
        let mut wanted = vec![0.0; squares.len()];
        lengths.read_floats(files, 0, &mut wanted)?;
        Ok(wanted.iter().zip(squares).map(|(wanted, square)| wanted / square.sqrt() as f32).collect())
    }

    /// Visits `values`, which start at `first`, each with the number of its row or column.
    fn for_each_value(
        &self,
        first: u64,
        values: &mut [f32],
        of_columns: bool,
        mut visit: impl FnMut(usize, &mut f32),
    ) -> Result<()> {
        for_each_group(first, self.inner.matrix_shape().1, values, 1, |row, start, piece| {
            for (value, column) in piece.iter_mut().zip(start..) {
                visit(if of_columns { column } else { row } as usize, value);
            }
            Ok(())
        })
    }
}
