//! Settings under their two names, in groups that families share.

use Fallback::*;
use Source::*;

/// A GGUF key without the family's prefix, and where its value comes from.
pub(crate) type Setting = (&'static str, Source);

/// A config key that changes the maths, with the values (as JSON) that GGUF can express.
pub(crate) type Fixed = (&'static str, &'static [&'static str]);

pub(crate) enum Source {
    /// The first of these config keys that is present, else the fallback.
    Count(&'static [&'static str], Fallback),
    /// A config key's count times an earlier setting.
    Product(&'static str, &'static str),
    /// A config key, with transformers' default. Without either, the setting is left out.
    Float(&'static str, Option<f32>),
    Flag(&'static str, bool),
}

/// A count that config.json leaves out, in terms of earlier settings.
pub(crate) enum Fallback {
    Required,
    /// The setting is left out, as it is for a count of zero.
    Omitted,
    Times(u32, &'static str),
    Quotient(&'static str, &'static str),
}

pub(crate) const LAYERS: &str = "block_count";
pub(crate) const CONTEXT: &str = "context_length";
pub(crate) const WIDTH: &str = "embedding_length";
pub(crate) const HEADS: &str = "attention.head_count";
pub(crate) const KV_HEADS: &str = "attention.head_count_kv";
pub(crate) const HEAD_SIZE: &str = "attention.key_length";
pub(crate) const KEY_HEADS: &str = "ssm.group_count";
pub(crate) const VALUE_HEADS: &str = "ssm.time_step_rank";
pub(crate) const VOCABULARY: &str = "vocab_size";

pub(super) const SIZES: &[Setting] = &[
    (LAYERS, Count(&["num_hidden_layers"], Required)),
    (CONTEXT, Count(&["max_position_embeddings", "max_sequence_length"], Required)),
    (WIDTH, Count(&["hidden_size"], Required)),
    (HEADS, Count(&["num_attention_heads"], Required)),
    (KV_HEADS, Count(&["num_key_value_heads"], Times(1, HEADS))),
    (HEAD_SIZE, Count(&["head_dim"], Quotient(WIDTH, HEADS))),
    ("attention.value_length", Count(&[], Times(1, HEAD_SIZE))),
    (VOCABULARY, Count(&["vocab_size"], Required)),
];

pub(super) const DENSE: &[Setting] = &[("feed_forward_length", Count(&["intermediate_size"], Required))];

pub(super) const RMS_NORM: &[Setting] = &[("attention.layer_norm_rms_epsilon", Float("rms_norm_eps", Some(1e-6)))];

pub(super) const ROUTING: &[Setting] = &[
    ("expert_count", Count(&["num_local_experts", "num_experts"], Required)),
    ("expert_used_count", Count(&["num_experts_per_tok", "experts_per_token"], Required)),
];

pub(super) const GPT_OSS_EXPERTS: &[Setting] =
    &[("expert_feed_forward_length", Count(&["intermediate_size"], Required))];

pub(super) const QWEN_EXPERTS: &[Setting] = &[
    ("feed_forward_length", Count(&["intermediate_size"], Omitted)),
    ("expert_feed_forward_length", Count(&["moe_intermediate_size"], Required)),
];

pub(super) const SHARED_WIDTH: &[Setting] = &[(
    "expert_shared_feed_forward_length",
    Count(&["shared_expert_intermediate_size", "shared_intermediate_size"], Omitted),
)];

pub(super) const RECURRENCE: &[Setting] = &[
    ("ssm.conv_kernel", Count(&["linear_conv_kernel_dim"], Required)),
    ("ssm.state_size", Count(&["linear_key_head_dim"], Required)),
    (KEY_HEADS, Count(&["linear_num_key_heads"], Required)),
    (VALUE_HEADS, Count(&["linear_num_value_heads"], Required)),
    ("ssm.inner_size", Product("linear_value_head_dim", VALUE_HEADS)),
];

pub(super) const LOGIT_CAP: &[Setting] = &[("final_logit_softcapping", Float("final_logit_softcapping", None))];

pub(super) const GRANITE_SCALES: &[Setting] = &[
    ("attention.scale", Float("attention_multiplier", Some(1.0))),
    ("embedding_scale", Float("embedding_multiplier", Some(1.0))),
    ("residual_scale", Float("residual_multiplier", Some(1.0))),
    ("logit_scale", Float("logits_scaling", Some(1.0))),
];

/// transformers takes the usual names too, and they win.
pub(super) const GPT2_SETTINGS: &[Setting] = &[
    (LAYERS, Count(&["num_hidden_layers", "n_layer"], Required)),
    (CONTEXT, Count(&["max_position_embeddings", "n_positions", "n_ctx"], Required)),
    (WIDTH, Count(&["hidden_size", "n_embd"], Required)),
    ("feed_forward_length", Count(&["n_inner"], Times(4, WIDTH))),
    (HEADS, Count(&["num_attention_heads", "n_head"], Required)),
    ("attention.layer_norm_epsilon", Float("layer_norm_epsilon", Some(1e-5))),
];

pub(super) const GPT_NEOX_SETTINGS: &[Setting] = &[
    ("attention.layer_norm_epsilon", Float("layer_norm_eps", Some(1e-5))),
    ("use_parallel_residual", Flag("use_parallel_residual", true)),
];

pub(super) const SILU: Fixed = ("hidden_act", &[r#""silu""#, r#""swish""#]);
pub(super) const TANH_GELU: &[&str] = &[r#""gelu_new""#, r#""gelu_pytorch_tanh""#, r#""gelu_fast""#];
pub(super) const NO_DENSE_LAYERS: Fixed = ("mlp_only_layers", &["[]"]);
