//! Carrying out a schedule: running steps, and moving values to the device that needs them.

mod embedding;
mod faults;
mod loading;
mod paused;

use std::ops::Range;
use std::sync::Arc;

use ggufkit_gguf::TensorSource;
use ggufkit_quant::Isa;
use ggufkit_quant::internal::Cancel;

use crate::backend::cpu::Cpu;
use crate::backend::{Backend, Logits, Observation, OwningBackend};
use crate::error::{Error, Result};
use crate::fit::Location;
use crate::program::op::{Op, Routes, Routing, Squares};
use crate::program::{Batch, Buffer, PerBuffer, Program, Step};
use crate::schedule::Schedule;

/// A GPU can bind a buffer from any multiple of so many floats.
const ALIGNMENT: usize = 64;
const HAS_STEPS: &str = "a device with steps has a backend";

pub(crate) struct Runner<'a> {
    source: &'a dyn TensorSource,
    isa: Isa,
    cancel: Cancel,
    schedule: Arc<Schedule>,
    /// Whatever moves between devices passes through its buffers.
    host: Cpu<'a>,
    /// Absent where a GPU has no steps.
    gpus: Vec<Option<OwningBackend>>,
    /// Whether the host has steps, and so a buffer for every lane.
    host_has_lanes: bool,
    contents: PerBuffer<Contents>,
    /// The stage that streaming devices hold, and which of its steps.
    loaded: Option<(usize, Range<usize>)>,
}

/// The latest value in a buffer.
#[derive(Clone, Default)]
struct Contents {
    len: usize,
    /// The devices that have it. The first one made it.
    holders: Vec<Location>,
}

impl Contents {
    fn replace(&mut self, len: usize, maker: Location) {
        self.len = len;
        self.holders.clear();
        self.holders.push(maker);
    }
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

    /// The same, for a caller that goes on to run it.
    pub fn shared_schedule(&self) -> Arc<Schedule> {
        self.schedule.clone()
    }

    pub fn program(&self) -> &Program {
        &self.schedule.program
    }

    /// The bytes held on the host, then on each GPU.
    pub fn allocated(&self) -> Vec<u64> {
        let gpus = self.gpus.iter().map(|gpu| gpu.as_ref().map_or(0, |gpu| gpu.allocated()));
        std::iter::once(self.host.allocated()).chain(gpus).collect()
    }

    fn backend(&mut self, location: Location) -> &mut (dyn Backend<'a> + 'a) {
        match location {
            Location::Host => &mut self.host,
            Location::Gpu(index) => self.gpus[index].as_deref_mut().expect(HAS_STEPS),
        }
    }

    fn check_cancelled(&self) -> Result<()> {
        if self.cancel.is_set() { Err(Error::Cancelled) } else { Ok(()) }
    }

    fn check_fault(&mut self, location: Location) -> Result<()> {
        self.backend(location).take_fault().map_or(Ok(()), |fault| Err(self.explain(fault)))
    }

    /// The host's place for `buffer`. A host without steps passes every lane through its first.
    fn on_host(&self, buffer: Buffer) -> Buffer {
        match buffer {
            Buffer::Residual(_) if !self.host_has_lanes => Buffer::Residual(0),
            _ => buffer,
        }
    }

    /// Makes `to` hold the latest value in `buffer`.
    fn bring(&mut self, buffer: Buffer, to: Location) -> Result<()> {
        let Contents { len, ref holders } = self.contents[buffer];
        if holders.contains(&to) {
            return Ok(());
        }
        let staging = self.on_host(buffer);
        if let from @ Location::Gpu(index) = holders[0]
            && !holders.contains(&Location::Host)
        {
            self.gpus[index].as_mut().expect(HAS_STEPS).read(buffer, &mut self.host.buffer_mut(staging)[..len])?;
            self.check_fault(from)?;
        }
        let holders = &mut self.contents[buffer].holders;
        holders.push(to);
        if let Location::Gpu(index) = to {
            // Without lanes of its own, the host's copy is about to be overwritten by the next lane.
            holders.retain(|&holder| holder != Location::Host || self.host_has_lanes);
            self.gpus[index].as_mut().expect(HAS_STEPS).write(buffer, &self.host.buffer(staging)[..len])?;
        }
        Ok(())
    }

    /// The latest value in `buffer`, on the host.
    fn fetch(&mut self, buffer: Buffer) -> Result<&[f32]> {
        self.bring(buffer, Location::Host)?;
        Ok(&self.host.buffer(self.on_host(buffer))[..self.contents[buffer].len])
    }

    /// Takes `batch` through its stage, and adds what any taps see to `observed`.
    pub fn run(&mut self, batch: Batch, observed: &mut Vec<Observed>) -> Result<()> {
        self.run_for(batch, 0, observed)
    }

