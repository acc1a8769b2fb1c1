//! Collecting an importance matrix, by llama-imatrix's procedure: every position of every chunk counts.

use ggufkit_gguf::Error as SourceError;
use ggufkit_quant::{Entry, Imatrix};

use super::{Corpus, Perplexity, score_chunk};
use crate::error::Result;
use crate::model::Model;

/// What [`collect`] does beyond the matrices of the layers.
#[derive(Clone, Copy, Debug, Default)]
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
    let mut evaluator = model.evaluator(corpus.context())?.tapped();
    let mut perplexity = options.perplexity.then(Perplexity::default);
    model.device().install(|| {
        for chunk in corpus.chunks() {
            evaluator.run(&chunk)?;
            if options.output {
                evaluator.observe_head(chunk.len());
            }
            if let Some(perplexity) = &mut perplexity {
                score_chunk(model, &mut evaluator, corpus, &chunk, perplexity, |_, _| Ok(()))?;
            }
            // Summing chunk by chunk keeps small terms from vanishing into a large f32 total.
            for (tensors, sums, counts) in evaluator.observed() {
                for name in tensors.into_iter().map(|tensor| source.tensors()[tensor].name()) {
                    let added =
                        Entry::new(name, sums.clone(), counts.clone()).and_then(|entry| imatrix.add(name, entry));
                    added.map_err(|error| SourceError::model(source.path(), error))?;
                }
            }
            imatrix.chunk_count = imatrix.chunk_count.saturating_add(1);
            progress(imatrix, perplexity.as_ref())?;
        }
        Ok(perplexity)
    })
}
