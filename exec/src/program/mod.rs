//! The forward pass, for every family and backend.
//!
//! A program is a list of operations, made from a model's header alone. `build` lists plain ones. Passes then group
//! them, add taps, place them on devices, fuse them and give their values buffers. The memory plan adds up what the
//! list needs, and backends carry it out, so the two cannot disagree.

mod backward;
mod buffers;
mod build;
mod cache;
mod fuse;
mod header;
pub(crate) mod op;
mod place;
pub(crate) mod start;
mod taps;
pub(crate) mod tensors;
#[cfg(test)]
mod tests;
mod transpose;
mod uses;
mod value;

use std::collections::HashSet;
use std::ops::Range;

use ggufkit_gguf::TensorSource;

use self::backward::Tape;
pub(crate) use self::backward::{Goal, Reversal, Summed, Watched};
use self::buffers::Assigner;
use self::build::Builder;
pub use self::cache::CacheTypes;
pub(crate) use self::cache::keeps_cache;
pub(crate) use self::header::{Header, runnable};
use self::op::{Backward, Op};
use self::place::Placed;
use self::start::Start;
pub(crate) use self::taps::Taps;
use self::tensors::Constant;
use self::uses::Use;
pub(crate) use self::value::{Buffer, PerBuffer, Value, ValueKind, Values};
use crate::error::Result;
use crate::fit::{Location, Placement};

/// Tokens that go through a layer together, unless a session asks otherwise.
pub const DEFAULT_BATCH: usize = 512;

/// What a program is made for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    /// The most tokens in a sequence.
    pub context: usize,
    /// The most that pass through a layer together.
    pub batch: usize,
    /// The most that pass through the output head together.
    pub logit_rows: usize,
    /// Whether a sequence is finished with one layer before it enters the next, so that layers can
    /// take turns with one cache.
    pub by_layer: bool,
    /// Whether attention runs on the host, wherever its layer is.
    pub attends_on_host: bool,
    pub taps: Taps,
    pub purpose: Purpose,
}

/// What a program does beside giving logits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Purpose {
    #[default]
    Forward,
    /// Each token of a batch is of a sequence of its own, and all are at one position. The head draws their next tokens.
    Sampling,
    /// Stages of a backward pass follow the head. A batch is a whole sequence.
    Backward(Goal),
}

impl Extent {
    /// The sequences that have memories at one time.
    pub fn sequences(&self) -> usize {
        if self.purpose == Purpose::Sampling { self.batch } else { 1 }
    }
}

pub(crate) struct Program {
    pub extent: Extent,
    pub start: Start,
    pub residual: Value,
    /// The layers; then what the head's tap needs, which may be nothing; then the head; then any reversals.
    pub stages: Vec<Stage>,
    /// In the order in which they run.
    pub reversals: Vec<Reversal>,
    /// For sampling: a random fraction for each token of the head's batch, and the tokens that those draw.
    pub draw: Option<[Value; 2]>,
    pub working_buffers: usize,
}

/// Steps whose weights are loaded together.
pub(crate) struct Stage {
    /// The most tokens that it takes at once.
    pub tokens: usize,
    pub steps: Vec<Step>,
}

/// An operation, where it runs, and where its values are.
#[derive(Debug)]
pub(crate) struct Step {
    /// Its place in the program.
    pub id: usize,
    pub op: Op,
    pub location: Location,
    /// Whether it takes each token of a batch as the latest of its own sequence.
    pub is_by_sequence: bool,
    pub uses: Vec<Use>,
    /// The buffer of each of `uses`.
    buffers: Vec<Buffer>,
    /// Its constants, which are loaded as one run of words, each from a multiple of four.
    constants: Vec<(Constant, usize)>,
}

/// The tokens that a step runs on.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Batch {
    /// Named in the error if a value is not finite.
    pub stage: usize,
    /// Which residual stream they are in.
    pub lane: usize,
    /// The first of them within that stream. Only the head starts past zero.
    pub first: usize,
    /// Tokens that lead the stream, and that the step takes as absent. Unlike `first`, this holds for what it writes.
    pub skipped: usize,
    /// For a step that goes by sequence: the token that it has come to.
    pub sequence: usize,
    pub tokens: usize,
    /// Of the first token, in its sequence.
    pub position: usize,
}

