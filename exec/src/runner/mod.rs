//! Carrying out a schedule: running steps, and moving slots to the device that needs them.

mod faults;
mod loading;
mod paused;

use std::ops::Range;
use std::sync::Arc;

use ggufkit_gguf::TensorSource;
use ggufkit_quant::Isa;
use rayon::prelude::*;

use crate::backend::{Backend, Fault, FaultKind, buffer_of};
use crate::cpu::{self, Cpu};
use crate::error::{Error, Result};
use crate::eval::{Observation, score_on_host};
use crate::forward::op::{Op, Slot, Squares};
use crate::forward::tensors::{Matrix, codec};
use crate::forward::{Batch, Step};
use crate::gpu::GpuBackend;
use crate::plan::Location;
use crate::schedule::Schedule;

pub(crate) struct Runner<'a> {
    source: &'a dyn TensorSource,
    isa: Isa,
    schedule: Arc<Schedule>,
    host: Cpu<'a>,
    /// Absent where a GPU has no steps.
    gpus: Vec<Option<GpuBackend>>,
    /// Whether the host has steps, and so a buffer for every lane.
    host_has_lanes: bool,
    /// For each buffer, how many values it has and the devices that hold them.
    contents: Vec<(usize, Vec<Location>)>,
    /// The stage that streaming devices hold, and which of its steps.
    loaded: Option<(usize, Range<usize>)>,
}

/// What one tap has seen: for each expert, the summed squares of each column and the tokens.
pub(crate) struct Observed {
    step: usize,
    pub tensors: Vec<usize>,
    pub sums: Vec<f32>,
    pub counts: Vec<u64>,
}

impl<'a> Runner<'a> {
    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// The bytes held on the host, then on each GPU.
    pub fn allocated(&self) -> Vec<u64> {
        let gpus = self.gpus.iter().map(|gpu| gpu.as_ref().map_or(0, Backend::allocated));
        std::iter::once(self.host.allocated()).chain(gpus).collect()
    }

    fn gpu(&mut self, index: usize) -> &mut GpuBackend {
        self.gpus[index].as_mut().expect("a device with steps has a backend")
    }

