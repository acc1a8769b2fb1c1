//! All of a text's tokens, part of the way through a model.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use crate::error::Result;
use crate::program::{Batch, Value, ValueKind, needed};
use crate::runner::Runner;

/// One batch between two steps, with the values that later steps will read.
#[derive(Clone)]
pub(super) struct PausedBatch {
    pub batch: Batch,
    pub residual: Vec<f32>,
    intermediates: HashMap<Value, Vec<f32>>,
}

/// Sequences in batches, all at the same step.
#[derive(Clone)]
pub(super) struct Stream {
    pub batches: Vec<PausedBatch>,
    /// The next step, within its stage.
    pub step: usize,
}

impl PausedBatch {
    /// The floats of `value`, which a later step reads.
    pub fn floats(&self, value: Value) -> &[f32] {
        if value.kind == ValueKind::Residual { &self.residual } else { &self.intermediates[&value] }
    }

    pub fn run(&mut self, runner: &mut Runner, stage: usize, steps: Range<usize>) -> Result<()> {
        let all = &runner.program().stages[stage].steps;
        let inputs = needed(&all[steps.clone()]);
        let kept = needed(&all[steps.end..]);
        let uses = all[steps.clone()].iter().flat_map(|step| &step.uses);
        let written: HashSet<_> = uses.filter(|used| used.writes).map(|used| used.value).collect();

        for &value in &inputs {
            runner.put(value, self.floats(value), stage, steps.start)?;
        }
        runner.run_steps(Batch { stage, ..self.batch }, steps)?;

        // A value that is done with hands its memory to a new one, which spares the system's page faults.
        let finished = self.intermediates.extract_if(|value, _| !kept.contains(value));
        let mut spare: Vec<_> = finished.map(|(_, floats)| floats).collect();
        for value in written {
            if value.kind == ValueKind::Residual {
                runner.get(value, stage, &mut self.residual)?;
            } else if kept.contains(&value) {
                let fitting = spare.iter().position(|floats| floats.len() == value.len(self.batch.tokens));
                let reused = || fitting.map_or(Vec::new(), |index| spare.swap_remove(index));
                runner.get(value, stage, self.intermediates.entry(value).or_insert_with(reused))?;
            }
        }
        Ok(())
    }
}

impl Stream {
    /// `sequences` before the first layer.
    pub fn embed(runner: &mut Runner, sequences: &[Vec<u32>]) -> Result<Self> {
        let size = runner.schedule().choices.batch;
        let mut batches = Vec::new();
        for (tokens, position) in sequences.iter().flat_map(|tokens| tokens.chunks(size).zip((0..).step_by(size))) {
            let batch = Batch { tokens: tokens.len(), position, ..Batch::default() };
            runner.embed(tokens, batch)?;
            let mut residual = Vec::new();
            runner.get(runner.program().residual, 0, &mut residual)?;
            batches.push(PausedBatch { batch, residual, intermediates: HashMap::new() });
        }
        Ok(Self { batches, step: 0 })
    }

    /// Runs `stage` up to step `end`.
    pub fn advance(&mut self, runner: &mut Runner, stage: usize, end: usize) -> Result<()> {
        if self.step < end {
            self.batches.iter_mut().try_for_each(|batch| batch.run(runner, stage, self.step..end))?;
            self.step = end;
        }
        Ok(())
    }

    /// Runs the rest of `stage`.
    pub fn finish(&mut self, runner: &mut Runner, stage: usize) -> Result<()> {
        self.advance(runner, stage, runner.program().stages[stage].steps.len())?;
        self.step = 0;
        Ok(())
    }

    /// The residual stream of each batch.
    pub fn residuals(&self) -> impl Iterator<Item = &[f32]> {
        self.batches.iter().map(|batch| &batch.residual[..])
    }
}
