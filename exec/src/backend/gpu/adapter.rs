//! Finding GPUs, and asking about them.

use wgpu::{CooperativeScalarType, DeviceType, Features};

use super::memory::Memory;
#[cfg(target_vendor = "apple")]
use super::metal as driver;
#[cfg(not(target_vendor = "apple"))]
use super::vulkan as driver;
use super::{Api, Gpu, GpuInfo, GpuKind};
use crate::error::{Error, Result};
use crate::host::available_memory;

/// The most buffers that a kernel binds.
const BINDINGS: u32 = 14;
pub(super) const REQUIRED: Features = Features::SUBGROUP.union(Features::IMMEDIATES);
pub(super) const COOPERATIVE: Features = Features::EXPERIMENTAL_COOPERATIVE_MATRIX.union(Features::SHADER_F16);

/// A GPU that has been found and not yet opened.
#[derive(Clone, Debug)]
pub struct Adapter {
    pub(super) raw: wgpu::Adapter,
    pub(super) info: GpuInfo,
}

impl Adapter {
    /// Every adapter of `api`, the best first. If there is none, the error says why.
    pub fn all(api: Api) -> Result<Vec<Self>> {
        if api != Api::NATIVE {
            return Err(Error::NoGpu(format!("this system has {}, not {}", Api::NATIVE.name(), api.name())));
        }
        let backends = if api == Api::Metal { wgpu::Backends::METAL } else { wgpu::Backends::VULKAN };
        let defaults = wgpu::InstanceDescriptor::new_without_display_handle();
        let instance =
            wgpu::Instance::new(wgpu::InstanceDescriptor { backends, flags: wgpu::InstanceFlags::empty(), ..defaults });
        let adapters = pollster::block_on(instance.enumerate_adapters(backends));
        let mut adapters: Vec<_> = adapters.into_iter().map(|raw| Self { info: describe(&raw, api), raw }).collect();
        adapters.sort_by_key(|adapter| adapter.info.kind);
        match api {
            _ if !adapters.is_empty() => Ok(adapters),
            Api::Vulkan => Err(Error::NoGpu("no Vulkan driver is installed, or none has a device".into())),
            Api::Metal => Err(Error::NoGpu("Metal has no device".into())),
        }
    }

    /// The adapter's name and limits.
    pub fn info(&self) -> &GpuInfo {
        &self.info
    }

    /// The bytes that it can still allocate, if the driver tells.
    pub fn free_memory(&self) -> Option<u64> {
        let host = || available_memory().filter(|_| self.info.kind != GpuKind::Discrete);
        self.memory().map(|memory| memory.free).or_else(host)
    }

    pub(super) fn memory(&self) -> Option<Memory> {
        memory(&self.raw, self.info.kind)
    }

    /// Opens it. Cooperative matrices are used if they are allowed by `cooperative`, and give right results in a short
    /// test. If they fail it, [`GpuInfo::cooperative_obstacle`] tells how.
    pub fn open(&self, cooperative: bool) -> Result<Gpu> {
        if let Some(obstacle) = &self.info.obstacle {
            return Err(Error::NoGpu(format!("{}: {obstacle}", self.info.name)));
        }
        let mut plain = self.clone();
        plain.info.cooperative_matrix = None;
        if cooperative && self.info.cooperative_matrix.is_some() {
            // A failure may spoil the device, so the plain kernels get a fresh one.
            match Gpu::new(self.clone()).and_then(|gpu| Ok((gpu.wrong_batch_kernel()?, gpu))) {
                Ok((None, gpu)) => return Ok(gpu),
                Ok((Some(name), _)) => {
                    plain.info.cooperative_obstacle = Some(format!("they gave wrong results ({name})"))
                }
                Err(error) => plain.info.cooperative_obstacle = Some(format!("they did not run ({})", summary(error))),
            }
        }
        Gpu::new(plain)
    }
}

/// The cause of `error` without its advice, cut short: a compiler's message may quote a whole kernel.
fn summary(error: Error) -> String {
    const WORDS: usize = 30;
    let cause = match error {
        Error::GpuLost { cause, .. } | Error::NoGpu(cause) => cause,
        other => other.to_string(),
    };
    cause.split_whitespace().take(WORDS).collect::<Vec<_>>().join(" ")
}

fn memory(raw: &wgpu::Adapter, kind: GpuKind) -> Option<Memory> {
    driver::heaps(raw)?.usable(kind, available_memory())
}

fn describe(raw: &wgpu::Adapter, api: Api) -> GpuInfo {
    let info = raw.get_info();
    let limits = raw.limits();
    let features = raw.features();
    let shapes = if features.contains(COOPERATIVE) { raw.cooperative_matrix_properties() } else { Vec::new() };
    let is_offered = |side: &usize| {
        shapes.iter().any(|shape| {
            let types = (shape.ab_type, shape.cr_type) == (CooperativeScalarType::F16, CooperativeScalarType::F32);
            types && [shape.m_size, shape.n_size, shape.k_size] == [*side as u32; 3]
        })
    };
    // Metal gives the range of every GPU that it ever ran on. Apple's own have 32.
    let is_apple = api == Api::Metal && info.name.starts_with("Apple");
    let subgroup_sizes =
        if is_apple { (32, 32) } else { (info.subgroup_min_size as usize, info.subgroup_max_size as usize) };
    let obstacle = if !features.contains(REQUIRED) || subgroup_sizes.0 < 4 {
        Some("it lacks subgroup operations or push constants")
    } else if limits.max_storage_buffers_per_shader_stage < BINDINGS {
        Some("its kernels cannot bind enough buffers")
    } else if limits.max_compute_workgroup_storage_size < 32 << 10 || limits.max_compute_invocations_per_workgroup < 512
    {
        Some("its workgroups are too small")
    } else {
        None
    };
    let kind = match info.device_type {
        DeviceType::Cpu => GpuKind::Software,
        DeviceType::IntegratedGpu => GpuKind::Integrated,
        _ => GpuKind::Discrete,
    };
    let offered = [16, 8].into_iter().find(is_offered).filter(|_| subgroup_sizes.0 >= 32 && subgroup_sizes.1 <= 64);
    let cooperative_obstacle = offered.and_then(|_| driver::cooperative_obstacle(raw));
    GpuInfo {
        api,
        kind,
        driver: format!("{} {}", info.driver, info.driver_info).trim().into(),
        name: info.name,
        memory: memory(raw, kind).map(|memory| memory.total),
        max_buffer: limits.max_buffer_size.min(limits.max_storage_buffer_binding_size),
        workgroup_memory: limits.max_compute_workgroup_storage_size.into(),
        subgroup_sizes,
        cooperative_matrix: offered.filter(|_| cooperative_obstacle.is_none()),
        cooperative_obstacle: cooperative_obstacle.map(Into::into),
        obstacle: obstacle.map(Into::into),
    }
}
