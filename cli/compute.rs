//! The flags that choose what a command runs on.

use std::num::NonZeroUsize;

use anyhow::{Result, bail, ensure};
use ggufkit_exec::Device;
use ggufkit_quant::Isa;

/// More threads than this are a typing mistake.
const MAX_THREADS: usize = 1024;
/// Names an instruction set to use in place of the fastest.
const SIMD_VARIABLE: &str = "GGUFKIT_SIMD";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Backend {
    #[default]
    Auto,
    Cpu,
}

#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct ComputeArgs {
    /// Threads [default: one for each core]
    #[arg(short, long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,

    /// Where models run
    #[arg(long, value_enum, default_value_t)]
    pub backend: Backend,
}

impl ComputeArgs {
    pub fn device(self) -> Result<Device> {
        ensure!(self.threads.is_none_or(|threads| threads.get() <= MAX_THREADS), "use at most {MAX_THREADS} threads");
        match self.backend {
            Backend::Auto | Backend::Cpu => Ok(Device::cpu(self.threads, isa()?)?),
        }
    }
}

/// The instruction set to use.
pub fn isa() -> Result<Isa> {
    let Some(name) = std::env::var_os(SIMD_VARIABLE).filter(|name| !name.is_empty()) else { return Ok(Isa::best()) };
    let available = Isa::available();
    if let Some(&isa) = available.iter().find(|isa| name == isa.name()) {
        return Ok(isa);
    }
    let names: Vec<_> = available.iter().map(|isa| isa.name()).collect();
    bail!("{SIMD_VARIABLE} is {}, and this CPU has: {}", name.display(), names.join(", "))
}