impl Batch {
    /// The floats that are skipped at the start of the buffer of `value`.
    pub fn start_of(&self, value: Value) -> usize {
        (self.sequence + if value.kind == ValueKind::Residual { self.skipped } else { 0 }) * value.width
    }
}

/// The values that `steps` read before they write them.
pub(crate) fn needed(steps: &[Step]) -> HashSet<Value> {
    let mut seen = HashSet::new();
    let first_uses = steps.iter().flat_map(|step| &step.uses).filter(|used| seen.insert(used.value));
    first_uses.filter(|used| used.reads).map(|used| used.value).collect()
}

/// Ends the output head with a draw, and gives its chances and its tokens.
fn add_draw(head: &mut Vec<Op>, values: &mut Values) -> [Value; 2] {
    let logits = head.iter().flat_map(Op::uses).map(|used| used.value).find(|value| value.kind == ValueKind::Logits);
    let [chances, tokens] = ["chances", "drawn tokens"].map(|name| values.intermediate(name, 1));
    head.push(Op::Backward(Backward::Draw { logits: logits.expect("only decoders are sampled"), chances, tokens }));
    [chances, tokens]
}

impl Program {
    pub fn new(header: Header, placement: &Placement, extent: Extent) -> Self {
        let mut builder = Builder::new(header, extent);
        let mut program = Self::empty(extent, builder.start(), builder.residual);
        let mut assigner = Assigner::default();
        let mut memories = Vec::new();
        let mut place_layer = |mut ops: Vec<Op>, layer: usize| {
            if extent.by_layer {
                buffers::share_memories(&mut ops, &mut memories);
            }
            let home = placement.of_layer(layer);
            place::layer(ops, placement, home, if extent.attends_on_host { Location::Host } else { home })
        };

        let mut plain: Vec<_> =
            (0..header.model.layers.len()).map(|layer| fuse::group_products(builder.layer(layer))).collect();
        for (layer, ops) in plain.iter().cloned().enumerate() {
            let ops = if extent.taps.layers { taps::insert(ops, &mut builder.values) } else { ops };
            program.push_stage(place_layer(ops, layer), extent.batch, &[], &mut assigner);
        }
        program.push_stage(place::all_at(builder.head_tap(), placement.of_output()), extent.batch, &[], &mut assigner);
        let mut head = builder.head();
        plain.extend([Vec::new(), head.clone()]);
        if extent.purpose == Purpose::Sampling {
            program.draw = Some(add_draw(&mut head, &mut builder.values));
        }
        let lasting = Vec::from_iter(program.draw.into_iter().flatten());
        program.push_stage(place::all_at(head, placement.of_head()), extent.logit_rows, &lasting, &mut assigner);

        let Purpose::Backward(goal) = extent.purpose else { return program };
        for (of, ops) in plain.into_iter().enumerate().rev().filter(|(_, ops)| !ops.is_empty()) {
            let tape = Tape::new(&mut builder.values, goal, program.start.embedding.tensor);
            let (ops, reversal) = tape.differentiate(ops, program.residual, of, program.stages.len());
            let placed =
                if of == program.head() { place::all_at(ops, placement.of_head()) } else { place_layer(ops, of) };
            let lasting: Vec<_> = reversal.results().chain([reversal.given]).collect();
            program.push_stage(placed, program.stages[of].tokens, &lasting, &mut assigner);
            program.reversals.push(reversal);
        }
        program
    }

    fn empty(extent: Extent, start: Start, residual: Value) -> Self {
        Self { extent, start, residual, stages: Vec::new(), reversals: Vec::new(), draw: None, working_buffers: 0 }
    }

    /// A program of one step on the host, for tokens that come in `batches`. It has no embedding.
    #[cfg(any(test, feature = "gpu"))]
    pub fn of_one(op: Op, batches: &[usize], purpose: Purpose) -> Self {
        let context = batches.iter().sum();
        let batch = batches.iter().copied().max().unwrap_or(1);
        let taps = Taps::default();
        let extent =
            Extent { context, batch, logit_rows: batch, by_layer: true, attends_on_host: false, taps, purpose };
        let start = Start::plain(tensors::Matrix::whole(0, ggufkit_gguf::TensorType::F32, [0; 3]));
        let mut program = Self::empty(extent, start, op.uses()[0].value);
        program.push_stage(place::all_at(vec![op], Location::Host), batch, &[], &mut Assigner::default());
        program
    }

