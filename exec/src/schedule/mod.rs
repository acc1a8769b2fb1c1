//! The executor's own memory plan: a program, and what each device allocates to run it.

mod room;
mod search;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use ggufkit_gguf::{Metadata, TensorInfo};
use ggufkit_quant::Precision;

pub(crate) use self::room::Room;
pub(crate) use self::search::search;
use crate::backend::gpu::Traits;
use crate::backend::{Share, cpu, gpu};
use crate::device::Device;
use crate::error::Result;
use crate::fit::{Location, Machine, MemoryPlan, Offload, Placement, Settings};
use crate::program::op::{Op, Routing};
use crate::program::{Buffer, Extent, Header, PerBuffer, Program, Purpose, Step, Taps, Value, ValueKind, runnable};

/// What is to be run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub context: usize,
    pub batch: usize,
    /// How many separate sequences are scored; `None` for one that grows.
    pub chunks: Option<usize>,
    pub taps: Taps,
    /// That of the last of the models that run side by side. The others only go forward.
    pub purpose: Purpose,
    /// Bytes that the caller needs for each logit of a slice.
    pub spare_per_logit: usize,
}

impl Request {
    /// One sequence that grows.
    pub fn session(context: usize, batch: usize) -> Self {
        Self { context, batch, chunks: None, taps: Taps::default(), purpose: Purpose::Forward, spare_per_logit: 0 }
    }
}

/// The choices that decide how much memory a job takes.
#[derive(Clone, Debug)]
pub(crate) struct Choices {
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
    pub choices: Choices,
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
    settings: &Settings,
    machine: &Machine,
    device: &Device,
) -> Result<MemoryPlan> {
    let model = runnable(path, metadata, tensors)?;
    let context = settings.context.max(1) as usize;
    let request = Request::session(context, context.min(settings.batch as usize));
    let choices = Choices {
        offload: settings.offload.clone(),
        split: machine.shares(),
        batch: request.batch,
        logit_rows: 1,
        chunks: 1,
        streamed: Vec::new(),
    };
    let gpus = vec![Traits::TYPICAL.limited_to(machine.max_buffer); machine.gpus.len()];
    device.cache.check(path, &model)?;
    let header = Header { path, model: &model, tensors, cache: device.cache };
    Ok(Schedule::new(header, &request, &choices, device, &gpus)?.plan)
}

impl Schedule {
    pub fn new(header: Header, request: &Request, choices: &Choices, device: &Device, gpus: &[Traits]) -> Result<Self> {
        let placement = Placement::new(header.tensors, header.model.layers.len(), &choices.offload, &choices.split)?;
        let extent = Extent {
            context: request.context,
            batch: choices.batch,
            logit_rows: choices.logit_rows,
            by_layer: request.chunks.is_some(),
            // A GPU's cache is always f16.
            attends_on_host: device.f32_cache,
            taps: request.taps,
            purpose: request.purpose,
        };
        let mut schedule = Self {
            program: Program::new(header, &placement, extent),
            choices: choices.clone(),
            plan: MemoryPlan::default(),
            exact: device.precision != Precision::Fast,
        };
        schedule.plan = schedule.add_up(request, &device.cpu_options(), gpus);
        Ok(schedule)
    }

    fn add_up(&self, request: &Request, options: &cpu::Options, gpus: &[Traits]) -> MemoryPlan {
        let mut plan = MemoryPlan { host: cpu::usage(&self.share(Location::Host), options), ..MemoryPlan::default() };
        plan.host.compute += (request.spare_per_logit * self.choices.logit_rows * self.program.vocabulary()) as u64;
        for (index, traits) in gpus.iter().enumerate() {
            plan.gpus.push(gpu::usage(&self.share(Location::Gpu(index)), traits));
        }
        for (step, _) in self.program.steps() {
            if let Op::Squares(op) = &step.op
                && !request.taps.pauses
            {
                // Each chunk's sums wait for the chunks before it, then join those of each tensor.
                plan.host.state += (4 * op.sums.width * (self.choices.chunks + op.tensors.len())) as u64;
            }
        }
        // A transpose is made whole before it is loaded.
        let matrices = self.program.steps().flat_map(|(step, _)| step.op.matrices());
        plan.host.compute +=
            matrices.filter(|it| it.transposes.is_some()).map(|it| it.bytes() as u64).max().unwrap_or(0);
        plan.layer_caches = self.layer_caches(options);
        plan
    }

    /// The bytes that each layer keeps. A cache that several read counts for the first.
    fn layer_caches(&self, options: &cpu::Options) -> Vec<u64> {
        let mut counted = HashSet::new();
        let mut own_bytes = |step: &Step| -> u64 {
            let memories = step.op.memories().into_iter();
            let own = memories.filter(|(number, _)| counted.insert(*number) || self.program.extent.by_layer);
            own.map(|(_, memory)| match step.location {
                Location::Host => cpu::memory_bytes(memory, options),
                Location::Gpu(_) => gpu::memory_bytes(memory),
            })
            .fold(0, u64::saturating_add)
        };
        let layers = &self.program.stages[..self.program.head() - 1];
        layers.iter().map(|layer| layer.steps.iter().map(&mut own_bytes).fold(0, u64::saturating_add)).collect()
    }

    /// The batches of one sequence that are held at once.
    pub fn lanes_per_chunk(&self) -> usize {
        let Extent { context, batch, by_layer, .. } = self.program.extent;
        if by_layer { context.div_ceil(batch) } else { 1 }
    }

    /// The batches of all sequences that are held at once.
    pub fn lanes(&self) -> usize {
        self.choices.chunks * self.lanes_per_chunk()
    }

    /// What the device at `location` runs and holds.
    pub fn share(&self, location: Location) -> Share<'_> {
        let passing = if location == Location::Host { self.passing_through_host() } else { HashSet::new() };
        let mut lens = PerBuffer::<usize>::new(1, self.program.working_buffers);
        for (step, tokens) in self.program.steps() {
            for value in step.uses.iter().map(|used| used.value) {
                if step.location == location || passing.contains(&value) {
                    // A device that touches the residual stream receives a whole batch of it.
                    let tokens = if value.kind == ValueKind::Residual { self.choices.batch } else { tokens };
                    let len = &mut lens[step.buffer(value, 0)];
                    *len = value.len(tokens).max(*len);
                }
            }
        }
        if self.program.steps().any(|(step, _)| step.location == location) {
            lens.lanes = vec![lens[Buffer::Residual(0)]; self.lanes()];
        }
        let streamed = self.choices.streamed.contains(&location);
        Share { program: &self.program, location, lens, streamed, exact: self.exact }
    }

    /// The values that the host needs room for wherever they are made: results, and what moves between devices.
    fn passing_through_host(&self) -> HashSet<Value> {
        let mut passing = HashSet::new();
        let is_paused = self.program.extent.taps.pauses;
        let is_drawn = |value| self.program.draw.is_some_and(|values| values.contains(&value));
        let mut first_locations = HashMap::new();
        for (step, _) in self.program.steps() {
            for value in step.uses.iter().map(|used| used.value) {
                let moves = *first_locations.entry(value).or_insert(step.location) != step.location;
                if moves || value.kind != ValueKind::Intermediate || is_paused || is_drawn(value) {
                    passing.insert(value);
                }
            }
            // The tokens of each expert are counted on the host.
            if let Op::Squares(op) = &step.op {
                passing.extend(Routing::list(op.routing));
            }
        }
        passing
    }
}
