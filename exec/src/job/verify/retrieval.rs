//! Comparing embedding models and rerankers: by the cosine of their vectors, and by how they rank documents.

use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use ggufkit_gguf::arch::Pooling;
use ggufkit_gguf::limits;

use super::report::Agreement;
use crate::embedder::{Inputs, cosine};
use crate::eval::{Estimate, check_same_vocabulary};
use crate::job::corpus::{BUILT_IN, CorpusSummary, DEFAULT_CONTEXT};
use crate::job::watch::Watch;
use crate::job::{Refusal, Stage, TextOptions};
use crate::model::Model;

/// A language model wrote these for this crate. Changing them changes every figure measured on them.
const BUILT_IN_SET: &str = include_str!("retrieval.txt");

/// Queries and documents, as the reference's tokens.
pub(super) struct RetrievalSet {
    pooling: Pooling,
    /// Single texts, or for a reranker pairs.
    inputs: Vec<Vec<u32>>,
    rankings: Vec<Ranking>,
    pub summary: CorpusSummary,
}

/// One query's candidates, as indices of inputs.
struct Ranking {
    /// A reranker has the query within each input.
    query: Option<usize>,
    candidates: Vec<usize>,
}

/// Groups of lines with empty ones between them. Each is a query, then its documents.
fn groups(text: &str) -> Vec<Vec<&str>> {
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    lines.split(|line| line.is_empty()).filter(|group| !group.is_empty()).map(<[_]>::to_vec).collect()
}

impl RetrievalSet {
    pub fn load(options: &TextOptions, reference: &Model, watch: &Watch) -> Result<Self> {
        let name = options.file.as_ref().map_or(BUILT_IN.into(), |path| path.display().to_string());
        let read = |path| watch.read_normalised(path, limits::LIST_BYTES, true);
        let text = options.file.as_deref().map_or(Ok(BUILT_IN_SET.into()), read)?;
        let mut groups = groups(&text);
        groups.truncate(options.chunks.map_or(usize::MAX, NonZeroUsize::get));

        let tokenize = Inputs::new(watch.tokenizer(reference.source())?, reference.source().metadata());
        let pooling = reference.pooling();
        let mut inputs = Vec::new();
        let mut rankings = Vec::new();
        for group in &groups {
            watch.check()?;
            let first = inputs.len();
            for (index, text) in group.iter().enumerate() {
                match pooling {
                    Pooling::Rank if index == 0 => {}
                    Pooling::Rank => inputs.push(tokenize.pair(group[0], text)?),
                    _ => inputs.push(tokenize.text(text)?),
                }
            }
            let query = (pooling != Pooling::Rank).then_some(first);
            rankings
                .push(Ranking { query, candidates: (query.map_or(first, |query| query + 1)..inputs.len()).collect() });
        }
        rankings.retain(|ranking| ranking.candidates.len() > 1);
        ensure!(!rankings.is_empty(), Refusal::NoRanking(name));

        let limit = options.context.unwrap_or(DEFAULT_CONTEXT.min(reference.description().trained_context)).max(2);
        for tokens in inputs.iter_mut().filter(|tokens| tokens.len() > limit) {
            // The last token is the one that ends every text.
            tokens.drain(limit - 1..tokens.len() - 1);
        }
        let context = inputs.iter().map(Vec::len).max().unwrap_or(1);
        let scored_tokens = inputs.iter().map(Vec::len).sum();
        reference.check_context(context)?;
        let summary = CorpusSummary {
            text: name,
            context,
            chunks: inputs.len(),
            scored_tokens,
            parse_special: false,
            conversations: None,
        };
        Ok(Self { pooling, inputs, rankings, summary })
    }

    /// Runs one model after another, so that only one is held.
    pub fn compare(&self, reference: &Model, models: &[Model], watch: &Watch) -> Result<Vec<Agreement>> {
        models.iter().try_for_each(|model| check_same_vocabulary(reference, model))?;
        let meter = watch.meter(Stage::Verifying, (self.summary.scored_tokens * (1 + models.len())) as u64);
        let run = |model: &Model| -> Result<Vec<Vec<f32>>> {
            let mut embedder = model.embedder(self.summary.context, self.pooling)?;
            let mut results = Vec::new();
            for tokens in &self.inputs {
                results.push(embedder.embed(tokens)?);
                meter.add(tokens.len() as u64);
            }
            Ok(results)
        };
        let expected = run(reference)?;
        models.iter().map(|model| Ok(self.agreement(&expected, &run(model)?))).collect()
    }

    fn agreement(&self, expected: &[Vec<f32>], found: &[Vec<f32>]) -> Agreement {
        let mut same_tops = 0;
        let mut pairs = 0;
        let mut same_orders = 0;
        let mut errors = Vec::new();
        for ranking in &self.rankings {
            let [theirs, ours] = [expected, found].map(|results| ranking.scores(results));
            same_tops += usize::from(best(&theirs) == best(&ours));
            for (a, b) in (0..ours.len()).flat_map(|a| (0..a).map(move |b| (a, b))) {
                pairs += 1;
                same_orders += usize::from((theirs[a] < theirs[b]) == (ours[a] < ours[b]));
            }
            errors.extend(theirs.iter().zip(&ours).map(|(theirs, ours)| (theirs - ours).abs()));
        }
        let cosines: Vec<_> = expected.iter().zip(found).map(|(expected, found)| cosine(expected, found)).collect();
        let has_vectors = self.pooling != Pooling::Rank;
        let mean = Estimate::of_mean(cosines.iter().copied());
        let score_error = Estimate::of_mean(errors.iter().copied());
        Agreement {
            cosine_mean: has_vectors.then_some(mean.value),
            cosine_error: has_vectors.then_some(mean.error),
            cosine_min: has_vectors.then(|| cosines.iter().copied().fold(1.0, f64::min)),
            score_difference: score_error.value,
            score_difference_error: score_error.error,
            same_best: same_tops as f64 / self.rankings.len() as f64,
            same_order: same_orders as f64 / f64::from(pairs),
        }
    }
}

impl Ranking {
    fn scores(&self, results: &[Vec<f32>]) -> Vec<f64> {
        let score = |&candidate: &usize| match self.query {
            Some(query) => cosine(&results[query], &results[candidate]),
            None => results[candidate][0].into(),
        };
        self.candidates.iter().map(score).collect()
    }
}

fn best(scores: &[f64]) -> Option<usize> {
    (0..scores.len()).max_by(|&a, &b| scores[a].total_cmp(&scores[b]))
}
