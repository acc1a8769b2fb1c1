//! What wgpu does not tell of a Metal device.

use objc2_metal::MTLDevice;

use super::memory::{Heap, Heaps};

/// Metal's working set, which is the share of unified memory that the GPU may hold, as one heap.
#[allow(unsafe_code, reason = "wgpu does not tell the size of a GPU's memory")]
pub(super) fn heaps(raw: &wgpu::Adapter) -> Option<Heaps> {
    // SAFETY: the handle is only used for a query, and is not destroyed.
    let adapter = unsafe { raw.as_hal::<wgpu::hal::api::Metal>() }?;
    let size = adapter.raw_device().recommendedMaxWorkingSetSize();
    let free = size.saturating_sub(adapter.raw_device().currentAllocatedSize() as u64);
    Some(Heaps { all: vec![Heap { size, free, is_device_local: true }], mappable: vec![0], carve_out: 0 })
}

/// Why cooperative matrices should not even be tried. Metal offers them by GPU family, and is believed.
pub(super) fn cooperative_obstacle(_: &wgpu::Adapter) -> Option<&'static str> {
    None
}
