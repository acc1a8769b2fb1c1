//! Planning a run, allocating for it, and loading its weights.

use std::ops::Range;
use std::sync::Arc;

use ggufkit_gguf::TensorSource;

use super::Runner;
use crate::backend::OwningBackend;
use crate::backend::cpu::Cpu;
use crate::backend::gpu::GpuBackend;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::fit::Location;
use crate::model::Model;
use crate::program::PerBuffer;
use crate::program::tensors::Matrix;
use crate::schedule::{Request, Room, Schedule, search};

impl<'a> Runner<'a> {
    /// Plans `request` for models that run side by side on the first one's device, then allocates. Where
    /// a GPU refuses what it seemed to have, it plans again with less.
    pub fn open(models: &[&Model<'a>], request: &Request) -> Result<Vec<Self>> {
        models.iter().try_for_each(|model| model.check_context(request.context))?;
        let device = models[0].device();
        let headers = Vec::from_iter(models.iter().map(|model| model.header()));
        let mut room = Room::of(device);
        loop {
            let (schedules, note) = search(&headers, request, device, &room)?;
            let planned = |index: usize| schedules.iter().map(|schedule| schedule.plan.gpus[index].total()).sum();
            let planned: Vec<u64> = (0..room.gpus.len()).map(planned).collect();
            let runner = |(model, schedule): (&&Model<'a>, Schedule)| {
                model.record_placement(&schedule.program);
                Self::new(model.source(), model.device(), schedule, &room)
            };
            match device.install(|| models.iter().zip(schedules).map(runner).collect()) {
                Err(Error::GpuMemory { device: name, bytes }) if planned.iter().any(|&bytes| bytes > 0) => {
                    for (index, _) in device.gpus.iter().enumerate().filter(|(_, gpu)| gpu.info().name == name) {
                        room.gpus[index] = planned[index] / 4 * 3;
                    }
                    device.note(&format!("{}; planning for less", Error::GpuMemory { device: name, bytes }));
                }
                result => return result.inspect(|_| note.iter().for_each(|note| device.note(note))),
            }
        }
    }

    fn new(source: &'a dyn TensorSource, device: &Device, schedule: Schedule, room: &Room) -> Result<Self> {
        let mut gpus: Vec<Option<OwningBackend>> = Vec::new();
        for (index, (gpu, &traits)) in device.gpus.iter().zip(&room.traits).enumerate() {
            let share = schedule.share(Location::Gpu(index));
            let has_steps = share.steps().next().is_some();
            gpus.push(if has_steps { Some(Box::new(GpuBackend::new(&share, gpu, traits, device.isa)?)) } else { None });
        }
        let schedule = Arc::new(schedule);
        let share = schedule.share(Location::Host);
        let mut runner = Self {
            source,
            isa: device.isa,
            cancel: device.cancel.clone(),
            schedule: schedule.clone(),
            host: Cpu::new(&share, &device.cpu_options(), source)?,
            gpus,
            host_has_lanes: share.steps().next().is_some(),
            contents: PerBuffer::new(schedule.lanes(), schedule.program.working_buffers),
            loaded: None,
        };
        for (step, _) in
            schedule.program.steps().filter(|(step, _)| !schedule.choices.streamed.contains(&step.location))
        {
            runner.check_cancelled()?;
            runner.backend(step.location).load(source, step)?;
        }
        if !schedule.program.extent.taps.pauses {
            runner.try_heaviest_stage()?;
        }
        Ok(runner)
    }

    /// Loads it now, so that a GPU cannot refuse it in the middle of the work.
    fn try_heaviest_stage(&mut self) -> Result<()> {
        let stages = &self.schedule.program.stages;
        let weight = |&stage: &usize| -> usize {
            stages[stage].steps.iter().flat_map(|step| step.op.matrices()).map(Matrix::bytes).sum()
        };
        self.load((0..stages.len()).max_by_key(weight).unwrap_or(0))?;
        self.wait()
    }

    /// Gives the streaming devices the weights of `stage`.
    pub(super) fn load(&mut self, stage: usize) -> Result<()> {
        self.load_steps(stage, 0..self.schedule.program.stages[stage].steps.len())
    }

    /// The same for some of its steps. Those that are held already stay.
    pub fn load_steps(&mut self, stage: usize, steps: Range<usize>) -> Result<()> {
        let schedule = self.schedule.clone();
        let source = self.source;
        let held =
            self.loaded.take().filter(|(held, all)| *held == stage && all.start <= steps.start && steps.end <= all.end);
        if held.is_none() {
            for &location in &schedule.choices.streamed {
                if schedule.program.steps().any(|(step, _)| step.location == location) {
                    self.backend(location).unload()?;
                }
                let mut steps =
                    schedule.program.stages[stage].steps[steps.clone()].iter().filter(|step| step.location == location);
                steps.try_for_each(|step| self.backend(location).load(source, step))?;
            }
        }
        self.loaded = held.or(Some((stage, steps)));
        Ok(())
    }
}
