//! Hyper-connections: several hidden states, which each block reads and writes through weights of the token's own.

use ggufkit_gguf::internal::HyperConnections;

use super::Finish;
use crate::program::tensors::Constant;
use crate::program::value::Value;

/// Turns logits into weights in place: each stream's share in a block's input, then the share of the block's result
/// in each stream, then each stream's share in each. Before the output head there are only the first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Connect {
    pub values: Value,
    pub shape: HyperConnections,
    /// A factor for the logits of each of the three kinds.
    pub scales: Constant,
    /// For each logit, what is then added.
    pub biases: Constant,
}

/// Makes vectors as weighted sums of others, all of one length.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mix {
    pub input: Value,
    pub output: Value,
    pub len: usize,
    /// From `first` on: for each vector of the input, its share in each of the output.
    pub weights: Value,
    pub first: usize,
    pub finish: Finish,
}

impl Mix {
    pub fn sources(&self) -> usize {
        self.input.width / self.len
    }

    pub fn results(&self) -> usize {
        self.output.width / self.len
    }
}
