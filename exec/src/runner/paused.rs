//! Running part of a stage, with the caller keeping the values between parts.

use std::ops::Range;

use super::Runner;
use crate::error::Result;
use crate::fit::Location;
use crate::program::op::Op;
use crate::program::{Batch, Step, Value};

fn is_tap(step: &Step) -> bool {
    matches!(step.op, Op::Squares(_))
}

impl Runner<'_> {
    /// Sets a value of the first lane, on the device that will use it first from `step` of `stage` on.
    pub fn put(&mut self, value: Value, floats: &[f32], stage: usize, step: usize) -> Result<()> {
        let steps = &self.program().stages[stage].steps[step..];
        let user = steps.iter().find(|step| !is_tap(step) && step.touches(value));
        let location = user.map_or(Location::Host, |step| step.location);
        let buffer = self.program().buffer(stage, value);
        self.backend(location).write(buffer, floats)?;
        self.contents[buffer].replace(floats.len(), location);
        Ok(())
    }

    /// Sets `out` to a value of the first lane, during `stage`.
    pub fn get(&mut self, value: Value, stage: usize, out: &mut Vec<f32>) -> Result<()> {
        let buffer = self.program().buffer(stage, value);
        let holder = self.contents[buffer].holders[0];
        out.resize(self.contents[buffer].len, 0.0);
        self.backend(holder).read(buffer, out)?;
        self.check_fault(holder)
    }

    /// Makes it read its weights again, which have changed in the source.
    pub fn forget_weights(&mut self) {
        self.loaded = None;
    }

    /// Runs these steps of the batch's stage, apart from taps.
    pub fn run_steps(&mut self, batch: Batch, steps: Range<usize>) -> Result<()> {
        self.load_steps(batch.stage, steps.clone())?;
        let schedule = self.schedule.clone();
        let steps = schedule.program.stages[batch.stage].steps[steps].iter();
        steps.filter(|step| !is_tap(step)).try_for_each(|step| self.run_step(step, batch))
    }
}
