//! The operations that a backend carries out, as data.

use ggufkit_gguf::internal::{Activation, Delta, NormKind};

use super::tensors::{Constant, Matrix};
use super::value::Value;

#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "a program has a few hundred, made once")]
pub(crate) enum Op {
    Project(Project),
    Normalise(Normalise),
    Activate(Activate),
    Add(Add),
    Attend(Attend),
    DeltaRule(DeltaRule),
    Route(Route),
    Combine(Combine),
    SoftCap(SoftCap),
    Squares(Squares),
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

/// Sends vectors to experts. A route is one token's choice of one expert, and results have a vector for each route.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Routing {
    /// For each route, the expert's number and its weight.
    pub routes: Value,
    /// Routes that share an input vector: all of a token's, or just one.
    pub sharing: usize,
}

impl Routing {
    /// The routes of each token.
    pub fn used(&self) -> usize {
        self.routes.width / 2
    }

    /// The results that an operation gives for each token.
    pub fn results(routing: Option<Self>) -> usize {
        routing.map_or(1, |routing| routing.used())
    }

    /// The vectors that an operation reads for each token.
    pub fn inputs(routing: Option<Self>) -> usize {
        routing.map_or(1, |routing| routing.used() / routing.sharing)
    }
}

/// Multiplies one input by a matrix, or by several once operations are fused.
#[derive(Clone, Debug)]
pub(crate) struct Project {
    pub input: Value,
    /// An RMS norm without a bias, for the input.
    pub norm: Option<Normalisation>,
    pub outputs: Vec<(Matrix, Value)>,
    pub routing: Option<Routing>,
    pub finish: Finish,
    /// Then activates the first output, with the second as its linear part. That one is left undefined.
    pub activation: Option<Activation>,
}

impl Project {
    /// The most matrices in one operation.
    pub const MOST_OUTPUTS: usize = 4;

    /// A product with nothing fused into it.
    pub fn plain(input: Value, outputs: Vec<(Matrix, Value)>, routing: Option<Routing>) -> Self {
        Self { input, norm: None, outputs, routing, finish: Finish::STORE, activation: None }
    }

    pub fn columns(&self) -> usize {
        self.outputs[0].0.columns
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

/// Normalises each run of `input` that is as long as the norm's weight.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Normalise {
    pub norm: Normalisation,
    pub input: Value,
    pub output: Value,
    pub finish: Finish,
}

impl Normalise {
    /// The runs in one token's input.
    pub fn vectors(&self) -> usize {
        self.input.width / self.norm.weight.len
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

/// The shape of a key/value cache. Position p is kept in cell p modulo `cells`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Heads {
    pub heads: usize,
    pub kv_heads: usize,
    pub size: usize,
    /// A multiple of [`Heads::BLOCK`].
    pub cells: usize,
}

impl Heads {
    /// Positions that attention takes together, at most.
    pub const BLOCK: usize = 64;
}

/// RoPE, as it is applied.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rotation {
    /// How fast each pair turns, in two words.
    pub rates: Constant,
    /// Whether pairs are neighbours, and not half the rotated length apart.
    pub adjacent: bool,
    pub magnitude: f32,
}

/// Normalises and rotates each head of the queries and keys, caches keys and values, and attends causally.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Attend {
    pub queries: Value,
    pub keys: Value,
    pub values: Value,
    pub output: Value,
    /// The number of its cache.
    pub memory: usize,
    pub shape: Heads,
    /// Whether each query head is followed by a gate, whose sigmoid multiplies that head's output.
    pub gated: bool,
    /// RMS norms of each query head and each key head.
    pub norms: [Option<Normalisation>; 2],
    pub rotation: Option<Rotation>,
    /// Multiplies the scores.
    pub scale: f32,
    /// How many positions a token sees, its own included.
    pub window: Option<usize>,
    /// For each head, a score that takes part in the softmax and has no value.
    pub sinks: Option<Constant>,
}

#[cfg(any(test, feature = "gpu"))]
impl Attend {
    /// Attention on new values, with no norm, rotation or window.
    pub fn plain(shape: Heads, gated: bool, values: &mut super::value::Values) -> Self {
        Self {
            queries: values.intermediate("queries", shape.heads * shape.size * (1 + usize::from(gated))),
            keys: values.intermediate("keys", shape.kv_heads * shape.size),
            values: values.intermediate("values", shape.kv_heads * shape.size),
            output: values.intermediate("attended", shape.heads * shape.size),
            memory: 0,
            shape,
            gated,
            norms: [None; 2],
            rotation: None,
            scale: (shape.size as f32).sqrt().recip(),
            window: None,
            sinks: None,
        }
    }
}

/// A causal convolution, then a gated delta rule. Position zero starts from an empty state.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DeltaRule {
    /// Queries, keys and values, before the convolution.
    pub input: Value,
    /// For each head, what sets the decay of its state.
    pub alpha: Value,
    /// For each head, what sets the strength of its update.
    pub beta: Value,
    pub output: Value,
    /// The number of its state.
    pub memory: usize,
    pub shape: Delta,
    /// For each position that the convolution covers, oldest first, a factor for each channel.
    pub convolution: Constant,
    /// A head's state decays by exp(rate · softplus(alpha + bias)).
    pub decay_rates: Constant,
    pub time_bias: Constant,
    /// The least length by which a query or key is divided.
    pub epsilon: f32,
}

/// Chooses each token's experts: those with the highest scores in falling order, weighted by their softmax.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Route {
    pub scores: Value,
    pub routes: Value,
}

impl Route {
    pub fn experts(&self) -> usize {
        self.scores.width
    }

    pub fn used(&self) -> usize {
        self.routes.width / 2
    }
}

/// The weighted sum of the outputs of each token's experts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Combine {
    pub routes: Value,
    pub expert_outputs: Value,
    /// The output of an expert that every token uses.
    pub shared_output: Option<Value>,
    /// One score for each token, whose sigmoid weighs the shared output.
    pub shared_gate: Option<Value>,
    pub output: Value,
    pub finish: Finish,
}

impl Combine {
    pub fn used(&self) -> usize {
        self.routes.width / 2
    }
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
}
