//! The pass that turns a stage's operations into those of its backward pass.
//!
//! The stage is first computed again on a tape, in operations that are simple to differentiate (`record`). The tape is
//! then read from its end (`reverse`), and whatever leads to no result is dropped. So memory follows one layer.

mod record;
mod reverse;
mod watch;

use std::collections::{HashMap, HashSet};

use ggufkit_quant::internal::Interleaving;

use super::op::{Backward, Op, PlainAttention, Pool, Recurrence, Routing, Seed, Span, Transfer};
use super::tensors::Matrix;
use super::value::{Value, ValueKind, Values};

/// What a backward pass is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    /// The second moments of the gradient at each matrix's outputs, for labels that the model draws itself.
    Moments,
    /// The same, but only their diagonals.
    Squares,
    /// The gradients of block scales, for the divergence from a teacher.
    Scales,
    /// Nothing but the gradient of the embeddings, for given labels.
    Embeddings,
}

/// The backward pass of one layer, or of the output head.
pub(crate) struct Reversal {
    pub stage: usize,
    /// The forward stage that it belongs to.
    pub of: usize,
    /// What it is given beside the residual stream. For a layer, that is the gradient of the stream after it. For the
    /// head it follows from the goal: a random fraction for each token, a teacher's logits, or labels.
    pub given: Value,
    /// The gradient of the stream before it.
    pub result: Value,
    pub watched: Vec<Watched>,
    pub sums: Vec<Summed>,
}

/// A sum over the batch.
pub(crate) struct Summed {
    pub sums: Value,
    /// The rows that it is about.
    pub matrix: Matrix,
    /// What their product is multiplied by, which the sums leave out.
    pub factor: f32,
}

/// The gradient at the outputs of the matrices that share an input.
pub(crate) struct Watched {
    pub tensors: Vec<usize>,
    pub gradient: Value,
    /// How it is laid out, if its moments are wanted. It then has one such vector for each result of `routing`.
    pub layout: Option<Interleaving>,
    pub routing: Option<Routing>,
}

impl Reversal {
    /// The values that the caller takes.
    pub fn results(&self) -> impl Iterator<Item = Value> {
        self.watched.iter().map(|watched| watched.gradient).chain([self.result])
    }
}

/// Something that has a derivative.
#[allow(clippy::large_enum_variant, reason = "a stage has a few dozen")]
enum Node {
    /// With a copy of the value that it changes in place, if it does.
    Op(Op, Option<[Value; 2]>),
    Attention(PlainAttention),
    Recurrence(Recurrence),
    Means(Pool, Value),
}

pub(super) struct Tape<'t> {
    values: &'t mut Values,
    goal: Goal,
    /// The token embedding, whose scales must stay although a head may share it.
    embedding: usize,
    ops: Vec<Op>,
    nodes: Vec<Node>,
    /// The gradient of each value, as it is at the node that is being reversed.
    gradients: HashMap<Value, Value>,
    watched: Vec<Watched>,
    sums: Vec<Summed>,
}

impl<'t> Tape<'t> {
    pub fn new(values: &'t mut Values, goal: Goal, embedding: usize) -> Self {
        Self {
            values,
            goal,
            embedding,
            ops: Vec::new(),
            nodes: Vec::new(),
            gradients: HashMap::new(),
            watched: Vec::new(),
            sums: Vec::new(),
        }
    }

    /// The backward pass of the `ops` of stage `of`, which is to be stage `stage`.
    pub fn differentiate(mut self, ops: Vec<Op>, residual: Value, of: usize, stage: usize) -> (Vec<Op>, Reversal) {
        let written = ops.iter().flat_map(Op::uses).filter(|used| used.writes);
        let logits = written.map(|used| used.value).find(|value| value.kind == ValueKind::Logits);
        let cap = ops.iter().find_map(|op| if let Op::SoftCap(op) = op { Some(op.cap) } else { None });
        ops.into_iter().for_each(|op| self.record(op));
        let given = match logits {
            Some(logits) => self.seed(logits, cap),
            None => self.new_gradient(residual),
        };
        while let Some(node) = self.nodes.pop() {
            self.reverse(node);
        }
        // The head runs on slices of sequences, and its matrices are rounded without gradients.
        self.watched.retain(|_| logits.is_none());
        let result = self.gradients[&residual];
        let reversal = Reversal { stage, of, given, result, watched: self.watched, sums: self.sums };
        let roots = reversal.results().chain(reversal.sums.iter().map(|summed| summed.sums)).collect();
        (leading_to(roots, self.ops), reversal)
    }

    /// Gives the logits their gradient, and tells what the caller must supply for it.
    fn seed(&mut self, logits: Value, cap: Option<f32>) -> Value {
        let given = self.values.intermediate("target", if self.goal == Goal::Scales { logits.width } else { 1 });
        let mut target = given;
        if matches!(self.goal, Goal::Moments | Goal::Squares) {
            target = self.values.intermediate("drawn tokens", 1);
            self.emit(Backward::Draw { logits, chances: given, tokens: target });
        }
        let of_logits = self.new_gradient(logits);
        self.emit(Backward::Seed(Seed { logits, target, cap, of_logits }));
        given
    }

    fn emit(&mut self, op: Backward) {
        self.ops.push(Op::Backward(op));
    }

    fn like(&mut self, value: Value) -> Value {
        self.values.intermediate("gradient", value.width)
    }

    /// A value that becomes the gradient of `value`, in place of any that it has.
    fn new_gradient(&mut self, value: Value) -> Value {
        let gradient = self.like(value);
        self.gradients.insert(value, gradient);
        gradient
    }
}

/// All of `from` into all of `to`.
fn whole_copy(from: Value, to: Value) -> Transfer {
    Transfer::new(Span::at(from, 0), Span::at(to, 0), 1, from.width)
}

/// Those of `ops` that the `wanted` values depend on.
fn leading_to(mut wanted: HashSet<Value>, mut ops: Vec<Op>) -> Vec<Op> {
    ops.reverse();
    ops.retain(|op| {
        let uses = op.uses();
        let is_needed = uses.iter().any(|used| used.writes && wanted.contains(&used.value));
        if is_needed {
            wanted.retain(|&value| !op.writes(value));
            wanted.extend(uses.iter().filter(|used| used.reads).map(|used| used.value));
        }
        is_needed
    });
    ops.reverse();
    ops
}
