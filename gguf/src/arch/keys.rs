//! Reading the keys under an architecture's name.

use crate::metadata::{FromValue, KeyError, Metadata};
use crate::value::Value;

pub(crate) const LAYERS: &str = "block_count";
pub(crate) const DRAFT_LAYERS: &str = "nextn_predict_layers";
pub(crate) const CONTEXT: &str = "context_length";
pub(crate) const WIDTH: &str = "embedding_length";
pub(crate) const FEED_FORWARD: &str = "feed_forward_length";
pub(crate) const VOCABULARY: &str = "vocab_size";
pub(crate) const HEADS: &str = "attention.head_count";
pub(crate) const KV_HEADS: &str = "attention.head_count_kv";
pub(crate) const HEAD_SIZE: &str = "attention.key_length";
pub(crate) const VALUE_SIZE: &str = "attention.value_length";
pub(crate) const WINDOW: &str = "attention.sliding_window";
pub(crate) const WINDOW_PERIOD: &str = "attention.sliding_window_pattern";
pub(crate) const ATTENTION_PERIOD: &str = "full_attention_interval";
pub(crate) const ROPE_DIMS: &str = "rope.dimension_count";
pub(crate) const SECTIONS: &str = "rope.dimension_sections";
pub(crate) const SLIDING_HEAD_SIZE: &str = "attention.key_length_swa";
pub(crate) const QUERY_RANK: &str = "attention.q_lora_rank";
pub(crate) const LATENT_KEY_SIZE: &str = "attention.key_length_mla";
pub(crate) const LATENT_VALUE_SIZE: &str = "attention.value_length_mla";
pub(crate) const SHARING_LAYERS: &str = "attention.shared_kv_layers";
pub(crate) const CAUSAL: &str = "attention.causal";
pub(crate) const POOLING: &str = "pooling_type";
pub(crate) const LABELS: &str = "classifier.output_labels";
pub(crate) const EXPERTS: &str = "expert_count";
pub(crate) const EXPERT_WIDTH: &str = "expert_feed_forward_length";
pub(crate) const DENSE_LAYERS: &str = "leading_dense_block_count";
pub(crate) const GATING: &str = "expert_gating_func";
pub(crate) const RENORMALISES: &str = "expert_weights_norm";
pub(crate) const KEY_HEADS: &str = "ssm.group_count";
pub(crate) const VALUE_HEADS: &str = "ssm.time_step_rank";

/// The settings of one model. Names leave out the architecture's.
pub struct Keys<'a> {
    /// All of the model's metadata.
    pub metadata: &'a Metadata,
    /// What precedes each name.
    pub architecture: &'a str,
}

/// Some converters write a count as a float, and a pattern as bools.
fn as_count(value: &Value) -> Option<usize> {
    let whole = || value.as_f64().filter(|float| *float >= 0.0 && float.fract() == 0.0).map(|float| float as u64);
    let count = value.as_u64().or_else(|| value.as_bool().map(u64::from)).or_else(whole)?;
    u32::try_from(count).ok().map(|count| count as usize)
}

impl<'a> Keys<'a> {
    fn key(&self, name: &str) -> String {
        format!("{}.{name}", self.architecture)
    }

    /// An error about the key `name`.
    pub fn error(&self, name: &str, problem: impl Into<String>) -> KeyError {
        KeyError::new(&self.key(name), problem)
    }

    pub(super) fn check(&self, name: &str, holds: bool, problem: &str) -> Result<(), KeyError> {
        if holds { Ok(()) } else { Err(self.error(name, problem)) }
    }

    pub(super) fn value(&self, name: &str) -> Option<&'a Value> {
        self.metadata.get(&self.key(name))
    }

    pub(super) fn typed<T: FromValue<'a>>(&self, name: &str) -> Result<Option<T>, KeyError> {
        self.metadata.optional(&self.key(name))
    }

    fn checked_count(&self, name: &str, value: &Value) -> Result<usize, KeyError> {
        as_count(value).ok_or_else(|| self.error(name, "must be an integer from 0 to 4294967295"))
    }

    /// A count below 2^32, so that two can be multiplied.
    pub fn count(&self, name: &str) -> Result<Option<usize>, KeyError> {
        self.value(name).map(|value| self.checked_count(name, value)).transpose()
    }

    /// The same, with a value for an absent key.
    pub fn count_or(&self, name: &str, default: usize) -> Result<usize, KeyError> {
        Ok(self.count(name)?.unwrap_or(default))
    }

    /// Checks a count that was read from the key `name`, with zero for an absent one.
    pub fn check_positive(&self, name: &str, count: usize) -> Result<(), KeyError> {
        self.check(name, count > 0, if self.value(name).is_some() { "must be above zero" } else { "is missing" })
    }

    /// A count that must be stated, and above zero.
    pub(super) fn positive(&self, name: &str) -> Result<usize, KeyError> {
        let count = self.count_or(name, 0)?;
        self.check_positive(name, count).map(|()| count)
    }

    /// A count for each of `layers` layers, from one number or from a list.
    pub(super) fn per_layer(&self, name: &str, layers: usize) -> Result<Option<Vec<usize>>, KeyError> {
        let Some(list) = self.value(name).and_then(Value::as_array) else {
            return Ok(self.count(name)?.map(|count| vec![count; layers]));
        };
        if list.len() < layers {
            return Err(self.error(name, format!("has {} values for {layers} layers", list.len())));
        }
        list.iter().take(layers).map(|value| self.checked_count(name, &value)).collect::<Result<_, _>>().map(Some)
    }

    pub(super) fn float(&self, name: &str) -> Result<Option<f32>, KeyError> {
        let value: Option<f32> = self.typed(name)?;
        let is_valid = value.is_none_or(|value| value.is_finite() && value >= 0.0);
        self.check(name, is_valid, "must be finite and not negative").map(|()| value)
    }

    /// A factor for which, as in llama.cpp, zero means the same as an absent key.
    pub(super) fn factor(&self, name: &str, default: f32) -> Result<f32, KeyError> {
        Ok(self.float(name)?.filter(|&factor| factor > 0.0).unwrap_or(default))
    }
}
