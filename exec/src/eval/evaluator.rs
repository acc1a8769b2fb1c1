//! Running the chunks of a corpus.

use std::ops::Range;

use super::{Chunks, Corpus};
use crate::backend::Observation;
use crate::error::Result;
use crate::fit::MemoryPlan;
use crate::model::Model;
use crate::program::Batch;
use crate::runner::{Observed, Runner};
use crate::schedule::Request;

/// Takes a group of chunks through one layer before any enters the next. So a single layer's cache
/// serves the whole model, and a model that does not fit is read once for the group.
pub(super) struct Evaluator<'c, 'a> {
    corpus: &'c dyn Chunks,
    runner: Runner<'a>,
    /// The chunks whose last hidden states are held, and what the taps saw of each.
    group: Range<usize>,
    observed: Vec<Vec<Observed>>,
    chunk: usize,
}

/// The memory that scoring `corpus` is planned to take, and the most bytes that are then held on the
/// host and on each GPU, counted from the allocations while the first chunk runs.
pub fn scoring_memory(model: &Model, corpus: &Corpus) -> Result<(MemoryPlan, Vec<u64>)> {
    let mut evaluator = Evaluator::one(model, corpus, &corpus.request(model))?;
    let before = evaluator.runner.allocated();
    model.device().install(|| {
        evaluator.enter(0)?;
        evaluator.slices().try_for_each(|slice| evaluator.score(slice, None).map(drop))
    })?;
    let most = before.into_iter().zip(evaluator.runner.allocated()).map(|(before, after)| before.max(after));
    Ok((evaluator.runner.schedule().plan.clone(), most.collect()))
}

impl<'c, 'a> Evaluator<'c, 'a> {
    /// One for each of `models`, which share the memory and cut chunks into the same slices.
    pub fn open(models: &[&Model<'a>], corpus: &'c dyn Chunks, request: &Request) -> Result<Vec<Self>> {
        if !request.taps.layers {
            models.iter().try_for_each(|model| model.check_predicts())?;
        }
        let evaluator = |runner| Self { corpus, runner, group: 0..0, observed: Vec::new(), chunk: 0 };
        Ok(Runner::open(models, request)?.into_iter().map(evaluator).collect())
    }

    pub fn one(model: &Model<'a>, corpus: &'c dyn Chunks, request: &Request) -> Result<Self> {
        Ok(Self::open(&[model], corpus, request)?.remove(0))
    }

    /// Makes `chunk` the one that is scored, running it and those after it if need be.
    pub fn enter(&mut self, chunk: usize) -> Result<()> {
        self.chunk = chunk;
        if self.group.contains(&chunk) {
            return Ok(());
        }
        let schedule = self.runner.schedule();
        let head = schedule.program.head();
        let size = schedule.choices.batch;
        let lanes = schedule.lanes_per_chunk();
        let group = chunk..self.corpus.chunk_count().min(chunk + schedule.choices.chunks);
        let corpus = self.corpus;
        let batches = (0..group.len() * lanes).filter_map(|lane| {
            let position = lane % lanes * size;
            let tokens = size.min(corpus.targets(chunk + lane / lanes).len().saturating_sub(position));
            (tokens > 0).then_some(Batch { lane, position, tokens, ..Batch::default() })
        });
        for batch in batches.clone() {
            let tokens = self.corpus.input(chunk + batch.lane / lanes, batch.position..batch.position + batch.tokens);
            self.runner.embed(&tokens, batch)?;
        }
        self.observed = group.clone().map(|_| Vec::new()).collect();
        for stage in 0..head {
            for batch in batches.clone() {
                let first_scored = corpus.scored(chunk + batch.lane / lanes).iter().map(|scored| scored.start).min();
                let wanted = first_scored.unwrap_or(0).saturating_sub(batch.position);
                self.runner.run_for(Batch { stage, ..batch }, wanted, &mut self.observed[batch.lane / lanes])?;
            }
        }
        self.group = group;
        Ok(())
    }

    /// Takes what the taps saw of the chunk.
    pub fn observed(&mut self) -> Vec<Observed> {
        std::mem::take(&mut self.observed[self.chunk - self.group.start])
    }

    /// The scored positions, in slices that lie within a batch and whose logits fit the plan.
    pub fn slices(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let settings = &self.runner.schedule().choices;
        let rows = settings.logit_rows;
        let batch = settings.batch;
        self.corpus.scored(self.chunk).into_iter().flat_map(move |positions| {
            let mut start = positions.start;
            std::iter::from_fn(move || {
                let end = (start + rows).min((start + 1).next_multiple_of(batch)).min(positions.end);
                (start < end).then(|| std::mem::replace(&mut start, end)..end)
            })
        })
    }

    /// The tokens that the positions of `slice` predict.
    pub fn next(&self, slice: &Range<usize>) -> &'c [u32] {
        &self.corpus.targets(self.chunk)[slice.start + 1..=slice.end]
    }

    fn run_head(&mut self, slice: &Range<usize>) -> Result<()> {
        let schedule = self.runner.schedule();
        let stage = schedule.program.head();
        let size = schedule.choices.batch;
        let lane = (self.chunk - self.group.start) * schedule.lanes_per_chunk() + slice.start / size;
        let batch = Batch {
            stage,
            lane,
            first: slice.start % size,
            tokens: slice.len(),
            position: slice.start,
            ..Batch::default()
        };
        self.runner.run(batch, &mut Vec::new())
    }

    /// The logits of `slice`, on the host.
    pub fn logits(&mut self, slice: Range<usize>) -> Result<&[f32]> {
        self.run_head(&slice)?;
        self.runner.logits()
    }

    /// Makes the logits of `slice`, for others to be scored against.
    pub fn lead(&mut self, slice: &Range<usize>) -> Result<()> {
        self.run_head(slice)?;
        self.runner.wait()
    }

    /// Scores `slice`, beside a `reference` that has just led it.
    pub fn score(&mut self, slice: Range<usize>, reference: Option<&mut Evaluator>) -> Result<Vec<Observation>> {
        self.run_head(&slice)?;
        self.runner.score(self.next(&slice), reference.map(|reference| &mut reference.runner))
    }

    /// Reports any fault that a GPU has not told of yet.
    pub fn finish(mut self) -> Result<()> {
        self.runner.wait()
    }
}