    /// The same where logits are wanted only from the batch's token number `wanted` on.
    pub fn run_for(&mut self, mut batch: Batch, wanted: usize, observed: &mut Vec<Observed>) -> Result<()> {
        let schedule = self.schedule.clone();
        let width = schedule.program.residual.width;
        let skipped = (0..=wanted.min(batch.tokens - 1)).rfind(|tokens| (tokens * width).is_multiple_of(ALIGNMENT));
        let tail =
            skipped.filter(|&tokens| tokens > 0).and_then(|tokens| Some((schedule.program.tail(batch.stage)?, tokens)));
        let steps = &schedule.program.stages[batch.stage].steps;
        if !steps.is_empty() {
            self.load(batch.stage)?;
        }
        for (index, step) in steps.iter().enumerate() {
            if let Some((_, skipped)) = tail.filter(|(first, _)| *first == index) {
                batch = Batch { skipped, tokens: batch.tokens - skipped, position: batch.position + skipped, ..batch };
            }
            self.run_step(step, batch)?;
            if let Op::Squares(op) = &step.op {
                self.observe(step, op, batch.tokens, observed)?;
            }
        }
        Ok(())
    }

    fn run_step(&mut self, step: &Step, batch: Batch) -> Result<()> {
        self.check_cancelled()?;
        for used in step.uses.iter().filter(|used| used.reads) {
            self.bring(step.buffer(used.value, batch.lane), step.location)?;
        }
        self.backend(step.location).run(step, &batch)?;
        for used in step.uses.iter().filter(|used| used.writes) {
            let len = batch.start_of(used.value) + used.value.len(batch.tokens);
            self.contents[step.buffer(used.value, batch.lane)].replace(len, step.location);
        }
        self.check_fault(step.location)
    }

    /// Takes one embedded token through every stage, if a single device holds them all, and tells if it did.
    pub fn run_token(&mut self, position: usize) -> Result<bool> {
        let schedule = self.schedule.clone();
        let home = schedule.program.stages[0].steps[0].location;
        if schedule.program.steps().any(|(step, _)| step.location != home) {
            return Ok(false);
        }
        self.check_cancelled()?;
        self.backend(home).run_token(&schedule.program, position)?;
        self.contents[Buffer::Logits].replace(schedule.program.vocabulary(), home);
        self.check_fault(home).map(|()| true)
    }

    fn observe(&mut self, step: &Step, op: &Squares, tokens: usize, observed: &mut Vec<Observed>) -> Result<()> {
        let index = observed.binary_search_by_key(&step.id, |seen| seen.step).unwrap_or_else(|index| {
            let sums = vec![0.0; op.sums.width];
            let counts = vec![0; op.experts];
            observed.insert(index, Observed { step: step.id, tensors: op.tensors.clone(), sums, counts });
            index
        });
        let seen = &mut observed[index];
        seen.sums.iter_mut().zip(self.fetch(Buffer::Sums)?).for_each(|(total, sum)| *total += sum);
        let listed = Routing::list(op.routing).map(|routes| self.fetch(step.buffer(routes, 0))).transpose()?;
        let routes = Routes::new(op.routing, listed, tokens);
        for (expert, count) in seen.counts.iter_mut().enumerate() {
            *count += routes.to(expert).count() as u64;
        }
        Ok(())
    }

    /// Waits until the GPUs are idle.
    pub fn wait(&mut self) -> Result<()> {
        for index in 0..self.gpus.len() {
            if let Some(gpu) = &mut self.gpus[index] {
                gpu.wait()?;
                self.check_fault(Location::Gpu(index))?;
            }
        }
        Ok(())
    }

    /// The residual stream of `lane`, as the latest stage left it.
    pub fn residual(&mut self, lane: usize) -> Result<&[f32]> {
        self.fetch(Buffer::Residual(lane))
    }

    /// The logits of the head's latest run.
    pub fn logits(&mut self) -> Result<&[f32]> {
        self.fetch(Buffer::Logits)
    }

    /// Scores those logits against the tokens that come `next`, beside a reference's if there is
    /// one, which must have been waited for. Logits that are on one device stay there.
    pub fn score(&mut self, next: &[u32], mut reference: Option<&mut Runner>) -> Result<Vec<Observation>> {
        let vocabulary = self.program().vocabulary();
        let maker = self.logits_maker();
        let theirs = reference.as_deref_mut().map(|other| other.backend(other.logits_maker()).logits());
        if let Some(scored) = self.backend(maker).score(next, vocabulary, theirs)? {
            return self.check_fault(maker).map(|()| scored);
        }
        let theirs = reference.map(|other| other.logits().map(Logits::Host)).transpose()?;
        self.logits()?;
        Ok(self.host.score(next, vocabulary, theirs)?.expect("the host reads what is on the host"))
    }

    fn logits_maker(&self) -> Location {
        self.contents[Buffer::Logits].holders[0]
    }
}
