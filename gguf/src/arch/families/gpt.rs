//! GPT-2, GPT-NeoX, StarCoder2 and gpt-oss.

use super::llama::{UNPAIRED, UNPAIRED_DIALECT};
use super::terms::settings::TANH_GELU;
use super::terms::*;

pub(super) const FAMILIES: &[Family] = &[GPT2, GPT_NEOX, STARCODER2, GPT_OSS];

pub(super) const GPT2: Family = Family {
    name: "gpt2",
    dialects: &[GPT2_DIALECT],
    norm: NormKind::Layer,
    norm_bias: Required,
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
    settings: &[settings::SIZES, settings::DENSE, settings::LAYER_NORM, settings::PARALLEL_RESIDUAL],
    fixed: &[settings::ANY_GELU],
    finish: |translation| translation.warn_of_exact_gelu(),
    partial_rope: true,
    tokenizer_class: TokenizerClass::Usually("GPTNeoXTokenizer"),
    ..UNPAIRED_DIALECT
};

const STARCODER2: Family = Family {
    name: "starcoder2",
    dialects: &[STARCODER2_DIALECT],
    position: Position::RopeHalves,
    parts: &[
        &parts::embedding_and_head(Optional),
        &parts::attention(Optional, Required),
        &parts::plain_feed_forward(Required),
    ],
    ..GPT2
};

const STARCODER2_DIALECT: Dialect = Dialect {
    classes: &["Starcoder2ForCausalLM"],
    model_types: &["starcoder2"],
    layer_names: &[names::NORMS, names::ATTENTION, &[("mlp.c_fc", "ffn_up", &[]), ("mlp.c_proj", "ffn_down", &[])]],
    defaults: r#"{"num_key_value_heads": 2, "tie_word_embeddings": true}"#,
    settings: &[
        settings::SIZES,
        settings::DENSE,
        &[("attention.layer_norm_epsilon", Source::Float("norm_epsilon", Some(1e-5)))],
    ],
    fixed: &[
        settings::ANY_GELU,
        ("use_bias", &["true"]),
        ("mlp_type", &[r#""default""#]),
        ("norm_type", &[r#""layer_norm""#]),
    ],
    tokenizer_class: TokenizerClass::Usually("GPT2Tokenizer"),
    finish: |translation| translation.warn_of_exact_gelu(),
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
        &parts::attention(Optional, Optional),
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
    settings: &[
        settings::SIZES,
        settings::DENSE,
        settings::RMS_NORM,
        settings::ROUTING,
        settings::EXPERT_WIDTH_AS_DENSE,
    ],
    fixed: &[settings::SILU, ("swiglu_limit", &["7", "7.0"]), ("swiglu_alpha", &["1.702"])],
    slides: true,
    ..UNPAIRED_DIALECT
};
