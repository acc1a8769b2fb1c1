//! Mixers that keep a state of fixed size. Position zero starts from an empty one.

use ggufkit_gguf::internal::{Activation, Delta, StateSpace};

use crate::program::tensors::Constant;
use crate::program::value::Value;

/// A causal convolution, then a gated delta rule.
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

/// A causal convolution of each channel by itself.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Convolve {
    pub input: Value,
    pub output: Value,
    /// The number of the memory that holds the latest inputs, oldest first.
    pub memory: usize,
    /// For each position that it covers, oldest first, a factor for each channel.
    pub weights: Constant,
    pub bias: Option<Constant>,
    pub activation: Activation,
}

impl Convolve {
    /// The positions that it covers.
    pub fn kernel(&self) -> usize {
        self.weights.len / self.input.width
    }

    /// The floats in its memory.
    pub fn history(&self) -> usize {
        self.weights.len - self.input.width
    }
}

/// Mamba-2's recurrence. With a time step t = softplus(step + bias), each channel x has a state
/// h ← exp(rate · t) · h + t · x · B, and gives C · h + skip · x.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scan {
    /// The channels, then B of each group, then C of each group.
    pub input: Value,
    /// One for each head, as are the three constants.
    pub steps: Value,
    pub output: Value,
    /// The number of its state.
    pub memory: usize,
    pub shape: StateSpace,
    pub decay_rates: Constant,
    pub time_bias: Constant,
    pub skips: Constant,
}
