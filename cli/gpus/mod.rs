//! The flags that choose GPUs.

mod offload;

use anyhow::{Result, anyhow};
use ggufkit_exec::hardware::{BackendChoice, adapters};
use ggufkit_exec::{Api, Device, Error, Gpu};

pub use self::offload::OffloadArgs;
use crate::output::note_once;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Backend {
    #[default]
    Auto,
    Cpu,
    Vulkan,
    Metal,
}

impl From<Backend> for BackendChoice {
    fn from(backend: Backend) -> Self {
        match backend {
            Backend::Auto => Self::Auto,
            Backend::Cpu => Self::Cpu,
            Backend::Vulkan => Self::Gpu(Api::Vulkan),
            Backend::Metal => Self::Gpu(Api::Metal),
        }
    }
}

/// Gives `cpu` the GPUs that `backend` and `flags` ask for.
pub fn attach(cpu: Device, backend: Backend, flags: &OffloadArgs) -> Result<Device> {
    let gpus = open(&cpu, BackendChoice::from(backend).resolved()?, flags)?;
    if !gpus.is_empty() {
        let split = flags.split(&gpus)?;
        return Ok(cpu.with_gpus(gpus, flags.offload()?, split));
    }
    if !flags.given().is_empty() {
        note_once(&format!("{}: no effect, since the model runs on the CPU", flags.given().join(", ")));
    }
    Ok(cpu)
}

fn open(cpu: &Device, choice: BackendChoice, flags: &OffloadArgs) -> Result<Vec<Gpu>> {
    let is_foreign = matches!(choice, BackendChoice::Gpu(api) if api != Api::NATIVE);
    if flags.wants_cpu() && !is_foreign {
        return Ok(Vec::new());
    }
    let name_flag = |error| match (choice, error) {
        (BackendChoice::Gpu(api), Error::NoGpu(obstacle)) => anyhow!("--backend {}: {obstacle}", api.name()),
        (_, error) => error.into(),
    };
    let usable = cpu.usable_adapters(choice).map_err(name_flag)?;
    if usable.is_empty() {
        return Ok(Vec::new());
    }
    cpu.open_adapters(&flags.choose(adapters().unwrap_or_default(), usable)?, choice).map_err(name_flag)
}
