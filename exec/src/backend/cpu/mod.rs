//! The CPU backend. Its operations run on the current rayon pool.

mod attention;
mod backward;
mod cache;
mod call;
mod delta;
mod elements;
mod heads;
mod layout;
pub(super) mod math;
mod mixture;
mod pooled;
mod project;
mod round;
mod scan;
mod sizes;
mod streams;
mod weights;

use std::collections::BTreeMap;

use ggufkit_gguf::TensorSource;
use ggufkit_quant::internal::Cancel;
use ggufkit_quant::{Isa, Precision, Workspace};

use self::cache::Cache;
use self::call::Call;
pub(crate) use self::elements::is_finite;
use self::elements::{TASK, finish, for_pieces, normalise};
use self::heads::RopeTable;
use self::sizes::Sizes;
pub(crate) use self::sizes::{memory_bytes, usage};
use self::weights::Weights;
use super::distribution::score_on_host;
use super::{Backend, Fault, FaultKind, Logits, Observation, Share};
use crate::error::{Error, Result};
use crate::program::op::{Memory, Op};
use crate::program::{Batch, Buffer, PerBuffer, Step, ValueKind};

/// How the CPU is used.
#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub isa: Isa,
    pub precision: Precision,
    pub threads: usize,
    /// Whether keys and values are kept in f32 even at [`Precision::Fast`].
    pub f32_cache: bool,
    pub cancel: Cancel,
}

pub(crate) struct Cpu<'a> {
    weights: Weights<'a>,
    work: Work,
}

/// The number of a memory, and of a sequence.
type MemoryKey = [usize; 2];
type Buffers = PerBuffer<Vec<f32>>;

/// Everything that operations change.
struct Work {
    isa: Isa,
    cancel: Cancel,
    buffers: Buffers,
    /// What an operation needs within itself.
    scratch: [Vec<f32>; 2],
    /// Scratch for the numbers of experts, or of routes.
    numbers: Vec<usize>,
    workspace: Workspace,
    attention: Vec<attention::Scratch>,
    rope: RopeTable,
    caches: BTreeMap<MemoryKey, Cache>,
    states: BTreeMap<MemoryKey, delta::State>,
    /// The other memories.
    floats: BTreeMap<MemoryKey, Vec<f32>>,
    first_fault: Option<Fault>,
}

const IS_ALLOCATED: &str = "every memory is allocated";

fn zeroed<T: bytemuck::Zeroable>(len: usize, purpose: &'static str) -> Result<Vec<T>> {
    let bytes = len as u128 * size_of::<T>() as u128;
    bytemuck::allocation::try_zeroed_vec(len).map_err(|()| Error::Memory { purpose, bytes })
}

impl<'a> Cpu<'a> {
    pub fn new(share: &Share, options: &Options, source: &'a dyn TensorSource) -> Result<Self> {
        let sizes = Sizes::of(share, options);
        let allocate = |len| zeroed(len, "working buffers");
        let mut buffers = Buffers::new(share.lens.lanes.len(), share.lens.working.len());
        for (buffer, &len) in share.lens.iter() {
            buffers[buffer] = allocate(len)?;
        }
        let mut work = Work {
            isa: options.isa,
            cancel: options.cancel.clone(),
            buffers,
            scratch: [allocate(sizes.scratch[0])?, allocate(sizes.scratch[1])?],
            numbers: Vec::new(),
            workspace: sizes.workspace.until(options.cancel.clone()).allocate(),
            attention: (0..options.threads).map(|_| sizes.attention.allocate()).collect(),
            rope: RopeTable::new(sizes.rope),
            caches: BTreeMap::new(),
            states: BTreeMap::new(),
            floats: BTreeMap::new(),
            first_fault: None,
        };
        let memories = share.memories();
        let copies = (0..share.program.extent.sequences())
            .flat_map(|sequence| memories.iter().map(move |(&number, &memory)| ([number, sequence], memory)));
        for (number, memory) in copies {
            match memory {
                Memory::Cache(shape) => drop(work.caches.insert(number, Cache::new(shape, options)?)),
                Memory::State(shape) => drop(work.states.insert(number, delta::State::new(shape)?)),
                Memory::Floats(len) | Memory::Entries(len) => {
                    drop(work.floats.insert(number, zeroed(len, "a layer's memory")?))
                }
            }
        }
        Ok(Self { weights: Weights::new(share, source)?, work })
    }

