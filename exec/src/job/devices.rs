//! The CPU and GPUs of this machine, and a proof that the GPUs' kernels are right.

use anyhow::{Result, anyhow};
use serde::Serialize;

use super::watch::Watch;
use crate::backend::gpu::{Adapter, GpuKind, KernelCheck};
use crate::device::Device;
use crate::hardware;
use crate::host::available_memory;
use crate::job::{self, Observer, Stage};

/// The memory that is read to find its rate: more than any cache holds.
const READ_BYTES: u64 = 2 << 30;

/// Lists the CPU and the GPUs with their limits.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ListDevices {
    /// Runs every GPU kernel on random inputs beside the CPU. A software device is checked only if it is all there is.
    pub check: bool,
    /// Measures how fast the threads of the job's device read memory, and multiply bytes and floats.
    pub ceilings: bool,
}

/// What models can run on.
#[allow(missing_docs, reason = "the fields are those of the JSON")]
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Devices {
    pub cpu: CpuReport,
    pub gpus: Vec<GpuReport>,
    /// Why there are no GPUs.
    pub reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passed: Option<bool>,
}

/// The CPU.
#[allow(missing_docs, reason = "the fields are those of the JSON")]
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CpuReport {
    pub threads: usize,
    pub simd: &'static str,
    pub free_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ceilings: Option<Ceilings>,
}

/// The most that the CPU can do.
#[allow(missing_docs, reason = "the fields are those of the JSON")]
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Ceilings {
    pub read_bytes_per_second: f64,
    pub int8_products_per_second: Option<f64>,
    pub f32_products_per_second: f64,
}

/// One GPU.
#[allow(missing_docs, reason = "the fields are those of the JSON")]
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct GpuReport {
    pub device: String,
    pub name: String,
    pub backend: &'static str,
    pub driver: String,
    pub kind: &'static str,
    pub memory_bytes: Option<u64>,
    pub free_bytes: Option<u64>,
    pub max_buffer_bytes: u64,
    pub workgroup_bytes: u64,
    pub subgroup_sizes: (usize, usize),
    pub cooperative_matrix: Option<usize>,
    pub cooperative_obstacle: Option<String>,
    pub obstacle: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CheckedKernel>,
}

/// One kernel beside the CPU.
#[allow(missing_docs, reason = "the fields are those of the JSON")]
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CheckedKernel {
    pub kernel: String,
    pub error: f64,
    pub tolerance: f64,
    pub passed: bool,
}

impl ListDevices {
    /// Does the job.
    pub fn run(&self, device: &Device, observer: &(impl Observer + Clone + 'static)) -> job::Result<Devices> {
        Watch::run(observer.clone(), |watch| self.execute(&watch.device(device), watch))
    }

    fn execute(&self, device: &Device, watch: &Watch) -> Result<Devices> {
        let job = self.clone();
        let device = device.clone();
        watch.abandonable(move |watch| job.list(&device, watch))
    }

    fn list(&self, device: &Device, watch: &Watch) -> Result<Devices> {
        let free_bytes = available_memory();
        let ceilings = self.ceilings.then(|| Ceilings::measure(device, free_bytes));
        let cpu = CpuReport { threads: device.threads(), simd: device.isa().name(), free_bytes, ceilings };
        let adapters = hardware::adapters();
        let gpus = adapters.unwrap_or_default().iter().enumerate().map(GpuReport::new).collect();
        let mut devices = Devices { cpu, gpus, reason: adapters.err(), passed: None };
        if !self.check {
            return Ok(devices);
        }

        let adapters = adapters.map_err(|reason| anyhow!("there is no GPU to check: {reason}"))?;
        let is_real = |adapter: &Adapter| adapter.info().kind != GpuKind::Software;
        for (number, (adapter, gpu)) in adapters.iter().zip(&mut devices.gpus).enumerate() {
            if adapter.info().obstacle.is_none() && (is_real(adapter) || !adapters.iter().any(is_real)) {
                gpu.check(number, device, watch)?;
            }
        }
        let checks: Vec<_> = devices.gpus.iter().flat_map(|gpu| &gpu.checks).collect();
        devices.passed = Some(!checks.is_empty() && checks.iter().all(|check| check.passed));
        Ok(devices)
    }
}

impl Ceilings {
    fn measure(device: &Device, free_bytes: Option<u64>) -> Self {
        let memory = vec![1; free_bytes.map_or(READ_BYTES, |free| READ_BYTES.min(free / 2)) as usize];
        let found = device.install(|| ggufkit_quant::internal::Ceilings::measure(device.isa(), &memory));
        Self {
            read_bytes_per_second: found.read_bytes,
            int8_products_per_second: found.int8_products,
            f32_products_per_second: found.f32_products,
        }
    }
}

impl GpuReport {
    fn new((index, adapter): (usize, &Adapter)) -> Self {
        let info = adapter.info().clone();
        Self {
            device: hardware::label(index),
            name: info.name,
            backend: info.api.name(),
            driver: info.driver,
            kind: match info.kind {
                GpuKind::Discrete => "discrete",
                GpuKind::Integrated => "integrated",
                GpuKind::Software => "software",
            },
            memory_bytes: info.memory,
            free_bytes: adapter.free_memory(),
            max_buffer_bytes: info.max_buffer,
            workgroup_bytes: info.workgroup_memory,
            subgroup_sizes: info.subgroup_sizes,
            cooperative_matrix: info.cooperative_matrix,
            cooperative_obstacle: info.cooperative_obstacle,
            obstacle: info.obstacle,
            checks: Vec::new(),
        }
    }

    fn check(&mut self, number: usize, device: &Device, watch: &Watch) -> Result<()> {
        let gpu = device.open_adapter(number)?;
        if let Some(obstacle) = &gpu.info().cooperative_obstacle {
            self.cooperative_matrix = None;
            self.cooperative_obstacle = Some(obstacle.clone());
        }
        let meter = watch.meter_of(Stage::CheckingKernels, &self.device, 0);
        let results = gpu.check(&|total| {
            meter.update(|progress| {
                progress.total = total as u64;
                progress.done += 1;
            });
        })?;
        let checked = |result: KernelCheck| CheckedKernel {
            passed: result.passed(),
            kernel: result.name,
            error: result.error,
            tolerance: result.tolerance,
        };
        self.checks = results.into_iter().map(checked).collect();
        Ok(())
    }
}
