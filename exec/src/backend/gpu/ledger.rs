//! The proof that submitted work ran.
//!
//! wgpu never reads the status of a Metal command buffer, so one that the watchdog stops, or that runs out of memory,
//! looks finished. It makes a command buffer of each of three parts of a submission, and each can fail alone:
//!
//! | Part | Its proof |
//! |---|---|
//! | The uploads since the last submission | The last of them is a ticket |
//! | The launches | The last of them adds one, and the ticket, to a counter on the device |
//! | The copies to the host | The last of them is of the counter |
//!
//! The host keeps the same count. If any part was lost, however long ago, the two differ at the next read.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rayon::prelude::*;
use wgpu::{Buffer, CommandBuffer, CommandEncoder, ComputePass};

use super::buffers::STORAGE;

pub(super) const RECEIPT: &str = include_str!("wgsl/receipt.wgsl");
/// What one thread copies to or from a GPU at a time. A shorter copy stays on the thread that asks for it.
pub(super) const COPIED_BYTES: usize = 1 << 20;
/// Where the two words of `receipt.wgsl`'s counter lie.
const COUNT_AT: u64 = 0;
const TICKET_AT: u64 = 4;

/// A device's queue. All uploads and submissions pass through it.
#[derive(Debug)]
pub(super) struct Ledger {
    device: wgpu::Device,
    queue: wgpu::Queue,
    counter: Buffer,
    receipt: wgpu::ComputePipeline,
    bindings: wgpu::BindGroup,
    /// Held during an upload or a submission, so that no thread parts a ticket from its uploads.
    state: Mutex<State>,
    #[cfg(test)]
    pub loss: injected::Loss,
}

#[derive(Debug, Default)]
struct State {
    /// What the counter will hold once all that was submitted has run.
    count: u32,
    has_uploads: bool,
}

impl Ledger {
    pub fn new(device: &wgpu::Device, queue: wgpu::Queue) -> Self {
        let label = Some("receipt");
        let counter =
            device.create_buffer(&wgpu::BufferDescriptor { label, size: 8, usage: STORAGE, mapped_at_creation: false });
        let source = wgpu::ShaderSource::Wgsl(RECEIPT.into());
        let receipt = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: None,
            module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label, source }),
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        let bindings = device.create_bind_group(&wgpu::BindGroupDescriptor {
            label,
            layout: &receipt.get_bind_group_layout(0),
            entries: &[wgpu::BindGroupEntry { binding: 0, resource: counter.as_entire_binding() }],
        });
        Self {
            device: device.clone(),
            queue,
            counter,
            receipt,
            bindings,
            state: Mutex::default(),
            #[cfg(test)]
            loss: Default::default(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Writes `bytes` before the next submission.
    pub fn upload(&self, buffer: &Buffer, offset: u64, bytes: &[u8]) {
        let staged = self.stage(buffer, offset, bytes);
        let mut state = self.state();
        state.has_uploads = true;
        drop(staged);
    }

    /// The write joins the queue when the result is dropped. Staging memory is often the device's own, which one
    /// thread fills slowly.
    fn stage(&self, buffer: &Buffer, offset: u64, bytes: &[u8]) -> Option<wgpu::QueueWriteBufferView> {
        #[cfg(test)]
        if self.loss.takes(injected::Part::Uploads) {
            return None;
        }
        let mut view = self.queue.write_buffer_with(buffer, offset, wgpu::BufferSize::new(bytes.len() as u64)?)?;
        let mut rest = view.slice(..);
        let pieces: Vec<_> = bytes.chunks(COPIED_BYTES).filter_map(|piece| rest.split_off(..piece.len())).collect();
        pieces
            .into_par_iter()
            .zip(bytes.par_chunks(COPIED_BYTES))
            .for_each(|(mut out, piece)| out.copy_from_slice(piece));
        Some(view)
    }

    /// The commands of one submission: what `launch` dispatches, then the receipt.
    pub fn launches(&self, launch: impl FnOnce(&mut ComputePass)) -> CommandEncoder {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        #[cfg(test)]
        if self.loss.takes(injected::Part::Launches) {
            return encoder;
        }
        // Metal runs the launches of a pass in order.
        let mut pass = encoder.begin_compute_pass(&Default::default());
        launch(&mut pass);
        pass.set_pipeline(&self.receipt);
        pass.set_bind_group(0, &self.bindings, &[]);
        pass.dispatch_workgroups(1, 1, 1);
        drop(pass);
        encoder
    }

    /// Ends a submission with what `copy` adds, then a copy of the count to `offset` in `readback`.
    pub fn copies(
        &self,
        encoder: &mut CommandEncoder,
        readback: &Buffer,
        offset: u64,
        copy: impl FnOnce(&mut CommandEncoder),
    ) {
        #[cfg(test)]
        if self.loss.takes(injected::Part::Copies) {
            return;
        }
        copy(encoder);
        encoder.copy_buffer_to_buffer(&self.counter, COUNT_AT, readback, offset, 4);
    }

    /// Submits commands that [`Self::launches`] began, and gives the count that they must leave.
    pub fn submit(&self, commands: CommandBuffer) -> u32 {
        let mut state = self.state();
        let ticket = u32::from(std::mem::take(&mut state.has_uploads));
        if ticket > 0 {
            drop(self.stage(&self.counter, TICKET_AT, &ticket.to_le_bytes()));
        }
        self.queue.submit([commands]);
        state.count = state.count.wrapping_add(1 + ticket);
        #[cfg(test)]
        self.loss.count_submission();
        state.count
    }
}

/// Losing a part of a submission in silence, as Metal can.
#[cfg(test)]
pub(super) mod injected {
    use std::sync::Mutex;

    use super::{Ledger, State};

    #[derive(Clone, Copy, Debug, PartialEq)]
    pub enum Part {
        Uploads,
        Launches,
        Copies,
    }

    #[derive(Debug, Default)]
    pub struct Loss(Mutex<Plan>);

    #[derive(Debug, Default)]
    struct Plan {
        /// The part to lose, and of which submission.
        target: Option<(Part, usize)>,
        submissions: usize,
        has_happened: bool,
    }

    impl Loss {
        pub(super) fn takes(&self, part: Part) -> bool {
            let mut plan = self.0.lock().unwrap();
            let is_lost = plan.target == Some((part, plan.submissions));
            plan.has_happened |= is_lost;
            is_lost
        }

        pub(super) fn count_submission(&self) {
            self.0.lock().unwrap().submissions += 1;
        }

        pub fn submissions(&self) -> usize {
            self.0.lock().unwrap().submissions
        }

        pub fn has_happened(&self) -> bool {
            self.0.lock().unwrap().has_happened
        }
    }

    impl Ledger {
        /// Starts afresh, to lose a part of the submission with this number.
        pub fn restart(&self, target: Option<(Part, usize)>) {
            self.queue.write_buffer(&self.counter, 0, &[0; 8]);
            *self.state() = State::default();
            *self.loss.0.lock().unwrap() = Plan { target, ..Plan::default() };
        }
    }
}