    fn backend(&mut self, location: Location) -> &mut dyn Backend<'a> {
        match location {
            Location::Host => &mut self.host,
            Location::Gpu(index) => self.gpu(index),
        }
    }

    pub fn check_tokens(&self, tokens: &[u32]) -> Result<()> {
        let vocabulary = self.schedule.program.embedding.rows;
        match tokens.iter().find(|&&token| token as usize >= vocabulary) {
            Some(&token) => Err(Error::Token { path: self.source.path().into(), token, vocabulary }),
            None => Ok(()),
        }
    }

    /// Sets the first hidden states of a lane. Rows are read one by one, so no table is ever held.
    pub fn embed(&mut self, tokens: &[u32], Batch { lane, position, .. }: Batch) -> Result<()> {
        self.check_tokens(tokens)?;
        let (schedule, source, isa) = (self.schedule.clone(), self.source, self.isa);
        let (program, host_lane) = (&schedule.program, self.host_lane(lane));
        let width = program.embedding.columns;
        let hidden = &mut self.host.slot_mut(Slot::Hidden, host_lane)[..tokens.len() * width];
        let rows = hidden.par_chunks_mut(width).zip(tokens).enumerate().with_min_len(16);
        rows.try_for_each_init(<(Vec<u8>, Vec<f32>)>::default, |(bytes, learned), (index, (out, &token))| {
            let mut decode = |table: &Matrix, row, out: &mut [f32]| {
                bytes.resize(table.row_bytes(), 0);
                table.read(source, 0, row, bytes)?;
                codec(table.ty).decode(isa, bytes, out);
                Ok::<_, Error>(())
            };
            decode(&program.embedding, token as usize, out)?;
            out.iter_mut().for_each(|value| *value *= program.embedding_scale);
            if let Some(table) = &program.positions {
                learned.resize(width, 0.0);
                decode(table, position + index, learned)?;
                out.iter_mut().zip(learned).for_each(|(value, learned)| *value += *learned);
            }
            Ok::<_, Error>(())
        })?;
        if !cpu::is_finite(isa, hidden) {
            return Err(self.explain_embedding());
        }
        self.contents[buffer_of(Slot::Hidden, lane)] = (hidden.len(), vec![Location::Host]);
        self.bring(Slot::Hidden, lane, program.stages[0].steps[0].location)
    }

    fn host_lane(&self, lane: usize) -> usize {
        if self.host_has_lanes { lane } else { 0 }
    }

    /// Makes `to` hold the latest values of a slot.
    fn bring(&mut self, slot: Slot, lane: usize, to: Location) -> Result<()> {
        let (buffer, host_lane) = (buffer_of(slot, lane), self.host_lane(lane));
        let (len, holders) = &self.contents[buffer];
        if holders.contains(&to) {
            return Ok(());
        }
        let len = *len;
        if let (false, Location::Gpu(from)) = (holders.contains(&Location::Host), holders[0]) {
            let gpu = self.gpus[from].as_mut().expect("it holds the slot");
            gpu.read(buffer, &mut self.host.slot_mut(slot, host_lane)[..len])?;
            self.check_fault(from)?;
        }
        let holders = &mut self.contents[buffer].1;
        holders.push(to);
        if let Location::Gpu(index) = to {
            // Without lanes of its own, the host's copy is about to be overwritten by the next lane.
            holders.retain(|&holder| holder != Location::Host || self.host_has_lanes);
            let gpu = self.gpus[index].as_mut().expect("a device with steps has a backend");
            gpu.write(buffer, &self.host.slot(slot, host_lane)[..len])?;
        }
        Ok(())
    }

    fn check_fault(&mut self, gpu: usize) -> Result<()> {
        self.gpu(gpu).take_fault().map_or(Ok(()), |fault| Err(self.explain(fault)))
    }

    /// Takes `batch` through its stage, and adds what any taps see to `observed`.
    pub fn run(&mut self, batch: Batch, observed: &mut Vec<Observed>) -> Result<()> {
        let schedule = self.schedule.clone();
        let steps = &schedule.program.stages[batch.stage].steps;
        if !steps.is_empty() {
            self.load(batch.stage)?;
        }
        for step in steps {
            self.run_step(step, batch)?;
            if let Op::Squares(op) = &step.op {
                self.observe(step, op, batch.tokens, observed)?;
            }
        }
        Ok(())
    }

    fn run_step(&mut self, step: &Step, batch: Batch) -> Result<()> {
        for used in step.uses.iter().filter(|used| used.reads) {
            self.bring(used.slot, batch.lane, step.location)?;
        }
        self.backend(step.location).run(step, &batch)?;
        if self.host.take_cache_overflow() {
            return Err(self.explain(Fault { stage: batch.stage, kind: FaultKind::BeyondHalf }));
        }
        for used in step.uses.iter().filter(|used| used.writes) {
            let (len, holders) = &mut self.contents[buffer_of(used.slot, batch.lane)];
            *len = used.len(batch.tokens);
            holders.clear();
            holders.push(step.location);
            // A GPU watches for itself. On the host, whatever goes wrong in a stage reaches these slots.
            let is_watched =
                step.location == Location::Host && matches!(used.slot, Slot::Hidden | Slot::Logits | Slot::Sums);
            if is_watched && !cpu::is_finite(self.isa, &self.host.slot(used.slot, batch.lane)[..*len]) {
                return Err(self.explain(Fault { stage: batch.stage, kind: FaultKind::NotFinite }));
            }
        }
        Ok(())
    }

    /// Takes one embedded token through every stage, if a single GPU holds them all, and tells if it did.
    pub fn run_token(&mut self, position: usize) -> Result<bool> {
        let schedule = self.schedule.clone();
        let home = schedule.program.stages[0].steps[0].location;
        let (Location::Gpu(index), true) = (home, schedule.program.steps().all(|(step, _)| step.location == home))
        else {
            return Ok(false);
        };
        self.gpu(index).run_token(&schedule.program, position)?;
        self.contents[Slot::Logits as usize] = (schedule.program.embedding.rows, vec![home]);
        Ok(true)
    }

    fn observe(&mut self, step: &Step, op: &Squares, tokens: usize, observed: &mut Vec<Observed>) -> Result<()> {
        let index = observed.binary_search_by_key(&step.id, |seen| seen.step).unwrap_or_else(|index| {
            let (sums, counts) = (vec![0.0; op.experts * op.columns], vec![0; op.experts]);
            observed.insert(index, Observed { step: step.id, tensors: op.tensors.clone(), sums, counts });
            index
        });
        let seen = &mut observed[index];
        self.bring(Slot::Sums, 0, Location::Host)?;
        seen.sums.iter_mut().zip(self.host.slot(Slot::Sums, 0)).for_each(|(total, sum)| *total += sum);
        let Some(routing) = op.routing else {
            seen.counts[0] += tokens as u64;
            return Ok(());
        };
        self.bring(Slot::Routes, 0, Location::Host)?;
        let routes = &self.host.slot(Slot::Routes, 0)[..2 * tokens * routing.used];
        seen.counts
            .iter_mut()
            .enumerate()
            .for_each(|(expert, count)| *count += cpu::routes_to(routes, expert).count() as u64);
        Ok(())
    }

    /// Waits until the GPUs are idle.
    pub fn wait(&mut self) -> Result<()> {
        for index in 0..self.gpus.len() {
            if let Some(gpu) = &mut self.gpus[index] {
                gpu.read(0, &mut [])?;
                self.check_fault(index)?;
            }
        }
        Ok(())
    }

    /// The logits of the head's latest run, which had this many rows.
    pub fn logits(&mut self, rows: usize) -> Result<&[f32]> {
        self.bring(Slot::Logits, 0, Location::Host)?;
        Ok(&self.host.slot(Slot::Logits, 0)[..rows * self.schedule.program.embedding.rows])
    }

    /// Scores those logits against the tokens that come `next`, beside a reference's if there is
    /// one, which must have been waited for. Logits that are on one GPU stay there.
    pub fn score(&mut self, next: &[u32], reference: Option<&mut Runner>) -> Result<Vec<Observation>> {
        let (isa, vocabulary) = (self.isa, self.schedule.program.embedding.rows);
        if let Some(index) = self.logits_gpu() {
            let theirs = reference.as_deref().map(|reference| reference.gpus[reference.logits_gpu()?].as_ref());
            if theirs.is_none_or(|theirs| theirs.is_some_and(|theirs| self.gpu(index).shares_device(theirs))) {
                let scored = self.gpu(index).score(next, vocabulary, theirs.flatten())?;
                return self.check_fault(index).map(|()| scored);
            }
        }
        let theirs = reference.map(|reference| reference.logits(next.len())).transpose()?;
        Ok(score_on_host(isa, self.logits(next.len())?, theirs, next))
    }

    fn logits_gpu(&self) -> Option<usize> {
        if let Location::Gpu(index) = self.contents[Slot::Logits as usize].1[0] { Some(index) } else { None }
    }
}
