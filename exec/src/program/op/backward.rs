//! The operations that only a backward pass or sampling needs.
//!
//! Each takes a whole sequence as one batch, from position zero, and stores its results. A field called `gradient` is
//! the gradient of the forward operation's result.

use super::{Activate, Attend, Connect, Convolve, Normalise, Pool, Route, Routing};
use crate::program::tensors::{Constant, Matrix};
use crate::program::value::Value;

#[derive(Clone, Copy, Debug)]
#[allow(clippy::large_enum_variant, reason = "a program has a few hundred, made once")]
pub(crate) enum Backward {
    /// Adds up each `parts` neighbouring runs of `len` floats.
    Sum {
        input: Value,
        parts: usize,
        len: usize,
        output: Value,
    },
    Normalise {
        op: Normalise,
        gradient: Value,
        of_input: Value,
    },
    /// The values are those from before the activation.
    Activate {
        op: Activate,
        gradient: Value,
        of_values: Value,
        of_linear: Option<Value>,
    },
    /// The gradient has the form of the routes, and only its weights count.
    Route {
        op: Route,
        gradient: Value,
        of_scores: Value,
    },
    /// For a convolution without an activation.
    Convolve {
        op: Convolve,
        gradient: Value,
        of_input: Value,
    },
    /// The values are the logits.
    Connect {
        op: Connect,
        gradient: Value,
        of_values: Value,
    },
    /// Gives each token that completes a block the mean that the block's entry is made from, and the others zeros.
    Means {
        pool: Pool,
        output: Value,
    },
    Pool {
        pool: Pool,
        gradient: Value,
        of_values: Value,
        of_scores: Value,
    },
    Attend(AttendBack),
    Recur(RecurBack),
    Scales(ScaleGradient),
    Seed(Seed),
    /// Draws a token from the softmax of each row of logits. The fraction of a number of `chances` decides which.
    Draw {
        logits: Value,
        chances: Value,
        tokens: Value,
    },
}

/// Attention that neither normalises, rotates nor gates.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PlainAttention {
    pub op: Attend,
    /// The tokens in a block, if each token has an entry after its key. An entry is seen once its block is complete.
    pub ratio: Option<usize>,
    /// The entries that each token sees, if not all.
    pub chosen: Option<Value>,
}

impl PlainAttention {
    pub fn keys_of_token(&self) -> usize {
        1 + usize::from(self.ratio.is_some())
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct AttendBack {
    pub of: PlainAttention,
    pub gradient: Value,
    pub of_queries: Value,
    /// These two are `[keys, query heads, size]`, and are still to be summed over the heads that share them.
    pub of_keys: Value,
    pub of_values: Value,
}

/// What the delta rule and Mamba-2 share. With a time step t = softplus(time + bias), a head's state S of
/// `[depth, columns]` decays by exp(rate · t), gains k uᵀ, and gives scale · Sᵀq + skip · v.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Recurrence {
    /// These two are `[key heads, depth]`.
    pub queries: Value,
    pub keys: Value,
    /// `[heads, columns]`.
    pub values: Value,
    /// One for each head.
    pub times: Value,
    /// With these, u = sigmoid(strength) · (v − Sᵀk). Without, u = t · v.
    pub strengths: Option<Value>,
    pub output: Value,
    pub depth: usize,
    /// Whether the heads of one key head are neighbours. If not, head h uses key head h modulo their number.
    pub is_grouped: bool,
    pub scale: f32,
    pub decay_rates: Constant,
    pub time_bias: Constant,
    pub skips: Option<Constant>,
}

impl Recurrence {
    pub fn heads(&self) -> usize {
        self.times.width
    }

    pub fn key_heads(&self) -> usize {
        self.keys.width / self.depth
    }

