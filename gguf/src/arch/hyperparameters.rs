//! A model's dimensions and constants, read from its metadata.

use super::settings::Settings;
use super::{Family, Norm, Pattern, Rope, Scaling};
use crate::metadata::{KeyError, Metadata};
use crate::value::Array;
use crate::{keys, limits};

/// llama.cpp knows the largest Gemma 3, which scales its scores differently, by its depth.
pub(crate) const GEMMA_27B_LAYERS: usize = 62;

/// The settings of one model. Counts are non-zero and consistent with one another.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Hyperparameters {
    /// The model's family.
    pub family: &'static Family,
    /// The blocks that a token passes through.
    pub layers: usize,
    /// Further blocks, for drafting later tokens, which ordinary inference skips.
    pub draft_layers: usize,
    /// The length of a hidden state.
    pub width: usize,
    /// The inner width of a dense feed-forward block; may be zero in a model with experts.
    pub feed_forward: usize,
    /// Query heads.
    pub heads: usize,
    /// Key/value heads; divides `heads`.
    pub kv_heads: usize,
    /// The length of one head.
    pub head_size: usize,
    /// Tokens in the vocabulary.
    pub vocabulary: usize,
    /// The context that the model was trained for.
    pub trained_context: usize,
    /// Added to the variance in a norm.
    pub norm_epsilon: f32,
    /// The rotation of full attention layers.
    #[doc(hidden)]
    pub rope: Rope,
    /// The rotation of sliding layers.
    #[doc(hidden)]
    pub sliding_rope: Rope,
    /// Absent in a dense model.
    pub experts: Option<Experts>,
    /// Absent where every layer attends.
    #[doc(hidden)]
    pub recurrence: Option<Recurrence>,
    /// Constant factors.
    #[doc(hidden)]
    pub scales: Scales,
    /// Whether the feed-forward block reads the layer's input, beside attention and not after it.
    #[doc(hidden)]
    pub parallel_residual: bool,
    /// Of every `period` layers, all but the last are of the `other` kind.
    period: usize,
    other: LayerKind,
}

/// How a layer mixes tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum LayerKind {
    /// Attention to all earlier tokens.
    Full,
    /// Attention to this many tokens, the current one included.
    Sliding(usize),
    /// A gated delta rule, with a state of fixed size.
    Recurrent,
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

/// The dimensions of a gated delta layer.
#[derive(Clone, Copy, Debug, Default)]
#[doc(hidden)]
#[non_exhaustive]
pub struct Recurrence {
    /// The length of the causal convolution.
    pub kernel: usize,
    /// Query and key heads. Value head h uses key head h modulo this.
    pub key_heads: usize,
    /// Value heads, each with a square state.
    pub value_heads: usize,
    /// The length of any head.
    pub head_size: usize,
}

/// Constant factors of the forward pass.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
#[non_exhaustive]
pub struct Scales {
    /// Multiplies embeddings.
    pub embedding: f32,
    /// Multiplies attention scores.
    pub attention: f32,
    /// Multiplies what a block adds to the hidden state.
    pub residual: f32,
    /// Multiplies logits.
    pub logits: f32,
    /// Logits then become cap · tanh(logit / cap).
    pub logit_cap: Option<f32>,
}

impl Hyperparameters {
    /// Reads and checks the settings in `metadata`.
    pub fn read(metadata: &Metadata) -> Result<Self, KeyError> {
        let family = Family::of(metadata)?;
        let settings = Settings { metadata, family };
        let (blocks, width) = (settings.count("block_count", None)?, settings.count("embedding_length", None)?);
        let too_deep = format!("is above the limit of {} layers", limits::LAYERS);
        settings.check("block_count", blocks as u64 <= limits::LAYERS, &too_deep)?;
        let draft_layers = settings.count_or_zero("nextn_predict_layers")?;
        settings.check("nextn_predict_layers", draft_layers < blocks, "must be below the block count")?;

        let (heads, kv_heads, head_size) = read_heads(&settings, width)?;
        let epsilon = match family.norm {
            Norm::Rms => "attention.layer_norm_rms_epsilon",
            Norm::Layer => "attention.layer_norm_epsilon",
        };
        let vocabulary = read_vocabulary(&settings)?;
        let trained_context = settings.count("context_length", None)?;
        let rope = Rope::read(&settings, head_size, trained_context)?;
        let experts = Experts::read(&settings)?;
        let (period, other) = read_pattern(&settings)?;
        Ok(Self {
            family,
            layers: blocks - draft_layers,
            draft_layers,
            width,
            feed_forward: match experts {
                Some(_) => settings.count_or_zero("feed_forward_length")?,
                None => settings.count("feed_forward_length", None)?,
            },
            heads,
            kv_heads,
            head_size,
            vocabulary,
            trained_context,
            norm_epsilon: settings.float(epsilon, None)?,
            rope,
            sliding_rope: rope.of_sliding_layers(&settings)?,
            experts,
            recurrence: (other == LayerKind::Recurrent).then(|| Recurrence::read(&settings)).transpose()?,
            scales: Scales::read(&settings, blocks, width, heads, head_size)?,
            parallel_residual: settings.get("use_parallel_residual", Some(false))?,
            period,
            other,
        })
    }

