//! The memory that there is to plan with.

use crate::backend::gpu::{Gpu, Traits};
use crate::device::Device;
use crate::host::{available_memory, usage};

/// What the process takes beyond its plan while it runs: stacks, code and statistics.
const PROCESS_SLACK: u64 = 24 << 20;

/// The memory that plans may use.
#[derive(Clone, Debug)]
pub(crate) struct Room {
    pub host: u64,
    pub gpus: Vec<u64>,
    /// What each GPU can hold before it takes from `host`.
    pub own: Vec<u64>,
    pub traits: Vec<Traits>,
}

impl Room {
    /// What the process takes of the device's budget already.
    pub fn held(device: &Device) -> u64 {
        if device.budget.whole_process { usage().map_or(0, |used| used.resident_bytes) + PROCESS_SLACK } else { 0 }
    }

    pub fn of(device: &Device) -> Self {
        let budget = &device.budget;
        let held = Self::held(device);
        let available = || available_memory().map_or(u64::MAX, |bytes| bytes.saturating_sub(PROCESS_SLACK));
        let host = budget.host.map_or_else(available, |bytes| bytes.saturating_sub(held));
        let memory = |(index, gpu): (usize, &Gpu)| {
            let bytes = budget.gpus.get(index).or(budget.gpus.last()).copied().or_else(|| gpu.free_memory());
            // Drivers allocate in blocks, and need memory of their own.
            bytes.map_or(u64::MAX, |bytes| bytes - bytes / 16)
        };
        let traits = device.gpus.iter().map(|gpu| gpu.traits().limited_to(budget.max_buffer)).collect();
        let own = device.gpus.iter().map(Gpu::own_memory).collect();
        Self { host, gpus: device.gpus.iter().enumerate().map(memory).collect(), own, traits }
    }
}
