//! One model, layer by layer.

mod feed_forward;
mod mixer;
mod pooling;

pub use self::feed_forward::{Experts, FeedForward, Gating, Router};
pub use self::mixer::{Attention, Compression, Delta, Indexer, Latent, Mixer, QkNorm, StateSpace, Temperature};
pub use self::pooling::{Pooling, Ranking};
use super::family::{Activation, Family, Stacks};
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
    pub drafts: Vec<Layer>,
    /// False in an encoder.
    pub is_causal: bool,
    /// Whether the header states a sliding window, and nothing says which layers use it.
    pub has_unplaced_window: bool,
    /// The kind of every norm.
    pub norm: NormKind,
    /// Added to the variance in a norm.
    pub norm_epsilon: f32,
    /// The same, in the norm of a block's result.
    pub after_norm_epsilon: f32,
    /// The name of a norm before the first layer.
    pub first_norm: Option<&'static str>,
    /// The name of the norm after the last layer.
    pub final_norm: Option<&'static str>,
    /// The pooling that the header states.
    pub pooling: Pooling,
    /// What the head of a reranker computes.
    pub ranking: Ranking,
    /// The layers of a decoder that follows the encoder. They are checked, and never run.
    pub decoder_layers: usize,
    /// Whether an embedding is divided by its root mean square.
    pub normalises_embedding: bool,
    /// The activation of every feed-forward block.
    pub activation: Activation,
    /// How every mixture of experts chooses.
    pub router: Router,
    /// The length of what routed experts read and write, if it is not the hidden state's.
    pub expert_input_width: Option<usize>,
    /// The length of the further embedding that each layer has of a token, or zero.
    pub layer_input_width: usize,
    /// The streams that take the place of one hidden state.
    pub hyper_connections: Option<HyperConnections>,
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
    /// Whether a table gives each token's experts, so that the router only weighs them.
    pub has_expert_table: bool,
}

