//! The operations that a backend carries out, as data.

mod attention;
mod backward;
mod experts;
mod layout;
mod pooled;
mod recurrent;
mod round;
mod streams;

use ggufkit_gguf::internal::{Activation, Delta, NormKind, Temperature};

pub(crate) use self::attention::{Attend, Heads, Rotate, Rotation};
pub(crate) use self::backward::{AttendBack, Backward, PlainAttention, RecurBack, Recurrence, ScaleGradient, Seed};
pub(crate) use self::experts::{Combine, Route, Routes, Routing};
pub(crate) use self::layout::{Span, Transfer};
pub(crate) use self::pooled::{AttendPooled, Pool, Ring, Select};
pub(crate) use self::recurrent::{Convolve, DeltaRule, Scan};
pub(crate) use self::round::{Round, Rounding};
pub(crate) use self::streams::{Connect, Mix};
use super::tensors::{Constant, Matrix};
use super::value::Value;

#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "a program has a few hundred, made once")]
pub(crate) enum Op {
    Project(Project),
    Normalise(Normalise),
    Activate(Activate),
    Add(Add),
    Scale(Scale),
    Transfer(Transfer),
    Rotate(Rotate),
    Round(Round),
    Attend(Attend),
    Select(Select),
    AttendPooled(AttendPooled),
    DeltaRule(DeltaRule),
    Convolve(Convolve),
    Scan(Scan),
    Route(Route),
    Combine(Combine),
    Connect(Connect),
    Mix(Mix),
    SoftCap(SoftCap),
    Squares(Squares),
    Backward(Backward),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Normalisation {
    pub kind: NormKind,
    pub epsilon: f32,
    pub weight: Constant,
    pub bias: Option<Constant>,
}

/// How a result reaches its value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Finish {
    pub factor: f32,
    /// Whether it is added to what is there.
    pub adds: bool,
}

impl Finish {
    pub const STORE: Self = Self { factor: 1.0, adds: false };
}

/// Multiplies one input by a matrix, or by several once operations are fused.
#[derive(Clone, Debug)]
pub(crate) struct Project {
    pub input: Value,
    /// Where the first vector starts in the input, and how far apart vectors are, if there are gaps between them.
    pub spacing: Option<(usize, usize)>,
    /// An RMS norm without a bias, for the input.
    pub norm: Option<Normalisation>,
    pub outputs: Vec<(Matrix, Value)>,
    pub routing: Option<Routing>,
    pub finish: Finish,
    /// Then activates the first output, with the second as its linear part. That one is left undefined.
    pub activation: Option<Activation>,
    /// Then joins the results of the experts, which are left undefined.
    pub combine: Option<Combine>,
}

impl Project {
    /// The most matrices in one operation.
    pub const MOST_OUTPUTS: usize = 4;

    /// A product with nothing fused into it.
    pub fn plain(input: Value, outputs: Vec<(Matrix, Value)>, routing: Option<Routing>) -> Self {
        let finish = Finish::STORE;
        Self { input, spacing: None, norm: None, outputs, routing, finish, activation: None, combine: None }
    }

    pub fn columns(&self) -> usize {
        self.outputs[0].0.columns
    }

    /// Where input vector number `vector` of a batch starts.
    pub fn start_of(&self, vector: usize) -> usize {
        let (start, step) = self.spacing.unwrap_or((0, self.columns()));
        start + vector * step
    }

    /// The matrices in each of its stacks, which is one unless it is routed.
    pub fn experts(&self) -> usize {
        self.outputs[0].0.experts
    }

    /// The activation as an operation of its own.
    pub fn activate(&self) -> Option<Activate> {
        let values = self.outputs[0].1;
        let linear = self.outputs.get(1).map(|&(_, linear)| linear);
        self.activation.map(|activation| Activate { activation, values, linear })
    }
}

/// Normalises each run of `input`. A weight that is longer than a run has a part for each run in turn.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Normalise {
    pub norm: Normalisation,
    pub run: usize,
    pub input: Value,
    pub output: Value,
    pub finish: Finish,
    /// The output holds a gate already. Its activation multiplies the result.
    pub gate: Option<Activation>,
}

impl Normalise {
    /// A norm with nothing fused into it.
    pub fn plain(norm: Normalisation, run: usize, input: Value, output: Value) -> Self {
        Self { norm, run, input, output, finish: Finish::STORE, gate: None }
    }

    /// The runs in one token's input.
    pub fn vectors(&self) -> usize {
        self.input.width / self.run
    }
}

/// Applies an activation in place, then multiplies by `linear` if there is one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Activate {
    pub activation: Activation,
    pub values: Value,
    pub linear: Option<Value>,
}

/// `sum += factor · term`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Add {
    pub term: Value,
    pub factor: f32,
    pub sum: Value,
}

impl Add {
    /// The same, as the end of the operation that makes the term.
    pub fn as_finish(&self) -> Finish {
        Finish { factor: self.factor, adds: true }
    }
}

/// Multiplies values in place.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scale {
    pub values: Value,
    pub factor: Factor,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Factor {
    /// One number for all.
    Constant(Constant),
    /// What follows from the token's position.
    Position(Temperature),
    /// The values have a part for each of these routes, which its weight multiplies.
    Routes(Value),
}

/// Sets each logit to cap · tanh(logit / cap).
#[derive(Clone, Copy, Debug)]
pub(crate) struct SoftCap {
    pub logits: Value,
    pub cap: f32,
}

/// A tap: sums the squares of each column of what `tensors` are about to multiply, for each expert.
#[derive(Clone, Debug)]
pub(crate) struct Squares {
    pub input: Value,
    pub sums: Value,
    pub columns: usize,
    pub experts: usize,
    pub routing: Option<Routing>,
    pub tensors: Vec<usize>,
}

/// What a layer keeps of earlier tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Memory {
    Cache(Heads),
    State(Delta),
    /// So many floats, however long the context is.
    Floats(usize),
    /// So many floats of pooled entries, which grow with the context.
    Entries(usize),
}
