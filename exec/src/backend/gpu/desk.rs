//! Work on floats that stay on a GPU outside any program: a calibration's activations, and their statistics.

use std::ops::Range;
use std::sync::Arc;

use ggufkit_quant::internal::simd::LANES;
use wgpu::BufferUsages;

use super::buffers::{Buffers, STORAGE};
use super::kernels::{Launch, Resource, desk, factor};
use super::queue::Queue;
use super::sizes::{FAULT_BYTES, buffer_bytes};
use super::{Gpu, Traits};
use crate::error::{Error, Result};

const READBACK_BYTES: u64 = 16 << 20;

/// A buffer of floats. Clones name the same one.
#[derive(Clone)]
pub(crate) struct GpuFloats {
    gpu: Gpu,
    buffer: wgpu::Buffer,
}

impl GpuFloats {
    pub(super) fn new(gpu: &Gpu, buffer: &wgpu::Buffer) -> Self {
        Self { gpu: gpu.clone(), buffer: buffer.clone() }
    }
}

/// A backend whose buffers it is to touch must [join](crate::backend::Backend::join) it first.
pub(crate) struct Desk {
    queue: Queue,
    traits: Traits,
    /// The queue's own.
    _buffers: Buffers<Resource>,
}

impl Desk {
    /// The most that a desk takes itself.
    pub const BYTES: u64 = 2 * FAULT_BYTES + READBACK_BYTES;

    pub fn new(gpu: &Gpu, traits: Traits) -> Result<Self> {
        let mut buffers = Buffers::new(gpu);
        let fault = buffers.add(Resource::Fault, FAULT_BYTES, STORAGE)?;
        let window = READBACK_BYTES.min(traits.max_buffer / 32 * 16);
        let readback =
            buffers.add(Resource::Readback, FAULT_BYTES + window, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?;
        Ok(Self { queue: Queue::new(gpu, traits.work, fault, readback), traits, _buffers: buffers })
    }

    pub(super) fn welcome(&self, queue: &mut Queue) -> Result<()> {
        if Arc::ptr_eq(&self.queue.gpu.0, &queue.gpu.0) { queue.join(&self.queue) } else { Ok(()) }
    }

    pub fn reaches(&self, floats: &GpuFloats) -> bool {
        Arc::ptr_eq(&self.queue.gpu.0, &floats.gpu.0)
    }

    /// The floats in the largest buffer.
    pub fn most_floats(&self) -> usize {
        self.traits.max_buffer as usize / size_of::<f32>()
    }

    /// `None` if the GPU does not give so many floats.
    pub fn allocate(&self, len: usize) -> Result<Option<GpuFloats>> {
        match (len <= self.most_floats()).then(|| self.queue.gpu.buffer(buffer_bytes(len), STORAGE)) {
            None | Some(Err(Error::GpuMemory { .. })) => Ok(None),
            Some(buffer) => Ok(Some(GpuFloats::new(&self.queue.gpu, &buffer?))),
        }
    }

    pub fn free(&mut self, all: Vec<GpuFloats>) -> Result<()> {
        self.queue.finish()?;
        self.queue.forget_bindings();
        all.iter().for_each(|floats| self.queue.gpu.free(&floats.buffer));
        Ok(())
    }

    pub fn write(&mut self, to: &GpuFloats, values: &[f32]) -> Result<()> {
        // In pieces, so that the queue can bound what it stages.
        let mut pieces = bytemuck::cast_slice(values).chunks(READBACK_BYTES as usize).enumerate();
        pieces.try_for_each(|(index, bytes)| self.queue.write(&to.buffer, index * READBACK_BYTES as usize, bytes))
    }

    /// Fills `out` from the start.
    pub fn read(&mut self, from: &GpuFloats, out: &mut [f32]) -> Result<()> {
        self.queue.read(Some(&from.buffer), bytemuck::cast_slice_mut(out))
    }

    /// `operands` are those that the launch binds, in its order.
    fn record<'f>(&mut self, launch: Launch, operands: impl IntoIterator<Item = &'f GpuFloats>) -> Result<()> {
        let buffers = [self.queue.fault()].into_iter().chain(operands.into_iter().map(|floats| &floats.buffer));
        let bindings = buffers.map(|buffer| (buffer.clone(), 0)).collect();
        self.queue.record(&launch, bindings)
    }

