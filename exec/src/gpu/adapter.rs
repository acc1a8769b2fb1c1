//! Finding GPUs, and asking about them.

use wgpu::{CooperativeScalarType, DeviceType, Features};

use super::{Api, Gpu, GpuInfo, GpuKind};
use crate::error::{Error, Result};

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
        let free = memory(&self.raw).map(|(_, free)| free);
        let host = crate::host::available_memory().filter(|_| self.info.kind != GpuKind::Discrete);
        free.into_iter().chain(host).min()
    }

    /// Opens it. Without `cooperative`, the plain kernels are used even if it has cooperative matrices.
    pub fn open(&self, cooperative: bool) -> Result<Gpu> {
        if let Some(obstacle) = &self.info.obstacle {
            return Err(Error::NoGpu(format!("{}: {obstacle}", self.info.name)));
        }
        let mut adapter = self.clone();
        adapter.info.cooperative_matrix = self.info.cooperative_matrix.filter(|_| cooperative);
        Gpu::new(adapter)
    }
}

fn describe(raw: &wgpu::Adapter, api: Api) -> GpuInfo {
    let (info, limits, features) = (raw.get_info(), raw.limits(), raw.features());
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
    GpuInfo {
        api,
        kind: match info.device_type {
            DeviceType::Cpu => GpuKind::Software,
            DeviceType::IntegratedGpu => GpuKind::Integrated,
            _ => GpuKind::Discrete,
        },
        driver: format!("{} {}", info.driver, info.driver_info).trim().into(),
        name: info.name,
        memory: memory(raw).map(|(total, _)| total),
        max_buffer: limits.max_buffer_size.min(limits.max_storage_buffer_binding_size),
        workgroup_memory: limits.max_compute_workgroup_storage_size.into(),
        subgroup_sizes,
        cooperative_matrix: [16, 8]
            .into_iter()
            .find(is_offered)
            .filter(|_| subgroup_sizes.0 >= 32 && subgroup_sizes.1 <= 64),
        obstacle: obstacle.map(Into::into),
    }
}

/// The bytes of the largest heap on the device, and those that this process may still take.
#[cfg(not(target_vendor = "apple"))]
#[allow(unsafe_code, reason = "wgpu does not tell the size of a GPU's memory")]
fn memory(raw: &wgpu::Adapter) -> Option<(u64, u64)> {
    use ash::vk;
    // SAFETY: the handle is only used for a query, and is not destroyed.
    let adapter = unsafe { raw.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let (instance, capabilities) = (adapter.shared_instance(), adapter.physical_device_capabilities());
    if instance.instance_api_version().min(capabilities.properties().api_version) < vk::API_VERSION_1_1 {
        return None;
    }
    let (mut budget, has_budget) = (
        vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default(),
        capabilities.supports_extension(ash::ext::memory_budget::NAME),
    );
    let mut query = vk::PhysicalDeviceMemoryProperties2::default();
    if has_budget {
        query = query.push_next(&mut budget);
    }
    // SAFETY: the device belongs to this instance, and both have the version that brought the call.
    unsafe {
        instance.raw_instance().get_physical_device_memory_properties2(adapter.raw_physical_device(), &mut query)
    };
    let properties = query.memory_properties;
    let heaps = properties.memory_heaps_as_slice().iter().enumerate();
    let (index, heap) = heaps
        .filter(|(_, heap)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL))
        .max_by_key(|(_, heap)| heap.size)?;
    Some((
        heap.size,
        if has_budget { budget.heap_budget[index].saturating_sub(budget.heap_usage[index]) } else { heap.size },
    ))
}

/// Metal's working set, which is the share of unified memory that the GPU may hold, and what is left of it.
#[cfg(target_vendor = "apple")]
#[allow(unsafe_code, reason = "wgpu does not tell the size of a GPU's memory")]
fn memory(raw: &wgpu::Adapter) -> Option<(u64, u64)> {
    use objc2_metal::MTLDevice;
    // SAFETY: the handle is only used for a query, and is not destroyed.
    let adapter = unsafe { raw.as_hal::<wgpu::hal::api::Metal>() }?;
    let total = adapter.raw_device().recommendedMaxWorkingSetSize();
    Some((total, total.saturating_sub(adapter.raw_device().currentAllocatedSize() as u64)))
}
