//! From an outline to a model that can run: its sizes are checked, and its constants read.

use super::description::{Attention, Delta, Description, FeedForward, Mixer, NormKind};
use super::family::{Family, Position};
use super::keys::*;
use super::parts::When;
use super::rope::Rope;
use crate::metadata::{KeyError, Metadata};

impl Description {
    /// Reads and checks a model of a supported family. Its counts are above zero, and agree with one another.
    pub fn read(metadata: &Metadata) -> Result<Self, KeyError> {
        let family = Family::of(metadata)?;
        let keys = Keys { metadata, architecture: family.name };
        let mut model = Self::outline(metadata, &[])?;
        model.check_sizes(family, &keys)?;

        let epsilon = match family.norm {
            NormKind::Rms => "attention.layer_norm_rms_epsilon",
            NormKind::Layer => "attention.layer_norm_epsilon",
        };
        model.norm_epsilon = keys.float(epsilon)?.ok_or_else(|| keys.error(epsilon, "is missing"))?;
        for (number, layer) in model.layers.iter_mut().enumerate() {
            if let Mixer::Attention(attention) = &mut layer.mixer
                && family.position != Position::Learned
                && family.pattern.has_rope(number)
            {
                attention.rope = Some(Rope::read(&keys, family, attention, model.trained_context)?);
            }
        }
        (family.adjust)(&mut model, &keys)?;
        Ok(model)
    }

    fn check_sizes(&self, family: &Family, keys: &Keys) -> Result<(), KeyError> {
        keys.check_positive(WIDTH, self.width)?;
        for layer in &self.layers {
            match layer.mixer {
                Mixer::Attention(attention) => check_attention(attention, keys)?,
                Mixer::Delta(delta) => check_delta(delta, keys)?,
                Mixer::Foreign { .. } => unreachable!("a supported family has no foreign mixer"),
            }
            check_feed_forward(layer.feed_forward, family, keys)?;
        }
        if self.vocabulary == 0 {
            return Err(KeyError::new(crate::keys::TOKENS, "is missing or empty"));
        }
        keys.check_positive(CONTEXT, self.trained_context)?;
        let periods =
            [family.pattern.sliding.map(|_| WINDOW_PERIOD), family.pattern.recurrent_period.map(|_| ATTENTION_PERIOD)];
        for name in periods.into_iter().flatten() {
            keys.check(name, keys.count(name).ok().flatten() != Some(0), "must be above zero")?;
        }
        Ok(())
    }
}

fn check_attention(attention: Attention, keys: &Keys) -> Result<(), KeyError> {
    keys.check_positive(HEADS, attention.heads)?;
    keys.check_positive(KV_HEADS, attention.kv_heads)?;
    keys.check(KV_HEADS, attention.heads.is_multiple_of(attention.kv_heads), "must divide the head count")?;
    keys.check(HEAD_SIZE, attention.key_size > 0, "must be above zero")?;
    keys.check(VALUE_SIZE, attention.value_size == attention.key_size, "must equal the key length")
}

fn check_delta(delta: Delta, keys: &Keys) -> Result<(), KeyError> {
    keys.check_positive(KEY_HEADS, delta.key_heads)?;
    keys.check_positive(VALUE_HEADS, delta.value_heads)?;
    keys.check_positive("ssm.conv_kernel", delta.kernel)?;
    keys.check_positive("ssm.state_size", delta.head_size)?;
    keys.check(KEY_HEADS, delta.value_heads.is_multiple_of(delta.key_heads), "must divide the time step rank")?;
    let inner = keys.count_or("ssm.inner_size", 0)?;
    keys.check_positive("ssm.inner_size", inner)?;
    let is_square = inner == delta.value_heads * delta.head_size;
    keys.check("ssm.inner_size", is_square, "must be the time step rank times the state size")
}

fn check_feed_forward(feed_forward: FeedForward, family: &Family, keys: &Keys) -> Result<(), KeyError> {
    let require_parts = |when: When, count: &str| {
        let has_parts = family.parts.iter().copied().flatten().any(|part| part.when == when);
        keys.check("expert_count", has_parts, &format!("must be {count} in a {} model", family.name))
    };
    match feed_forward {
        FeedForward::Dense(width) => {
            require_parts(When::Dense, "above zero")?;
            keys.check_positive(FEED_FORWARD, width)
        }
        FeedForward::Experts(experts) => {
            require_parts(When::Experts, "zero")?;
            keys.check_positive("expert_used_count", experts.used)?;
            keys.check("expert_used_count", experts.used <= experts.count, "is above the expert count")?;
            keys.check_positive(FEED_FORWARD, experts.width)
        }
    }
}
