//! GPT-2, GPT-NeoX and gpt-oss.

use super::llama::{UNPAIRED, UNPAIRED_DIALECT};
use super::terms::settings::TANH_GELU;
use super::terms::*;

pub(super) const FAMILIES: &[Family] = &[GPT2, GPT_NEOX, GPT_OSS];

const GPT2: Family = Family {
    name: "gpt2",
    dialects: &[GPT2_DIALECT],
    norm: NormKind::Layer,
    position: Position::Learned,
    activation: Activation::Gelu,
    parts: &[
        &parts::embedding_and_head(Optional),
        &parts::POSITIONS,
        &parts::fused_attention(Required),
        &parts::plain_feed_forward(Required),
    ],
    demands: Demands { square_attention: true, ..Demands::DENSE },
    ..UNPAIRED
};

const GPT2_DIALECT: Dialect = Dialect {
    classes: &["GPT2LMHeadModel"],
    model_types: &["gpt2"],
    layers: "h.",
    global_names: names::GPT2_ENDS,
    layer_names: &[names::GPT2_LAYER],
    defaults: r#"{"tie_word_embeddings": true}"#,
    settings: &[settings::GPT2_SETTINGS],
    fixed: &[
        ("activation_function", TANH_GELU),
        ("scale_attn_weights", &["true"]),
        ("scale_attn_by_inverse_layer_idx", &["false"]),
        ("add_cross_attention", &["false"]),
    ],
    ropes: &[],
    tokenizer_class: TokenizerClass::Usually("GPT2Tokenizer"),
    ..UNPAIRED_DIALECT
};

const GPT_NEOX: Family = Family {
    name: "gptneox",
    dialects: &[GPT_NEOX_DIALECT],
    position: Position::RopeHalves,
    parts: &[
        &parts::embedding_and_head(Required),
        &parts::fused_attention(Required),
        &parts::plain_feed_forward(Required),
    ],
    demands: Demands { keys: &["use_parallel_residual"], whole_rope: false, ..GPT2.demands },
    ..GPT2
};

const GPT_NEOX_DIALECT: Dialect = Dialect {
    classes: &["GPTNeoXForCausalLM"],
    model_types: &["gpt_neox"],
    global_names: names::GPT_NEOX_ENDS,
    layer_names: &[names::NORMS, names::GPT_NEOX_LAYER],
    defaults: r#"{"rotary_pct": 0.25, "hidden_act": "gelu"}"#,
    settings: &[settings::SIZES, settings::DENSE, settings::GPT_NEOX_SETTINGS],
    fixed: &[("hidden_act", &[r#""gelu""#, TANH_GELU[0], TANH_GELU[1], TANH_GELU[2]])],
    partial_rope: true,
    tokenizer_class: TokenizerClass::Usually("GPTNeoXTokenizer"),
    ..UNPAIRED_DIALECT
};

const GPT_OSS: Family = Family {
    name: "gpt-oss",
    dialects: &[GPT_OSS_DIALECT],
    norms: Norms::BEFORE_AS_POST_ATTENTION,
    activation: Activation::ClampedSwiglu,
    pattern: Pattern::sliding(Sliding::every(2)),
    parts: &[
        &parts::embedding_and_head(Required),
        &parts::attention(Optional),
        &parts::SINKS,
        &parts::experts(Required),
    ],
    demands: Demands { keys: &["expert_feed_forward_length", keys::WINDOW], experts: Required, ..Demands::DENSE },
    ..UNPAIRED
};

const GPT_OSS_DIALECT: Dialect = Dialect {
    classes: &["GptOssForCausalLM"],
    model_types: &["gpt_oss"],
    layer_names: &[names::POST_ATTENTION_NORMS, names::ATTENTION, names::GPT_OSS_LAYER],
    defaults: r#"{
        "rope_theta": 150000, "rms_norm_eps": 1e-5, "head_dim": 64, "sliding_window": 128,
        "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096}
    }"#,
    settings: &[settings::SIZES, settings::DENSE, settings::RMS_NORM, settings::ROUTING, settings::GPT_OSS_EXPERTS],
    fixed: &[settings::SILU, ("swiglu_limit", &["7", "7.0"]), ("swiglu_alpha", &["1.702"])],
    slides: true,
    ..UNPAIRED_DIALECT
};
