//! Recording launches, submitting them, and moving values to and from a GPU.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rayon::prelude::*;
use wgpu::{Buffer, CommandBuffer, CommandEncoder};

use super::Gpu;
use super::kernels::{Args, Launch};
use super::ledger::COPIED_BYTES;
use super::sizes::FAULT_BYTES;
use super::work::WorkLimit;
use crate::backend::{Fault, FaultKind};
use crate::error::{Error, Result};

/// Uploads wait for the device beyond this, so that their staging memory stays bounded.
const STAGED_BYTES: usize = 32 << 20;
/// The launches in the first submission after a wait. Later ones grow by as many, up to the second figure.
/// So the GPU starts early and works while the rest is recorded.
const SUBMISSIONS: (usize, usize) = (5, 32);
/// A long context would otherwise queue minutes of work, and a driver may give up on the device.
const MOST_IN_FLIGHT: usize = 400;
/// The readback buffer starts with the fault's word and the ledger's count.
const FAULT_AT: u64 = 0;
const COUNT_AT: u64 = 4;

struct Recorded {
    pipeline: wgpu::ComputePipeline,
    bindings: wgpu::BindGroup,
    args: Args,
    workgroups: [u32; 3],
    flops: u64,
}

/// A buffer, and the byte from which a kernel sees it.
pub(super) type Binding = (Buffer, u64);

pub(super) struct Queue {
    pub gpu: Gpu,
    fault: Buffer,
    readback: Buffer,
    /// The first fault, as of the latest read.
    pub first_fault: Option<Fault>,
    limit: WorkLimit,
    /// Launches that are not submitted yet. Queues that have [joined](Self::join) share them.
    recorded: Arc<Mutex<Vec<Recorded>>>,
    submission: usize,
    staged: usize,
    /// Launches since the latest wait.
    in_flight: usize,
    bind_groups: HashMap<(wgpu::BindGroupLayout, Vec<Binding>), wgpu::BindGroup>,
}

/// Reads the word that `report` in `common.wgsl` writes.
fn decode_fault(word: u32) -> Option<Fault> {
    let code = !word as usize;
    let kind = if code.is_multiple_of(2) { FaultKind::BeyondHalf } else { FaultKind::NotFinite };
    (word != 0).then_some(Fault { stage: code / 2, kind })
}

impl Drop for Queue {
    fn drop(&mut self) {
        // After a failure, a queue that has joined this one must not submit launches whose buffers are gone.
        self.recorded().clear();
    }
}

impl Queue {
    pub fn new(gpu: &Gpu, limit: WorkLimit, fault: Buffer, readback: Buffer) -> Self {
        Self {
            gpu: gpu.clone(),
            fault,
            readback,
            first_fault: None,
            limit,
            recorded: Arc::default(),
            submission: SUBMISSIONS.0,
            staged: 0,
            in_flight: 0,
            bind_groups: HashMap::new(),
        }
    }

    fn recorded(&self) -> MutexGuard<'_, Vec<Recorded>> {
        self.recorded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// From now on, launches of this queue and of `other` keep their order without a submission at each change of turn.
    pub fn join(&mut self, other: &Self) -> Result<()> {
        self.flush()?;
        self.recorded = other.recorded.clone();
        Ok(())
    }

    /// The buffer in which kernels report a fault.
    pub fn fault(&self) -> &Buffer {
        &self.fault
    }

