//! The flags that choose what a command runs on.

use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use ggufkit_exec::hardware::isa;
use ggufkit_exec::{Budget, Device};

use crate::gpus::{self, Backend, OffloadArgs};
use crate::output::usage;
use crate::{output, size};

/// More threads than this are a typing mistake.
const MAX_THREADS: usize = 1024;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct ComputeArgs {
    /// Threads [default: one for each core]
    #[arg(short, long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,

    #[command(flatten)]
    pub hardware: HardwareArgs,

    #[command(flatten)]
    pub offload: OffloadArgs,
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct HardwareArgs {
    /// Where models run; auto takes a GPU if there is one, but never a software device
    #[arg(long, value_enum, default_value_t)]
    backend: Backend,

    /// The most memory to use: of the GPU (repeat it for each), or on the CPU of the whole process
    /// [default: what is available]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    memory: Vec<u64>,

    /// The largest single allocation on a GPU [default: the device's limit]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    max_buffer: Option<u64>,

    /// Keep keys and values in f32, for a model that overflows f16; attention then runs on the CPU
    #[arg(long)]
    f32_cache: bool,
}

impl ComputeArgs {
    /// The threads alone, for work that runs no model.
    pub fn cpu(&self) -> Result<Device> {
        ensure!(
            self.threads.is_none_or(|threads| threads.get() <= MAX_THREADS),
            usage!("use at most {MAX_THREADS} threads")
        );
        Ok(Device::cpu(self.threads, isa()?)?.with_notes(output::note_once))
    }

    pub fn device(&self) -> Result<Device> {
        let HardwareArgs { backend, memory, max_buffer, f32_cache } = self.hardware.clone();
        let device = gpus::attach(self.cpu()?, backend, &self.offload)?;
        let device = if f32_cache { device.with_f32_cache() } else { device };
        let host = memory.iter().copied().max().filter(|_| device.gpus().is_empty());
        let mut budget = Budget::default();
        budget.host = host;
        budget.whole_process = true;
        budget.gpus = memory;
        budget.max_buffer = max_buffer;
        Ok(device.with_budget(budget))
    }
}
