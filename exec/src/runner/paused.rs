//! Running part of a stage, with the caller keeping the slots between parts.

use std::ops::Range;

use super::Runner;
use crate::backend::buffer_of;
use crate::error::Result;
use crate::forward::op::{Op, Slot};
use crate::forward::{Batch, Program, Step};
use crate::plan::Location;

fn is_tap(step: &Step) -> bool {
    matches!(step.op, Op::Squares(_))
}

impl Runner<'_> {
    pub fn program(&self) -> &Program {
        &self.schedule.program
    }

    /// Sets a slot of the first lane, on the device that will read it first from `step` of `stage` on.
    pub fn put(&mut self, slot: Slot, values: &[f32], stage: usize, step: usize) -> Result<()> {
        let mut steps = self.program().stages[stage].steps[step..].iter().filter(|step| !is_tap(step));
        let reader = steps.find(|step| step.uses.iter().any(|used| used.slot == slot));
        let (buffer, location) = (buffer_of(slot, 0), reader.map_or(Location::Host, |step| step.location));
        match location {
            Location::Host => self.host.slot_mut(slot, 0)[..values.len()].copy_from_slice(values),
            Location::Gpu(index) => self.gpu(index).write(buffer, values)?,
        }
        self.contents[buffer] = (values.len(), vec![location]);
        Ok(())
    }

    /// Sets `out` to the latest values of a slot of the first lane.
    pub fn get(&mut self, slot: Slot, out: &mut Vec<f32>) -> Result<()> {
        let (len, holders) = &self.contents[buffer_of(slot, 0)];
        let Location::Gpu(index) = holders[0] else {
            self.host.slot(slot, 0)[..*len].clone_into(out);
            return Ok(());
        };
        out.resize(*len, 0.0);
        self.gpu(index).read(buffer_of(slot, 0), out)?;
        self.check_fault(index)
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
