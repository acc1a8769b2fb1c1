//! Finding, choosing and opening GPUs.

mod offload;

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, PoisonError};

use anyhow::{Result, anyhow, bail};
use clap::ValueEnum;
use ggufkit_exec::{Adapter, Api, Device, Error, Gpu, GpuKind};

pub use self::offload::OffloadArgs;
use crate::output::note_once;

/// What `--backend auto` means, for scripts that cannot be given a flag.
const BACKEND_VARIABLE: &str = "GGUFKIT_BACKEND";
/// If it is set, the plain kernels stand in for those on cooperative matrices.
const PLAIN_VARIABLE: &str = "GGUFKIT_PLAIN_KERNELS";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Backend {
    #[default]
    Auto,
    Cpu,
    Vulkan,
    Metal,
}

impl Backend {
    fn resolved(self) -> Result<Self> {
        match std::env::var(BACKEND_VARIABLE) {
            Ok(name) if self == Self::Auto && !name.is_empty() => Self::from_str(&name, true)
                .map_err(|_| anyhow!("{BACKEND_VARIABLE} is {name}; expected auto, cpu, vulkan or metal")),
            _ => Ok(self),
        }
    }
}

/// The adapters of this machine, looked for once.
pub fn adapters() -> Result<&'static [Adapter], &'static str> {
    static ALL: LazyLock<Result<Vec<Adapter>, String>> = LazyLock::new(|| {
        Adapter::all(Api::NATIVE)
            .map_err(|error| if let Error::NoGpu(reason) = error { reason } else { error.to_string() })
    });
    ALL.as_deref().map_err(String::as_str)
}

/// What llama.cpp calls the adapter with this number.
pub fn label(index: usize) -> String {
    format!("{}{index}", if Api::NATIVE == Api::Metal { "MTL" } else { "Vulkan" })
}

/// Opens an adapter, once, so that its kernels are compiled once.
pub fn open(index: usize, adapter: &Adapter) -> Result<Gpu> {
    static OPEN: LazyLock<Mutex<HashMap<usize, Gpu>>> = LazyLock::new(Mutex::default);
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(gpu) = open.get(&index) {
        return Ok(gpu.clone());
    }
    let gpu = adapter.open(std::env::var_os(PLAIN_VARIABLE).is_none_or(|value| value.is_empty()))?;
    // `devices` tells of cooperative matrices that were never going to be used.
    if let Some(obstacle) =
        gpu.info().cooperative_obstacle.as_ref().filter(|_| adapter.info().cooperative_matrix.is_some())
    {
        note_once(&format!("{}: cooperative matrices are not used, since {obstacle}", gpu.info().name));
    }
    Ok(open.entry(index).or_insert(gpu).clone())
}

/// The adapters of the best kind that can run the kernels, or why there is none.
fn usable(takes_software: bool) -> Result<Vec<usize>, String> {
    let adapters = adapters()?;
    let is_usable = |adapter: &&Adapter| {
        adapter.info().obstacle.is_none() && (takes_software || adapter.info().kind != GpuKind::Software)
    };
    let Some(best) = adapters.iter().find(is_usable) else {
        let info = adapters[0].info();
        return Err(format!(
            "{}: {}",
            info.name,
            info.obstacle.as_deref().unwrap_or("it is a software device, and slower")
        ));
    };
    let is_alike = |index: &usize| is_usable(&&adapters[*index]) && adapters[*index].info().kind == best.info().kind;
    Ok((0..adapters.len()).filter(is_alike).collect())
}

/// The real GPUs that a model would use unless told otherwise.
pub fn default_adapters() -> Vec<&'static Adapter> {
    let wanted = Backend::Auto.resolved().is_ok_and(|backend| backend != Backend::Cpu);
    let indices = wanted.then(|| usable(false).ok()).flatten().unwrap_or_default();
    indices.into_iter().filter_map(|index| adapters().ok()?.get(index)).collect()
}

/// Gives `cpu` the GPUs that `backend` and `flags` ask for.
pub fn attach(cpu: Device, backend: Backend, flags: &OffloadArgs) -> Result<Device> {
    let backend = backend.resolved()?;
    let asked = match backend {
        Backend::Vulkan => Some(Api::Vulkan),
        Backend::Metal => Some(Api::Metal),
        Backend::Auto | Backend::Cpu => None,
    };
    if let Some(api) = asked.filter(|&api| api != Api::NATIVE) {
        bail!("--backend {}: this system has {}", api.name(), Api::NATIVE.name());
    }
    let found = (backend != Backend::Cpu && !flags.wants_cpu()).then(|| usable(asked.is_some()));
    let obstacle = match found {
        Some(Ok(usable)) => {
            let adapters = adapters().unwrap_or_default();
            let gpus = flags.choose(adapters, usable)?.into_iter().map(|index| open(index, &adapters[index]));
            match gpus.collect::<Result<Vec<_>>>() {
                Ok(gpus) => return Ok(cpu.with_gpus(gpus.clone(), flags.offload()?, flags.split(&gpus)?)),
                Err(error) => Some(error.to_string()),
            }
        }
        found => found.and_then(Result::err),
    };
    match (obstacle, asked) {
        (Some(obstacle), Some(api)) => bail!("--backend {}: {obstacle}", api.name()),
        (Some(obstacle), None) => note_once(&format!("running on the CPU, with no GPU to use ({obstacle})")),
        (None, _) => {}
    }
    if !flags.given().is_empty() {
        note_once(&format!("{}: no effect, since the model runs on the CPU", flags.given().join(", ")));
    }
    Ok(cpu)
}
