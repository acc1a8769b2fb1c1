//! Laguna. Its sliding layers have more heads than its full ones, and a softplus gates their outputs.

use super::llama::{UNPAIRED, UNPAIRED_DIALECT};
use super::terms::*;

pub(super) const FAMILIES: &[Family] = &[LAGUNA];

const LAGUNA: Family = Family {
    name: "laguna",
    dialects: &[LAGUNA_DIALECT, Dialect { applies: |config| !slides(config), slides: false, ..LAGUNA_DIALECT }],
    qk_norm: Some(QkNorm::EachHead),
    router: Router::SIGMOID,
    router_keys: &[keys::GATING, keys::RENORMALISES],
    pattern: Pattern {
        sliding: Some(Sliding { full: Place::First, rope: SlidingRope::Own, ..Sliding::every(4) }),
        ..Pattern::LEADING_DENSE
    },
    parts: &[
        &parts::embedding_and_head(Optional),
        &parts::attention(Optional, Absent),
        &parts::OUTPUT_OR_HEAD_GATE,
        &parts::gated_feed_forward(Absent),
        &parts::experts(Absent),
        &parts::selection_bias(Required),
        &parts::REQUIRED_SHARED_EXPERT,
    ],
    demands: Demands {
        keys: &[keys::DENSE_LAYERS, keys::EXPERT_WIDTH],
        whole_rope: false,
        uneven: true,
        is_newer: true,
        ..Demands::EXPERTS
    },
    adjust: |model, _| {
        model.attentions_mut().for_each(|attention| attention.output_gate = Some(Activation::Softplus));
        model.experts_mut().filter(|experts| experts.shared_width == 0).for_each(|it| it.shared_width = it.width);
        Ok(())
    },
    ..UNPAIRED
};

const LAGUNA_DIALECT: Dialect = Dialect {
    classes: &["LagunaForCausalLM"],
    model_types: &["laguna"],
    applies: slides,
    layer_names: &[
        names::NORMS,
        names::ATTENTION,
        names::QK_NORMS,
        names::FEED_FORWARD,
        names::EXPERTS,
        names::SHARED_EXPERT,
        names::DEEPSEEK_EXTRAS,
        &[("self_attn.g_proj", "attn_gate", &[]), ("mlp.experts.e_score_correction_bias", "exp_probs_b.bias", &[])],
    ],
    defaults: r#"{
        "head_dim": 128, "num_key_value_heads": 8, "sliding_window": 512, "first_k_dense_replace": 1,
        "rope_parameters": {
            "full_attention": {"rope_type": "default", "rope_theta": 5e5, "partial_rotary_factor": 0.5},
            "sliding_attention": {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 1}
        }
    }"#,
    settings: &[
        settings::SIZES,
        settings::RMS_NORM,
        settings::ROUTING,
        settings::QWEN_EXPERTS,
        settings::SHARED_WIDTH,
        settings::SIGMOID_GATING,
        &[
            (keys::RENORMALISES, Source::Flag("norm_topk_prob", true)),
            ("expert_weights_scale", Source::Float("moe_routed_scaling_factor", Some(1.0))),
        ],
    ],
    fixed: &[
        settings::SILU,
        settings::NO_ATTENTION_BIAS,
        ("moe_apply_router_weight_on_input", &["false"]),
        ("moe_router_logit_softcapping", &["0", "0.0"]),
    ],
    partial_rope: true,
    slides: true,
    finish: describe_layers,
    ..UNPAIRED_DIALECT
};

fn slides(config: &crate::document::Document) -> bool {
    config.list("layer_types").iter().any(|kind| kind == "sliding_attention")
}

fn describe_layers(translation: &mut Translation) -> Result<()> {
    const HEADS: &str = "num_attention_heads_per_layer";
    let config = translation.config;
    // The gate's tensor shows whether it is for heads or for values.
    config.ignore(&["gating", "gating_types"]);
    if config.get(HEADS).is_some() {
        let heads: Option<Vec<_>> = config.list(HEADS).iter().map(|heads| heads.as_u64()).collect();
        let layers = translation.layers()?;
        let heads = heads.filter(|heads| heads.len() == layers);
        translation
            .set_each(keys::HEADS, heads.ok_or_else(|| config.error(format!("{HEADS} must be {layers} counts")))?)?;
    }
    translation.describe_dense_layers()
}
