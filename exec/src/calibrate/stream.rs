//! All of a text's tokens, part of the way through a model.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use crate::backend::shelf::{Held, Shelf};
use crate::error::Result;
use crate::program::{Batch, Value, ValueKind, needed};
use crate::runner::Runner;

/// One batch between two steps, with the values that later steps will read.
#[derive(Clone)]
pub(super) struct PausedBatch {
    pub batch: Batch,
    pub residual: Held,
    intermediates: HashMap<Value, Held>,
}

/// Sequences in batches, all at the same step. Clones share their floats.
#[derive(Clone)]
pub(super) struct Stream {
    pub shelf: Shelf,
    pub batches: Vec<PausedBatch>,
    /// The next step, within its stage.
    pub step: usize,
}

impl PausedBatch {
    /// The floats of `value`, which a later step reads.
    pub fn floats(&self, value: Value) -> &Held {
        if value.kind == ValueKind::Residual { &self.residual } else { &self.intermediates[&value] }
    }

    pub fn run(&mut self, runner: &mut Runner, shelf: &Shelf, stage: usize, steps: Range<usize>) -> Result<()> {
        let all = &runner.program().stages[stage].steps;
        let inputs = needed(&all[steps.clone()]);
        let kept = needed(&all[steps.end..]);
        let uses = all[steps.clone()].iter().flat_map(|step| &step.uses);
        let written: HashSet<_> = uses.filter(|used| used.writes).map(|used| used.value).collect();

        for &value in &inputs {
            runner.put(value, self.floats(value), stage, steps.start)?;
        }
        runner.run_steps(Batch { stage, ..self.batch }, steps)?;

        self.intermediates.retain(|value, _| kept.contains(value));
        for value in written {
            if value.kind == ValueKind::Residual {
                self.residual = runner.keep(value, stage, shelf)?;
            } else if kept.contains(&value) {
                self.intermediates.insert(value, runner.keep(value, stage, shelf)?);
            }
        }
        Ok(())
    }
}

impl Stream {
    /// `sequences` before the first layer.
    pub fn embed(runner: &mut Runner, shelf: &Shelf, sequences: &[Vec<u32>]) -> Result<Self> {
        let size = runner.schedule().choices.batch;
        let mut batches = Vec::new();
        for (tokens, position) in sequences.iter().flat_map(|tokens| tokens.chunks(size).zip((0..).step_by(size))) {
            let batch = Batch { tokens: tokens.len(), position, ..Batch::default() };
            runner.embed(tokens, batch)?;
            let residual = runner.keep(runner.program().residual, 0, shelf)?;
            batches.push(PausedBatch { batch, residual, intermediates: HashMap::new() });
        }
        Ok(Self { shelf: shelf.clone(), batches, step: 0 })
    }

    /// Runs `stage` up to step `end`.
    pub fn advance(&mut self, runner: &mut Runner, stage: usize, end: usize) -> Result<()> {
        if self.step < end {
            self.batches.iter_mut().try_for_each(|batch| batch.run(runner, &self.shelf, stage, self.step..end))?;
            self.step = end;
        }
        runner.wait()
    }

    /// Runs the rest of `stage`.
    pub fn finish(&mut self, runner: &mut Runner, stage: usize) -> Result<()> {
        self.advance(runner, stage, runner.program().stages[stage].steps.len())?;
        self.step = 0;
        Ok(())
    }

    /// The residual stream of each batch.
    pub fn residuals(&self) -> impl Iterator<Item = &Held> {
        self.batches.iter().map(|batch| &batch.residual)
    }
}
