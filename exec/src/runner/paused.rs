//! Running part of a stage, with the caller keeping the values between parts.

use std::ops::Range;

use super::Runner;
use crate::backend::shelf::{Held, Shelf};
use crate::error::Result;
use crate::fit::Location;
use crate::program::op::Op;
use crate::program::{Batch, Buffer, Step, Value, ValueKind};

fn is_tap(step: &Step) -> bool {
    matches!(step.op, Op::Squares(_))
}

impl Runner<'_> {
    /// Must come before any use of `shelf`.
    pub fn join(&mut self, shelf: &Shelf) -> Result<()> {
        self.gpus.iter_mut().flatten().try_for_each(|gpu| shelf.welcome(&mut **gpu))
    }

    /// Gives a value of the first lane to the device that will use it first from `step` of `stage` on. The caller
    /// then writes its `len` floats there.
    fn assign(&mut self, value: Value, len: usize, stage: usize, step: usize) -> (Location, Buffer) {
        let steps = &self.program().stages[stage].steps[step..];
        let user = steps.iter().find(|step| !is_tap(step) && step.touches(value));
        let location = user.map_or(Location::Host, |step| step.location);
        let buffer = self.program().buffer(stage, value);
        self.contents[buffer].replace(len, location);
        (location, buffer)
    }

    /// Sets a value of the first lane, for the steps of `stage` from `step` on.
    pub fn put(&mut self, value: Value, floats: &Held, stage: usize, step: usize) -> Result<()> {
        let (location, buffer) = self.assign(value, floats.len(), stage, step);
        match self.backend(location).on_gpu(buffer) {
            Some(out) if floats.copy_on_gpu(&out)? => Ok(()),
            _ => self.backend(location).write(buffer, &floats.on_host()?),
        }
    }

    /// The same from the host, for all of `stage`.
    pub fn put_floats(&mut self, value: Value, floats: &[f32], stage: usize) -> Result<()> {
        let (location, buffer) = self.assign(value, floats.len(), stage, 0);
        self.backend(location).write(buffer, floats)
    }

    /// A value of the first lane, during `stage`.
    pub fn get(&mut self, value: Value, stage: usize) -> Result<&[f32]> {
        self.fetch(self.program().buffer(stage, value))
    }

    /// A copy of it on `shelf`. If that stays on a GPU, a fault there shows only at the next [wait](Self::wait).
    pub fn keep(&mut self, value: Value, stage: usize, shelf: &Shelf) -> Result<Held> {
        self.keep_buffer(self.program().buffer(stage, value), shelf)
    }

    /// The same for the logits of the head's latest run.
    pub fn keep_logits(&mut self, shelf: &Shelf) -> Result<Held> {
        self.keep_buffer(Buffer::Logits, shelf)
    }

    fn keep_buffer(&mut self, buffer: Buffer, shelf: &Shelf) -> Result<Held> {
        let len = self.contents[buffer].len;
        let holder = self.contents[buffer].holders[0];
        if let Some(floats) = self.backend(holder).on_gpu(buffer)
            && let Some(held) = shelf.keep_from_gpu(&floats, len)?
        {
            return Ok(held);
        }
        let held = shelf.keep(len, |out| self.backend(holder).read(buffer, out))?;
        self.check_fault(holder).map(|()| held)
    }

    /// Runs these steps of the batch's stage, apart from taps.
    pub fn run_steps(&mut self, batch: Batch, steps: Range<usize>) -> Result<()> {
        self.load_steps(batch.stage, steps.clone())?;
        let schedule = self.schedule.clone();
        let steps = schedule.program.stages[batch.stage].steps[steps].iter();
        steps.filter(|step| !is_tap(step)).try_for_each(|step| self.run_step(step, batch))
    }

    /// Runs the batch's stage, and gives each sum over the batch that it makes.
    pub fn run_summing(&mut self, batch: Batch, shelf: &Shelf) -> Result<Vec<(Value, Held)>> {
        self.load(batch.stage)?;
        let schedule = self.schedule.clone();
        let mut sums = Vec::new();
        for step in &schedule.program.stages[batch.stage].steps {
            self.run_step(step, batch)?;
            for used in step.uses.iter().filter(|used| used.value.kind == ValueKind::Sums) {
                sums.push((used.value, self.keep(used.value, batch.stage, shelf)?));
            }
        }
        Ok(sums)
    }
}