    pub fn buffer(&self, buffer: Buffer) -> &[f32] {
        &self.work.buffers[buffer]
    }

    pub fn buffer_mut(&mut self, buffer: Buffer) -> &mut [f32] {
        &mut self.work.buffers[buffer]
    }
}

impl Work {
    fn run(&mut self, call: Call, weights: &Weights) {
        match &call.step.op {
            Op::Project(op) => self.project(call, op, weights),
            Op::Normalise(op) => self.normalise(call, op),
            Op::Activate(op) => self.activate(call, op),
            Op::Add(op) => self.add(call, op),
            Op::Attend(op) => self.attend(call, op),
            Op::DeltaRule(op) => self.delta_rule(call, op),
            Op::Scale(op) => self.scale(call, op),
            Op::Transfer(op) => self.transfer(call, op),
            Op::Rotate(op) => self.rotate(call, op),
            Op::Round(op) => self.round(call, op),
            Op::Select(op) => self.select(call, op),
            Op::AttendPooled(op) => self.attend_pooled(call, op),
            Op::Convolve(op) => self.convolve(call, op),
            Op::Scan(op) => self.scan(call, op),
            Op::Connect(op) => self.connect(call, op),
            Op::Mix(op) => self.mix(call, op),
            Op::Route(op) => self.route(call, op),
            Op::Combine(op) => self.combine(call, op),
            Op::SoftCap(op) => self.soft_cap(call, op),
            Op::Squares(op) => self.squares(call, op),
            Op::Backward(op) => self.backward(call, op, weights),
        }
    }

    fn report(&mut self, call: Call, kind: FaultKind) {
        self.first_fault.get_or_insert(Fault { stage: call.batch.stage, kind });
    }

    /// Whatever goes wrong within a stage reaches its results, so intermediate values are not looked at.
    fn watch_results(&mut self, call: Call) {
        for used in call.step.uses.iter().filter(|used| used.writes && used.value.kind != ValueKind::Intermediate) {
            if !is_finite(self.isa, call.input(&self.buffers, used.value)) {
                self.report(call, FaultKind::NotFinite);
            }
        }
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
        let work = &mut self.work;
        let call = Call { step, batch, constants: self.weights.constants(step) };
        if step.is_by_sequence {
            for sequence in 0..batch.tokens {
                work.run(Call { batch: &Batch { sequence, tokens: 1, ..*batch }, ..call }, &self.weights);
            }
        } else {
            work.run(call, &self.weights);
        }
        if work.cancel.is_set() {
            return Err(Error::Cancelled);
        }
        work.watch_results(call);
        Ok(())
    }

    fn read(&mut self, buffer: Buffer, out: &mut [f32]) -> Result<()> {
        out.copy_from_slice(&self.buffer(buffer)[..out.len()]);
        Ok(())
    }

    fn write(&mut self, buffer: Buffer, values: &[f32]) -> Result<()> {
        self.buffer_mut(buffer)[..values.len()].copy_from_slice(values);
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        Ok(())
    }

    fn take_fault(&mut self) -> Option<Fault> {
        self.work.first_fault.take()
    }

    fn logits(&self) -> Logits<'_> {
        Logits::Host(self.buffer(Buffer::Logits))
    }

    fn score(
        &mut self,
        next: &[u32],
        vocabulary: usize,
        reference: Option<Logits>,
    ) -> Result<Option<Vec<Observation>>> {
        let reference = match reference {
            Some(Logits::Host(logits)) => Some(logits),
            Some(Logits::Gpu(_)) => return Ok(None),
            None => None,
        };
        let logits = &self.buffer(Buffer::Logits)[..next.len() * vocabulary];
        Ok(Some(score_on_host(self.work.isa, logits, reference, next)))
    }

    fn allocated(&self) -> u64 {
        let work = &self.work;
        let buffers = work.buffers.iter().map(|(_, values)| values);
        let floats: usize = buffers.chain(&work.scratch).chain(work.floats.values()).map(Vec::capacity).sum();
        let attention: usize = work.attention.iter().map(attention::Scratch::bytes).sum();
        let caches: usize = work.caches.values().map(Cache::bytes).sum();
        let states: usize = work.states.values().map(delta::State::bytes).sum();
        let working = 4 * floats + attention + work.workspace.bytes() + work.rope.bytes();
        (working + caches + states) as u64 + self.weights.bytes()
    }
}
