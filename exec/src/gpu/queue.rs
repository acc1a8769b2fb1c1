//! Recording launches, submitting them, and moving values to and from a GPU.

use std::collections::HashMap;

use wgpu::Buffer;

use super::Gpu;
use super::kernels::{Args, Launch};
use super::sizes::FAULT_BYTES;
use crate::error::Result;

/// Uploads wait for the device beyond this, so that their staging memory stays bounded.
const STAGED_BYTES: usize = 32 << 20;
/// The launches in the first submission after a wait. Later ones grow by as many, up to the second figure.
/// So the GPU starts early and works while the rest is recorded.
const SUBMISSIONS: (usize, usize) = (5, 32);
/// A long context would otherwise queue minutes of work, and a driver may give up on the device.
const MOST_IN_FLIGHT: usize = 400;

struct Recorded {
    pipeline: wgpu::ComputePipeline,
    bindings: wgpu::BindGroup,
    args: Args,
    workgroups: [u32; 3],
}

pub(super) struct Queue {
    pub gpu: Gpu,
    pub fault: Buffer,
    pub readback: Buffer,
    /// The first stage in which a value was not finite, as of the latest read.
    pub faulty_stage: Option<usize>,
    recorded: Vec<Recorded>,
    submission: usize,
    staged: usize,
    /// Launches since the latest wait.
    in_flight: usize,
    bind_groups: HashMap<(wgpu::BindGroupLayout, Vec<Buffer>), wgpu::BindGroup>,
}

impl Queue {
    pub fn new(gpu: &Gpu, fault: Buffer, readback: Buffer) -> Self {
        let (faulty_stage, recorded, bind_groups) = Default::default();
        Self {
            gpu: gpu.clone(),
            fault,
            readback,
            faulty_stage,
            recorded,
            submission: SUBMISSIONS.0,
            staged: 0,
            in_flight: 0,
            bind_groups,
        }
    }

    pub fn record(&mut self, launch: &Launch, buffers: Vec<Buffer>) -> Result<()> {
        let pipeline = self.gpu.pipeline(&launch.kernel)?;
        let bindings = self.bind_groups.entry((pipeline.layout, buffers)).or_insert_with_key(|(layout, buffers)| {
            let entry =
                |(binding, buffer)| wgpu::BindGroupEntry { binding, resource: Buffer::as_entire_binding(buffer) };
            let entries: Vec<_> = (0..).zip(buffers).map(entry).collect();
            self.gpu.0.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
        });
        let (pipeline, bindings, workgroups) =
            (pipeline.raw, bindings.clone(), launch.workgroups.map(|count| count as u32));
        self.recorded.push(Recorded { pipeline, bindings, args: launch.args, workgroups });
        Ok(())
    }

    /// Submits what is recorded, if there is enough of it.
    pub fn keep_busy(&mut self) -> Result<()> {
        if self.in_flight >= MOST_IN_FLIGHT {
            return self.finish();
        }
        if self.recorded.len() >= self.submission {
            self.submission = (self.submission + SUBMISSIONS.0).min(SUBMISSIONS.1);
            self.flush();
        }
        Ok(())
    }

    /// Submits what is recorded.
    pub fn flush(&mut self) {
        if !self.recorded.is_empty() {
            self.submit(|_| ());
        }
    }

    /// Submits what is recorded, followed by what `then` adds.
    fn submit(&mut self, then: impl FnOnce(&mut wgpu::CommandEncoder)) {
        let mut encoder = self.encode();
        then(&mut encoder);
        self.gpu.0.queue.submit([encoder.finish()]);
    }

    /// Takes what is recorded.
    pub fn encode(&mut self) -> wgpu::CommandEncoder {
        self.in_flight += self.recorded.len();
        let mut encoder = self.gpu.0.device.create_command_encoder(&Default::default());
        if !self.recorded.is_empty() {
            let mut pass = encoder.begin_compute_pass(&Default::default());
            for Recorded { pipeline, bindings, args, workgroups: [x, y, z] } in self.recorded.drain(..) {
                pass.set_pipeline(&pipeline);
                pass.set_bind_group(0, &bindings, &[]);
                pass.set_immediates(0, bytemuck::bytes_of(&args));
                pass.dispatch_workgroups(x, y, z);
            }
        }
        encoder
    }

    /// Waits until the GPU is idle.
    pub fn finish(&mut self) -> Result<()> {
        self.submit(|_| ());
        (self.submission, self.staged, self.in_flight) = (SUBMISSIONS.0, 0, 0);
        self.gpu.wait()
    }

    /// Lets go of buffers that earlier launches bound.
    pub fn forget_bindings(&mut self) {
        self.bind_groups.clear();
    }

    pub fn write(&mut self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        if self.staged >= STAGED_BYTES {
            self.finish()?;
        }
        // A write takes effect before the next submission, so what was recorded must go first.
        self.flush();
        self.staged += bytes.len();
        self.gpu.0.queue.write_buffer(buffer, offset as u64, bytes);
        self.gpu.status()
    }

    /// Fills `out` from the start of `buffer`, and learns of any fault. With no buffer it only waits.
    pub fn read(&mut self, buffer: Option<&Buffer>, out: &mut [u8]) -> Result<()> {
        let (fault, readback) = (self.fault.clone(), self.readback.clone());
        let window = (readback.size() - FAULT_BYTES) as usize;
        for start in (0..out.len().max(1)).step_by(window) {
            let len = window.min(out.len() - start);
            self.submit(|encoder| {
                encoder.copy_buffer_to_buffer(&fault, 0, &readback, 0, FAULT_BYTES);
                if let Some(buffer) = buffer {
                    encoder.copy_buffer_to_buffer(buffer, start as u64, &readback, FAULT_BYTES, len as u64);
                }
            });
            let range = ..FAULT_BYTES + len as u64;
            self.gpu.status()?;
            let (sender, mapped) = std::sync::mpsc::channel();
            readback.map_async(wgpu::MapMode::Read, range, move |result| drop(sender.send(result)));
            self.gpu.wait()?;
            // Another thread's wait may be the one that finishes the mapping.
            mapped.recv().map_err(|cause| self.gpu.lost(cause))?.map_err(|cause| self.gpu.lost(cause))?;
            let view = readback.get_mapped_range(range).map_err(|cause| self.gpu.lost(cause))?;
            out[start..][..len].copy_from_slice(&view[FAULT_BYTES as usize..]);
            let word: u32 = bytemuck::pod_read_unaligned(&view[..4]);
            self.faulty_stage = (word != 0).then_some(!word as usize);
            drop(view);
            readback.unmap();
        }
        (self.submission, self.staged, self.in_flight) = (SUBMISSIONS.0, 0, 0);
        if self.faulty_stage.is_some() { self.write(&fault, 0, &[0; 4]) } else { Ok(()) }
    }
}
