//! How much memory a GPU can really give, from its heaps and the host's.
//!
//! A driver shows an integrated GPU's memory as several heaps, whose sizes say little about what backs them. Part may
//! be a carve-out, which the firmware keeps from the operating system: 96 GB of a Strix Halo's 128. The rest is the
//! host's own.

use super::GpuKind;

/// One of a device's heaps.
#[derive(Clone, Copy, Debug)]
pub(super) struct Heap {
    pub size: u64,
    /// What this process may still take.
    pub free: u64,
    pub is_device_local: bool,
}

/// A device's memory, as its driver describes it.
#[derive(Clone, Debug)]
pub(super) struct Heaps {
    pub all: Vec<Heap>,
    /// The heap of each memory type that the host can write, in the driver's order.
    pub mappable: Vec<usize>,
    /// The free bytes that the operating system does not count as its own.
    pub carve_out: u64,
}

/// What buffers can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Memory {
    pub total: u64,
    pub free: u64,
    /// How much of `free` takes nothing from the host.
    pub own: u64,
    /// Whether weights go in buffers that the host writes directly.
    pub maps_weights: bool,
}

impl Heaps {
    /// `host_free` is what the operating system has available.
    pub fn usable(&self, kind: GpuKind, host_free: Option<u64>) -> Option<Memory> {
        // wgpu puts a buffer that is not mapped in device-local memory, or fails.
        let local = self.all.iter().filter(|heap| heap.is_device_local).max_by_key(|heap| heap.size)?;
        if kind == GpuKind::Discrete {
            return Some(Memory { total: local.size, free: local.free, own: local.free, maps_weights: false });
        }
        let mapped = self.reached_by_mapping();
        let maps_weights = mapped.iter().map(|heap| heap.size).sum::<u64>() >= local.size;
        let heaps = if maps_weights { mapped } else { vec![*local] };
        let backed = host_free.map_or(u64::MAX, |bytes| bytes.saturating_add(self.carve_out));
        let free = heaps.iter().map(|heap| heap.free).sum::<u64>().min(backed);
        Some(Memory {
            total: heaps.iter().map(|heap| heap.size).sum(),
            free,
            own: self.carve_out.min(free),
            maps_weights,
        })
    }

    /// wgpu tries a mapped buffer in the first mappable type that is device-local, and then in the first of all.
    fn reached_by_mapping(&self) -> Vec<Heap> {
        let preferred = self.mappable.iter().find(|&&heap| self.all[heap].is_device_local);
        let fallback = self.mappable.first().filter(|&heap| Some(heap) != preferred);
        preferred.into_iter().chain(fallback).map(|&heap| self.all[heap]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    fn heap(size: u64, is_device_local: bool) -> Heap {
        Heap { size, free: size, is_device_local }
    }

    /// RADV shows two thirds of an APU's carve-out and GTT together as device-local, and one third as the host's.
    fn radv(carve_out: u64, gtt: u64) -> Heaps {
        let third = (carve_out + gtt) / 3;
        Heaps { all: vec![heap(third, false), heap(2 * third, true)], mappable: vec![0, 1, 0], carve_out }
    }

    fn integrated(heaps: &Heaps, host_free: u64) -> Memory {
        heaps.usable(GpuKind::Integrated, Some(host_free)).unwrap()
    }

    #[test]
    fn a_strix_halo_gets_its_carve_out_and_what_the_host_can_add() {
        let heaps = radv(96 * GIB, 15 * GIB);
        let expected = Memory { total: 111 * GIB, free: 111 * GIB, own: 96 * GIB, maps_weights: true };
        assert_eq!(integrated(&heaps, 28 * GIB), expected);
        assert_eq!(integrated(&heaps, 5 * GIB), Memory { free: 101 * GIB, ..expected });
    }

    #[test]
    fn heaps_count_only_as_far_as_memory_backs_them() {
        // A small carve-out and a large GTT reach both heaps.
        assert_eq!(integrated(&radv(GIB, 107 * GIB), 120 * GIB).free, 108 * GIB);
        assert_eq!(integrated(&radv(GIB, 107 * GIB), 40 * GIB).free, 41 * GIB);
        // A GTT of more than the host has makes the heaps larger than the machine.
        assert_eq!(integrated(&radv(96 * GIB, 105 * GIB), 28 * GIB).free, 124 * GIB);
    }

    #[test]
    fn a_single_heap_of_the_hosts_memory_counts_once() {
        let heaps = Heaps { all: vec![heap(24 * GIB, true)], mappable: vec![0, 0], carve_out: 0 };
        assert_eq!(
            integrated(&heaps, 30 * GIB),
            Memory { total: 24 * GIB, free: 24 * GIB, own: 0, maps_weights: true }
        );
        assert_eq!(integrated(&heaps, 9 * GIB).free, 9 * GIB);
    }

    #[test]
    fn weights_are_not_mapped_where_that_would_miss_the_carve_out() {
        // The host sees the device's memory through a window of 256 MiB, which is a heap of its own.
        let all = vec![heap(48 * GIB, true), heap(8 * GIB, false), heap(GIB / 4, true)];
        let heaps = Heaps { all, mappable: vec![1, 2, 1], carve_out: 48 * GIB };
        let expected = Memory { total: 48 * GIB, free: 48 * GIB, own: 48 * GIB, maps_weights: false };
        assert_eq!(integrated(&heaps, 12 * GIB), expected);
    }

    #[test]
    fn a_discrete_gpu_has_its_own_heap_whatever_the_host_has() {
        let all = vec![Heap { free: 20 * GIB, ..heap(24 * GIB, true) }, heap(64 * GIB, false), heap(GIB / 4, true)];
        let memory = Heaps { all, mappable: vec![1, 2], carve_out: 0 }.usable(GpuKind::Discrete, Some(GIB));
        assert_eq!(memory, Some(Memory { total: 24 * GIB, free: 20 * GIB, own: 20 * GIB, maps_weights: false }));
    }
}
