//! All of a text's tokens, part of the way through a model.

use std::collections::HashMap;
use std::ops::Range;

use crate::error::Result;
use crate::forward::op::Slot;
use crate::forward::{Batch, Step};
use crate::runner::Runner;

/// One batch, with the slots that later steps will read.
#[derive(Clone)]
pub(super) struct Piece {
    pub batch: Batch,
    pub slots: HashMap<Slot, Vec<f32>>,
}

/// Sequences in batches, all at the same step.
#[derive(Clone)]
pub(super) struct Stream {
    pub pieces: Vec<Piece>,
    /// The next step, within its stage.
    pub step: usize,
}

/// The slots whose present values `steps` read, each with its number of values for one token.
pub(super) fn needed(steps: &[Step]) -> HashMap<Slot, usize> {
    let mut first_uses = HashMap::new();
    for used in steps.iter().flat_map(|step| &step.uses) {
        first_uses.entry(used.slot).or_insert(used);
    }
    first_uses.into_iter().filter(|(_, used)| used.reads).map(|(slot, used)| (slot, used.len(1))).collect()
}

impl Piece {
    /// The values of `slot` for each token, or for each route.
    pub fn vectors(&self, slot: Slot, width: usize) -> std::slice::ChunksExact<'_, f32> {
        self.slots[&slot].chunks_exact(width)
    }

    pub fn run(&mut self, runner: &mut Runner, stage: usize, steps: Range<usize>) -> Result<()> {
        let all = &runner.program().stages[stage].steps;
        let (now, later) = (needed(&all[steps.clone()]), needed(&all[steps.end..]));
        let is_kept = |slot: &Slot| *slot == Slot::Hidden || later.contains_key(slot);
        let written = all[steps.clone()].iter().flat_map(|step| &step.uses).filter(|used| used.writes);
        let mut fetched: Vec<_> = written.map(|used| used.slot).filter(is_kept).collect();
        fetched.sort_by_key(|&slot| slot as usize);
        fetched.dedup();

        now.keys().try_for_each(|slot| runner.put(*slot, &self.slots[slot], stage, steps.start))?;
        runner.run_steps(Batch { stage, ..self.batch }, steps)?;
        // A slot that is done with hands its memory to a new one, which spares the system's page faults.
        let mut spare: Vec<_> = self.slots.extract_if(|slot, _| !is_kept(slot)).map(|(_, values)| values).collect();
        for slot in fetched {
            let len = later.get(&slot).map(|width| width * self.batch.tokens);
            let fitting = spare.iter().position(|values| Some(values.len()) == len);
            runner.get(
                slot,
                self.slots.entry(slot).or_insert_with(|| fitting.map_or(Vec::new(), |at| spare.swap_remove(at))),
            )?;
        }
        Ok(())
    }
}

impl Stream {
    /// `sequences` before the first layer.
    pub fn embed(runner: &mut Runner, sequences: &[Vec<u32>]) -> Result<Self> {
        let (size, mut pieces) = (runner.schedule().settings.batch, Vec::new());
        for (tokens, position) in sequences.iter().flat_map(|tokens| tokens.chunks(size).zip((0..).step_by(size))) {
            let batch = Batch { tokens: tokens.len(), position, ..Batch::default() };
            runner.embed(tokens, batch)?;
            let mut hidden = Vec::new();
            runner.get(Slot::Hidden, &mut hidden)?;
            pieces.push(Piece { batch, slots: [(Slot::Hidden, hidden)].into() });
        }
        Ok(Self { pieces, step: 0 })
    }

    /// Runs `stage` up to step `end`.
    pub fn advance(&mut self, runner: &mut Runner, stage: usize, end: usize) -> Result<()> {
        if self.step < end {
            self.pieces.iter_mut().try_for_each(|piece| piece.run(runner, stage, self.step..end))?;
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

    pub fn hidden(&self) -> impl Iterator<Item = &[f32]> {
        self.pieces.iter().map(|piece| &piece.slots[&Slot::Hidden][..])
    }
}
