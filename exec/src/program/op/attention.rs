//! Softmax attention over a cache of keys and values.

use super::Normalisation;
use crate::program::tensors::Constant;
use crate::program::value::Value;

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

/// Rotates a part of each head in place, for attention that cannot do so itself.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rotate {
    pub values: Value,
    pub head_size: usize,
    /// The values of a head that precede the rotated ones.
    pub offset: usize,
    pub rotation: Rotation,
    /// Whether it turns the other way.
    pub undoes: bool,
    /// A token is rotated for the position this far before its own.
    pub lag: usize,
}

impl Rotate {
    /// From the start of each head.
    pub fn plain(values: Value, head_size: usize, rotation: Rotation) -> Self {
        Self { values, head_size, offset: 0, rotation, undoes: false, lag: 0 }
    }
}

/// Normalises and rotates each head of the queries and keys, caches keys and values, and attends.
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
    /// Whether the keys come rotated, so that only the queries still are.
    pub has_rotated_keys: bool,
    /// Multiplies the scores.
    pub scale: f32,
    /// How many positions a token sees, its own included.
    pub window: Option<usize>,
    /// Whether a token sees as far ahead, within its batch, as it does back.
    pub is_bidirectional: bool,
    /// For each head, what is added to a score: for keys from [`Attend::FARTHEST`] before the query to as many after.
    pub distance_bias: Option<Constant>,
    /// Whether the window is the chunk of the sequence that the token is in.
    pub is_chunked: bool,
    /// Scores become cap · tanh(score / cap).
    pub cap: Option<f32>,
    /// For each head, a score that takes part in the softmax and has no value.
    pub sinks: Option<Constant>,
}

impl Attend {
    /// Any greater distance has the bias of this one.
    pub const FARTHEST: usize = 128;
    /// The biases of one head.
    pub const DISTANCES: usize = 2 * Self::FARTHEST + 1;

    /// Attention on new values, with no norm, rotation or window.
    pub fn plain(shape: Heads, gated: bool, values: &mut crate::program::Values) -> Self {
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
            has_rotated_keys: false,
            scale: (shape.size as f32).sqrt().recip(),
            window: None,
            is_bidirectional: false,
            distance_bias: None,
            is_chunked: false,
            cap: None,
            sinks: None,
        }
    }
}
