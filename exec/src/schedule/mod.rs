//! The executor's own memory plan: a program, and what each device allocates to run it.

mod room;
mod search;

use std::path::Path;

use ggufkit_gguf::arch::Hyperparameters;
use ggufkit_gguf::{Metadata, TensorInfo};
use ggufkit_quant::Precision;

pub(crate) use self::room::Room;
pub(crate) use self::search::search;
use crate::backend::Share;
use crate::device::Device;
use crate::error::Result;
use crate::forward::op::{Op, Slot};
use crate::forward::{Extent, Program, Taps};
use crate::gpu::Traits;
use crate::model::runnable;
use crate::plan::{self, Location, Machine, MemoryPlan, Offload, Placement};
use crate::{cpu, gpu};

/// All that a plan needs to know of a model.
#[derive(Clone, Copy)]
pub(crate) struct Header<'h> {
    pub path: &'h Path,
    pub model: &'h Hyperparameters,
    pub tensors: &'h [TensorInfo],
}

/// What is to be run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    pub context: usize,
    pub batch: usize,
    /// How many separate sequences are scored; `None` for one that grows.
    pub chunks: Option<usize>,
    pub taps: Taps,
    /// Bytes that the caller needs for each logit of a slice.
    pub spare_per_logit: usize,
}

impl Job {
    /// One sequence that grows.
    pub fn session(context: usize, batch: usize) -> Self {
        Self { context, batch, chunks: None, taps: Taps::default(), spare_per_logit: 0 }
    }
}

/// The choices that decide how much memory a job takes.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub offload: Offload,
    /// Each GPU's share of the layers.
    pub split: Vec<u64>,
    pub batch: usize,
    pub logit_rows: usize,
    /// Sequences that pass through a layer before the next layer is loaded.
    pub chunks: usize,
    /// The devices that hold one stage's weights at a time.
    pub streamed: Vec<Location>,
}

pub(crate) struct Schedule {
    pub program: Program,
    pub settings: Settings,
    pub plan: MemoryPlan,
    /// Whether inputs must not be rounded to bytes.
    pub exact: bool,
}

/// What ggufkit's own executor allocates for one growing sequence, as in [`Model::session`](crate::Model::session),
/// if it runs as `settings` say. Of those, the context, the batch and the offloading count.
pub fn predict_session(
    path: &Path,
    metadata: &Metadata,
    tensors: &[TensorInfo],
    settings: &plan::Settings,
    machine: &Machine,
    device: &Device,
) -> Result<MemoryPlan> {
    let (context, model) = (settings.context.max(1) as usize, runnable(path, metadata, tensors)?);
    let job = Job::session(context, context.min(settings.batch as usize));
    let (offload, split) = (settings.offload.clone(), machine.shares());
    let settings = Settings { offload, split, batch: job.batch, logit_rows: 1, chunks: 1, streamed: Vec::new() };
    let gpus = vec![Traits::TYPICAL.limited_to(machine.max_buffer); machine.gpus.len()];
    Ok(Schedule::new(Header { path, model: &model, tensors }, &job, &settings, device, &gpus)?.plan)
}

impl Schedule {
    pub fn new(header: Header, job: &Job, settings: &Settings, device: &Device, gpus: &[Traits]) -> Result<Self> {
        let placement = Placement::new(header.tensors, header.model.layers, &settings.offload, &settings.split)?;
        let (batch, logit_rows, by_layer) = (settings.batch, settings.logit_rows, job.chunks.is_some());
        let extent = Extent { context: job.context, batch, logit_rows, by_layer, taps: job.taps };
        let mut program = Program::new(header.model, header.tensors, &placement, extent);
        if device.f32_cache {
            // A GPU's cache is always f16.
            let steps = program.stages.iter_mut().flat_map(|stage| &mut stage.steps);
            steps.filter(|step| matches!(step.op, Op::Attend(_))).for_each(|step| step.location = Location::Host);
        }
        let mut schedule = Self {
            program,
            settings: settings.clone(),
            plan: MemoryPlan::default(),
            exact: device.precision != Precision::Fast,
        };

        let mut host = cpu::usage(&schedule.share(Location::Host), device);
        host.compute += (job.spare_per_logit * logit_rows * header.model.vocabulary) as u64;
        for (step, _) in schedule.program.steps() {
            if let (Op::Squares(op), false) = (&step.op, job.taps.pauses) {
                // Each chunk's sums wait for the chunks before it, then join those of each tensor.
                host.state += (4 * op.experts * op.columns * (settings.chunks + op.tensors.len())) as u64;
            }
        }
        let on_gpu = |(index, traits)| gpu::usage(&schedule.share(Location::Gpu(index)), traits);
        let memories = schedule.program.steps().filter_map(|(step, _)| Some((step.location, step.op.memory()?.1)));
        let layer_caches = memories.map(|(location, memory)| match location {
            Location::Host => cpu::memory_bytes(memory, device),
            Location::Gpu(_) => gpu::memory_bytes(memory),
        });
        let (gpus, layer_caches) = (gpus.iter().enumerate().map(on_gpu).collect(), layer_caches.collect());
        schedule.plan = MemoryPlan { host, gpus, layer_caches, ..MemoryPlan::default() };
        Ok(schedule)
    }

    /// The batches of one sequence that are held at once.
    pub fn lanes_per_chunk(&self) -> usize {
        let Extent { context, batch, by_layer, .. } = self.program.extent;
        if by_layer { context.div_ceil(batch) } else { 1 }
    }

    pub fn share(&self, location: Location) -> Share<'_> {
        let slots = std::array::from_fn(|slot| {
            let uses = self.program.steps().flat_map(|(step, tokens)| {
                let own = step.uses.iter().filter(|used| used.slot as usize == slot);
                // A device that touches the hidden states receives a whole batch of them.
                own.map(move |used| {
                    (step.location, used, if used.slot == Slot::Hidden { self.settings.batch } else { tokens })
                })
            });
            let uses: Vec<_> = uses.collect();
            // Whatever moves between devices goes through the host, and so do results.
            let passes = self.program.extent.taps.pauses
                || uses.iter().any(|(at, used, _)| {
                    *at != uses[0].0 || matches!(used.slot, Slot::Hidden | Slot::Logits | Slot::Sums | Slot::Routes)
                });
            let here = uses.iter().filter(|(at, ..)| *at == location || (location == Location::Host && passes));
            here.map(|(_, used, tokens)| used.len(*tokens)).max().unwrap_or(0)
        });
        let is_busy = self.program.steps().any(|(step, _)| step.location == location);
        let lanes = if is_busy { self.settings.chunks * self.lanes_per_chunk() } else { 1 };
        Share {
            program: &self.program,
            location,
            slots,
            lanes,
            streamed: self.settings.streamed.contains(&location),
            exact: self.exact,
        }
    }
}
