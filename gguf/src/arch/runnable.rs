//! From an outline to a model that can run: its sizes are checked, and its constants read.

use super::description::{
    Attention, Delta, Description, Experts, Gating, Layer, Mixer, NormKind, Pooling, Router, StateSpace,
};
use super::family::{Family, Position};
use super::keys::*;
use super::parts::When;
use super::pattern::SlidingRope;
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
        model.after_norm_epsilon = model.norm_epsilon;
        let pooling = Pooling::ALL.get(keys.count_or(POOLING, 0)?);
        model.pooling = *pooling.ok_or_else(|| keys.error(POOLING, "must be from 0 to 4"))?;
        if let Some(experts) = model.experts() {
            model.router = read_router(family, experts, &keys)?;
        }
        let slides = model.attentions().any(|attention| attention.window.is_some());
        let only_sliding_rotate = slides && family.pattern.sliding.is_some_and(|it| it.rope == SlidingRope::Alone);
        for (number, layer) in model.layers.iter_mut().enumerate() {
            if let Mixer::Attention(attention) = &mut layer.mixer
                && matches!(family.position, Position::RopeAdjacent | Position::RopeHalves)
                && family.pattern.has_rope(number)
                && (attention.window.is_some() || !only_sliding_rotate)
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
                Mixer::Attention(attention) => check_attention(attention, family, keys)?,
                Mixer::Delta(delta) => check_delta(delta, keys)?,
                Mixer::StateSpace(space) => check_state_space(space, keys)?,
                Mixer::Convolution { kernel, .. } => {
                    keys.check("shortconv.l_cache", kernel > 1, "must be above one")?
                }
                Mixer::Absent => {}
                Mixer::Foreign { .. } => unreachable!("a supported family has no foreign mixer"),
            }
            check_feed_forward(layer, family, keys)?;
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

fn check_attention(attention: Attention, family: &Family, keys: &Keys) -> Result<(), KeyError> {
    keys.check_positive(HEADS, attention.heads)?;
    keys.check_positive(KV_HEADS, attention.kv_heads)?;
    keys.check(KV_HEADS, attention.heads.is_multiple_of(attention.kv_heads), "must divide the head count")?;
    keys.check(HEAD_SIZE, attention.key_size > 0, "must be above zero")?;
    if attention.latent.is_none() && family.has_parts(When::Latent) {
        let problem = "is missing, so the file has the latent attention of before April 2025; convert the model again";
        return Err(keys.error(LATENT_KEY_SIZE, problem));
    }
    let mechanisms = [
        (LATENT_KEY_SIZE, attention.latent.is_some(), When::Latent),
        ("attention.compress_ratios", attention.compression.is_some(), When::Compressed),
    ];
    for (name, is_stated, when) in mechanisms {
        keys.check(name, !is_stated || family.has_parts(when), &format!("has no place in a {} model", family.name))?;
    }
    keys.check(KV_HEADS, attention.kv_heads == 1 || !attention.has_values_in_keys(), "must be one")?;
    let Some(latent) = attention.latent else {
        return keys.check(VALUE_SIZE, attention.value_size == attention.key_size, "must equal the key length");
    };
    let rotated = keys.positive(ROPE_DIMS)?;
    keys.check_positive(LATENT_VALUE_SIZE, latent.value_size)?;
    keys.check(LATENT_KEY_SIZE, latent.key_size > rotated, "must be above the rope's dimension count")?;
    keys.check(
        VALUE_SIZE,
        attention.value_size == keys.positive("attention.kv_lora_rank")?,
        "must be the latent rank",
    )?;
    let is_sum = attention.key_size == attention.value_size + rotated;
    keys.check(HEAD_SIZE, is_sum, "must be the latent rank plus the rope's dimension count")
}

fn check_state_space(space: StateSpace, keys: &Keys) -> Result<(), KeyError> {
    keys.check("ssm.conv_kernel", space.kernel > 1, "must be above one")?;
    keys.check_positive(VALUE_HEADS, space.heads)?;
    keys.check_positive(KEY_HEADS, space.groups)?;
    keys.check_positive("ssm.state_size", space.state_size)?;
    keys.check(KEY_HEADS, space.heads.is_multiple_of(space.groups), "must divide the time step rank")?;
    let inner = keys.positive("ssm.inner_size")?;
    keys.check("ssm.inner_size", inner == space.inner(), "must be a multiple of the time step rank")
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

fn check_feed_forward(layer: &Layer, family: &Family, keys: &Keys) -> Result<(), KeyError> {
    let require_parts = |when: When, count: &str| {
        keys.check(EXPERTS, family.has_parts(when), &format!("must be {count} in a {} model", family.name))
    };
    if let Some(width) = layer.dense_width() {
        require_parts(When::Dense, "above zero")?;
        keys.check_positive(FEED_FORWARD, width)?;
    }
    if let Some(experts) = layer.experts() {
        require_parts(When::Experts, "zero")?;
        keys.check_positive("expert_used_count", experts.used)?;
        keys.check("expert_used_count", experts.used <= experts.count, "is above the expert count")?;
        keys.check_positive(FEED_FORWARD, experts.width)?;
    }
    Ok(())
}

fn read_router(family: &Family, experts: Experts, keys: &Keys) -> Result<Router, KeyError> {
    let mut router = family.router;
    let obeys = |name| family.router_keys.contains(&name);
    if let Some(number) = keys.count(GATING)?.filter(|&number| number > 0 && obeys(GATING)) {
        let known = [Gating::Softmax, Gating::Sigmoid, Gating::RootOfSoftplus];
        let gating = known.into_iter().find(|gating| gating.number() as usize == number);
        router.gating = gating.ok_or_else(|| keys.error(GATING, "must be 1 (softmax), 2 (sigmoid) or 4"))?;
    }
    if obeys(RENORMALISES) {
        router.renormalises = keys.typed(RENORMALISES)?.unwrap_or(false);
        router.scale = keys.factor("expert_weights_scale", 1.0)?;
    }
    let groups = keys.count_or("expert_group_count", 0)?;
    if groups > 1 {
        let divides = experts.count.is_multiple_of(groups) && groups < experts.count;
        keys.check("expert_group_count", divides, "must divide the expert count, and be below it")?;
        router.groups = groups;
        router.used_groups = keys.positive("expert_group_used_count")?.min(groups);
        let suffices = router.used_groups * (experts.count / groups) >= experts.used;
        keys.check("expert_group_used_count", suffices, "leaves fewer experts than a token uses")?;
    }
    Ok(router)
}
