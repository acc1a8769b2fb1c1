//! OLMo 2 and Olmo 3, which normalise each block's result and not its input; and OLMoE.

use super::llama::{UNPAIRED, UNPAIRED_DIALECT};
use super::terms::*;

pub(super) const FAMILIES: &[Family] = &[OLMO2, OLMOE];

const OLMO2: Family = Family {
    name: "olmo2",
    dialects: &[OLMO2_DIALECT, OLMO3_DIALECT],
    norms: Norms::AFTER,
    qk_norm: Some(QkNorm::AllHeads),
    // Only Olmo 3 states a window.
    pattern: Pattern::sliding(Sliding { rope: SlidingRope::Unscaled, ..Sliding::every(4) }),
    parts: &[
        &parts::embedding_and_head(Required),
        &parts::attention(Absent, Absent),
        &parts::gated_feed_forward(Absent),
    ],
    demands: Demands { square_attention: true, ..Demands::DENSE },
    ..UNPAIRED
};

const OLMO2_DIALECT: Dialect = Dialect {
    classes: &["Olmo2ForCausalLM"],
    model_types: &["olmo2"],
    layer_names: &[names::NORMS_AFTER, names::ATTENTION, names::QK_NORMS, names::FEED_FORWARD],
    defaults: r#"{"rms_norm_eps": 1e-5}"#,
    ..UNPAIRED_DIALECT
};

const OLMO3_DIALECT: Dialect = Dialect {
    classes: &["Olmo3ForCausalLM"],
    model_types: &["olmo3"],
    defaults: r#"{"rms_norm_eps": 1e-5, "sliding_window": 4096, "rope_theta": 5e5}"#,
    slides: true,
    ..OLMO2_DIALECT
};

const OLMOE: Family = Family {
    name: "olmoe",
    dialects: &[OLMOE_DIALECT],
    qk_norm: Some(QkNorm::AllHeads),
    router: Router::SOFTMAX.unnormalised(),
    parts: &[&parts::embedding_and_head(Required), &parts::attention(Absent, Absent), &parts::experts(Absent)],
    demands: Demands { square_attention: true, ..Demands::EXPERTS },
    ..UNPAIRED
};

const OLMOE_DIALECT: Dialect = Dialect {
    classes: &["OlmoeForCausalLM"],
    model_types: &["olmoe"],
    layer_names: &[names::NORMS, names::ATTENTION, names::QK_NORMS, names::EXPERTS],
    defaults: r#"{"rms_norm_eps": 1e-5, "norm_topk_prob": false}"#,
    settings: &[settings::SIZES, settings::DENSE, settings::RMS_NORM, settings::ROUTING],
    fixed: &[settings::SILU, ("clip_qkv", &["null"])],
    finish: |translation| {
        // llama.cpp takes the norm of the keys to be as long as a hidden state.
        if translation.count(keys::KV_HEADS) != translation.count(keys::HEADS) {
            return Err(translation.refuse("num_key_value_heads differs from num_attention_heads"));
        }
        Ok(())
    },
    ..UNPAIRED_DIALECT
};
