//! The devices that carry out a program: what the runner needs from one, and the two kinds.

pub(crate) mod cpu;
mod distribution;
pub(crate) mod gpu;
pub(crate) mod shelf;

use std::collections::BTreeMap;

use ggufkit_gguf::TensorSource;

pub(crate) use self::distribution::{Distribution, Observation};
use self::gpu::{Desk, GpuBackend, GpuFloats};
use crate::error::Result;
use crate::fit::{Location, Usage};
use crate::program::op::Memory;
use crate::program::{Batch, Buffer, PerBuffer, Program, Step};

/// Carries out the steps that a program places on one device, and owns that device's buffers. It allocates only when
/// it is made and when it loads, and then only what its [`Share`] calls for.
pub(crate) trait Backend<'a>: Send + Sync {
    /// Takes in the weights of `step`.
    fn load(&mut self, source: &'a dyn TensorSource, step: &Step) -> Result<()>;

    /// Lets go of all weights.
    fn unload(&mut self) -> Result<()>;

    /// Starts a loaded step.
    fn run(&mut self, step: &Step, batch: &Batch) -> Result<()>;

    /// Takes the embedded token at `position` through all of `program`, which must be loaded here.
    fn run_token(&mut self, program: &Program, position: usize) -> Result<()> {
        program.steps_of_token(position).try_for_each(|(step, batch)| self.run(step, &batch))
    }

    /// Waits for the steps so far, and fills `out` from the start of `buffer`.
    fn read(&mut self, buffer: Buffer, out: &mut [f32]) -> Result<()>;

    /// Sets the start of `buffer`, for the steps from now on.
    fn write(&mut self, buffer: Buffer, values: &[f32]) -> Result<()>;

    /// If `desk` is on the same GPU, keeps its steps in order with the desk's work from now on.
    fn join(&mut self, _desk: &Desk) -> Result<()> {
        Ok(())
    }

    /// On a GPU: `buffer`, for a desk that it has joined to read or write.
    fn on_gpu(&self, _buffer: Buffer) -> Option<GpuFloats> {
        None
    }

    /// Waits for the steps so far.
    fn wait(&mut self) -> Result<()>;

    /// The first value that went out of range, among the steps that are known to have ended.
    fn take_fault(&mut self) -> Option<Fault>;

    /// Its logits, for another model to be scored against.
    fn logits(&self) -> Logits<'_>;

    /// Scores a row of its logits for each of the tokens that come `next`. `None` if it cannot read `reference`.
    fn score(&mut self, next: &[u32], vocabulary: usize, reference: Option<Logits>)
    -> Result<Option<Vec<Observation>>>;

    /// The bytes that it holds, counted from the allocations themselves.
    fn allocated(&self) -> u64;
}

/// A backend that copies what it loads, and so borrows nothing.
pub(crate) type OwningBackend = Box<dyn for<'a> Backend<'a>>;

/// Where a backend's logits are.
#[derive(Clone, Copy)]
pub(crate) enum Logits<'l> {
    Host(&'l [f32]),
    #[cfg_attr(not(feature = "gpu"), expect(dead_code, reason = "no GPU can be opened"))]
    Gpu(&'l GpuBackend),
}

/// The largest finite f16.
pub(crate) const LARGEST_HALF: f32 = 65504.0;

/// A value that went out of range.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fault {
    pub stage: usize,
    pub kind: FaultKind,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum FaultKind {
    /// A finite query, key or value that attention had to round to f16, which cannot hold it.
    BeyondHalf,
    NotFinite,
}

/// One device's part of a program.
pub(crate) struct Share<'p> {
    pub program: &'p Program,
    pub location: Location,
    /// The floats in each buffer, zero if it is not used here.
    pub lens: PerBuffer<usize>,
    /// Whether only one stage's weights are held at a time.
    pub streamed: bool,
    /// Whether inputs must not be rounded to bytes.
    pub exact: bool,
}

impl Share<'_> {
    /// The device's steps, each with the most tokens that it takes.
    pub fn steps(&self) -> impl Iterator<Item = (&Step, usize)> {
        self.program.steps().filter(|(step, _)| step.location == self.location)
    }

    pub fn memories(&self) -> BTreeMap<usize, Memory> {
        self.steps().flat_map(|(step, _)| step.op.memories()).collect()
    }

    /// The `bytes` of the device's steps in each stage.
    pub fn by_stage(&self, bytes: impl Fn(&Step) -> u64) -> impl Iterator<Item = u64> {
        let stages = self.program.stages.iter();
        stages.map(move |stage| stage.steps.iter().filter(|step| step.location == self.location).map(&bytes).sum())
    }

    /// The most that is loaded at once, if a step takes `bytes`.
    pub fn loaded(&self, bytes: impl Fn(&Step) -> u64) -> u64 {
        if self.streamed { self.by_stage(bytes).max().unwrap_or(0) } else { self.by_stage(bytes).sum() }
    }

    /// The lengths of the buffers that one batch needs.
    pub fn working_lens(&self) -> impl Iterator<Item = usize> {
        self.lens.iter().filter(|(buffer, _)| !matches!(buffer, Buffer::Residual(1..))).map(|(_, &len)| len)
    }

    /// The lengths of the lanes beyond the first. They carry tokens from layer to layer, so a plan counts them as state.
    pub fn further_lanes(&self) -> impl Iterator<Item = usize> {
        self.lens.lanes.iter().copied().skip(1)
    }
}

impl Memory {
    /// What it adds to a plan, as one allocation of `bytes`.
    pub fn usage(&self, bytes: u64) -> Usage {
        let usage = Usage { largest_buffer: bytes, ..Usage::default() };
        match self {
            Self::Cache(_) | Self::Entries(_) => Usage { cache: bytes, ..usage },
            Self::State(_) | Self::Floats(_) => Usage { state: bytes, ..usage },
        }
    }
}
