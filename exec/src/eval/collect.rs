//! Collecting an importance matrix, by llama-imatrix's procedure: every position of every chunk counts.

use ggufkit_gguf::{Error as SourceError, TensorSource};
use ggufkit_quant::{Entry, Imatrix};

use super::{Chunks, Corpus, Evaluator, Perplexity, add_losses};
use crate::error::Result;
use crate::model::Model;
use crate::program::Taps;
use crate::runner::Observed;
use crate::schedule::Request;

/// What [`collect`] does beyond the matrices of the layers.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct CollectOptions {
    /// Cover `output.weight` too. As in llama-imatrix, a tied embedding gets no entry.
    pub output: bool,
    /// Score the text on the way, which costs the output head's product.
    pub perplexity: bool,
}

/// Runs `corpus` through `model`, and adds the inputs of its matrices to `imatrix`.
///
/// `progress` sees the matrix and the perplexity after each chunk; an error from it ends the run.
pub fn collect(
    model: &Model,
    corpus: &Corpus,
    options: CollectOptions,
    imatrix: &mut Imatrix,
    mut progress: impl FnMut(&Imatrix, Option<&Perplexity>) -> Result<()> + Send,
) -> Result<Option<Perplexity>> {
    let source = model.source();
    let taps = Taps { layers: true, head: options.output, pauses: false };
    let mut evaluator = Evaluator::one(model, corpus, &Request { taps, ..corpus.request(model) })?;
    let mut perplexity = (options.perplexity && model.description().predicts_tokens()).then(Perplexity::default);
    model.device().install(|| {
        for chunk in 0..corpus.chunk_count() {
            evaluator.enter(chunk)?;
            if let Some(perplexity) = &mut perplexity {
                add_losses(&mut evaluator, perplexity)?;
            }
            // Summing chunk by chunk keeps small terms from vanishing into a large f32 total.
            for Observed { tensors, sums, counts, .. } in evaluator.observed() {
                add_sums(imatrix, source, &tensors, &sums, &counts)?;
            }
            imatrix.chunk_count = imatrix.chunk_count.saturating_add(1);
            progress(imatrix, perplexity.as_ref())?;
        }
        evaluator.finish().map(|()| perplexity)
    })
}

/// Adds the summed squares of an input to the entry of each of the `tensors` that multiply it.
pub(crate) fn add_sums(
    imatrix: &mut Imatrix,
    source: &dyn TensorSource,
    tensors: &[usize],
    sums: &[f32],
    counts: &[u64],
) -> Result<()> {
    for info in tensors.iter().map(|&tensor| &source.tensors()[tensor]) {
        let name = info.name();
        let (mut sums, mut counts) = (sums.to_vec(), counts.to_vec());
        // A plain matrix whose rows come in groups, each with its own input, has one set of sums.
        if info.shape().len() < 3 && counts.len() > 1 {
            let columns = info.row_len() as usize;
            sums = (0..columns).map(|column| sums[column..].iter().step_by(columns).sum()).collect();
            counts = vec![counts.iter().sum()];
        }
        let added = Entry::new(name, sums, counts).and_then(|entry| imatrix.add(name, entry));
        added.map_err(|error| SourceError::model(source.path(), error))?;
    }
    Ok(())
}
