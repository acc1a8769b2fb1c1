//! Attention to a window of tokens and, beyond it, to entries that each pool a block of tokens.

use super::{Normalisation, Rotation};
use crate::program::tensors::Constant;
use crate::program::value::Value;

/// A memory with a row for each recent position. Position p is kept in row p modulo `rows`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ring {
    pub memory: usize,
    pub rows: usize,
    pub width: usize,
}

/// Makes an entry of each block that a batch completes. Each value of it is a softmax-weighted mean over the tokens.
/// The entry is then normalised, and its last values are rotated for the block's first position.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pool {
    /// A token has `size` of each for every block that it is pooled into. The last are for its own.
    pub values: Value,
    pub scores: Value,
    /// For each place in a block, what is added to a token's scores.
    pub place_scores: Constant,
    pub norm: Normalisation,
    pub rotation: Rotation,
    /// The tokens in a block.
    pub ratio: usize,
    pub size: usize,
    /// The values and the scores of recent tokens.
    pub pending: [Ring; 2],
    /// The number of the memory of entries, and how many it holds.
    pub memory: usize,
    pub most_entries: usize,
}

impl Pool {
    /// The blocks that an entry pools: its own, and perhaps the one before.
    pub fn blocks(&self) -> usize {
        self.values.width / self.size
    }

    /// The entries that are complete once there are so many tokens.
    pub fn entries(&self, tokens: usize) -> usize {
        tokens / self.ratio
    }
}

/// Chooses the entries that a token attends to. An entry scores Σ weight · max(query · entry, 0) over the heads.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Select {
    pub queries: Value,
    pub weights: Value,
    pub pool: Pool,
    /// The numbers of the best in rising order, then −1 if there are too few. Of equal ones the lower number wins.
    pub chosen: Value,
}

/// Attention in which all heads share one vector for each token or entry, as its key and its value.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AttendPooled {
    pub queries: Value,
    pub keys: Value,
    pub output: Value,
    pub recent: Ring,
    /// How many tokens one sees, itself included.
    pub window: usize,
    pub pool: Option<Pool>,
    /// The entries to attend to, if not all.
    pub chosen: Option<Value>,
    /// Multiplies the scores.
    pub scale: f32,
    /// For each head, a score that takes part in the softmax and has no value.
    pub sinks: Constant,
}
