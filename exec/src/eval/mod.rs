//! Perplexity and KL divergence, by llama-perplexity's procedure.
//!
//! The text is cut into separate chunks, and the second half of each is scored, so that every
//! scored token has context. Logits are made and used in slices, and never held whole.

mod chunks;
mod collect;
mod corpus;
mod evaluator;
mod logits_file;
mod statistics;

use ggufkit_gguf::keys;

pub(crate) use self::chunks::{Chunks, Sequence};
pub(crate) use self::collect::add_sums;
pub use self::collect::{CollectOptions, collect};
pub use self::corpus::Corpus;
use self::evaluator::Evaluator;
pub use self::evaluator::scoring_memory;
pub use self::logits_file::LogitsFile;
pub use self::statistics::{Comparison, Estimate, Perplexity};
use crate::error::{Error, Result};
use crate::model::Model;

/// The perplexity of `model` on `corpus`. `progress` sees the running result after each chunk.
pub fn perplexity(model: &Model, corpus: &Corpus, mut progress: impl FnMut(&Perplexity) + Send) -> Result<Perplexity> {
    let mut evaluator = Evaluator::one(model, corpus, &corpus.request(model))?;
    let mut result = Perplexity::default();
    model.device().install(|| {
        for chunk in 0..corpus.chunk_count() {
            evaluator.enter(chunk)?;
            add_losses(&mut evaluator, &mut result)?;
            progress(&result);
        }
        Ok(result)
    })
}

/// Adds to `result` the losses of the chunk that `evaluator` has entered.
fn add_losses(evaluator: &mut Evaluator, result: &mut Perplexity) -> Result<()> {
    for slice in evaluator.slices() {
        evaluator.score(slice, None)?.into_iter().for_each(|scored| result.add(scored.loss));
    }
    Ok(())
}

/// The log-probability of each scored token of each chunk. `progress` is told of each chunk that is done.
pub(crate) fn log_probabilities(
    model: &Model,
    chunks: &dyn Chunks,
    mut progress: impl FnMut(usize) + Send,
) -> Result<Vec<Vec<f64>>> {
    let mut evaluator = Evaluator::one(model, chunks, &chunks.request(model))?;
    let of_chunk = |chunk| {
        evaluator.enter(chunk)?;
        let mut found = Vec::new();
        for slice in evaluator.slices() {
            found.extend(evaluator.score(slice, None)?.iter().map(|scored| -scored.loss));
        }
        progress(chunk);
        Ok(found)
    };
    model.device().install(|| (0..chunks.chunk_count()).map(of_chunk).collect())
}

/// Compares each of `models` with `reference`, which runs only once. `progress` sees the running
/// results after each chunk.
pub fn compare(
    reference: &Model,
    models: &[Model],
    corpus: &Corpus,
    progress: impl FnMut(&[Comparison]) + Send,
) -> Result<Vec<Comparison>> {
    compare_on(reference, models, corpus, progress)
}

/// As [`compare`], on any chunks.
pub(crate) fn compare_on(
    reference: &Model,
    models: &[Model],
    corpus: &dyn Chunks,
    mut progress: impl FnMut(&[Comparison]) + Send,
) -> Result<Vec<Comparison>> {
    models.iter().try_for_each(|model| check_same_vocabulary(reference, model))?;
    let all: Vec<_> = std::iter::once(reference).chain(models).collect();
    let mut evaluators = Evaluator::open(&all, corpus, &corpus.request(reference))?;
    let mut baseline = evaluators.remove(0);
    let mut results = vec![Comparison::default(); models.len()];
    reference.device().install(|| {
        for chunk in 0..corpus.chunk_count() {
            baseline.enter(chunk)?;
            evaluators.iter_mut().try_for_each(|evaluator| evaluator.enter(chunk))?;
            for slice in baseline.slices() {
                baseline.lead(&slice)?;
                for (evaluator, result) in evaluators.iter_mut().zip(&mut results) {
                    result.observations.extend(evaluator.score(slice.clone(), Some(&mut baseline))?);
                }
            }
            progress(&results);
        }
        Ok(results)
    })
}

/// Logits can be compared only if equal ids mean equal tokens. Padding is exempt, since converters
/// name it as they please.
pub(crate) fn check_same_vocabulary(reference: &Model, model: &Model) -> Result<()> {
    fn tokens<'a>(model: &Model<'a>) -> Vec<&'a [u8]> {
        model.source().metadata().required(keys::TOKENS).unwrap_or_default()
    }
    let expected = reference.description().vocabulary;
    let found = model.description().vocabulary;
    let differs = |(a, b): (&&[u8], &&[u8])| a != b && !a.starts_with(b"[PAD") && !b.starts_with(b"[PAD");
    let theirs = tokens(reference);
    let ours = tokens(model);
    let difference = if expected != found {
        format!("its vocabulary has {found} tokens, and the reference's has {expected}")
    } else if let Some(id) = ours.iter().zip(&theirs).position(differs) {
        let ours = String::from_utf8_lossy(ours[id]);
        let theirs = String::from_utf8_lossy(theirs[id]);
        format!("token {id} of its vocabulary is {ours:?}, and the reference's is {theirs:?}")
    } else {
        return Ok(());
    };
    Err(Error::Vocabulary {
        path: model.source().path().into(),
        reference: reference.source().path().into(),
        difference,
    })
}