    /// How layer `layer` mixes tokens.
    #[doc(hidden)]
    pub fn layer_kind(&self, layer: usize) -> LayerKind {
        if (layer + 1).is_multiple_of(self.period) { LayerKind::Full } else { self.other }
    }

    /// The kind of the layers between those of full attention.
    pub(crate) fn other_layer_kind(&self) -> LayerKind {
        self.other
    }
}

/// The query heads, the key/value heads, and the size of one.
fn read_heads(settings: &Settings, width: usize) -> Result<(usize, usize, usize), KeyError> {
    let heads = settings.count("attention.head_count", None)?;
    let kv_heads = settings.count("attention.head_count_kv", Some(heads))?;
    settings.check("attention.head_count_kv", heads.is_multiple_of(kv_heads), "must divide the head count")?;
    let head_size = settings.count("attention.key_length", Some(width / heads))?;
    let value_size = settings.count("attention.value_length", Some(head_size))?;
    settings.check("attention.value_length", value_size == head_size, "must equal the key length")?;
    Ok((heads, kv_heads, head_size))
}

fn read_vocabulary(settings: &Settings) -> Result<usize, KeyError> {
    match settings.metadata.optional::<&Array>(keys::TOKENS)? {
        Some(tokens) if !tokens.is_empty() => Ok(tokens.len()),
        _ => settings.count("vocab_size", None).map_err(|_| KeyError::new(keys::TOKENS, "is missing or empty")),
    }
}

fn read_pattern(settings: &Settings) -> Result<(usize, LayerKind), KeyError> {
    Ok(match settings.family.pattern {
        Pattern::Uniform => (1, LayerKind::Full),
        Pattern::Recurrent { period } => {
            (settings.count("full_attention_interval", Some(period))?, LayerKind::Recurrent)
        }
        Pattern::Sliding { period, .. } => match settings.count_or_zero("attention.sliding_window")? {
            0 => (1, LayerKind::Full),
            window => (settings.count("attention.sliding_window_pattern", Some(period))?, LayerKind::Sliding(window)),
        },
    })
}

impl Experts {
    fn read(settings: &Settings) -> Result<Option<Self>, KeyError> {
        let count = settings.count_or_zero("expert_count")?;
        if count == 0 {
            return Ok(None);
        }
        let used = settings.count("expert_used_count", None)?;
        settings.check("expert_used_count", used <= count, "is above the expert count")?;
        let width = match settings.count_or_zero("expert_feed_forward_length")? {
            0 => settings.count("feed_forward_length", None)?,
            width => width,
        };
        Ok(Some(Self {
            count,
            used,
            width,
            shared_width: settings.count_or_zero("expert_shared_feed_forward_length")?,
        }))
    }
}

impl Recurrence {
    fn read(settings: &Settings) -> Result<Self, KeyError> {
        let (key_heads, value_heads) =
            (settings.count("ssm.group_count", None)?, settings.count("ssm.time_step_rank", None)?);
        let (kernel, head_size) = (settings.count("ssm.conv_kernel", None)?, settings.count("ssm.state_size", None)?);
        settings.check("ssm.group_count", value_heads.is_multiple_of(key_heads), "must divide the time step rank")?;
        let is_square = settings.count("ssm.inner_size", None)? as u64 == value_heads as u64 * head_size as u64;
        settings.check("ssm.inner_size", is_square, "must be the time step rank times the state size")?;
        Ok(Self { kernel, key_heads, value_heads, head_size })
    }
}

impl Scales {
    fn read(
        settings: &Settings,
        layers: usize,
        width: usize,
        heads: usize,
        head_size: usize,
    ) -> Result<Self, KeyError> {
        let inverse_root = |size: usize| (size as f32).sqrt().recip();
        let plain =
            Self { embedding: 1.0, attention: inverse_root(head_size), residual: 1.0, logits: 1.0, logit_cap: None };
        Ok(match settings.family.scaling {
            Scaling::None => plain,
            Scaling::Granite => Self {
                embedding: settings.factor("embedding_scale", 1.0)?,
                attention: settings.factor("attention.scale", plain.attention)?,
                residual: settings.factor("residual_scale", 1.0)?,
                logits: settings.factor("logit_scale", 1.0)?.recip(),
                ..plain
            },
            Scaling::Gemma => Self {
                embedding: (width as f32).sqrt(),
                attention: if layers == GEMMA_27B_LAYERS { inverse_root(width / heads) } else { plain.attention },
                logit_cap: Some(settings.float("final_logit_softcapping", Some(0.0))?).filter(|&cap| cap > 0.0),
                ..plain
            },
        })
    }
}
