//! The rows of the dialect table.

use super::names::*;
use super::settings::*;
use super::{Dialect, Pattern};

pub(crate) static DIALECTS: &[Dialect] = &[
    LLAMA,
    MIXTRAL,
    GPT2,
    GPT_NEOX,
    GPT_OSS,
    PHI3,
    QWEN2,
    QWEN3,
    QWEN3_MOE,
    QWEN35,
    QWEN35_MOE,
    GEMMA3,
    GRANITE,
    GRANITE_MOE,
];

const LLAMA: Dialect = Dialect {
    family: "llama",
    classes: &["LlamaForCausalLM", "LLaMAForCausalLM", "MistralForCausalLM"],
    model_types: &["llama", "mistral"],
    layers: "layers.",
    global_names: ENDS,
    layer_names: &[NORMS, PAIRED_ATTENTION, FEED_FORWARD],
    centred_norms: false,
    defaults: "{}",
    settings: &[SIZES, DENSE, RMS_NORM],
    fixed: &[SILU, ("rope_interleaved", &["false"])],
    ropes: &["linear", "yarn", "llama3"],
    partial_rope: false,
    pattern: Pattern::Uniform,
};

const MIXTRAL: Dialect = Dialect {
    classes: &["MixtralForCausalLM"],
    model_types: &["mixtral"],
    layer_names: &[NORMS, PAIRED_ATTENTION, SPARSE_BLOCK, EXPERTS],
    defaults: r#"{"rope_theta": 1e6, "rms_norm_eps": 1e-5, "num_key_value_heads": 8, "num_experts_per_tok": 2}"#,
    settings: &[SIZES, DENSE, RMS_NORM, ROUTING],
    ..LLAMA
};

const GPT2: Dialect = Dialect {
    family: "gpt2",
    classes: &["GPT2LMHeadModel"],
    model_types: &["gpt2"],
    layers: "h.",
    global_names: GPT2_ENDS,
    layer_names: &[GPT2_LAYER],
    defaults: r#"{"tie_word_embeddings": true}"#,
    settings: &[GPT2_SETTINGS],
    fixed: &[
        ("activation_function", TANH_GELU),
        ("scale_attn_weights", &["true"]),
        ("scale_attn_by_inverse_layer_idx", &["false"]),
        ("add_cross_attention", &["false"]),
    ],
    ropes: &[],
    ..LLAMA
};

