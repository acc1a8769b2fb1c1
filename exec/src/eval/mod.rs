//! Perplexity and KL divergence, by llama-perplexity's procedure.
//!
//! The text is cut into separate chunks, and the second half of each is scored, so that every
//! scored token has context. Logits are made and used in slices, and never held whole.

mod collect;
mod corpus;
mod distribution;
mod logits_file;
mod statistics;

use std::ops::Range;

use ggufkit_gguf::keys;
use rayon::prelude::*;

pub use self::collect::{CollectOptions, collect};
pub use self::corpus::Corpus;
use self::distribution::Distribution;
pub use self::logits_file::LogitsFile;
use self::statistics::Observation;
pub use self::statistics::{Comparison, Estimate, Perplexity};
use crate::error::{Error, Result};
use crate::model::{DEFAULT_BATCH, Evaluator, Model};

/// Logits that one model holds at once: 64 MiB.
const LOGITS_IN_SLICE: usize = 1 << 24;

/// Cuts `positions` into slices that lie within a batch and have a bounded number of logits.
fn slices(positions: Range<usize>, vocabulary: usize) -> impl Iterator<Item = Range<usize>> {
    let (step, mut start) = ((LOGITS_IN_SLICE / vocabulary).max(1), positions.start);
    std::iter::from_fn(move || {
        let end = (start + step).min((start + 1).next_multiple_of(DEFAULT_BATCH)).min(positions.end);
        (start < end).then(|| std::mem::replace(&mut start, end)..end)
    })
}

/// The perplexity of `model` on `corpus`. `progress` sees the running result after each chunk.
pub fn perplexity(model: &Model, corpus: &Corpus, progress: impl FnMut(&Perplexity) + Send) -> Result<Perplexity> {
    score(model, corpus, progress, |_, _| Ok(()))
}

/// As [`perplexity`]. `tap` sees each slice of logits, in order, with the tokens that they predict.
fn score(
    model: &Model,
    corpus: &Corpus,
    mut progress: impl FnMut(&Perplexity) + Send,
    mut tap: impl FnMut(&[f32], &[u32]) -> Result<()> + Send,
) -> Result<Perplexity> {
    let mut evaluator = model.evaluator(corpus.context())?;
    let mut result = Perplexity::default();
    model.device().install(|| {
        for chunk in corpus.chunks() {
            evaluator.run(&chunk)?;
            score_chunk(model, &mut evaluator, corpus, &chunk, &mut result, &mut tap)?;
            progress(&result);
        }
        Ok(result)
    })
}

/// Adds to `result` the losses of `chunk`, which `evaluator` has just run.
fn score_chunk(
    model: &Model,
    evaluator: &mut Evaluator,
    corpus: &Corpus,
    chunk: &[u32],
    result: &mut Perplexity,
    mut tap: impl FnMut(&[f32], &[u32]) -> Result<()>,
) -> Result<()> {
    let (isa, vocabulary) = (model.device().isa, model.hyperparameters().vocabulary);
    for slice in slices(corpus.scored(), vocabulary) {
        let (logits, next) = (evaluator.logits(slice.clone())?, &chunk[slice.start + 1..=slice.end]);
        tap(logits, next)?;
        let rows = logits.par_chunks(vocabulary).zip(next);
        let losses: Vec<_> = rows.map(|(logits, &next)| Distribution::new(isa, logits).loss(next)).collect();
        losses.into_iter().for_each(|loss| result.add(loss));
    }
    Ok(())
}

/// Compares each of `models` with `reference`, which runs only once. `progress` sees the running
/// results after each chunk.
pub fn compare(
    reference: &Model,
    models: &[Model],
    corpus: &Corpus,
    mut progress: impl FnMut(&[Comparison]) + Send,
) -> Result<Vec<Comparison>> {
    models.iter().try_for_each(|model| check_same_vocabulary(reference, model))?;
    let (isa, vocabulary) = (reference.device().isa, reference.hyperparameters().vocabulary);
    let mut baseline = reference.evaluator(corpus.context())?;
    let mut evaluators = models.iter().map(|model| model.evaluator(corpus.context())).collect::<Result<Vec<_>>>()?;
    let mut results = vec![Comparison::default(); models.len()];
    reference.device().install(|| {
        for chunk in corpus.chunks() {
            baseline.run(&chunk)?;
            evaluators.iter_mut().try_for_each(|evaluator| evaluator.run(&chunk))?;
            for slice in slices(corpus.scored(), vocabulary) {
                let rows = baseline.logits(slice.clone())?.par_chunks(vocabulary);
                let expected: Vec<_> = rows.map(|logits| Distribution::new(isa, logits)).collect();
                for (evaluator, result) in evaluators.iter_mut().zip(&mut results) {
                    let rows = evaluator.logits(slice.clone())?.par_chunks(vocabulary);
                    let rows = rows.zip(&expected).zip(&chunk[slice.start + 1..]);
                    let observe = |((logits, expected), &next): ((_, &Distribution), &u32)| {
                        let found = Distribution::new(isa, logits);
                        Observation {
                            loss: found.loss(next),
                            reference_loss: expected.loss(next),
                            divergence: expected.divergence(isa, &found),
                            same_top: expected.top == found.top,
                        }
                    };
                    result.observations.par_extend(rows.map(observe));
                }
            }
            progress(&results);
        }
        Ok(results)
    })
}

/// Logits can be compared only if equal ids mean equal tokens. Padding is exempt, since converters
/// name it as they please.
fn check_same_vocabulary(reference: &Model, model: &Model) -> Result<()> {
    fn tokens<'a>(model: &Model<'a>) -> Vec<&'a [u8]> {
        model.source().metadata().required(keys::TOKENS).unwrap_or_default()
    }
    let (expected, found) = (reference.hyperparameters().vocabulary, model.hyperparameters().vocabulary);
    let differs = |(a, b): (&&[u8], &&[u8])| a != b && !a.starts_with(b"[PAD") && !b.starts_with(b"[PAD");
    let (theirs, ours) = (tokens(reference), tokens(model));
    let difference = if expected != found {
        format!("its vocabulary has {found} tokens, and the reference's has {expected}")
    } else if let Some(id) = ours.iter().zip(&theirs).position(differs) {
        let (ours, theirs) = (String::from_utf8_lossy(ours[id]), String::from_utf8_lossy(theirs[id]));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_cover_a_huge_vocabulary_in_bounded_memory() {
        let all: Vec<_> = slices(5000..9999, 262_144).collect();
        assert!(all.iter().cloned().flatten().eq(5000..9999));
        for slice in all {
            assert!(slice.len() * 262_144 * 4 <= 64 << 20);
            assert_eq!(slice.start / DEFAULT_BATCH, (slice.end - 1) / DEFAULT_BATCH);
        }
    }
}
