//! Mistral 3, and the checkpoints that Mistral publishes in its own format.

use super::deepseek::MISTRAL4_DIALECT;
use super::llama::{LLAMA, LLAMA_DIALECT, MIXTRAL_DIALECT};
use super::terms::*;
use crate::arch::rope::{RopeScaling, YARN_FAST_TURNS, YARN_SLOW_TURNS, yarn_magnitude_with};
use crate::document::Document;

pub(super) const FAMILIES: &[Family] = &[MISTRAL3];

pub(super) const LOG_MULTIPLIER: &str = "rope.scaling.yarn_log_multiplier";
pub(super) const TEMPERATURE: &str = "attention.temperature_scale";
const ORIGINAL_CONTEXT: &str = "rope.scaling.original_context_length";

const MISTRAL3: Family = Family {
    name: "mistral3",
    dialects: &[MISTRAL3_DIALECT, NATIVE_MISTRAL3],
    demands: Demands { ramp_keys: true, ..LLAMA.demands },
    adjust,
    ..LLAMA
};

fn adjust(model: &mut Description, keys: &Keys) -> Result<(), KeyError> {
    let multiplier = keys.factor(LOG_MULTIPLIER, 0.0)?;
    let fast = keys.factor("rope.scaling.yarn_beta_fast", YARN_FAST_TURNS as f32)?;
    let slow = keys.factor("rope.scaling.yarn_beta_slow", YARN_SLOW_TURNS as f32)?;
    let scale = keys.factor(TEMPERATURE, 0.0)?;
    for attention in model.attentions_mut() {
        let Some(rope) = &mut attention.rope else { continue };
        if let RopeScaling::Yarn(factor) = rope.scaling {
            rope.magnitude /= yarn_magnitude_with(factor, multiplier);
            rope.ramp_turns = [fast.into(), slow.into()];
        }
        attention.temperature =
            (scale > 0.0).then_some(Temperature { scale, period: rope.original_context, offset: 0 });
    }
    Ok(())
}

const MISTRAL3_DIALECT: Dialect = Dialect {
    classes: &["Ministral3ForCausalLM", "Mistral3ForConditionalGeneration"],
    model_types: &["ministral3", "mistral3"],
    applies: |config| !is_type(config, "mistral4"),
    defaults: r#"{"num_key_value_heads": 8}"#,
    finish: |translation| {
        if let Some((factor, multiplier)) = yarn_multiplier(translation)? {
            translation.set(LOG_MULTIPLIER, multiplier);
            correct_magnitude(translation, yarn_magnitude_with(factor, multiplier));
        }
        describe_temperature(translation).map(drop)
    },
    ..LLAMA_DIALECT
};

pub(super) fn is_type(config: &Document, model_type: &str) -> bool {
    config.get("model_type").is_some_and(|stated| stated == model_type)
}

/// YaRN's factor and the multiplier of its logarithm, if the config has both.
pub(super) fn yarn_multiplier(translation: &Translation) -> Result<Option<(f32, f32)>> {
    let is_yarn = translation.metadata.text(&translation.family.key("rope.scaling.type")).as_deref() == Some("yarn");
    let multiplier = translation.number(&translation.rope_key("mscale_all_dim"))?;
    Ok(translation.float("rope.scaling.factor").filter(|_| is_yarn && multiplier > 0.0).zip(Some(multiplier)))
}

/// Makes up for runtimes' dividing YaRN's magnitude by `divisor`, and gives what is left for the header to state.
pub(super) fn correct_magnitude(translation: &mut Translation, divisor: f32) -> f32 {
    const KEY: &str = "rope.scaling.attn_factor";
    let correction = translation.float(KEY).unwrap_or(1.0) * divisor;
    if (correction - 1.0).abs() < 1e-6 {
        translation.metadata.remove(&translation.family.key(KEY));
        return 1.0;
    }
    translation.set(KEY, correction);
    correction
}

/// States how queries grow with their position. Gives the period of that growth, if there is any.
pub(super) fn describe_temperature(translation: &mut Translation) -> Result<Option<u32>> {
    let config = translation.config;
    config.ignore(&[&translation.rope_key("max_position_embeddings")]);
    let scale = translation.number(&translation.rope_key("llama_4_scaling_beta"))?;
    if scale == 0.0 {
        return Ok(None);
    }
    let key = translation.rope_key("original_max_position_embeddings");
    let period = config.count(&key)?.ok_or_else(|| config.error(format!("{key} is missing")))?;
    translation.set(TEMPERATURE, scale);
    translation.set(ORIGINAL_CONTEXT, period);
    Ok(Some(period))
}

/// The class of the config into which params.json is translated. Its rope pairs neighbours, so no rows move.
pub(crate) const NATIVE_CLASS: &str = "params.json";

const NATIVE_ENDS: &[Name] =
    &[("tok_embeddings", "token_embd", &[]), ("norm", "output_norm", &[]), ("output", "output", &[])];

const NATIVE_LAYER: &[Name] = &[
    ("attention_norm", "attn_norm", &[]),
    ("ffn_norm", "ffn_norm", &[]),
    ("attention.wq", "attn_q", &[]),
    ("attention.wk", "attn_k", &[]),
    ("attention.wv", "attn_v", &[]),
    ("attention.wo", "attn_output", &[]),
    ("attention.wq_a", "attn_q_a", &[]),
    ("attention.q_a_norm", "attn_q_a_norm", &[]),
    ("attention.wq_b", "attn_q_b", &[]),
    ("attention.wkv_a_with_mqa", "attn_kv_a_mqa", &[]),
    ("attention.kv_a_norm", "attn_kv_a_norm", &[]),
    ("attention.wkv_b", "attn_k_b", &[Rearrangement::LatentKeys]),
    ("attention.wkv_b", "attn_v_b", &[Rearrangement::LatentValues]),
    ("feed_forward.w1", "ffn_gate", &[]),
    ("feed_forward.w3", "ffn_up", &[]),
    ("feed_forward.w2", "ffn_down", &[]),
    ("feed_forward.gate", "ffn_gate_inp", &[]),
    ("feed_forward.experts.*.w1", "ffn_gate_exps", &[]),
    ("feed_forward.experts.*.w3", "ffn_up_exps", &[]),
    ("feed_forward.experts.*.w2", "ffn_down_exps", &[]),
    ("gate", "ffn_gate_inp", &[]),
    ("experts.*.w1", "ffn_gate_exps", &[]),
    ("experts.*.w3", "ffn_up_exps", &[]),
    ("experts.*.w2", "ffn_down_exps", &[]),
    ("shared_experts.w1", "ffn_gate_shexp", &[]),
    ("shared_experts.w3", "ffn_up_shexp", &[]),
    ("shared_experts.w2", "ffn_down_shexp", &[]),
];

const fn native(dialect: Dialect, applies: fn(&Document) -> bool) -> Dialect {
    Dialect {
        classes: &[NATIVE_CLASS],
        model_types: &[],
        applies,
        global_names: NATIVE_ENDS,
        layer_names: &[NATIVE_LAYER],
        ..dialect
    }
}

pub(super) const NATIVE_LLAMA: Dialect = native(LLAMA_DIALECT, |config| is_type(config, "mistral"));
pub(super) const NATIVE_MIXTRAL: Dialect = native(MIXTRAL_DIALECT, |config| is_type(config, "mixtral"));
const NATIVE_MISTRAL3: Dialect = native(MISTRAL3_DIALECT, |config| is_type(config, "ministral3"));
pub(super) const NATIVE_MISTRAL4: Dialect = native(MISTRAL4_DIALECT, |config| is_type(config, "mistral4"));
