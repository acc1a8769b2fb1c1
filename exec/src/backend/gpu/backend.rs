//! One GPU's buffers for one program.

use std::collections::HashMap;
use std::sync::Arc;

use ggufkit_gguf::TensorSource;
use ggufkit_quant::Isa;
use wgpu::BufferUsages;

use super::buffers::{Buffers, STORAGE};
use super::kernels::{self, Launch, Resource, Scratch};
use super::queue::Queue;
use super::range::WeightRange;
use super::sizes::{FAULT_BYTES, Sizes, buffer_bytes, matrix_pieces, memory_pieces};
use super::upload::upload;
use super::{Desk, Gpu, GpuFloats, Traits};
use crate::backend::{Backend, Fault, Logits, Observation, Share};
use crate::error::Result;
use crate::program::{Batch, Buffer, Program, Step};

pub(crate) struct GpuBackend {
    queue: Queue,
    traits: Traits,
    isa: Isa,
    exact: bool,
    /// The submissions for the token at a position.
    ahead: Option<(usize, Vec<wgpu::CommandBuffer>)>,
    /// What lasts as long as the backend, and what is loaded for each step.
    fixed: Buffers<Resource>,
    loaded: Buffers<(usize, Resource)>,
    /// For each loaded buffer of weights.
    ranges: HashMap<(usize, Resource), WeightRange>,
}

impl GpuBackend {
    pub fn new(share: &Share, gpu: &Gpu, traits: Traits, isa: Isa) -> Result<Self> {
        let sizes = Sizes::of(share, &traits);
        let mut fixed = Buffers::new(gpu);
        let values = share.lens.iter().map(|(buffer, &len)| (Resource::Buffer(buffer), buffer_bytes(len)));
        let scratch = Scratch::ALL.map(|kind| Resource::Scratch(kind, 0)).into_iter().zip(sizes.scratch);
        let sequences = share.program.extent.sequences() as u64;
        let memories = share.memories().into_iter().flat_map(|(number, memory)| {
            let pieces = memory_pieces(memory, &traits).into_iter().enumerate();
            pieces.map(move |(piece, (_, bytes))| (Resource::Memory { number, piece }, bytes * sequences))
        });
        for (resource, bytes) in values.chain(scratch).chain(memories).filter(|(_, bytes)| *bytes > 0) {
            fixed.add(resource, bytes, STORAGE)?;
        }
        let fault = fixed.add(Resource::Fault, FAULT_BYTES, STORAGE)?;
        let readback =
            fixed.add(Resource::Readback, sizes.readback, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?;
        Ok(Self {
            queue: Queue::new(gpu, traits.work, fault, readback),
            traits,
            isa,
            exact: share.exact,
            ahead: None,
            fixed,
            loaded: Buffers::new(gpu),
            ranges: HashMap::new(),
        })
    }

    /// The kernel does not see the first `skipped` floats of the residual stream.
    fn launch(&mut self, launch: &Launch, step: usize, skipped: usize, reference: Option<&Self>) -> Result<()> {
        let buffer = |&resource: &Resource| match (resource, reference) {
            (Resource::Constants | Resource::Weights { .. }, _) => self.loaded.all[&(step, resource)].clone(),
            (Resource::Reference, Some(reference)) => reference.fixed.all[&Resource::Buffer(Buffer::Logits)].clone(),
            (Resource::Scratch(kind, _), _) => self.fixed.all[&Resource::Scratch(kind, 0)].clone(),
            _ => self.fixed.all[&resource].clone(),
        };
        let offset = |resource: &Resource| match resource {
            Resource::Buffer(Buffer::Residual(_)) => (skipped * size_of::<f32>()) as u64,
            _ => 0,
        };
        let buffers = launch.resources.iter().map(|resource| (buffer(resource), offset(resource))).collect();
        self.queue.record(launch, buffers)
    }

    fn record(&mut self, step: &Step, batch: &Batch) -> Result<()> {
        let skipped = step.uses.iter().map(|used| batch.start_of(used.value)).max().unwrap_or(0);
        for mut launch in kernels::launches(step, batch, &self.traits, self.exact) {
            launch.set_ranges(|resource| self.ranges[&(step.id, resource)]);
            self.launch(&launch, step.id, skipped, None)?;
        }
        Ok(())
    }

    /// Scores a row of logits for each of the tokens that come `next`, without reading them back.
    fn score_here(&mut self, next: &[u32], vocabulary: usize, reference: Option<&Self>) -> Result<Vec<Observation>> {
        let [input, output] = kernels::SCORE_SCRATCH.map(|kind| self.fixed.all[&Resource::Scratch(kind, 0)].clone());
        let tokens: Vec<_> = next.iter().map(|&token| token as f32).collect();
        self.queue.write(&input, 0, bytemuck::cast_slice(&tokens))?;
        self.launch(&kernels::score(next.len(), vocabulary, reference.is_some(), &self.traits), 0, 0, reference)?;
        let mut rows = vec![[[0f32; 4]; 2]; next.len()];
        self.queue.read(Some(&output), bytemuck::cast_slice_mut(&mut rows))?;
        let observe = |row: [[f32; 4]; 2]| {
            let [total, logit, top, _] = row[0].map(f64::from);
            let [their_total, their_logit, their_top, weighted] = row[usize::from(reference.is_some())].map(f64::from);
            Observation {
                loss: total.ln() - logit,
                reference_loss: their_total.ln() - their_logit,
                divergence: (weighted / their_total + (total / their_total).ln()).max(0.0),
                same_top: top == their_top,
            }
        };
        Ok(rows.into_iter().map(observe).collect())
    }
}

impl<'a> Backend<'a> for GpuBackend {
    fn load(&mut self, source: &'a dyn TensorSource, step: &Step) -> Result<()> {
        let constants = step.load_constants(source)?;
        if !constants.is_empty() {
            let buffer = self.loaded.add((step.id, Resource::Constants), buffer_bytes(constants.len()), STORAGE)?;
            self.queue.write(&buffer, 0, bytemuck::cast_slice(&constants))?;
        }
        let usage =
            if self.queue.gpu.maps_weights() { BufferUsages::STORAGE | BufferUsages::MAP_WRITE } else { STORAGE };
        for (index, matrix) in step.op.matrices().enumerate() {
            for (piece, (rows, bytes)) in matrix_pieces(matrix, &self.traits).into_iter().enumerate() {
                let key = (step.id, Resource::Weights { matrix: index, piece });
                let buffer = self.loaded.add(key, bytes, usage)?;
                self.ranges.insert(key, upload(&mut self.queue, self.isa, source, matrix, rows, &buffer)?);
            }
        }
        Ok(())
    }