    /// Sets `len` floats to a sum of terms, each times its factor. The last repeats after `period` floats.
    pub fn blend(&mut self, terms: &[(f32, &GpuFloats)], period: usize, out: &GpuFloats, len: usize) -> Result<()> {
        let factors: Vec<_> = terms.iter().map(|&(factor, _)| factor).collect();
        let launch = desk::blend(&factors, period, len, &self.traits);
        self.record(launch, terms.iter().map(|&(_, floats)| floats).chain([out]))?;
        self.queue.keep_busy()
    }

    /// Sets these floats of `out` to the summed squares of the rows of `values`. `others` are rows to subtract and
    /// weights of columns.
    pub fn lengths(
        &mut self,
        values: &GpuFloats,
        others: Option<[&GpuFloats; 2]>,
        width: usize,
        (out, rows): (&GpuFloats, Range<usize>),
    ) -> Result<()> {
        let launch = desk::lengths(rows, width, others.is_some(), &self.traits);
        self.record(launch, [values].into_iter().chain(others.into_iter().flatten()).chain([out]))?;
        self.queue.keep_busy()
    }

    /// Makes panels of `[depth, width]`. Each run of their rows comes from one buffer, perhaps less another.
    pub fn gather(
        &mut self,
        runs: &[(Range<usize>, &GpuFloats, Option<&GpuFloats>)],
        picks: &GpuFloats,
        shape: [usize; 2],
        out: &GpuFloats,
    ) -> Result<()> {
        for (rows, values, less) in runs.iter().cloned() {
            let launch = desk::gather(rows, shape, less.is_some(), &self.traits);
            self.record(launch, [values].into_iter().chain(less).chain([picks, out]))?;
        }
        self.queue.keep_busy()
    }

    /// As [`Panels::add_product`](ggufkit_quant::internal::Panels::add_product), for `sums` of these `panels`.
    pub fn add_product(
        &mut self,
        [rows, columns, sums]: [&GpuFloats; 3],
        panels: Range<usize>,
        [height, depth]: [usize; 2],
        upper: bool,
    ) -> Result<()> {
        self.record(desk::moments(panels, height, depth, upper, &self.traits), [rows, columns, sums])?;
        self.queue.keep_busy()
    }

    /// The launches bind the same `operands`.
    fn record_all(&mut self, launches: impl IntoIterator<Item = Launch>, operands: &[&GpuFloats]) -> Result<()> {
        for launch in launches {
            self.record(launch, operands.iter().copied())?;
            self.queue.keep_busy()?;
        }
        Ok(())
    }

    /// Copies the diagonal of `moments`, which have `len` rows.
    pub fn diagonal(&mut self, [moments, out]: [&GpuFloats; 2], len: usize) -> Result<()> {
        self.record(factor::diagonal(len, &self.traits), [moments, out])
    }

    /// Factors `moments` of `len` rows, in the `order` of columns and with the damping that is given beside each.
    pub fn factor(&mut self, [moments, order, out]: [&GpuFloats; 3], len: usize) -> Result<()> {
        let traits = self.traits;
        self.record(factor::arrange(len, &traits), [moments, order, out])?;
        self.record_all(factor::cholesky(len, &traits), &[out])
    }

    /// Makes panels that have one of `count` rows of `len` weights in each lane.
    pub fn turn(&mut self, [weights, strips]: [&GpuFloats; 2], len: usize, count: usize) -> Result<()> {
        self.record(factor::turn(len, &(0..count), &self.traits), [weights, strips])
    }

    /// Solves for these `rows` of `pulls`, in `strips`, and moves `weights` by the share `trust` of the solution. If the
    /// pulls are whole, it moves them toward it.
    pub fn aim(
        &mut self,
        [factor, order, pulls, strips, weights]: [&GpuFloats; 5],
        len: usize,
        rows: Range<usize>,
        is_whole: bool,
        trust: f32,
    ) -> Result<()> {
        let traits = self.traits;
        self.record(factor::pull(len, &rows, is_whole, &traits), [order, pulls, weights, strips])?;
        self.record_all(factor::solve(len, rows.len().next_multiple_of(LANES), &traits), &[factor, strips])?;
        self.record(factor::aim(len, &rows, is_whole, trust, &traits), [order, strips, weights])
    }
}
