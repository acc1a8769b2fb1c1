//! The memory that there is, and where a plan asks for more.

use super::{Location, MemoryPlan};

/// The bytes that a model may take on each device. A size of `None` is unknown, and anything fits it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Machine {
    /// The computer's own memory.
    pub host: Option<u64>,
    /// The memory of each GPU.
    pub gpus: Vec<Option<u64>>,
    /// The most that a GPU's driver gives in one allocation.
    pub max_buffer: Option<u64>,
}

/// What a plan can run into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// A device's memory.
    Memory,
    /// The cap on one allocation.
    Buffer,
}

/// A limit that a plan exceeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shortfall {
    /// On which device.
    pub location: Location,
    /// Which limit.
    pub limit: Limit,
    /// The bytes asked for.
    pub needed: u64,
    /// The bytes allowed.
    pub available: u64,
}

impl Machine {
    /// A computer and GPUs of these sizes, with no cap on one allocation.
    pub fn new(host: Option<u64>, gpus: Vec<Option<u64>>) -> Self {
        Self { host, gpus, max_buffer: None }
    }

    /// The memory at `location`, if it is known.
    pub fn capacity(&self, location: Location) -> Option<u64> {
        match location {
            Location::Host => self.host,
            Location::Gpu(index) => *self.gpus.get(index)?,
        }
    }

    /// The weight of each GPU when layers are shared out: its size, or the same for all if one is unknown.
    pub(crate) fn shares(&self) -> Vec<u64> {
        self.gpus.iter().copied().collect::<Option<_>>().unwrap_or_else(|| vec![1; self.gpus.len()])
    }

    /// Every limit that `plan` exceeds: memory first, then the cap on one buffer.
    pub fn shortfalls(&self, plan: &MemoryPlan) -> Vec<Shortfall> {
        let exceeds = |location, limit, needed, available: Option<u64>| {
            available.filter(|&available| needed > available).map(|available| Shortfall {
                location,
                limit,
                needed,
                available,
            })
        };
        let memory = plan.devices().map(|(at, usage)| exceeds(at, Limit::Memory, usage.total(), self.capacity(at)));
        let gpus = plan.devices().filter(|&(at, _)| at != Location::Host);
        let buffers = gpus.map(|(at, usage)| exceeds(at, Limit::Buffer, usage.largest_buffer, self.max_buffer));
        memory.chain(buffers).flatten().collect()
    }

    /// The same machine with `percent` of each device's memory set aside.
    pub(super) fn sparing(&self, percent: u64) -> Self {
        let less = |size: &Option<u64>| size.map(|size| size - size / 100 * percent);
        Self { host: less(&self.host), gpus: self.gpus.iter().map(less).collect(), max_buffer: self.max_buffer }
    }
}
