//! Comparing predictions on a text or on conversations: overall, by category and by position.

#![allow(missing_docs, reason = "the fields of a report are those of its JSON, which the manual describes")]

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;

use super::VerifyOptions;
use super::chats::ChatSet;
use crate::eval::{Chunks, Comparison, Corpus, Sequence, compare_on};
use crate::job::Stage;
use crate::job::corpus::CorpusSummary;
use crate::job::watch::Watch;
use crate::model::Model;

/// Divergence is given by position in any longer context.
const SHORT_CONTEXT: usize = 1024;
/// The first range of positions. Each later one is as long as all before it.
const FIRST_RANGE: usize = 256;

/// The figures of some of the scored tokens.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct PartFigures {
    pub tokens: usize,
    pub kld_mean: f64,
    pub kld_error: f64,
    pub kld_p99: f64,
    /// From 0 to 1.
    pub same_top: f64,
    pub ppl_ratio: f64,
}

/// The assistant's tokens in one category of conversations.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Category {
    pub category: String,
    #[serde(flatten)]
    pub figures: PartFigures,
}

/// The tokens from position `first` to `last` of their sequences.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Positions {
    pub first: usize,
    pub last: usize,
    #[serde(flatten)]
    pub figures: PartFigures,
}

/// One model beside the reference.
pub(super) struct Breakdown {
    pub overall: Comparison,
    pub categories: Vec<Category>,
    pub positions: Vec<Positions>,
}

/// What models are compared on.
pub(super) struct ScoredSet {
    sequences: Vec<Sequence>,
    /// That of each sequence, if they are conversations.
    categories: Vec<String>,
    /// Earlier tokens are scored only for the figures by position.
    first_counted: usize,
}

impl ScoredSet {
    pub fn load(options: &VerifyOptions, reference: &Model, watch: &Watch) -> Result<(Self, CorpusSummary)> {
        let (set, summary) = if let Some(chats) = &options.chats {
            let ChatSet { sequences, categories, summary } = chats.load(&options.text, reference, watch)?;
            (Self { sequences, categories, first_counted: 0 }, summary)
        } else {
            let (corpus, summary) = options.text.load(reference, 0, watch)?;
            (Self::of_text(&corpus), summary)
        };
        reference.check_context(summary.context)?;
        Ok((set, summary))
    }

    /// The second half of each chunk counts, as in llama-perplexity.
    fn of_text(corpus: &Corpus) -> Self {
        let context = corpus.context();
        let first_counted = corpus.scored().start + 1;
        let early = (context > SHORT_CONTEXT).then_some(1..first_counted);
        let predicted: Vec<_> = early.into_iter().chain(std::iter::once(first_counted..context)).collect();
        let sequence = |chunk| Sequence { tokens: corpus.input(chunk, 0..context), predicted: predicted.clone() };
        Self { sequences: (0..corpus.chunk_count()).map(sequence).collect(), categories: Vec::new(), first_counted }
    }

    /// Compares each of `models` with `reference`, which runs only once.
    pub fn compare(&self, reference: &Model, models: &[Model], watch: &Watch) -> Result<Vec<Breakdown>> {
        let mut lengths = self.sequences.iter().map(|sequence| sequence.tokens.len() as u64);
        let meter = watch.meter(Stage::Verifying, lengths.clone().sum());
        let results = compare_on(reference, models, &self.sequences, |_| meter.add(lengths.next().unwrap_or(0)))?;
        Ok(results.iter().map(|all| self.break_down(all)).collect())
    }

    fn break_down(&self, all: &Comparison) -> Breakdown {
        let category = |name: &String| {
            let figures = PartFigures::of(&self.part(all, |sequence, _| self.categories[sequence] == *name));
            Category { category: name.clone(), figures }
        };
        let context = self.sequences.context();
        let starts = std::iter::successors(Some(0), |&start| Some(FIRST_RANGE.max(2 * start)));
        let starts = starts.take_while(|&start| start < context && context > SHORT_CONTEXT);
        let positions = starts.map(|first| {
            let last = FIRST_RANGE.max(2 * first).min(context) - 1;
            let figures = PartFigures::of(&self.part(all, |_, place| (first..=last).contains(&place)));
            Positions { first, last, figures }
        });
        Breakdown {
            overall: self.part(all, |_, place| place >= self.first_counted),
            categories: BTreeSet::from_iter(&self.categories).into_iter().map(category).collect(),
            positions: positions.filter(|range| range.figures.tokens > 0).collect(),
        }
    }

    /// The results of the tokens that `keeps` takes, given the index of their sequence and their place in it.
    fn part(&self, all: &Comparison, keeps: impl Fn(usize, usize) -> bool + Copy) -> Comparison {
        let sequences = self.sequences.iter().enumerate();
        all.only(sequences.flat_map(|(index, sequence)| sequence.places().map(move |place| keeps(index, place))))
    }
}

impl PartFigures {
    fn of(result: &Comparison) -> Self {
        let kld = result.divergence();
        let [kld_p99] = result.divergence_percentiles([0.99]);
        Self {
            tokens: result.tokens(),
            kld_mean: kld.value,
            kld_error: kld.error,
            kld_p99,
            same_top: result.same_top().value,
            ppl_ratio: result.perplexity_ratio().value,
        }
    }
}
