//! The tensors that one rung takes from one tap, as they are rounded expert by expert.

use ggufkit_gguf::{TensorSource, TensorType};
use ggufkit_quant::internal::{Part, RowFeedback};
use ggufkit_quant::{Isa, Matrix};
use rayon::prelude::*;

use super::gradients::RowMoments;
use super::lineup::Lineup;
use super::moments::Fitting;
use super::rung::Rung;
use super::tap::Tap;
use crate::backend::cpu::is_finite;
use crate::backend::shelf::Correction;
use crate::error::Result;
use crate::program::tensors::codec;

pub(super) struct Rounding {
    experts: usize,
    /// Those whose rows make up for one another come first.
    tensors: Vec<Rounded>,
    /// With the number of tensors that it is for.
    feedback: Option<(RowFeedback, usize)>,
}

struct Rounded {
    tensor: usize,
    ty: TensorType,
    /// The bytes of the experts so far.
    experts: Vec<Vec<u8>>,
}

enum Weights {
    Stored(Vec<u8>),
    /// For the drift.
    Corrected(Vec<f32>),
}

/// A weight that is not finite is left in its place, for the rounder to report.
fn corrected(isa: Isa, correction: &Correction, matrix: Matrix) -> Result<Vec<f32>> {
    let mut values = vec![0.0; matrix.rows() * matrix.columns()];
    values.par_chunks_mut(matrix.columns()).enumerate().for_each(|(row, out)| matrix.decode_row(isa, row, out));
    if is_finite(isa, &values) {
        correction.apply(&mut values)?;
    }
    Ok(values)
}

impl Rounding {
    pub fn new(lineup: &Lineup, tap: &Tap, rung: &Rung, rows: Option<&RowMoments>) -> Self {
        let infos = rung.draft.tensors();
        let place = |&tensor: &usize| {
            let RowMoments { tensors, layout, .. } = rows?;
            let place = tensors.iter().position(|&own| own == tensor)?;
            let is_whole = (layout.rows[place] * tap.op.columns * tap.op.experts) as u64 == infos[tensor].elements();
            (is_whole && infos[tensor].ty() != TensorType::F32).then_some(place)
        };
        let mut tensors = rung.tensors(tap);
        tensors.sort_by_key(|tensor| place(tensor).is_none());
        let chosen: Vec<_> = tensors.iter().map_while(place).collect();
        let device = lineup.accumulator.device;
        let feedback = rows.filter(|_| !chosen.is_empty()).and_then(|rows| {
            RowFeedback::new(device.isa, &rows.layout, &chosen, &rows.moments, rows.samples, &device.cancel)
        });
        let rounded = |tensor: usize| Rounded { tensor, ty: infos[tensor].ty(), experts: Vec::new() };
        Self {
            experts: tap.op.experts,
            tensors: tensors.into_iter().map(rounded).collect(),
            feedback: feedback.zip(Some(chosen.len())),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.tensors.is_empty()
    }

    /// Adds the next `expert` to each tensor.
    pub fn add(&mut self, lineup: &Lineup, fitting: &Fitting, expert: usize) -> Result<()> {
        let Fitting { rounder, correction } = fitting;
        let device = lineup.accumulator.device;
        let read = |rounded: &Rounded| {
            device.check_cancelled()?;
            let rows = lineup.read(rounded.tensor, expert, self.experts)?;
            let correct = |correction| corrected(device.isa, correction, lineup.matrix(rounded.tensor, &rows));
            let targets = correction.as_ref().map(correct).transpose()?;
            Ok(targets.map_or(Weights::Stored(rows), Weights::Corrected))
        };
        let weights = self.tensors.iter().map(read).collect::<Result<Vec<_>>>()?;
        let len = |tensor: usize| lineup.source.tensors()[tensor].elements() as usize / self.experts;
        let mut parts = Vec::new();
        for (Rounded { tensor, ty, experts }, weights) in self.tensors.iter_mut().zip(&weights) {
            let matrix = match weights {
                Weights::Stored(rows) => lineup.matrix(*tensor, rows),
                Weights::Corrected(values) => {
                    Matrix::new(TensorType::F32, rounder.squares().len(), bytemuck::cast_slice(values))
                        .expect("these are whole rows")
                }
            };
            experts.push(vec![0; ty.bytes_for(len(*tensor))]);
            parts.push(Part { matrix, codec: codec(*ty), out: &mut experts[expert] });
        }

        let together = self.feedback.as_ref().map_or(0, |(_, count)| *count);
        let mut outcome =
            self.feedback.as_ref().map_or(Ok(()), |(rows, _)| rows.round(device.isa, rounder, &mut parts[..together]));
        for (index, Part { matrix, codec, out }) in parts.into_iter().enumerate().skip(together) {
            outcome = outcome
                .and_then(|()| rounder.round(device.isa, matrix, codec, out).map(drop).map_err(|error| (index, error)));
        }
        device.check_cancelled()?;
        outcome.map_err(|(index, error)| {
            let Rounded { tensor, ty, .. } = self.tensors[index];
            lineup.explain(error, tensor, ty, expert * len(tensor))
        })
    }

    pub fn store(self, rung: &Rung) -> Result<()> {
        self.tensors.iter().try_for_each(|rounded| rung.finish(rounded.tensor, &rounded.experts))
    }
}
