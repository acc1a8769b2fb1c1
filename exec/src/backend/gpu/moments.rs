//! Summing a calibration's products on a GPU.

use ggufkit_quant::internal::Panels;
use ggufkit_quant::internal::simd::{LANES, Line};
use wgpu::BufferUsages;

use super::buffers::{Buffers, STORAGE};
use super::kernels::{self, Resource};
use super::queue::Queue;
use super::sizes::FAULT_BYTES;
use super::{Gpu, Traits};
use crate::error::{Error, Result};

const READBACK_BYTES: u64 = 16 << 20;
const ROWS: Resource = Resource::Panels(0);
const COLUMNS: Resource = Resource::Panels(1);

/// What [`Panels::add_product`] sums. The sums stay on the GPU until the end.
pub(crate) struct GpuProduct {
    queue: Queue,
    traits: Traits,
    upper: bool,
    height: usize,
    panels: usize,
    /// The panels of sums in one buffer.
    band: usize,
    buffers: Buffers<Resource>,
}

fn sums(band: usize) -> Resource {
    Resource::Panels(2 + band)
}

impl GpuProduct {
    /// Sums of this `height` and `width`, for factors of up to `depth` rows. `None` if they need more
    /// than `room` bytes, or than the GPU has.
    pub fn new(
        gpu: &Gpu,
        traits: Traits,
        room: u64,
        [height, width, depth]: [usize; 3],
        upper: bool,
    ) -> Result<Option<Self>> {
        let height = height.next_multiple_of(LANES);
        let panels = width.div_ceil(LANES);
        let bytes = |lines: usize| (lines * size_of::<Line>()) as u64;
        let band = (traits.max_buffer / bytes(height)).max(1) as usize;
        let bands =
            (0..panels).step_by(band).map(|first| (sums(first / band), bytes(band.min(panels - first) * height)));
        let readback = FAULT_BYTES + READBACK_BYTES.min(traits.max_buffer / 32 * 16).min(bytes(panels * height));
        let others =
            [(ROWS, bytes(height / LANES * depth)), (COLUMNS, bytes(panels * depth)), (Resource::Fault, FAULT_BYTES)];
        let all: Vec<_> = bands.chain(others).chain([(Resource::Readback, readback)]).collect();
        if all.iter().any(|(_, bytes)| *bytes > traits.max_buffer)
            || all.iter().map(|(_, bytes)| bytes).sum::<u64>() > room
        {
            return Ok(None);
        }
        let mut buffers = Buffers::new(gpu);
        for (resource, bytes) in all {
            let usage =
                if resource == Resource::Readback { BufferUsages::MAP_READ | BufferUsages::COPY_DST } else { STORAGE };
            match buffers.add(resource, bytes, usage) {
                Err(Error::GpuMemory { .. }) => return Ok(None),
                other => drop(other?),
            }
        }
        let queue = Queue::new(
            gpu,
            traits.work,
            buffers.all[&Resource::Fault].clone(),
            buffers.all[&Resource::Readback].clone(),
        );
        Ok(Some(Self { queue, traits, upper, height, panels, band, buffers }))
    }

    pub fn add(&mut self, rows: &Panels, columns: &Panels) -> Result<()> {
        let all = &self.buffers.all;
        // A matrix times itself is sent once.
        let second = if std::ptr::eq(rows, columns) { ROWS } else { COLUMNS };
        self.queue.write(&all[&ROWS], 0, bytemuck::cast_slice(&rows.lines))?;
        if second == COLUMNS {
            self.queue.write(&all[&COLUMNS], 0, bytemuck::cast_slice(&columns.lines))?;
        }
        for first in (0..self.panels).step_by(self.band) {
            let panels = first..self.panels.min(first + self.band);
            let launch = kernels::moments(panels, self.height, rows.depth, self.upper, &self.traits);
            let buffers =
                [Resource::Fault, ROWS, second, sums(first / self.band)].map(|resource| (all[&resource].clone(), 0));
            self.queue.record(&launch, buffers.into())?;
        }
        self.queue.flush()
    }

    pub fn finish(mut self) -> Result<Panels> {
        let mut out = Panels::zeros(self.panels * LANES, self.height);
        for (band, lines) in out.lines.chunks_mut(self.band * self.height).enumerate() {
            self.queue.read(Some(&self.buffers.all[&sums(band)]), bytemuck::cast_slice_mut(lines))?;
        }
        Ok(out)
    }
}
