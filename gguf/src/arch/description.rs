//! One model, layer by layer.

use super::family::{Activation, Family};
use super::rope::Rope;

/// What a model computes.
///
/// [`Description::read`] gives all of it, for a supported family. [`Description::outline`] gives the sizes of any
/// architecture, and leaves the constants neutral.
#[derive(Clone, Debug)]
pub struct Description {
    /// The value of `general.architecture`.
    pub architecture: String,
    /// `None` for an architecture that is not supported.
    pub family: Option<&'static Family>,
    /// The length of a hidden state.
    pub width: usize,
    /// Tokens in the vocabulary.
    pub vocabulary: usize,
    /// The context that the model was trained for.
    pub trained_context: usize,
    /// The layers that a token passes through.
    pub layers: Vec<Layer>,
    /// Further layers, for drafting later tokens, which ordinary inference skips.
    pub draft_layers: usize,
    /// False in an encoder.
    pub is_causal: bool,
    /// Whether the header states a sliding window, and nothing says which layers use it.
    pub has_unplaced_window: bool,
    /// The kind of every norm.
    pub norm: NormKind,
    /// Added to the variance in a norm.
    pub norm_epsilon: f32,
    /// The activation of every feed-forward block.
    pub activation: Activation,
    /// Constant factors.
    pub scales: Scales,
}

/// One block of the model: a mixer, then a feed-forward block. Each adds its result to the hidden state.
#[derive(Clone, Copy, Debug)]
pub struct Layer {
    /// What carries information between tokens.
    pub mixer: Mixer,
    /// What transforms each token by itself.
    pub feed_forward: FeedForward,
    /// The norms around the two.
    pub norms: Norms,
    /// Whether the feed-forward block reads the layer's input, beside the mixer and not after it.
    pub is_parallel: bool,
}

/// How a layer mixes tokens.
#[derive(Clone, Copy, Debug)]
pub enum Mixer {
    /// Softmax attention.
    Attention(Attention),
    /// A gated delta rule.
    Delta(Delta),
    /// A mixer of an architecture that is not supported, of which only the memory is known.
    Foreign {
        /// Its attention, if it has any.
        attention: Option<Attention>,
        /// The values of its recurrent state.
        state: u64,
    },
}

/// Grouped-query attention.
#[derive(Clone, Copy, Debug)]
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
    /// Whether the values are a part of the cached keys.
    pub is_latent: bool,
    /// False in an encoder, and in a layer that reads an earlier layer's cache.
    pub has_cache: bool,
    /// Whether each query head is followed by a gate for that head's output.
    pub is_gated: bool,
    /// The norm of queries and keys, before they are rotated.
    pub qk_norm: Option<QkNorm>,
    /// `None` where positions are learned, or not encoded at all.
    pub rope: Option<Rope>,
    /// Multiplies the scores.
    pub scale: f32,
}

/// What one norm of queries or keys covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QkNorm {
    /// Each head by itself, with weights that the heads share.
    EachHead,
    /// All heads as one vector.
    AllHeads,
}

/// The dimensions of a gated delta rule.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delta {
    /// The length of the causal convolution.
    pub kernel: usize,
    /// Query and key heads. Value head h uses key head h modulo this.
    pub key_heads: usize,
    /// Value heads, each with a square state.
    pub value_heads: usize,
    /// The length of any head.
    pub head_size: usize,
}

/// What a layer does to each token by itself.
#[derive(Clone, Copy, Debug)]
pub enum FeedForward {
    /// One block, of this inner width.
    Dense(usize),
    /// A mixture of experts.
    Experts(Experts),
}

/// A mixture of experts. The router's top logits choose them, and the softmax of those weighs them.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Experts {
    /// Experts in a layer.
    pub count: usize,
    /// How many of them a token uses.
    pub used: usize,
    /// The inner width of one.
    pub width: usize,
    /// The inner width of the expert that every token uses, or zero.
    pub shared_width: usize,
}

/// The names of a layer's norms, without `blk.N.` and `.weight`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Norms {
    /// Of the mixer's input.
    pub before_mixer: Option<&'static str>,
    /// Of the mixer's result, before it is added.
    pub after_mixer: Option<&'static str>,
    /// Of the feed-forward block's input.
    pub before_feed_forward: Option<&'static str>,
    /// Of that block's result, before it is added.
    pub after_feed_forward: Option<&'static str>,
}

/// A normalisation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NormKind {
    /// Divide by the root mean square.
    Rms,
    /// Subtract the mean, then divide by the standard deviation.
    Layer,
}