    pub fn record(&mut self, launch: &Launch, buffers: Vec<Binding>) -> Result<()> {
        let pipeline = self.gpu.pipeline(&launch.kernel)?;
        let bindings = self.bind_groups.entry((pipeline.layout, buffers)).or_insert_with_key(|(layout, buffers)| {
            let mut entries = Vec::new();
            for (binding, &(ref buffer, offset)) in (0..).zip(buffers) {
                let resource = wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset, size: None });
                entries.push(wgpu::BindGroupEntry { binding, resource });
            }
            self.gpu.0.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
        });
        let bindings = bindings.clone();
        self.recorded().extend(self.limit.slices(launch).map(|slice| Recorded {
            pipeline: pipeline.raw.clone(),
            bindings: bindings.clone(),
            args: launch.args.starting_at(slice.first),
            workgroups: slice.workgroups.map(|count| count as u32),
            flops: slice.flops,
        }));
        Ok(())
    }

    /// Submits what is recorded, if there is enough of it.
    pub fn keep_busy(&mut self) -> Result<()> {
        if self.recorded().len() < self.submission {
            return Ok(());
        }
        self.submission = (self.submission + SUBMISSIONS.0).min(SUBMISSIONS.1);
        self.flush()
    }

    /// Submits what is recorded.
    pub fn flush(&mut self) -> Result<()> {
        if self.recorded().is_empty() { Ok(()) } else { self.submit(|_| ()).map(drop) }
    }

    /// Submits what is recorded, followed by what `then` adds, and gives the ledger's count after that.
    fn submit(&mut self, then: impl FnOnce(&mut CommandEncoder)) -> Result<u32> {
        loop {
            if self.in_flight >= MOST_IN_FLIGHT {
                self.gpu.wait()?;
                self.in_flight = 0;
            }
            let waiting = self.recorded().len();
            let mut encoder = self.encode_next();
            let left = self.recorded().len();
            self.in_flight += waiting - left;
            if left == 0 {
                then(&mut encoder);
                return Ok(self.gpu.0.ledger.submit(encoder.finish()));
            }
            self.gpu.0.ledger.submit(encoder.finish());
        }
    }

    /// Takes as much of what is recorded as one submission may hold.
    fn encode_next(&mut self) -> CommandEncoder {
        let mut recorded = self.recorded();
        let len = self.limit.submission_len(recorded.iter().map(|launch| launch.flops));
        let launches = recorded.drain(..len);
        self.gpu.0.ledger.launches(|pass| {
            for Recorded { pipeline, bindings, args, workgroups: [x, y, z], .. } in launches {
                pass.set_pipeline(&pipeline);
                pass.set_bind_group(0, &bindings, &[]);
                pass.set_immediates(0, bytemuck::bytes_of(&args));
                pass.dispatch_workgroups(x, y, z);
            }
        })
    }

    /// Takes what is recorded, as submissions for [`Self::submit_encoded`].
    pub fn encode(&mut self) -> Vec<CommandBuffer> {
        let mut submissions = Vec::new();
        while !self.recorded().is_empty() {
            submissions.push(self.encode_next().finish());
        }
        submissions
    }

    pub fn submit_encoded(&mut self, submissions: Vec<CommandBuffer>) {
        for commands in submissions {
            self.gpu.0.ledger.submit(commands);
        }
    }

    /// Waits until the GPU is idle.
    pub fn finish(&mut self) -> Result<()> {
        self.submit(|_| ())?;
        self.wait()
    }

    fn wait(&mut self) -> Result<()> {
        self.submission = SUBMISSIONS.0;
        self.staged = 0;
        self.in_flight = 0;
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
        self.flush()?;
        self.staged += bytes.len();
        self.gpu.0.ledger.upload(buffer, offset as u64, bytes);
        self.gpu.status()
    }

    /// Fills `out` from the start of `buffer`, and learns of any fault. With no buffer it only waits.
    /// It fails unless everything that was ever submitted to the device has run.
    pub fn read(&mut self, buffer: Option<&Buffer>, out: &mut [u8]) -> Result<()> {
        let window = (self.readback.size() - FAULT_BYTES) as usize;
        for start in (0..out.len().max(1)).step_by(window) {
            let end = out.len().min(start + window);
            self.read_window(buffer, start as u64, &mut out[start..end])?;
        }
        if self.first_fault.is_some() { self.write(&self.fault.clone(), 0, &[0; 4]) } else { Ok(()) }
    }

    fn read_window(&mut self, buffer: Option<&Buffer>, start: u64, out: &mut [u8]) -> Result<()> {
        let gpu = self.gpu.clone();
        let fault = self.fault.clone();
        let readback = self.readback.clone();
        let len = out.len() as u64;
        let expected = self.submit(|encoder| {
            gpu.0.ledger.copies(encoder, &readback, COUNT_AT, |encoder| {
                encoder.copy_buffer_to_buffer(&fault, 0, &readback, FAULT_AT, 4);
                if let Some(buffer) = buffer {
                    encoder.copy_buffer_to_buffer(buffer, start, &readback, FAULT_BYTES, len);
                }
            });
        })?;
        gpu.status()?;

        let range = ..FAULT_BYTES + len;
        let (sender, mapped) = std::sync::mpsc::channel();
        readback.map_async(wgpu::MapMode::Read, range, move |result| drop(sender.send(result)));
        self.wait()?;
        // Another thread's wait may be the one that finishes the mapping.
        mapped.recv().map_err(|cause| gpu.lost(cause))?.map_err(|cause| gpu.lost(cause))?;
        let view = readback.get_mapped_range(range).map_err(|cause| gpu.lost(cause))?;
        let pieces = out.par_chunks_mut(COPIED_BYTES).zip(view[FAULT_BYTES as usize..].par_chunks(COPIED_BYTES));
        pieces.for_each(|(out, piece)| out.copy_from_slice(piece));
        let [fault, count] = [FAULT_AT, COUNT_AT].map(|at| bytemuck::pod_read_unaligned(&view[at as usize..][..4]));
        drop(view);
        readback.unmap();

        if count != expected {
            let cause = "it did not run all the work that it was given, as after a time-out or when memory runs short";
            return Err(Error::GpuLost { device: gpu.info().name.clone(), cause: cause.into() });
        }
        self.first_fault = decode_fault(fault);
        Ok(())
    }
}