const GPT_NEOX: Dialect = Dialect {
    family: "gptneox",
    classes: &["GPTNeoXForCausalLM"],
    model_types: &["gpt_neox"],
    global_names: GPT_NEOX_ENDS,
    layer_names: &[NORMS, GPT_NEOX_LAYER],
    defaults: r#"{"rotary_pct": 0.25, "hidden_act": "gelu"}"#,
    settings: &[SIZES, DENSE, GPT_NEOX_SETTINGS],
    fixed: &[("hidden_act", &[r#""gelu""#, TANH_GELU[0], TANH_GELU[1], TANH_GELU[2]])],
    partial_rope: true,
    ..QWEN2
};

const GPT_OSS: Dialect = Dialect {
    family: "gpt-oss",
    classes: &["GptOssForCausalLM"],
    model_types: &["gpt_oss"],
    layer_names: &[POST_ATTENTION_NORMS, ATTENTION, GPT_OSS_LAYER],
    defaults: r#"{
        "rope_theta": 150000, "rms_norm_eps": 1e-5, "head_dim": 64, "sliding_window": 128,
        "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096}
    }"#,
    settings: &[SIZES, DENSE, RMS_NORM, ROUTING, GPT_OSS_EXPERTS],
    fixed: &[SILU, ("swiglu_limit", &["7", "7.0"]), ("swiglu_alpha", &["1.702"])],
    pattern: Pattern::Sliding(2),
    ..QWEN2
};

const PHI3: Dialect = Dialect {
    family: "phi3",
    classes: &["Phi3ForCausalLM"],
    model_types: &["phi3"],
    layer_names: &[NORMS, PHI3_LAYER],
    defaults: r#"{"rms_norm_eps": 1e-5, "original_max_position_embeddings": 4096}"#,
    ropes: &["longrope"],
    partial_rope: true,
    ..QWEN2
};

const QWEN2: Dialect = Dialect {
    family: "qwen2",
    classes: &["Qwen2ForCausalLM"],
    model_types: &["qwen2"],
    layer_names: &[NORMS, ATTENTION, FEED_FORWARD],
    defaults: r#"{"use_sliding_window": false}"#,
    fixed: &[SILU],
    ropes: &["linear", "yarn"],
    ..LLAMA
};

const QWEN3: Dialect = Dialect {
    family: "qwen3",
    classes: &["Qwen3ForCausalLM"],
    model_types: &["qwen3"],
    layer_names: &[NORMS, ATTENTION, HEAD_NORMS, FEED_FORWARD],
    defaults: r#"{"use_sliding_window": false, "head_dim": 128}"#,
    ..QWEN2
};

const QWEN3_MOE: Dialect = Dialect {
    family: "qwen3moe",
    classes: &["Qwen3MoeForCausalLM"],
    model_types: &["qwen3_moe"],
    layer_names: &[NORMS, ATTENTION, HEAD_NORMS, EXPERTS],
    defaults: r#"{"use_sliding_window": false, "norm_topk_prob": false}"#,
    settings: &[SIZES, RMS_NORM, ROUTING, QWEN_EXPERTS],
    fixed: &[SILU, NO_DENSE_LAYERS, ("decoder_sparse_step", &["1"])],
    ..QWEN2
};

const QWEN35: Dialect = Dialect {
    family: "qwen35",
    classes: &["Qwen3_5ForCausalLM", "Qwen3_5ForConditionalGeneration"],
    model_types: &["qwen3_5", "qwen3_5_text"],
    layer_names: &[POST_ATTENTION_NORMS, ATTENTION, HEAD_NORMS, GATED_DELTA, FEED_FORWARD],
    centred_norms: true,
    defaults: r#"{"partial_rotary_factor": 0.25, "head_dim": 256}"#,
    settings: &[SIZES, DENSE, RMS_NORM, RECURRENCE],
    fixed: &[SILU, NO_DENSE_LAYERS, ("attn_output_gate", &["true"]), ("output_gate_type", SILU.1)],
    partial_rope: true,
    pattern: Pattern::Recurrent(4),
    ..QWEN2
};

const QWEN35_MOE: Dialect = Dialect {
    family: "qwen35moe",
    classes: &["Qwen3_5MoeForCausalLM", "Qwen3_5MoeForConditionalGeneration"],
    model_types: &["qwen3_5_moe", "qwen3_5_moe_text"],
    layer_names: &[POST_ATTENTION_NORMS, ATTENTION, HEAD_NORMS, GATED_DELTA, EXPERTS, SHARED_EXPERT],
    settings: &[SIZES, RMS_NORM, RECURRENCE, ROUTING, QWEN_EXPERTS, SHARED_WIDTH],
    ..QWEN35
};

const GEMMA3: Dialect = Dialect {
    family: "gemma3",
    classes: &["Gemma3ForCausalLM", "Gemma3ForConditionalGeneration"],
    model_types: &["gemma3", "gemma3_text"],
    layer_names: &[POST_ATTENTION_NORMS, FEED_FORWARD_NORMS, ATTENTION, HEAD_NORMS, FEED_FORWARD],
    centred_norms: true,
    // The multimodal releases state only what differs from these.
    defaults: r#"{
        "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
        "max_position_embeddings": 131072, "sliding_window": 4096, "rope_theta": 1e6, "rope_local_base_freq": 1e4,
        "tie_word_embeddings": true
    }"#,
    settings: &[SIZES, DENSE, RMS_NORM, LOGIT_CAP],
    fixed: &[("hidden_activation", TANH_GELU), ("use_bidirectional_attention", &["false"])],
    pattern: Pattern::Sliding(6),
    ..QWEN2
};

const GRANITE: Dialect = Dialect {
    family: "granite",
    classes: &["GraniteForCausalLM"],
    model_types: &["granite"],
    settings: &[SIZES, DENSE, RMS_NORM, GRANITE_SCALES],
    ..LLAMA
};

const GRANITE_MOE: Dialect = Dialect {
    family: "granitemoe",
    classes: &["GraniteMoeForCausalLM", "GraniteMoeSharedForCausalLM"],
    model_types: &["granitemoe", "granitemoeshared"],
    layer_names: &[NORMS, PAIRED_ATTENTION, SPARSE_BLOCK, GRANITE_SHARED_EXPERT],
    settings: &[SIZES, DENSE, RMS_NORM, GRANITE_SCALES, ROUTING, SHARED_WIDTH],
    ..LLAMA
};
