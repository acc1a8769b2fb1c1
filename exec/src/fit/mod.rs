//! How much memory a model needs, and where, from its header alone.
//!
//! A [`Shape`] is read from any header. [`predict`] turns it into the [`MemoryPlan`] of llama.cpp under some
//! [`Settings`], and [`Verdict`] says whether a plan fits a [`Machine`], why not, and what would.

mod llama_cpp;
mod machine;
mod placement;
mod settings;
mod shape;
mod verdict;

pub use crate::host::available_memory;
pub use llama_cpp::{Allocator, PredictionError, predict};
pub use machine::{Limit, Machine, Shortfall};
pub(crate) use placement::Placement;
pub use placement::{Location, Offload, Override, PlacementError};
pub use settings::Settings;
pub use shape::Shape;
pub use verdict::{Cause, Change, Remedy, Verdict};

/// The bytes that running a model takes on each device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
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
#[non_exhaustive]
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
    pub(crate) fn plus(&self, other: &Self) -> Self {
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
    pub(crate) fn empty(gpus: usize) -> Self {
        Self { gpus: vec![Usage::default(); gpus], ..Self::default() }
    }

    /// The usage at `location`, which must be one of the plan's devices.
    pub(crate) fn at(&mut self, location: Location) -> &mut Usage {
        match location {
            Location::Host => &mut self.host,
            Location::Gpu(index) => &mut self.gpus[index],
        }
    }

    /// Each device with its usage: the GPUs, then the host.
    pub fn devices(&self) -> impl Iterator<Item = (Location, Usage)> {
        let gpus = self.gpus.iter().enumerate().map(|(index, &usage)| (Location::Gpu(index), usage));
        gpus.chain([(Location::Host, self.host)])
    }

    /// The usage at `location`; nothing if the plan has no such device.
    pub fn usage(&self, location: Location) -> Usage {
        self.devices().find(|device| device.0 == location).map(|device| device.1).unwrap_or_default()
    }

    /// Adds a model that is loaded beside this one, on the same machine. `layer_caches` stays as it is.
    pub fn add(&mut self, other: Self) {
        self.host = self.host.plus(&other.host);
        self.gpus.iter_mut().zip(&other.gpus).for_each(|(gpu, other)| *gpu = gpu.plus(other));
        for reason in other.approximations {
            if !self.approximations.contains(&reason) {
                self.approximations.push(reason);
            }
        }
    }

    /// The sum over the host and all GPUs.
    pub fn sum(&self) -> Usage {
        self.gpus.iter().fold(self.host, |sum, gpu| sum.plus(gpu))
    }
}

/// Multiplies sizes from a header. A product beyond any machine stays there.
fn product<const N: usize>(factors: [u64; N]) -> u64 {
    factors.into_iter().fold(1, u64::saturating_mul)
}
