//! Finding, choosing and opening what models run on. [`Device::auto`] does all of it.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, PoisonError};

use ggufkit_quant::{Isa, Precision};

use crate::backend::gpu::{Adapter, Api, Gpu, GpuKind};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::fit::{Machine, Offload, available_memory};

/// What [`BackendChoice::Auto`] means, for scripts that cannot be given a flag.
const BACKEND_VARIABLE: &str = "GGUFKIT_BACKEND";
/// If it is set, the plain kernels stand in for those on cooperative matrices.
const PLAIN_VARIABLE: &str = "GGUFKIT_PLAIN_KERNELS";
/// Names an instruction set to use in place of the fastest.
const SIMD_VARIABLE: &str = "GGUFKIT_SIMD";

/// Where models should run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BackendChoice {
    /// As `GGUFKIT_BACKEND` says, or else on a GPU if there is one. A software device does not count.
    #[default]
    Auto,
    /// On the CPU.
    Cpu,
    /// On a device of this API, or not at all.
    Gpu(Api),
}

impl BackendChoice {
    /// The same, with `GGUFKIT_BACKEND` taken into account.
    pub fn resolved(self) -> Result<Self> {
        let value = std::env::var(BACKEND_VARIABLE).unwrap_or_default();
        match &*value.to_ascii_lowercase() {
            _ if self != Self::Auto => Ok(self),
            "" | "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "vulkan" => Ok(Self::Gpu(Api::Vulkan)),
            "metal" => Ok(Self::Gpu(Api::Metal)),
            _ => Err(Error::Variable { name: BACKEND_VARIABLE, value, expected: "auto, cpu, vulkan or metal".into() }),
        }
    }
}

/// The instruction set that `GGUFKIT_SIMD` names, or else the fastest.
pub fn isa() -> Result<Isa> {
    let Some(name) = std::env::var_os(SIMD_VARIABLE).filter(|name| !name.is_empty()) else { return Ok(Isa::best()) };
    let available = Isa::available();
    available.iter().copied().find(|isa| name == isa.name()).ok_or_else(|| {
        let names: Vec<_> = available.iter().map(|isa| isa.name()).collect();
        let expected = format!("one that this CPU has: {}", names.join(", "));
        Error::Variable { name: SIMD_VARIABLE, value: name.display().to_string(), expected }
    })
}

/// The adapters of this machine, looked for once, or why there are none.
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

fn is_software(adapter: &Adapter) -> bool {
    adapter.info().kind == GpuKind::Software
}

/// The adapters of the best kind that can run the kernels, or why there is none.
fn of_best_kind(takes_software: bool) -> Result<Vec<usize>, String> {
    let adapters = adapters()?;
    let is_usable = |adapter: &&Adapter| adapter.info().obstacle.is_none() && (takes_software || !is_software(adapter));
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

/// The free memory of this computer, and of the real GPUs that a model would use.
pub fn this_machine() -> Machine {
    let is_wanted = BackendChoice::Auto.resolved().is_ok_and(|choice| choice != BackendChoice::Cpu);
    let numbers = is_wanted.then(|| of_best_kind(false).ok()).flatten().unwrap_or_default();
    let gpus = numbers.into_iter().filter_map(|number| adapters().ok()?.get(number));
    Machine::new(available_memory(), gpus.map(Adapter::free_memory).collect())
}

impl Device {
    /// Every core, and the best GPUs if there are any. Nothing is rounded that need not be ([`Precision::Exact`]).
    pub fn auto() -> Result<Self> {
        let cpu = Self::cpu(None, isa()?)?.with_precision(Precision::Exact);
        let numbers = cpu.usable_adapters(BackendChoice::Auto)?;
        Ok(cpu.with_gpus(cpu.open_adapters(&numbers, BackendChoice::Auto)?, Offload::default(), Vec::new()))
    }

    /// The numbers of the [`adapters`] that suit `choice`. It is an error if a GPU is demanded and there is none.
    pub fn usable_adapters(&self, choice: BackendChoice) -> Result<Vec<usize>> {
        match choice.resolved()? {
            BackendChoice::Cpu => Ok(Vec::new()),
            // A machine with only a software device has no GPU, and its user knows that.
            BackendChoice::Auto if adapters().is_ok_and(|all| all.iter().all(is_software)) => Ok(Vec::new()),
            BackendChoice::Auto => Ok(of_best_kind(false).unwrap_or_else(|obstacle| self.without_gpus(&obstacle))),
            BackendChoice::Gpu(api) if api == Api::NATIVE => of_best_kind(true).map_err(Error::NoGpu),
            BackendChoice::Gpu(_) => Err(Error::NoGpu(format!("this system has {}", Api::NATIVE.name()))),
        }
    }

    /// Opens these [`adapters`], for [`Self::with_gpus`]. If one fails and `choice` demands no GPU, none is given.
    pub fn open_adapters(&self, numbers: &[usize], choice: BackendChoice) -> Result<Vec<Gpu>> {
        match numbers.iter().map(|&number| self.open_adapter(number)).collect() {
            Err(error) if choice.resolved()? == BackendChoice::Auto => Ok(self.without_gpus(&error.to_string())),
            opened => opened,
        }
    }

    fn without_gpus<T>(&self, obstacle: &str) -> Vec<T> {
        self.note(&format!("running on the CPU, with no GPU to use ({obstacle})"));
        Vec::new()
    }

    /// A process opens each adapter once, so that its kernels are compiled once.
    pub(crate) fn open_adapter(&self, number: usize) -> Result<Gpu> {
        static OPEN: LazyLock<Mutex<HashMap<usize, Gpu>>> = LazyLock::new(Mutex::default);
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(gpu) = open.get(&number) {
            return Ok(gpu.clone());
        }
        let adapter = adapters().unwrap_or_default().get(number);
        let adapter = adapter.ok_or_else(|| Error::NoGpu(format!("there is no device {}", label(number))))?;
        let gpu = adapter.open(std::env::var_os(PLAIN_VARIABLE).is_none_or(|value| value.is_empty()))?;
        // Only cooperative matrices that were offered, and then failed their proof, are news.
        if let Some(obstacle) = &gpu.info().cooperative_obstacle
            && adapter.info().cooperative_matrix.is_some()
        {
            self.note(&format!("{}: cooperative matrices are not used, since {obstacle}", gpu.info().name));
        }
        Ok(open.entry(number).or_insert(gpu).clone())
    }
}
