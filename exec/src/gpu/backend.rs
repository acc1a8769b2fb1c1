//! One GPU's buffers for one program.

use std::collections::HashMap;
use std::sync::Arc;

use ggufkit_gguf::TensorSource;
use ggufkit_quant::Isa;
use wgpu::{Buffer, BufferUsages};

use super::buffers::{Buffers, STORAGE};
use super::kernels::{self, Launch, Scratch, Target};
use super::queue::Queue;
use super::range::WeightRange;
use super::sizes::{FAULT_BYTES, Sizes, buffer_bytes, matrix_pieces, memory_pieces};
use super::upload::upload;
use super::{Gpu, Traits};
use crate::backend::{Backend, Fault, Share};
use crate::error::Result;
use crate::eval::Observation;
use crate::forward::op::Slot;
use crate::forward::{Batch, Program, Step};

pub(crate) struct GpuBackend {
    queue: Queue,
    traits: Traits,
    isa: Isa,
    exact: bool,
    /// The submissions for the token at a position.
    ahead: Option<(usize, Vec<wgpu::CommandBuffer>)>,
    /// What lasts as long as the backend, and what is loaded for each step.
    fixed: Buffers<Target>,
    loaded: Buffers<(usize, Target)>,
    /// For each loaded buffer of weights.
    ranges: HashMap<(usize, Target), WeightRange>,
}

impl GpuBackend {
    pub fn new(share: &Share, gpu: &Gpu, traits: Traits, isa: Isa) -> Result<Self> {
        let (sizes, mut fixed) = (Sizes::of(share, &traits), Buffers::new(gpu));
        let slots = share.buffers().enumerate().map(|(index, words)| (Target::Buffer(index), buffer_bytes(words)));
        let scratch = Scratch::ALL.map(|kind| Target::Scratch(kind, 0)).into_iter().zip(sizes.scratch);
        let memories = share.memories().into_iter().flat_map(|(number, memory)| {
            let pieces = memory_pieces(memory, &traits).into_iter().enumerate();
            pieces.map(move |(piece, (_, bytes))| (Target::Memory { number, piece }, bytes))
        });
        for (target, bytes) in slots.chain(scratch).chain(memories).filter(|(_, bytes)| *bytes > 0) {
            fixed.add(target, bytes, STORAGE)?;
        }
        let fault = fixed.add(Target::Fault, FAULT_BYTES, STORAGE)?;
        let readback = fixed.add(Target::Readback, sizes.readback, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?;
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

    /// Fills `out` from one of the share's buffers. If it is empty, this only waits.
    pub fn read(&mut self, buffer: usize, out: &mut [f32]) -> Result<()> {
        let buffer = (!out.is_empty()).then(|| &self.fixed.all[&Target::Buffer(buffer)]);
        self.queue.read(buffer, bytemuck::cast_slice_mut(out))
    }

    pub fn write(&mut self, buffer: usize, values: &[f32]) -> Result<()> {
        self.queue.write(&self.fixed.all[&Target::Buffer(buffer)], 0, bytemuck::cast_slice(values))
    }

    /// The first fault, as the latest read found.
    pub fn take_fault(&mut self) -> Option<Fault> {
        self.queue.first_fault.take()
    }

    pub fn shares_device(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.queue.gpu.0, &other.queue.gpu.0)
    }

    fn launch(&mut self, launch: &Launch, step: usize, reference: Option<&Self>) -> Result<()> {
        let buffer = |&target: &Target| match (target, reference) {
            (Target::Constants | Target::Weights { .. }, _) => self.loaded.all[&(step, target)].clone(),
            (Target::Reference, Some(reference)) => reference.fixed.all[&Target::Buffer(Slot::Logits as usize)].clone(),
            (Target::Scratch(kind, _), _) => self.fixed.all[&Target::Scratch(kind, 0)].clone(),
            _ => self.fixed.all[&target].clone(),
        };
        let buffers = launch.targets.iter().map(buffer).collect();
        self.queue.record(launch, buffers)
    }

    fn record(&mut self, step: &Step, batch: &Batch) -> Result<()> {
        for mut launch in kernels::launches(step, batch, &self.traits, self.exact) {
            launch.set_ranges(|target| self.ranges[&(step.id, target)]);
            self.launch(&launch, step.id, None)?;
        }
        Ok(())
    }

    /// Takes the token at `position` through all of `program`, which must be loaded here.
    ///
    /// Recording a token takes about as long as running it, and depends only on its position. So the
    /// next one is recorded while this one runs.
    pub fn run_token(&mut self, program: &Program, position: usize) -> Result<()> {
        let steps = |position| {
            let stages = program.stages.iter().enumerate();
            stages.flat_map(move |(stage, all)| {
                all.steps.iter().map(move |step| (step, Batch { stage, position, tokens: 1, ..Batch::default() }))
            })
        };
        self.queue.flush()?;
        match self.ahead.take() {
            Some((recorded_for, commands)) if recorded_for == position => self.queue.submit_encoded(commands),
            _ => steps(position).try_for_each(|(step, batch)| self.run(step, &batch))?,
        }
        self.queue.flush()?;
        if position + 1 < program.extent.context {
            let recorded = steps(position + 1).try_for_each(|(step, batch)| self.record(step, &batch));
            let commands = self.queue.encode();
            self.ahead = Some(recorded.map(|()| (position + 1, commands))?);
        }
        Ok(())
    }

    /// Scores a row of logits for each of the tokens that come `next`, without reading them back.
    pub fn score(&mut self, next: &[u32], vocabulary: usize, reference: Option<&Self>) -> Result<Vec<Observation>> {
        let [input, output] = kernels::SCORE_SCRATCH.map(|kind| self.fixed.all[&Target::Scratch(kind, 0)].clone());
        let tokens: Vec<_> = next.iter().map(|&token| token as f32).collect();
        self.queue.write(&input, 0, bytemuck::cast_slice(&tokens))?;
        self.launch(&kernels::score(next.len(), vocabulary, reference.is_some(), &self.traits), 0, reference)?;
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
            let buffer = self.loaded.add((step.id, Target::Constants), buffer_bytes(constants.len()), STORAGE)?;
            self.queue.write(&buffer, 0, bytemuck::cast_slice(&constants))?;
        }
        let usage =
            if self.queue.gpu.maps_weights() { BufferUsages::STORAGE | BufferUsages::MAP_WRITE } else { STORAGE };
        for (index, matrix) in step.op.matrices().enumerate() {
            for (piece, (rows, bytes)) in matrix_pieces(matrix, &self.traits).into_iter().enumerate() {
                let key = (step.id, Target::Weights { matrix: index, piece });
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

    fn allocated(&self) -> u64 {
        self.fixed.all.values().chain(self.loaded.all.values()).map(Buffer::size).sum()
    }
}
