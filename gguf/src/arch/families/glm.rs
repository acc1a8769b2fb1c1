//! GLM-4 and GLM-4.5. Their successors have DeepSeek's latent attention.

use super::llama::{LLAMA, UNPAIRED, UNPAIRED_DIALECT};
use super::terms::*;

pub(super) const FAMILIES: &[Family] = &[GLM4, GLM4_MOE];

const GLM4: Family = Family {
    name: "glm4",
    dialects: &[GLM4_DIALECT],
    norms: Norms::AROUND,
    drafts: Drafts::Taken,
    parts: &[&parts::embedding_and_head(Optional), &parts::attention(Optional, Absent), &parts::FUSED_FEED_FORWARD],
    demands: Demands { whole_rope: false, ..Demands::DENSE },
    adjust: |model, keys| {
        // The form for images states sections, and llama.cpp then pairs halves.
        if keys.value(keys::SECTIONS).is_some() {
            model.ropes_mut().for_each(|rope| rope.adjacent = false);
        }
        Ok(())
    },
    ..LLAMA
};

/// transformers pairs neighbours too, so no rows move.
const GLM4_DIALECT: Dialect = Dialect {
    classes: &["Glm4ForCausalLM"],
    model_types: &["glm4"],
    layer_names: &[
        names::NORMS,
        names::ATTENTION,
        names::DRAFT,
        &[
            ("post_self_attn_layernorm", "post_attention_norm", &[]),
            ("post_mlp_layernorm", "post_ffw_norm", &[]),
            ("mlp.gate_up_proj", "ffn_up", &[]),
            ("mlp.down_proj", "ffn_down", &[]),
        ],
    ],
    defaults: r#"{"head_dim": 128, "num_key_value_heads": 2, "partial_rotary_factor": 0.5, "rms_norm_eps": 1.5625e-7}"#,
    partial_rope: true,
    ..UNPAIRED_DIALECT
};

const GLM4_MOE: Family = Family {
    name: "glm4moe",
    dialects: &[GLM4_MOE_DIALECT],
    norms: Norms::BEFORE_AS_POST_ATTENTION,
    qk_norm: Some(QkNorm::EachHeadIfPresent),
    router: Router::SIGMOID,
    router_keys: &[keys::GATING, keys::RENORMALISES],
    pattern: Pattern::LEADING_DENSE,
    drafts: Drafts::Taken,
    parts: &[
        &parts::embedding_and_head(Optional),
        &parts::attention(Optional, Absent),
        &parts::gated_feed_forward(Absent),
        &parts::experts(Absent),
        &parts::selection_bias(Required),
        &parts::SHARED_EXPERT,
    ],
    demands: Demands { keys: &[keys::EXPERT_WIDTH, "expert_shared_count"], whole_rope: false, ..Demands::EXPERTS },
    ..UNPAIRED
};

const GLM4_MOE_DIALECT: Dialect = Dialect {
    classes: &["Glm4MoeForCausalLM"],
    model_types: &["glm4_moe"],
    layer_names: &[
        names::POST_ATTENTION_NORMS,
        names::ATTENTION,
        names::QK_NORMS,
        names::FEED_FORWARD,
        names::EXPERTS,
        names::DEEPSEEK_EXTRAS,
        names::DRAFT,
    ],
    defaults: r#"{
        "num_key_value_heads": 8, "partial_rotary_factor": 0.5, "rms_norm_eps": 1e-5, "n_shared_experts": 1,
        "first_k_dense_replace": 1
    }"#,
    settings: &[
        settings::SIZES,
        settings::DENSE,
        settings::RMS_NORM,
        settings::ROUTING,
        settings::DEEPSEEK_EXPERTS,
        settings::SIGMOID_GATING,
    ],
    partial_rope: true,
    finish: |translation| {
        translation.config.ignore(&["use_qk_norm"]);
        translation.describe_dense_layers()?;
        translation.describe_groups()
    },
    ..UNPAIRED_DIALECT
};
