//! A model's dimensions and constants, read from its metadata.

use std::borrow::Cow;

use super::{Family, Norm};
use crate::metadata::{KeyError, Metadata};
use crate::value::Array;
use crate::{keys, limits};

/// The settings of one model. Counts are non-zero and consistent with one another.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Hyperparameters {
    /// The model's family.
    pub family: &'static Family,
    /// Transformer blocks.
    pub layers: usize,
    /// The length of a hidden state.
    pub width: usize,
    /// The inner width of a feed-forward block.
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
    /// The base of the rotary frequencies.
    pub rope_base: f32,
    /// How many values of a head are rotated; at most `head_size`.
    pub rope_dims: usize,
    /// How rotation is stretched for a longer context.
    pub rope_scaling: RopeScaling,
    /// Experts in each feed-forward block; zero in a dense model.
    pub experts: usize,
}

/// A way to stretch rotary positions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RopeScaling {
    /// Positions are divided by this factor, which is 1 for no scaling.
    Linear(f32),
    /// Slow pairs are scaled and fast ones are not.
    Yarn,
    /// Each pair has a divisor, from one of two tensors.
    LongRope,
}

impl Hyperparameters {
    /// Reads and checks the settings in `metadata`.
    pub fn read(metadata: &Metadata) -> Result<Self, KeyError> {
        let family = Family::of(metadata)?;
        let settings = Settings { metadata, family };
        let width = settings.count("embedding_length", None)?;
        let heads = settings.count("attention.head_count", None)?;
        let head_size = settings.count("attention.key_length", Some(width / heads))?;
        let epsilon = match family.norm {
            Norm::Rms => "attention.layer_norm_rms_epsilon",
            Norm::Layer => "attention.layer_norm_epsilon",
        };
        let vocabulary = match metadata.optional::<&Array>(keys::TOKENS)? {
            Some(tokens) if !tokens.is_empty() => tokens.len(),
            _ => settings.count("vocab_size", None).map_err(|_| KeyError::new(keys::TOKENS, "is missing or empty"))?,
        };
        let model = Self {
            family,
            layers: settings.count("block_count", None)?,
            width,
            feed_forward: settings.count("feed_forward_length", None)?,
            heads,
            kv_heads: settings.count("attention.head_count_kv", Some(heads))?,
            head_size,
            vocabulary,
            trained_context: settings.count("context_length", None)?,
            norm_epsilon: settings.float(epsilon, None)?,
            rope_base: settings.float("rope.freq_base", Some(10_000.0))?,
            rope_dims: settings.count("rope.dimension_count", Some(head_size))?,
            rope_scaling: settings.rope_scaling()?,
            experts: metadata.optional::<u32>(&family.key("expert_count"))?.unwrap_or(0) as usize,
        };
        let value_size = settings.count("attention.value_length", Some(head_size))?;
        settings.check("attention.value_length", value_size == head_size, "must equal the key length")?;
        settings.check("block_count", model.layers as u64 <= limits::LAYERS, "is above the limit of 4096 layers")?;
        settings.check(
            "attention.head_count_kv",
            heads.is_multiple_of(model.kv_heads),
            "must divide the head count",
        )?;
        settings.check("rope.dimension_count", model.rope_dims <= head_size, "is larger than a head")?;
        Ok(model)
    }
}

/// The keys under one family's prefix.
struct Settings<'a> {
    metadata: &'a Metadata,
    family: &'a Family,
}

impl Settings<'_> {
    fn check(&self, name: &str, holds: bool, problem: &str) -> Result<(), KeyError> {
        if holds { Ok(()) } else { Err(KeyError::new(&self.family.key(name), problem)) }
    }

    fn count(&self, name: &str, default: Option<usize>) -> Result<usize, KeyError> {
        let key = self.family.key(name);
        let stored = self.metadata.optional::<u32>(&key)?.map(|count| count as usize);
        let count = stored.or(default).ok_or_else(|| KeyError::new(&key, "is missing"))?;
        self.check(name, count > 0, "must be above zero").map(|()| count)
    }

    fn float(&self, name: &str, default: Option<f32>) -> Result<f32, KeyError> {
        let key = self.family.key(name);
        let value = self.metadata.optional(&key)?.or(default).ok_or_else(|| KeyError::new(&key, "is missing"))?;
        self.check(name, value.is_finite() && value >= 0.0, "must be finite and not negative").map(|()| value)
    }

    fn rope_scaling(&self) -> Result<RopeScaling, KeyError> {
        let key = self.family.key("rope.scaling.type");
        let factor = self.float("rope.scaling.factor", Some(self.float("rope.scale_linear", Some(0.0))?))?;
        match self.metadata.optional::<Cow<str>>(&key)?.as_deref() {
            None | Some("linear") if factor > 0.0 => Ok(RopeScaling::Linear(factor)),
            None | Some("linear" | "none") => Ok(RopeScaling::Linear(1.0)),
            Some("yarn") => Ok(RopeScaling::Yarn),
            Some("longrope") => Ok(RopeScaling::LongRope),
            Some(other) => {
                Err(KeyError::new(&key, format!("is {other}; the known kinds are none, linear, yarn and longrope")))
            }
        }
    }
}
