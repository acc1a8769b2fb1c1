//! The CPU backend. Its operations run on the current rayon pool.

mod attention;
mod cache;
mod delta;
mod heads;
pub(crate) mod math;
mod mixture;
mod project;
mod sizes;
mod weights;

use std::collections::BTreeMap;

use ggufkit_gguf::TensorSource;
use ggufkit_quant::{Isa, Workspace, dispatch};
use rayon::prelude::*;

use self::cache::Cache;
use self::heads::Turns;
pub(crate) use self::mixture::routes_to;
use self::sizes::Sizes;
pub(crate) use self::sizes::{memory_bytes, usage};
use self::weights::Weights;
use crate::backend::{Backend, Share, buffer_of};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::forward::op::{Activate, Finish, Memory, Normalisation, Normalise, Op, Slot};
use crate::forward::tensors::Constant;
use crate::forward::{Batch, Step};

/// Values below which an element-wise task is not worth another thread.
const TASK: usize = 1 << 15;

pub(crate) struct Cpu<'a> {
    weights: Weights<'a>,
    work: Work,
}

/// Everything that operations change.
struct Work {
    isa: Isa,
    buffers: Vec<Vec<f32>>,
    /// What an operation needs within itself.
    scratch: [Vec<f32>; 2],
    /// Those of experts, or of routes.
    numbers: Vec<usize>,
    workspace: Workspace,
    attention: Vec<attention::Scratch>,
    turns: Turns,
    caches: BTreeMap<usize, Cache>,
    /// Whether an f16 cache was given a value that it cannot hold.
    cache_overflowed: bool,
    states: BTreeMap<usize, delta::State>,
}

/// One step on one batch.
#[derive(Clone, Copy)]
struct Task<'t> {
    step: &'t Step,
    batch: &'t Batch,
    constants: &'t [u32],
}

impl<'t> Task<'t> {
    fn constant(&self, constant: Constant) -> &'t [f32] {
        bytemuck::cast_slice(&self.constants[self.step.span(constant)])
    }

    fn norm(&self, norm: Normalisation) -> math::Normaliser<'t> {
        let (weight, bias) = (self.constant(norm.weight), norm.bias.map(|bias| self.constant(bias)));
        math::Normaliser { kind: norm.kind, epsilon: norm.epsilon, weight, bias }
    }

    /// The batch's values in `slot`, which has `width` for each token.
    fn input<'b>(&self, buffers: &'b [Vec<f32>], slot: Slot, width: usize) -> &'b [f32] {
        let first = if slot == Slot::Hidden { self.batch.first } else { 0 };
        &buffers[buffer_of(slot, self.batch.lane)][first * width..][..self.batch.tokens * width]
    }

    /// Calls `work` with `len` values of `slot` to change, and the other buffers to read.
    fn output(&self, buffers: &mut [Vec<f32>], slot: Slot, len: usize, work: impl FnOnce(&mut [f32], &[Vec<f32>])) {
        let index = buffer_of(slot, self.batch.lane);
        let mut out = std::mem::take(&mut buffers[index]);
        work(&mut out[..len], buffers);
        buffers[index] = out;
    }
}

fn zeroed<T: bytemuck::Zeroable>(len: usize, purpose: &'static str) -> Result<Vec<T>> {
    let bytes = len as u128 * size_of::<T>() as u128;
    bytemuck::allocation::try_zeroed_vec(len).map_err(|()| Error::Memory { purpose, bytes })
}

/// Calls `work` with each piece of `len` values and its offset, in parallel if there is much to do.
fn for_pieces(values: &mut [f32], len: usize, work: impl Fn(usize, &mut [f32]) + Sync) {
    let pieces = values.par_chunks_mut(len).enumerate().with_min_len(TASK.div_ceil(len));
    pieces.for_each(|(index, piece)| work(index * len, piece));
}

fn normalise(isa: Isa, norm: &math::Normaliser, input: &[f32], out: &mut [f32]) {
    for_pieces(out, norm.weight.len(), |offset, out| {
        dispatch!(isa, simd => math::normalise(simd, norm, &input[offset..][..out.len()], out));
    });
}

fn finish(isa: Isa, Finish { factor, adds }: Finish, result: &[f32], out: &mut [f32]) {
    for_pieces(out, TASK, |offset, out| {
        dispatch!(isa, _simd => for (out, value) in out.iter_mut().zip(&result[offset..]) {
            *out = if adds { *out + value * factor } else { value * factor };
        });
    });
}