/// Several hidden states. Each block reads a weighted sum of them, mixes them anew, and adds its result to each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HyperConnections {
    /// How many there are.
    pub streams: usize,
    /// Sinkhorn's iterations, which bring the sums of the mixing matrix's rows and columns towards one.
    pub iterations: usize,
    /// Keeps weights and divisors above zero.
    pub epsilon: f32,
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
    /// Whether the norms after the blocks are of the hidden state, once the result has been added.
    pub are_of_sums: bool,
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
    pub(super) fn stacks(&self) -> Stacks {
        self.family.map_or(Stacks::Decoder, |family| family.stacks)
    }

    /// Whether its layers lead to logits. If not, every token sees those after it too.
    pub fn predicts_tokens(&self) -> bool {
        self.stacks() == Stacks::Decoder
    }

    /// Whether a decoder follows its encoder. In llama.cpp, only llama-completion runs both.
    pub fn has_decoder_too(&self) -> bool {
        self.stacks() == Stacks::EncoderAndDecoder
    }

    /// Whether it is meant to give vectors or scores.
    pub fn embeds(&self) -> bool {
        !self.predicts_tokens() || self.pooling != Pooling::None
    }

    /// What precedes the names of the tensors of layer `number`.
    pub fn layer_prefix(&self, number: usize) -> String {
        format!("{}{number}.", self.stacks().blocks())
    }

    /// The attention of each layer that has it.
    pub fn attentions(&self) -> impl Iterator<Item = Attention> {
        self.layers.iter().filter_map(Layer::attention)
    }

    pub(super) fn attentions_mut(&mut self) -> impl Iterator<Item = &mut Attention> {
        self.layers.iter_mut().filter_map(|layer| match &mut layer.mixer {
            Mixer::Attention(attention) => Some(attention),
            _ => None,
        })
    }

    pub(super) fn ropes_mut(&mut self) -> impl Iterator<Item = &mut Rope> {
        self.attentions_mut().filter_map(|attention| attention.rope.as_mut())
    }

    /// The experts of the layers and of the drafts.
    pub(super) fn experts_mut(&mut self) -> impl Iterator<Item = &mut Experts> {
        self.layers.iter_mut().chain(&mut self.drafts).filter_map(|layer| match &mut layer.feed_forward {
            FeedForward::Experts(experts) | FeedForward::Both(_, experts) => Some(experts),
            FeedForward::Dense(_) | FeedForward::Absent => None,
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
        self.layers.len() + self.drafts.len()
    }
}

impl Layer {
    /// Its attention, if it has any.
    pub fn attention(&self) -> Option<Attention> {
        match self.mixer {
            Mixer::Attention(attention) => Some(attention),
            Mixer::Delta(_) | Mixer::StateSpace(_) | Mixer::Convolution { .. } | Mixer::Absent => None,
            Mixer::Foreign { attention, .. } => attention,
        }
    }

    /// Its delta rule, if it has one.
    pub fn delta(&self) -> Option<Delta> {
        if let Mixer::Delta(delta) = self.mixer { Some(delta) } else { None }
    }

    /// Its state space, if it has one.
    pub fn state_space(&self) -> Option<StateSpace> {
        if let Mixer::StateSpace(space) = self.mixer { Some(space) } else { None }
    }

    /// The length of its causal convolution, if it has one.
    pub fn kernel(&self) -> Option<usize> {
        match self.mixer {
            Mixer::Delta(Delta { kernel, .. })
            | Mixer::StateSpace(StateSpace { kernel, .. })
            | Mixer::Convolution { kernel, .. } => Some(kernel),
            Mixer::Attention(_) | Mixer::Absent | Mixer::Foreign { .. } => None,
        }
    }

    /// Its experts, if it has any.
    pub fn experts(&self) -> Option<Experts> {
        match self.feed_forward {
            FeedForward::Experts(experts) | FeedForward::Both(_, experts) => Some(experts),
            FeedForward::Dense(_) | FeedForward::Absent => None,
        }
    }

    /// The inner width of its dense feed-forward block, if it has one.
    pub fn dense_width(&self) -> Option<usize> {
        match self.feed_forward {
            FeedForward::Dense(width) | FeedForward::Both(width, _) => Some(width),
            FeedForward::Experts(_) | FeedForward::Absent => None,
        }
    }

    /// The values that it keeps of earlier tokens, however many those are.
    pub fn state_values(&self) -> u64 {
        match self.mixer {
            Mixer::Attention(attention) => attention.pending_values(),
            Mixer::Delta(delta) => delta.state_values(),
            Mixer::StateSpace(space) => space.state_values(),
            Mixer::Convolution { kernel, channels } => kernel.saturating_sub(1) as u64 * channels as u64,
            Mixer::Absent => 0,
            Mixer::Foreign { state, .. } => state,
        }
    }
}

impl Norms {
    /// A norm before each block, as in most families.
    pub const BEFORE: Self = Self {
        before_mixer: Some("attn_norm"),
        after_mixer: None,
        before_feed_forward: Some("ffn_norm"),
        after_feed_forward: None,
        are_of_sums: false,
    };
    /// The same, where GGUF kept transformers' name for the second.
    pub const BEFORE_AS_POST_ATTENTION: Self =
        Self { before_feed_forward: Some("post_attention_norm"), ..Self::BEFORE };
    /// A norm before and after each block.
    pub const AROUND: Self =
        Self { after_mixer: Some("post_attention_norm"), after_feed_forward: Some("post_ffw_norm"), ..Self::BEFORE };
    /// A norm after each block only.
    pub const AFTER: Self = Self { before_mixer: None, before_feed_forward: None, ..Self::AROUND };
    /// One norm, whose result both blocks of a parallel layer read.
    pub const SHARED: Self = Self { before_feed_forward: Some("attn_norm"), ..Self::BEFORE };

    /// The norms of a layer of an unknown architecture. `has` tells whether it has a norm of some name.
    pub fn inferred(has: impl Fn(&str) -> bool) -> Self {
        match (has("ffn_norm"), has("post_ffw_norm")) {
            (true, true) => Self::AROUND,
            (true, false) => Self::BEFORE,
            (false, true) => Self { before_feed_forward: None, ..Self::AROUND },
            (false, false) => Self::BEFORE_AS_POST_ATTENTION,
        }
    }

    /// Each name once, in the order of use.
    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        let own = self.before_feed_forward.filter(|&name| Some(name) != self.before_mixer);
        [self.before_mixer, self.after_mixer, own, self.after_feed_forward].into_iter().flatten()
    }
}
