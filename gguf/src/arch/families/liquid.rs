//! LFM2, in which most layers mix tokens with a short convolution.

use super::llama::{UNPAIRED, UNPAIRED_DIALECT};
use super::terms::*;

pub(super) const FAMILIES: &[Family] = &[LFM2, LFM2_MOE];

const LFM2: Family = Family {
    name: "lfm2",
    dialects: &[LFM2_DIALECT],
    qk_norm: Some(QkNorm::EachHead),
    // If a header states a window, every attention layer has it.
    pattern: Pattern { sliding: Some(Sliding::every(0)), ..Pattern::headless(Headless::Convolution) },
    parts: &[
        &parts::embedding_and_head(Optional),
        &parts::OTHER_HEADS,
        &parts::attention(Optional, Absent),
        &parts::SHORT_CONVOLUTION,
        &parts::gated_feed_forward(Absent),
        &parts::experts(Absent),
        &parts::selection_bias(Required),
    ],
    demands: Demands { square_attention: true, uneven: true, ..Demands::DENSE },
    adjust: |model, _| {
        model.final_norm = Some("token_embd_norm");
        Ok(())
    },
    ..UNPAIRED
};

const LFM2_DIALECT: Dialect = Dialect {
    classes: &["Lfm2ForCausalLM", "LFM2ForCausalLM", "Lfm2VlForConditionalGeneration"],
    model_types: &["lfm2", "lfm2_vl"],
    global_names: &[
        ("embed_tokens", "token_embd", &[]),
        ("embedding_norm", "token_embd_norm", &[]),
        ("lm_head", "output", &[]),
    ],
    layer_names: &[names::ATTENTION, LAYER],
    defaults: r#"{
        "rope_theta": 1e6, "num_key_value_heads": 8, "conv_L_cache": 3, "tie_word_embeddings": true,
        "block_auto_adjust_ff_dim": true, "block_ffn_dim_multiplier": 1, "block_multiple_of": 256
    }"#,
    settings: &[settings::SIZES, SETTINGS],
    fixed: &[("conv_bias", &["false"]), ("block_use_swiglu", &["true"])],
    lists_layers: true,
    finish: |translation| describe_mixers(translation).and_then(|()| adjust_width(translation)),
    ..UNPAIRED_DIALECT
};

const LFM2_MOE: Family = Family {
    name: "lfm2moe",
    dialects: &[LFM2_MOE_DIALECT],
    router_keys: &[keys::GATING],
    pattern: Pattern { dense: DenseLayers::Leading, ..Pattern::headless(Headless::Convolution) },
    demands: Demands { keys: &[keys::GATING, keys::EXPERT_WIDTH], experts: Required, ..LFM2.demands },
    ..LFM2
};

const LFM2_MOE_DIALECT: Dialect = Dialect {
    classes: &["Lfm2MoeForCausalLM"],
    model_types: &["lfm2_moe"],
    defaults: r#"{
        "rope_theta": 1e6, "num_key_value_heads": 8, "conv_L_cache": 3, "tie_word_embeddings": true, "num_dense_layers": 2
    }"#,
    settings: &[
        settings::SIZES,
        SETTINGS,
        settings::ROUTING,
        settings::SIGMOID_GATING,
        &[
            (keys::EXPERT_WIDTH, Source::Count(&["moe_intermediate_size"], Fallback::Required)),
            (keys::DENSE_LAYERS, Source::Natural("num_dense_layers")),
        ],
    ],
    fixed: &[("conv_bias", &["false"]), ("use_expert_bias", &["true"]), ("routed_scaling_factor", &["1", "1.0"])],
    finish: describe_mixers,
    ..LFM2_DIALECT
};

const SETTINGS: &[Setting] = &[
    (keys::FEED_FORWARD, Source::Count(&["block_ff_dim", "intermediate_size"], Fallback::Required)),
    ("attention.layer_norm_rms_epsilon", Source::Float("norm_eps", Some(1e-5))),
    ("shortconv.l_cache", Source::Count(&["conv_L_cache"], Fallback::Required)),
];

const LAYER: &[Name] = &[
    ("operator_norm", "attn_norm", &[]),
    ("ffn_norm", "ffn_norm", &[]),
    ("self_attn.out_proj", "attn_output", &[]),
    ("self_attn.q_layernorm", "attn_q_norm", &[]),
    ("self_attn.k_layernorm", "attn_k_norm", &[]),
    ("conv.in_proj", "shortconv.in_proj", &[]),
    ("conv.conv", "shortconv.conv", &[Rearrangement::Squeeze(1)]),
    ("conv.out_proj", "shortconv.out_proj", &[]),
    ("feed_forward.w1", "ffn_gate", &[]),
    ("feed_forward.w3", "ffn_up", &[]),
    ("feed_forward.w2", "ffn_down", &[]),
    ("feed_forward.gate", "ffn_gate_inp", &[]),
    ("feed_forward.expert_bias", "exp_probs_b.bias", &[]),
    ("feed_forward.experts.*.w1", "ffn_gate_exps", &[]),
    ("feed_forward.experts.*.w3", "ffn_up_exps", &[]),
    ("feed_forward.experts.*.w2", "ffn_down_exps", &[]),
    ("feed_forward.experts.gate_up_proj", "ffn_gate_exps", &[Rearrangement::Half(0)]),
    ("feed_forward.experts.gate_up_proj", "ffn_up_exps", &[Rearrangement::Half(1)]),
    ("feed_forward.experts.down_proj", "ffn_down_exps", &[]),
];

/// Published configs repeat some sizes under names that transformers does not read.
#[rustfmt::skip]
const REPEATED: &[&str] = &[
    "block_dim", "block_norm_eps", "block_mlp_init_scale", "block_out_init_scale", "block_use_xavier_init", "conv_dim",
    "conv_dim_out", "conv_use_xavier_init", "num_heads", "use_pos_enc", "theta", "tie_embedding",
];

fn describe_mixers(translation: &mut Translation) -> Result<()> {
    let config = translation.config;
    let numbers = config.list("full_attn_idxs");
    let attends = match config.list("layer_types") {
        [] => (0..translation.layers()?).map(|layer| numbers.is_empty() || numbers.contains(&layer.into())).collect(),
        _ => translation.kinds("layer_types", &[("full_attention", true), ("conv", false)])?,
    };
    config.ignore(REPEATED);
    let kv_heads = translation.count(keys::KV_HEADS);
    translation.set_each(keys::KV_HEADS, attends.into_iter().map(|attends| if attends { kv_heads } else { 0 }))
}

/// The stated width may be that of a block without a gate, which is then cut by a third and rounded.
fn adjust_width(translation: &mut Translation) -> Result<()> {
    let config = translation.config;
    let multiplier = config.get("block_ffn_dim_multiplier").and_then(|factor| factor.as_f64());
    let step = u64::from(config.count("block_multiple_of")?.unwrap_or(1));
    if config.flag("block_auto_adjust_ff_dim")? != Some(true) {
        return Ok(());
    }
    let mut width = 2 * translation.count(keys::FEED_FORWARD) / 3;
    if let Some(multiplier) = multiplier {
        width = u64::from((multiplier * width as f64) as u32).next_multiple_of(step);
    }
    let width = u32::try_from(width).map_err(|_| config.error("block_ffn_dim_multiplier is too large"))?;
    translation.set(keys::FEED_FORWARD, width);
    Ok(())
}
