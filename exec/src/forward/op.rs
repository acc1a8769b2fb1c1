//! The operations that a backend carries out, as data.

use ggufkit_gguf::arch::{Activation, Norm, Recurrence};

use super::tensors::{Constant, Matrix};

/// A buffer of f32 values, with one vector for each token of a batch unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Slot {
    /// The residual stream. Each lane has its own.
    Hidden,
    Normed,
    /// What a block gives, where it is not added to the residual stream at once.
    Branch,
    Queries,
    Keys,
    Values,
    Gate,
    Mixed,
    Inner,
    Linear,
    Scores,
    /// For each expert that a token uses, its number and its weight.
    Routes,
    /// For each route, the expert's output.
    Answers,
    /// One vector for each expert, however many tokens there are.
    Sums,
    Logits,
}

impl Slot {
    pub const COUNT: usize = Self::Logits as usize + 1;
}

#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "a program has a few hundred, made once")]
pub(crate) enum Op {
    Project(Project),
    Normalise(Normalise),
    Activate(Activate),
    Attend(Attend),
    Recur(Recur),
    /// Turns `Scores` into `Routes`: the best experts in falling order, weighted by their softmax.
    Route {
        experts: usize,
        used: usize,
    },
    Combine(Combine),
    /// Sets each of `width` logits to cap · tanh(logit / cap).
    Cap {
        cap: f32,
        width: usize,
    },
    Squares(Squares),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Normalisation {
    pub kind: Norm,
    pub epsilon: f32,
    pub weight: Constant,
    pub bias: Option<Constant>,
}

/// How a result reaches its slot.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Finish {
    pub factor: f32,
    /// Whether it is added to what is there.
    pub adds: bool,
}

impl Finish {
    pub const STORE: Self = Self { factor: 1.0, adds: false };
}

/// Sends vectors to the experts that `Routes` names. Results have a vector for each route.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Routing {
    pub used: usize,
    /// Routes that share an input vector: all of a token's, or just one.
    pub sharing: usize,
}

impl Routing {
    /// The results, and the input vectors, of each token.
    pub fn counts(routing: Option<Self>) -> (usize, usize) {
        routing.map_or((1, 1), |routing| (routing.used, routing.used / routing.sharing))
    }
}

/// Multiplies one input by each of up to four matrices.
#[derive(Clone, Debug)]
pub(crate) struct Project {
    pub input: Slot,
    /// An RMS norm without a bias, for the input.
    pub norm: Option<Normalisation>,
    pub outputs: Vec<(Matrix, Slot)>,
    pub routing: Option<Routing>,
    pub finish: Finish,
    /// Then activates the first output, with the second as its linear part. That one is left undefined.
    pub activation: Option<Activation>,
}

impl Project {
    pub fn columns(&self) -> usize {
        self.outputs[0].0.columns
    }

    /// The activation as an operation of its own.
    pub fn activate(&self) -> Option<Activate> {
        let ((matrix, values), linear) = (self.outputs[0], self.outputs.get(1).map(|output| output.1));
        let width = matrix.rows * Routing::counts(self.routing).0;
        self.activation.map(|activation| Activate { activation, values, linear, width })
    }
}

/// Normalises each of a token's `vectors` vectors.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Normalise {
    pub norm: Normalisation,
    pub vectors: usize,
    pub from: Slot,
    pub to: Slot,
    pub finish: Finish,
}

/// Applies an activation in place, then multiplies by `linear` if there is one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Activate {
    pub activation: Activation,
    pub values: Slot,
    pub linear: Option<Slot>,
    pub width: usize,
}

/// The shape of a key/value cache. Position p is kept in cell p modulo `cells`.
#[derive(Clone, Copy, Debug)]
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

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rotation {
    /// Two words for each pair.
    pub turns: Constant,
    /// Whether pairs are neighbours, and not half the rotated length apart.
    pub adjacent: bool,
    pub magnitude: f32,
}

/// Normalises and rotates `Queries` and `Keys`, stores keys and `Values`, and attends causally into `Mixed`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Attend {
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

/// A causal convolution of `Queries`, then a gated delta rule into `Branch`. `Keys` hold alpha and
/// `Values` beta, one for each head. Position zero starts from an empty state.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Recur {
    pub memory: usize,
    pub shape: Recurrence,
    /// For each tap, oldest first, a factor for each channel.
    pub taps: Constant,
    /// A head's state decays by exp(rate · softplus(alpha + bias)).
    pub decay_rates: Constant,
    pub time_bias: Constant,
    /// The least length by which a query or key is divided.
    pub epsilon: f32,
}

pub(crate) fn channels(shape: Recurrence) -> usize {
    (2 * shape.key_heads + shape.value_heads) * shape.head_size
}

/// The weighted sum of each token's `Answers`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Combine {
    pub used: usize,
    pub width: usize,
    /// Whether `Mixed` holds the answer of a shared expert.
    pub shared: bool,
    /// Whether that answer is weighted by the sigmoid of `Scores`, which has one value for each token.
    pub gated: bool,
    pub to: Slot,
    pub finish: Finish,
}

/// Sets `Sums` to the summed squares of each column of what `tensors` are about to multiply.
#[derive(Clone, Debug)]
pub(crate) struct Squares {
    pub input: Slot,
    pub columns: usize,
    pub experts: usize,
    pub routing: Option<Routing>,
    pub tensors: Vec<usize>,
}

/// What a layer keeps of earlier tokens.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Memory {
    Cache(Heads),
    State(Recurrence),
}
