//! The one gradient that every operation of a model contributes to, which tests hold to PyTorch's.

use std::ops::Range;

use super::backward::descend;
use super::lineup::Lineup;
use super::memory::Demand;
use crate::error::Result;
use crate::model::Model;
use crate::program::{Goal, Purpose};

/// The gradient at the output of the embedding of each of `tokens`, with its scale and any norm, of their summed
/// cross-entropies with `labels`.
pub fn embedding_gradients(model: &Model, tokens: &[u32], labels: &[u32]) -> Result<Vec<f32>> {
    let purpose = Purpose::Backward(Goal::Embeddings);
    let demand =
        Demand { altered: &[], purpose, wanted: &|_| false, sequences: 1, context: tokens.len(), further: &|_| 0 };
    let reservation = demand.reserve(model, u64::MAX)?;
    model.device().install(|| {
        let Lineup { mut original, accumulator, .. } =
            Lineup::open(model.source(), &[], &reservation, &std::env::temp_dir())?;
        let labels: Vec<_> = labels.iter().map(|&label| label as f32).collect();
        let mut targets = |_, tokens: Range<usize>| accumulator.shelf.keep_copy(&labels[tokens]);
        let gradients = descend(&mut original, &accumulator.shelf, &[tokens.into()], &mut targets, |_, _| Ok(()))?;

        let program = original.program();
        let (columns, streams) = (program.start.embedding.columns, program.start.streams);
        let of_token = |token: &[f32]| {
            Vec::from_iter((0..columns).map(|at| token[at..].iter().step_by(columns).take(streams).sum::<f32>()))
        };
        Ok(gradients[0].on_host()?.chunks(program.residual.width).flat_map(of_token).collect())
    })
}
