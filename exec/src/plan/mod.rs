//! How much memory a model needs, and where, from its header alone.

mod host;
mod placement;

pub use host::available_memory;
pub use placement::{Location, Offload, Override, Placement, PlacementError};

/// The bytes that running a model takes on each device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemoryPlan {
    /// In the computer's own memory.
    pub host: Usage,
    /// On each GPU.
    pub gpus: Vec<Usage>,
    /// The keys and values, or the recurrent state, of each layer.
    pub layer_caches: Vec<u64>,
    /// Why figures may be off, a sentence each. Empty if there is no known reason.
    pub approximations: Vec<String>,
}

/// The bytes on one device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The model's tensors.
    pub weights: u64,
    /// Keys and values.
    pub cache: u64,
    /// Recurrent state, which does not grow with the context.
    pub state: u64,
    /// Working buffers.
    pub compute: u64,
    /// The largest allocation that cannot be split.
    pub largest_buffer: u64,
}

impl Usage {
    /// Everything on the device.
    pub fn total(&self) -> u64 {
        [self.weights, self.cache, self.state, self.compute].into_iter().fold(0, u64::saturating_add)
    }

    /// What `self` and `other` take together.
    pub fn plus(&self, other: &Self) -> Self {
        Self {
            weights: self.weights.saturating_add(other.weights),
            cache: self.cache.saturating_add(other.cache),
            state: self.state.saturating_add(other.state),
            compute: self.compute.saturating_add(other.compute),
            largest_buffer: self.largest_buffer.max(other.largest_buffer),
        }
    }
}

impl MemoryPlan {
    /// A plan with nothing in it, for a machine with `gpus` GPUs.
    pub fn empty(gpus: usize) -> Self {
        Self { gpus: vec![Usage::default(); gpus], ..Self::default() }
    }

    /// The usage at `location`, which must be one of the plan's devices.
    pub fn at(&mut self, location: Location) -> &mut Usage {
        match location {
            Location::Host => &mut self.host,
            Location::Gpu(index) => &mut self.gpus[index],
        }
    }

    /// The sum over the host and all GPUs.
    pub fn sum(&self) -> Usage {
        self.gpus.iter().fold(self.host, |sum, gpu| sum.plus(gpu))
    }
}
