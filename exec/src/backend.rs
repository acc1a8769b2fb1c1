//! What the runner needs from a device.

use std::collections::BTreeMap;

use ggufkit_gguf::TensorSource;

use crate::error::Result;
use crate::forward::op::{Memory, Slot};
use crate::forward::{Batch, Program, Step};
use crate::plan::{Location, Usage};

/// Carries out the steps that a program places on one device. It allocates only when it is made
/// and when it loads, and then only what its [`Share`] calls for.
pub(crate) trait Backend<'a> {
    /// Takes in the weights of `step`.
    fn load(&mut self, source: &'a dyn TensorSource, step: &Step) -> Result<()>;

    /// Lets go of all weights.
    fn unload(&mut self) -> Result<()>;

    /// Runs a loaded step.
    fn run(&mut self, step: &Step, batch: &Batch) -> Result<()>;

    /// The bytes that it holds, counted from the allocations themselves.
    fn allocated(&self) -> u64;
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
    /// The values in each slot, zero if it is not used here.
    pub slots: [usize; Slot::COUNT],
    /// How many batches of hidden states it holds.
    pub lanes: usize,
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
        self.steps().filter_map(|(step, _)| step.op.memory()).collect()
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

    /// The length of each buffer: the slots, with that of the first lane as `Hidden`, then the other lanes.
    pub fn buffers(&self) -> impl Iterator<Item = usize> {
        self.slots.into_iter().chain(std::iter::repeat_n(self.slots[Slot::Hidden as usize], self.lanes - 1))
    }

    /// The bytes of the lanes beyond the first, which carry tokens from layer to layer in place of
    /// the other layers' caches.
    pub fn carried_bytes(&self) -> u64 {
        self.buffers().skip(Slot::COUNT).map(|len| 4 * len as u64).sum()
    }
}

/// The place of a slot among [`Share::buffers`].
pub(crate) fn buffer_of(slot: Slot, lane: usize) -> usize {
    if slot == Slot::Hidden && lane > 0 { Slot::COUNT + lane - 1 } else { slot as usize }
}

impl Memory {
    /// What it adds to a plan, as one allocation of `bytes`.
    pub fn usage(&self, bytes: u64) -> Usage {
        let usage = Usage { largest_buffer: bytes, ..Usage::default() };
        match self {
            Self::Cache(_) => Usage { cache: bytes, ..usage },
            Self::State(_) => Usage { state: bytes, ..usage },
        }
    }
}