    pub fn columns(&self) -> usize {
        self.values.width / self.heads()
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RecurBack {
    pub of: Recurrence,
    pub gradient: Value,
    /// These two are `[heads, depth]`, and are still to be summed over the heads that share them.
    pub of_queries: Value,
    pub of_keys: Value,
    pub of_values: Value,
    /// For each head, the gradient of its time and that of its strength.
    pub of_gates: Value,
}

/// The gradient of a factor on each block of a quantized matrix, summed over the batch: `[experts, rows, blocks]`.
/// The matrix's own scale and the product's factor are left out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ScaleGradient {
    pub matrix: Matrix,
    pub routing: Option<Routing>,
    pub input: Value,
    pub gradient: Value,
    pub sums: Value,
}

/// The gradient of the cross-entropy of each row of logits, from before any cap.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Seed {
    pub logits: Value,
    /// The right token, or with the width of the logits those of a teacher.
    pub target: Value,
    /// The cap that the logits have passed.
    pub cap: Option<f32>,
    pub of_logits: Value,
}

impl Seed {
    pub fn has_teacher(&self) -> bool {
        self.target.width > 1
    }
}

impl Backward {
    /// What it reads, and what it writes.
    pub fn values(&self) -> [Vec<Value>; 2] {
        let with = |always: &[Value], perhaps: Option<Value>| always.iter().copied().chain(perhaps).collect();
        match *self {
            Self::Sum { input, output, .. } => [vec![input], vec![output]],
            Self::Normalise { op, gradient, of_input } => [vec![op.input, gradient], vec![of_input]],
            Self::Activate { op, gradient, of_values, of_linear } => {
                [with(&[op.values, gradient], op.linear), with(&[of_values], of_linear)]
            }
            Self::Route { op, gradient, of_scores } => [vec![op.scores, op.routes, gradient], vec![of_scores]],
            Self::Convolve { gradient, of_input, .. } => [vec![gradient], vec![of_input]],
            Self::Connect { op, gradient, of_values } => [vec![op.values, gradient], vec![of_values]],
            Self::Means { pool, output } => [vec![pool.values, pool.scores], vec![output]],
            Self::Pool { pool, gradient, of_values, of_scores } => {
                [vec![pool.values, pool.scores, gradient], vec![of_values, of_scores]]
            }
            Self::Attend(AttendBack { of, gradient, of_queries, of_keys, of_values }) => [
                with(&[of.op.queries, of.op.keys, of.op.values, gradient], of.chosen),
                vec![of_queries, of_keys, of_values],
            ],
            Self::Recur(RecurBack { of, gradient, of_queries, of_keys, of_values, of_gates }) => [
                with(&[of.queries, of.keys, of.values, of.times, gradient], of.strengths),
                vec![of_queries, of_keys, of_values, of_gates],
            ],
            Self::Scales(op) => [with(&[op.input, op.gradient], Routing::list(op.routing)), vec![op.sums]],
            Self::Seed(op) => [vec![op.logits, op.target], vec![op.of_logits]],
            Self::Draw { logits, chances, tokens } => [vec![logits, chances], vec![tokens]],
        }
    }

    pub fn constants(&self) -> Vec<Option<Constant>> {
        match self {
            Self::Normalise { op, .. } => vec![Some(op.norm.weight)],
            Self::Convolve { op, .. } => vec![Some(op.weights)],
            Self::Connect { op, .. } => vec![Some(op.scales), Some(op.biases)],
            Self::Means { pool, .. } | Self::Pool { pool, .. } => vec![Some(pool.place_scores)],
            Self::Attend(AttendBack { of, .. }) => vec![of.op.sinks, of.op.distance_bias],
            Self::Recur(RecurBack { of, .. }) => vec![Some(of.decay_rates), Some(of.time_bias), of.skips],
            Self::Sum { .. }
            | Self::Activate { .. }
            | Self::Route { .. }
            | Self::Scales(_)
            | Self::Seed(_)
            | Self::Draw { .. } => Vec::new(),
        }
    }
}