/// Constant factors of the forward pass.
#[derive(Clone, Copy, Debug)]
pub struct Scales {
    /// Multiplies embeddings.
    pub embedding: f32,
    /// Multiplies what a block adds to the hidden state.
    pub residual: f32,
    /// Multiplies logits.
    pub logits: f32,
    /// Logits then become cap · tanh(logit / cap).
    pub logit_cap: Option<f32>,
}

impl Description {
    /// The attention of each layer that has it.
    pub fn attentions(&self) -> impl Iterator<Item = Attention> {
        self.layers.iter().filter_map(Layer::attention)
    }

    pub(super) fn attentions_mut(&mut self) -> impl Iterator<Item = &mut Attention> {
        self.layers.iter_mut().filter_map(|layer| match &mut layer.mixer {
            Mixer::Attention(attention) => Some(attention),
            Mixer::Delta(_) | Mixer::Foreign { .. } => None,
        })
    }

    /// The experts of the first layer that has them.
    pub fn experts(&self) -> Option<Experts> {
        self.layers.iter().find_map(Layer::experts)
    }

    /// Whether any layer has a state, which cannot be taken back to an earlier token.
    pub fn is_recurrent(&self) -> bool {
        self.layers.iter().any(|layer| layer.state_values() > 0)
    }

    /// The layers in the file, draft layers included.
    pub fn blocks(&self) -> usize {
        self.layers.len() + self.draft_layers
    }
}

impl Layer {
    /// Its attention, if it has any.
    pub fn attention(&self) -> Option<Attention> {
        match self.mixer {
            Mixer::Attention(attention) => Some(attention),
            Mixer::Delta(_) => None,
            Mixer::Foreign { attention, .. } => attention,
        }
    }

    /// Its delta rule, if it has one.
    pub fn delta(&self) -> Option<Delta> {
        if let Mixer::Delta(delta) = self.mixer { Some(delta) } else { None }
    }

    /// Its experts, if it has any.
    pub fn experts(&self) -> Option<Experts> {
        if let FeedForward::Experts(experts) = self.feed_forward { Some(experts) } else { None }
    }

    /// The inner width of its feed-forward block, if that is dense.
    pub fn dense_width(&self) -> Option<usize> {
        if let FeedForward::Dense(width) = self.feed_forward { Some(width) } else { None }
    }

    /// The values that it keeps of earlier tokens, however many those are.
    pub fn state_values(&self) -> u64 {
        match self.mixer {
            Mixer::Attention(_) => 0,
            Mixer::Delta(delta) => delta.state_values(),
            Mixer::Foreign { state, .. } => state,
        }
    }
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
}

impl Delta {
    /// The channels of the convolution: queries, keys and values.
    pub fn channels(&self) -> usize {
        (2 * self.key_heads + self.value_heads).saturating_mul(self.head_size)
    }

    /// The inputs that the convolution still needs, and each head's square state.
    pub fn state_values(&self) -> u64 {
        let history = self.kernel.saturating_sub(1).saturating_mul(self.channels());
        let squares = (self.value_heads * self.head_size).saturating_mul(self.head_size);
        history.saturating_add(squares) as u64
    }
}

impl Norms {
    /// A norm before each block, as in most families.
    pub const BEFORE: Self = Self {
        before_mixer: Some("attn_norm"),
        after_mixer: None,
        before_feed_forward: Some("ffn_norm"),
        after_feed_forward: None,
    };
    /// The same, where GGUF kept transformers' name for the second.
    pub const BEFORE_AS_POST_ATTENTION: Self =
        Self { before_feed_forward: Some("post_attention_norm"), ..Self::BEFORE };
    /// A norm before and after each block.
    pub const AROUND: Self =
        Self { after_mixer: Some("post_attention_norm"), after_feed_forward: Some("post_ffw_norm"), ..Self::BEFORE };
    /// A norm after each block only.
    pub const AFTER: Self = Self { before_mixer: None, before_feed_forward: None, ..Self::AROUND };

    /// The norms of a layer of an unknown architecture. `has` tells whether it has a norm of some name.
    pub fn inferred(has: impl Fn(&str) -> bool) -> Self {
        match (has("ffn_norm"), has("post_ffw_norm")) {
            (true, true) => Self::AROUND,
            (true, false) => Self::BEFORE,
            (false, true) => Self { before_feed_forward: None, ..Self::AROUND },
            (false, false) => Self::BEFORE_AS_POST_ATTENTION,
        }
    }

    /// The names, in the order of use.
    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        [self.before_mixer, self.after_mixer, self.before_feed_forward, self.after_feed_forward].into_iter().flatten()
    }
}