    fn push_stage(&mut self, ops: Vec<Placed>, tokens: usize, lasting: &[Value], assigner: &mut Assigner) {
        let ops = fuse::into_neighbours(ops);
        let assigned = assigner.assign(&ops, lasting);
        let first_id = self.stages.iter().map(|stage| stage.steps.len()).sum();
        let step = |(id, placed)| Step::new(id, placed, self.extent.purpose, |value| assigned[&value]);
        let steps = (first_id..).zip(ops).map(step).collect();
        self.stages.push(Stage { tokens, steps });
        self.working_buffers = assigner.working_buffers();
    }

    /// Each step, with the most tokens that it takes.
    pub fn steps(&self) -> impl Iterator<Item = (&Step, usize)> {
        self.stages.iter().flat_map(|stage| stage.steps.iter().map(|step| (step, stage.tokens)))
    }

    /// Each step, with its batch when a single token passes through.
    pub fn steps_of_token(&self, position: usize) -> impl Iterator<Item = (&Step, Batch)> {
        self.stages.iter().enumerate().flat_map(move |(stage, Stage { steps, .. })| {
            steps.iter().map(move |step| (step, Batch { stage, position, tokens: 1, ..Batch::default() }))
        })
    }

    /// The stage of the output head.
    pub fn head(&self) -> usize {
        self.stages.len() - self.reversals.len() - 1
    }

    /// The step of `stage` from which only the tokens matter whose logits are wanted, if there is one. That is where the
    /// last layer has done with its memories.
    pub fn tail(&self, stage: usize) -> Option<usize> {
        if stage + 2 != self.head() || self.extent.taps.layers {
            return None;
        }
        let steps = &self.stages[stage].steps;
        let first = steps.iter().rposition(|step| !step.op.memories().is_empty()).map_or(0, |last| last + 1);
        (first..steps.len()).find(|&step| needed(&steps[step..]).iter().all(|&value| value == self.residual))
    }

    pub fn vocabulary(&self) -> usize {
        self.start.embedding.rows
    }

    /// Where `value` is in the first lane, during `stage`.
    pub fn buffer(&self, stage: usize, value: Value) -> Buffer {
        let user = self.stages[stage].steps.iter().find(|step| step.touches(value));
        user.map_or(Buffer::Residual(0), |step| step.buffer(value, 0))
    }
}

impl Step {
    fn new(id: usize, Placed { op, location }: Placed, purpose: Purpose, buffer_of: impl Fn(Value) -> Buffer) -> Self {
        let uses = op.uses();
        let buffers = uses.iter().map(|used| buffer_of(used.value)).collect();
        let is_by_sequence = purpose == Purpose::Sampling && op.is_positional();
        let mut step = Self { id, op, location, is_by_sequence, uses, buffers, constants: Vec::new() };
        for constant in step.op.constants() {
            if step.constants.iter().all(|(known, _)| *known != constant) {
                step.constants.push((constant, step.constant_words()));
            }
        }
        step
    }

    pub fn touches(&self, value: Value) -> bool {
        self.uses.iter().any(|used| used.value == value)
    }

    /// Where one of the step's values is, for a batch in `lane`.
    pub fn buffer(&self, value: Value, lane: usize) -> Buffer {
        let index = self.uses.iter().position(|used| used.value == value).expect("it is the step's own");
        match self.buffers[index] {
            Buffer::Residual(_) => Buffer::Residual(lane),
            shared => shared,
        }
    }

    pub fn constant_words(&self) -> usize {
        self.constants.last().map_or(0, |(constant, start)| start + constant.len.next_multiple_of(4))
    }

    /// Where one of the step's constants lies among them.
    pub fn span(&self, wanted: Constant) -> Range<usize> {
        let (_, start) = self.constants.iter().find(|(constant, _)| *constant == wanted).expect("it is the step's own");
        *start..start + wanted.len
    }

    pub fn load_constants(&self, source: &dyn TensorSource) -> Result<Vec<u32>> {
        let mut words = Vec::with_capacity(self.constant_words());
        for (constant, _) in &self.constants {
            constant.load(source, &mut words)?;
            words.resize(words.len().next_multiple_of(4), 0);
        }
        Ok(words)
    }
}