pub(crate) fn is_finite(isa: Isa, values: &[f32]) -> bool {
    let finite = |values: &[f32]| dispatch!(isa, _simd => values.iter().fold(true, |all, x| all & x.is_finite()));
    values.par_chunks(4 * TASK).all(finite)
}

impl<'a> Cpu<'a> {
    pub fn new(share: &Share, device: &Device, source: &'a dyn TensorSource) -> Result<Self> {
        let sizes = Sizes::of(share, device);
        let buffer = |len| zeroed(len, "working buffers");
        let mut work = Work {
            isa: device.isa,
            buffers: share.buffers().map(buffer).collect::<Result<_>>()?,
            scratch: [buffer(sizes.scratch[0])?, buffer(sizes.scratch[1])?],
            numbers: Vec::new(),
            workspace: sizes.workspace.allocate(),
            attention: (0..device.threads()).map(|_| sizes.attention.allocate()).collect(),
            turns: Turns::new(sizes.turns),
            caches: BTreeMap::new(),
            cache_overflowed: false,
            states: BTreeMap::new(),
        };
        for (number, memory) in share.memories() {
            match memory {
                Memory::Cache(shape) => drop(work.caches.insert(number, Cache::new(shape, device)?)),
                Memory::State(shape) => drop(work.states.insert(number, delta::State::new(shape)?)),
            }
        }
        Ok(Self { weights: Weights::new(share, source)?, work })
    }

    /// Whether a cache has overflowed since the last call.
    pub fn take_cache_overflow(&mut self) -> bool {
        std::mem::take(&mut self.work.cache_overflowed)
    }

    pub fn slot(&self, slot: Slot, lane: usize) -> &[f32] {
        &self.work.buffers[buffer_of(slot, lane)]
    }

    pub fn slot_mut(&mut self, slot: Slot, lane: usize) -> &mut [f32] {
        &mut self.work.buffers[buffer_of(slot, lane)]
    }
}

impl<'a> Backend<'a> for Cpu<'a> {
    fn load(&mut self, source: &'a dyn TensorSource, step: &Step) -> Result<()> {
        self.weights.load(source, step)
    }

    fn unload(&mut self) -> Result<()> {
        self.weights.clear();
        Ok(())
    }

    fn run(&mut self, step: &Step, batch: &Batch) -> Result<()> {
        let (isa, work) = (self.work.isa, &mut self.work);
        let task = Task { step, batch, constants: self.weights.constants(step) };
        match &step.op {
            Op::Project(op) => work.project(task, op, &self.weights),
            Op::Normalise(op) => work.normalise(task, op),
            Op::Activate(op) => work.activate(task, op),
            Op::Attend(op) => work.attend(task, op),
            Op::Recur(op) => work.recur(task, op),
            Op::Route { experts, used } => work.route(task, *experts, *used),
            Op::Combine(op) => work.combine(task, op),
            Op::Squares(op) => work.squares(task, op),
            &Op::Cap { cap, width } => task.output(&mut work.buffers, Slot::Logits, batch.tokens * width, |out, _| {
                for_pieces(out, TASK, |_, values| dispatch!(isa, simd => math::soft_cap(simd, cap, values)));
            }),
        }
        Ok(())
    }

    fn allocated(&self) -> u64 {
        let work = &self.work;
        let floats: usize = work.buffers.iter().chain(&work.scratch).map(Vec::capacity).sum();
        let attention: usize = work.attention.iter().map(attention::Scratch::bytes).sum();
        let caches = work.caches.values().map(Cache::bytes).chain(work.states.values().map(delta::State::bytes));
        (4 * floats + attention + work.workspace.bytes() + work.turns.bytes() + caches.sum::<usize>()) as u64
            + self.weights.bytes()
    }
}

impl Work {
    fn normalise(&mut self, task: Task, op: &Normalise) {
        let (isa, norm, width) = (self.isa, task.norm(op.norm), op.vectors * op.norm.weight.len);
        task.output(&mut self.buffers, op.to, task.batch.tokens * width, |out, buffers| {
            let normed = &mut self.scratch[0][..out.len()];
            normalise(isa, &norm, task.input(buffers, op.from, width), normed);
            finish(isa, op.finish, normed, out);
        });
    }

    fn activate(&mut self, task: Task, op: &Activate) {
        task.output(&mut self.buffers, op.values, task.batch.tokens * op.width, |out, buffers| {
            let linear = op.linear.map(|slot| task.input(buffers, slot, op.width));
            for_pieces(out, TASK, |offset, values| {
                let linear = linear.map(|linear| &linear[offset..][..values.len()]);
                dispatch!(self.isa, simd => math::activate(simd, op.activation, values, linear));
            });
        });
    }
}