    fn unload(&mut self) -> Result<()> {
        self.queue.finish()?;
        self.queue.forget_bindings();
        self.loaded = Buffers::new(&self.queue.gpu);
        self.ranges.clear();
        Ok(())
    }

    fn run(&mut self, step: &Step, batch: &Batch) -> Result<()> {
        self.record(step, batch).and_then(|()| self.queue.keep_busy())
    }

    /// Recording a token takes about as long as running it, and depends only on its position. So the
    /// next one is recorded while this one runs.
    fn run_token(&mut self, program: &Program, position: usize) -> Result<()> {
        self.queue.flush()?;
        match self.ahead.take() {
            Some((recorded_for, commands)) if recorded_for == position => self.queue.submit_encoded(commands),
            _ => program.steps_of_token(position).try_for_each(|(step, batch)| self.run(step, &batch))?,
        }
        self.queue.flush()?;
        if position + 1 < program.extent.context {
            let recorded = program.steps_of_token(position + 1).try_for_each(|(step, batch)| self.record(step, &batch));
            let commands = self.queue.encode();
            self.ahead = Some(recorded.map(|()| (position + 1, commands))?);
        }
        Ok(())
    }

    fn read(&mut self, buffer: Buffer, out: &mut [f32]) -> Result<()> {
        self.queue.read(Some(&self.fixed.all[&Resource::Buffer(buffer)]), bytemuck::cast_slice_mut(out))
    }

    fn write(&mut self, buffer: Buffer, values: &[f32]) -> Result<()> {
        self.queue.write(&self.fixed.all[&Resource::Buffer(buffer)], 0, bytemuck::cast_slice(values))
    }

    fn join(&mut self, desk: &Desk) -> Result<()> {
        desk.welcome(&mut self.queue)
    }

    fn on_gpu(&self, buffer: Buffer) -> Option<GpuFloats> {
        Some(GpuFloats::new(&self.queue.gpu, &self.fixed.all[&Resource::Buffer(buffer)]))
    }

    fn wait(&mut self) -> Result<()> {
        self.queue.read(None, &mut [])
    }

    fn take_fault(&mut self) -> Option<Fault> {
        self.queue.first_fault.take()
    }

    fn logits(&self) -> Logits<'_> {
        Logits::Gpu(self)
    }

    fn score(
        &mut self,
        next: &[u32],
        vocabulary: usize,
        reference: Option<Logits>,
    ) -> Result<Option<Vec<Observation>>> {
        let reference = match reference {
            Some(Logits::Gpu(other)) if Arc::ptr_eq(&self.queue.gpu.0, &other.queue.gpu.0) => Some(other),
            Some(_) => return Ok(None),
            None => None,
        };
        self.score_here(next, vocabulary, reference).map(Some)
    }

    fn allocated(&self) -> u64 {
        self.fixed.all.values().chain(self.loaded.all.values()).map(wgpu::Buffer::size).sum()
    }
}
