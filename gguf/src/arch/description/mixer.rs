//! How a layer carries information between tokens.

use crate::arch::family::Activation;
use crate::arch::rope::Rope;

/// How a layer mixes tokens.
#[derive(Clone, Copy, Debug)]
pub enum Mixer {
    /// Softmax attention.
    Attention(Attention),
    /// A gated delta rule.
    Delta(Delta),
    /// Mamba-2.
    StateSpace(StateSpace),
    /// A short causal convolution, with a gate before it and one after it.
    Convolution {
        /// The positions that it covers.
        kernel: usize,
        /// The length of a hidden state.
        channels: usize,
    },
    /// The layer is only a feed-forward block.
    Absent,
    /// A mixer of an architecture that is not supported, of which only the memory is known.
    Foreign {
        /// Its attention, if it has any.
        attention: Option<Attention>,
        /// The values of its recurrent state.
        state: u64,
    },
}

/// Grouped-query attention. The sizes are those of the cache.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attention {
    /// Query heads.
    pub heads: usize,
    /// Key/value heads.
    pub kv_heads: usize,
    /// The length of a query head and of a key head.
    pub key_size: usize,
    /// The length of a value head.
    pub value_size: usize,
    /// How many tokens one can see, itself included. `None` is all earlier ones.
    pub window: Option<usize>,
    /// Whether a token sees later ones too. A window then reaches half its length in each direction.
    pub is_bidirectional: bool,
    /// The classes of distance that each have a learned bias for the scores, or zero.
    pub distance_buckets: usize,
    /// Whether the window is a fixed chunk of the sequence, and does not slide.
    pub is_chunked: bool,
    /// The length of the bottleneck through which queries are made, or zero.
    pub query_rank: usize,
    /// Present if all heads share one cached vector, from which keys and values follow.
    pub latent: Option<Latent>,
    /// Present if one head serves as key and value, and earlier tokens are pooled.
    pub compression: Option<Compression>,
    /// Present if a small attention of its own ranks what each token may see.
    pub indexer: Option<Indexer>,
    /// False in an encoder, and in a layer that reads an earlier layer's cache.
    pub has_cache: bool,
    /// That earlier layer.
    pub cache_of: Option<usize>,
    /// Whether each query head is followed by a gate for that head's output.
    pub is_gated: bool,
    /// The activation of a gate that has a matrix of its own, and multiplies the heads' outputs.
    pub output_gate: Option<Activation>,
    /// The norm of queries and keys.
    pub qk_norm: Option<QkNorm>,
    /// Whether each value head is divided by its root mean square.
    pub normalises_values: bool,
    /// `None` where positions are learned, or not encoded at all.
    pub rope: Option<Rope>,
    /// Multiplies the scores.
    pub scale: f32,
    /// Scores then become cap · tanh(score / cap).
    pub score_cap: Option<f32>,
    /// Sharpens the attention of later tokens.
    pub temperature: Option<Temperature>,
}

/// The heads of multi-head latent attention, as they would be if they were expanded.
#[derive(Clone, Copy, Debug, Default)]
pub struct Latent {
    /// The length of a query head, with its rotated part last.
    pub key_size: usize,
    /// The length of a head's output.
    pub value_size: usize,
}

/// DeepSeek V4's attention. Beyond its window, a token sees entries that each pool a block of tokens.
#[derive(Clone, Copy, Debug, Default)]
pub struct Compression {
    /// The tokens in a block. With zero there are no entries.
    pub ratio: usize,
    /// The heads' outputs are projected in this many groups.
    pub output_groups: usize,
    /// The length of each group's projection.
    pub output_rank: usize,
}

/// The dimensions of a lightning indexer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Indexer {
    /// Query heads, which share one key.
    pub heads: usize,
    /// The length of one.
    pub size: usize,
    /// How many of the best it lets through.
    pub top_k: usize,
}

/// The query at position p is multiplied by 1 + scale · ln(1 + ⌊(p + offset) / period⌋).
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the formula describes the fields")]
pub struct Temperature {
    pub scale: f32,
    pub period: usize,
    pub offset: usize,
}

/// A norm of queries and keys. It comes before rope unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QkNorm {
    /// Each head by itself, with weights that the heads share.
    EachHead,
    /// The same, if the layer has the tensors.
    EachHeadIfPresent,
    /// The same, after rope.
    EachHeadAfterRope,
    /// Each head by itself, with weights of its own.
    OwnWeights,
    /// Each head by itself, without weights.
    Unweighted,
    /// All heads as one vector.
    AllHeads,
}

