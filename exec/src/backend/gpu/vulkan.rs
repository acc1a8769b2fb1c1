//! What wgpu does not tell of a Vulkan device.

use ash::vk;
use wgpu::hal::api::Vulkan;

use super::memory::{Heap, Heaps};

/// The version of Vulkan that both the loader and the device have.
fn version(adapter: &wgpu::hal::vulkan::Adapter) -> u32 {
    let device = adapter.physical_device_capabilities().properties().api_version;
    adapter.shared_instance().instance_api_version().min(device)
}

#[allow(unsafe_code, reason = "wgpu does not tell the size of a GPU's memory")]
pub(super) fn heaps(raw: &wgpu::Adapter) -> Option<Heaps> {
    // SAFETY: the handle is only used for a query, and is not destroyed.
    let adapter = unsafe { raw.as_hal::<Vulkan>() }?;
    if version(&adapter) < vk::API_VERSION_1_1 {
        return None;
    }
    let has_budget = adapter.physical_device_capabilities().supports_extension(ash::ext::memory_budget::NAME);
    let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
    let mut query = vk::PhysicalDeviceMemoryProperties2::default();
    if has_budget {
        query = query.push_next(&mut budget);
    }
    let instance = adapter.shared_instance().raw_instance();
    // SAFETY: the device belongs to this instance, and both have the version that brought the call.
    unsafe { instance.get_physical_device_memory_properties2(adapter.raw_physical_device(), &mut query) };
    let properties = query.memory_properties;

    let heap = |(index, heap): (usize, &vk::MemoryHeap)| {
        let allowed = if has_budget { budget.heap_budget[index].min(heap.size) } else { heap.size };
        Heap {
            size: heap.size,
            free: allowed.saturating_sub(budget.heap_usage[index]),
            is_device_local: heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL),
        }
    };
    let all: Vec<_> = properties.memory_heaps_as_slice().iter().enumerate().map(heap).collect();
    let writable = vk::MemoryPropertyFlags::HOST_VISIBLE | vk::MemoryPropertyFlags::HOST_COHERENT;
    let types = properties.memory_types_as_slice().iter().filter(|ty| ty.property_flags.contains(writable));
    let mappable = types.map(|ty| ty.heap_index as usize).collect();
    Some(Heaps { carve_out: carve_out(raw, &all), all, mappable })
}

#[cfg(target_os = "linux")]
fn carve_out(raw: &wgpu::Adapter, _: &[Heap]) -> u64 {
    amdgpu_carve_out(&std::path::Path::new("/sys/bus/pci/devices").join(raw.get_info().device_pci_bus_id)).unwrap_or(0)
}

/// The free bytes of what the amdgpu driver calls VRAM, from a device's folder in sysfs. Other drivers have no such files.
#[cfg(target_os = "linux")]
fn amdgpu_carve_out(device: &std::path::Path) -> Option<u64> {
    let bytes = |name| std::fs::read_to_string(device.join(name)).ok()?.trim().parse::<u64>().ok();
    Some(bytes("mem_info_vram_total")?.saturating_sub(bytes("mem_info_vram_used")?))
}

/// Windows never lends a GPU more than the memory that it sees itself, so the heaps' excess is at least a carve-out.
#[cfg(not(target_os = "linux"))]
fn carve_out(_: &wgpu::Adapter, heaps: &[Heap]) -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    match system.total_memory() {
        0 => 0,
        host => heaps.iter().map(|heap| heap.free).sum::<u64>().saturating_sub(host),
    }
}

/// Why cooperative matrices should not even be tried, although the driver offers them.
#[allow(unsafe_code, reason = "wgpu does not tell which driver or generation a GPU has")]
pub(super) fn cooperative_obstacle(raw: &wgpu::Adapter) -> Option<&'static str> {
    // SAFETY: the handle is only used for a query, and is not destroyed.
    let adapter = unsafe { raw.as_hal::<Vulkan>() }?;
    if version(&adapter) < vk::API_VERSION_1_3 {
        return None;
    }
    let mut driver = vk::PhysicalDeviceDriverProperties::default();
    let mut dot_products = vk::PhysicalDeviceShaderIntegerDotProductProperties::default();
    let mut query = vk::PhysicalDeviceProperties2::default().push_next(&mut driver).push_next(&mut dot_products);
    let instance = adapter.shared_instance().raw_instance();
    // SAFETY: the device belongs to this instance, and both have the version that brought the call and the structures.
    unsafe { instance.get_physical_device_properties2(adapter.raw_physical_device(), &mut query) };
    let has_mixed_dot = dot_products.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated == vk::TRUE;
    overstates(driver.driver_id, has_mixed_dot).then_some("AMD's driver offers them, but they came with RDNA3")
}

/// AMD's own drivers offer cooperative matrices on every card. As ggml does, we know RDNA3 and its successors by their
/// instruction for dot products of signed with unsigned bytes.
fn overstates(driver: vk::DriverId, has_mixed_dot: bool) -> bool {
    matches!(driver, vk::DriverId::AMD_PROPRIETARY | vk::DriverId::AMD_OPEN_SOURCE) && !has_mixed_dot
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_amds_own_drivers_before_rdna3_are_disbelieved() {
        for driver in [vk::DriverId::AMD_PROPRIETARY, vk::DriverId::AMD_OPEN_SOURCE] {
            assert!(overstates(driver, false) && !overstates(driver, true));
        }
        assert!(!overstates(vk::DriverId::MESA_RADV, false) && !overstates(vk::DriverId::NVIDIA_PROPRIETARY, false));
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn the_carve_out_is_what_amdgpu_has_not_used() {
        let device = tempfile::tempdir().unwrap();
        assert_eq!(amdgpu_carve_out(device.path()), None);
        std::fs::write(device.path().join("mem_info_vram_total"), "103079215104\n").unwrap();
        std::fs::write(device.path().join("mem_info_vram_used"), "1073741824\n").unwrap();
        assert_eq!(amdgpu_carve_out(device.path()), Some(95 << 30));
    }
}
