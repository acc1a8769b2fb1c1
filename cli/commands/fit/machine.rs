//! The machine to plan for: this one, or one that the flags describe.

use ggufkit_exec::fit::{Allocator, Machine};
use ggufkit_exec::hardware::this_machine;

use crate::size;

#[derive(Debug, clap::Args)]
pub struct MachineArgs {
    /// Free memory of a GPU, or a Mac's Metal working set; repeat it for each GPU [default: this machine]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    memory: Vec<u64>,

    /// Free memory of the computer itself; with --memory it is otherwise not checked
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    host_memory: Option<u64>,

    /// The GPU driver's cap on one allocation: on Vulkan, 2GiB for AMD's own and 4GiB for most others
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    max_buffer: Option<u64>,

    /// The GPU backend of llama.cpp
    #[arg(long, value_enum, default_value = if cfg!(target_os = "macos") { "metal" } else { "vulkan" })]
    backend: Backend,

    /// Predict llama.cpp of mid-2025: one compute buffer, and contexts rounded to 32 without flash attention
    #[arg(long, conflicts_with = "backend")]
    legacy: bool,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Backend {
    Vulkan,
    Cuda,
    Metal,
}

impl MachineArgs {
    pub fn machine(&self) -> Machine {
        let mut machine = match (&self.memory[..], self.host_memory) {
            ([], None) => this_machine(),
            (gpus, host) => Machine::new(host, gpus.iter().copied().map(Some).collect()),
        };
        machine.max_buffer = self.max_buffer.or(machine.max_buffer);
        if machine.max_buffer.is_some() && machine.gpus.is_empty() {
            // A cap implies a GPU, whose size nobody gave.
            machine.gpus.push(None);
        }
        machine
    }

    pub fn allocator(&self) -> Allocator {
        match self.backend {
            _ if self.legacy => Allocator::Legacy,
            Backend::Vulkan => Allocator::Blocks,
            Backend::Cuda | Backend::Metal => Allocator::Whole,
        }
    }
}