/// The dimensions of a gated delta rule.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delta {
    /// The length of the causal convolution.
    pub kernel: usize,
    /// Query and key heads.
    pub key_heads: usize,
    /// Value heads, each with a square state.
    pub value_heads: usize,
    /// The length of any head.
    pub head_size: usize,
    /// Whether the value heads of one key head are neighbours. If not, value head h uses key head h modulo their number.
    pub is_grouped: bool,
}

/// The dimensions of Mamba-2.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StateSpace {
    /// The length of the causal convolution.
    pub kernel: usize,
    /// Heads, each with a time step and a decay of its own.
    pub heads: usize,
    /// The channels of one.
    pub head_size: usize,
    /// The state of one channel, and the length of B and of C.
    pub state_size: usize,
    /// Groups of neighbouring heads that share B, C and a norm.
    pub groups: usize,
}

impl Attention {
    /// Heads in the query matrix, counting gates as heads.
    pub fn query_heads_with_gates(&self) -> usize {
        self.heads * (1 + usize::from(self.is_gated))
    }

    /// The values of one token's keys.
    pub fn key_width(&self) -> u64 {
        self.kv_heads as u64 * self.key_size as u64
    }

    /// The values of one token's values.
    pub fn value_width(&self) -> u64 {
        self.kv_heads as u64 * self.value_size as u64
    }

    /// Whether the values are a part of the cached keys.
    pub fn has_values_in_keys(&self) -> bool {
        self.latent.is_some() || self.compression.is_some()
    }

    /// The lengths of the entries that it pools: for itself, and for its indexer.
    pub fn entry_sizes(&self) -> impl Iterator<Item = usize> + use<> {
        let pools = self.compression.is_some_and(|compression| compression.ratio > 0);
        let sizes = [Some(self.key_size), self.indexer.map(|indexer| indexer.size)];
        sizes.into_iter().flatten().filter(move |_| pools)
    }

    /// The values and scores of the tokens that are still to be pooled.
    pub(super) fn pending_values(&self) -> u64 {
        let compression = self.compression.unwrap_or_default();
        let per_value = 2 * compression.blocks().pow(2) as u64 * compression.ratio as u64;
        self.entry_sizes().map(|size| per_value * size as u64).sum()
    }
}

impl Compression {
    /// The ratio of the layers that have an indexer.
    pub const INDEXED_RATIO: usize = 4;

    /// The blocks that an entry pools: its own and, if blocks are short, the one before.
    pub fn blocks(&self) -> usize {
        1 + usize::from(self.ratio == Self::INDEXED_RATIO)
    }
}

impl Temperature {
    /// The factor at `position`.
    pub fn at(&self, position: usize) -> f32 {
        1.0 + self.scale * (((position + self.offset) / self.period + 1) as f32).ln()
    }
}

impl Delta {
    /// The channels of the convolution: queries, keys and values.
    pub fn channels(&self) -> usize {
        (2 * self.key_heads + self.value_heads).saturating_mul(self.head_size)
    }

    /// The key head that value head `head` uses.
    pub fn key_head(&self, head: usize) -> usize {
        if self.is_grouped { head / (self.value_heads / self.key_heads) } else { head % self.key_heads }
    }

    /// The inputs that the convolution still needs, and each head's square state.
    pub fn state_values(&self) -> u64 {
        let history = self.kernel.saturating_sub(1).saturating_mul(self.channels());
        let squares = (self.value_heads * self.head_size).saturating_mul(self.head_size);
        history.saturating_add(squares) as u64
    }
}

impl StateSpace {
    /// The channels of all heads.
    pub fn inner(&self) -> usize {
        self.heads * self.head_size
    }

    /// The channels of the convolution: those of the heads, then B and C of each group.
    pub fn channels(&self) -> usize {
        (self.groups * self.state_size).saturating_mul(2).saturating_add(self.inner())
    }

    /// The inputs that the convolution still needs, and each channel's state.
    pub fn state_values(&self) -> u64 {
        let history = self.kernel.saturating_sub(1).saturating_mul(self.channels());
        history.saturating_add(self.inner() * self.state_size) as u64
    }
}
