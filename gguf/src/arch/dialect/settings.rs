//! Settings under their two names, in groups that families share.

use Fallback::*;
use Source::*;

use crate::arch::description::Gating;
use crate::arch::keys::*;

/// A GGUF key without the family's prefix, and where its value comes from.
pub(crate) type Setting = (&'static str, Source);

/// A config key that changes the maths, with the values (as JSON) that GGUF can express.
pub(crate) type Fixed = (&'static str, &'static [&'static str]);

pub(crate) enum Source {
    /// The first of these config keys that is present, else the fallback.
    Count(&'static [&'static str], Fallback),
    /// A count that may be zero, and is zero if the key is absent.
    Natural(&'static str),
    /// What the class settles.
    Number(u32),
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

pub(crate) const SIZES: &[Setting] = &[
    (LAYERS, Count(&["num_hidden_layers"], Required)),
    (CONTEXT, Count(&["max_position_embeddings", "max_sequence_length"], Required)),
    (WIDTH, Count(&["hidden_size"], Required)),
    (HEADS, Count(&["num_attention_heads"], Required)),
    (KV_HEADS, Count(&["num_key_value_heads"], Times(1, HEADS))),
    (HEAD_SIZE, Count(&["head_dim"], Quotient(WIDTH, HEADS))),
    (VALUE_SIZE, Count(&[], Times(1, HEAD_SIZE))),
    (VOCABULARY, Count(&["vocab_size"], Required)),
];

pub(crate) const DENSE: &[Setting] = &[(FEED_FORWARD, Count(&["intermediate_size"], Required))];

pub(crate) const RMS_NORM: &[Setting] = &[("attention.layer_norm_rms_epsilon", Float("rms_norm_eps", Some(1e-6)))];

pub(crate) const ROUTING: &[Setting] = &[
    (EXPERTS, Count(&["num_local_experts", "num_experts", "n_routed_experts"], Required)),
    ("expert_used_count", Count(&["num_experts_per_tok", "experts_per_token", "top_k_experts"], Required)),
];

pub(crate) const EXPERT_WIDTH_AS_DENSE: &[Setting] =
    &[("expert_feed_forward_length", Count(&["intermediate_size"], Required))];

pub(crate) const QWEN_EXPERTS: &[Setting] = &[
    (FEED_FORWARD, Count(&["intermediate_size"], Omitted)),
    ("expert_feed_forward_length", Count(&["moe_intermediate_size"], Required)),
];

/// What DeepSeek's experts have beside `ROUTING`.
pub(crate) const DEEPSEEK_EXPERTS: &[Setting] = &[
    (EXPERT_WIDTH, Count(&["moe_intermediate_size"], Required)),
    ("expert_shared_count", Count(&["n_shared_experts"], Required)),
    ("expert_weights_scale", Float("routed_scaling_factor", Some(1.0))),
    (RENORMALISES, Flag("norm_topk_prob", true)),
];

pub(crate) const SIGMOID_GATING: &[Setting] = &[(GATING, Number(Gating::Sigmoid.number()))];

pub(crate) const LAYER_NORM: &[Setting] = &[("attention.layer_norm_epsilon", Float("layer_norm_eps", Some(1e-5)))];

pub(crate) const SHARED_WIDTH: &[Setting] = &[(
    "expert_shared_feed_forward_length",
    Count(&["shared_expert_intermediate_size", "shared_intermediate_size"], Omitted),
)];

pub(crate) const RECURRENCE: &[Setting] = &[
    ("ssm.conv_kernel", Count(&["linear_conv_kernel_dim"], Required)),
    ("ssm.state_size", Count(&["linear_key_head_dim"], Required)),
    (KEY_HEADS, Count(&["linear_num_key_heads"], Required)),
    (VALUE_HEADS, Count(&["linear_num_value_heads"], Required)),
    ("ssm.inner_size", Product("linear_value_head_dim", VALUE_HEADS)),
];

pub(crate) const LOGIT_CAP: &[Setting] = &[("final_logit_softcapping", Float("final_logit_softcapping", None))];

pub(crate) const GRANITE_SCALES: &[Setting] = &[
    ("attention.scale", Float("attention_multiplier", Some(1.0))),
    ("embedding_scale", Float("embedding_multiplier", Some(1.0))),
    ("residual_scale", Float("residual_multiplier", Some(1.0))),
    ("logit_scale", Float("logits_scaling", Some(1.0))),
];

/// transformers takes the usual names too, and they win.
pub(crate) const GPT2_SETTINGS: &[Setting] = &[
    (LAYERS, Count(&["num_hidden_layers", "n_layer"], Required)),
    (CONTEXT, Count(&["max_position_embeddings", "n_positions", "n_ctx"], Required)),
    (WIDTH, Count(&["hidden_size", "n_embd"], Required)),
    (FEED_FORWARD, Count(&["n_inner"], Times(4, WIDTH))),
    (HEADS, Count(&["num_attention_heads", "n_head"], Required)),
    ("attention.layer_norm_epsilon", Float("layer_norm_epsilon", Some(1e-5))),
];

pub(crate) const PARALLEL_RESIDUAL: &[Setting] = &[("use_parallel_residual", Flag("use_parallel_residual", true))];

pub(crate) const SILU: Fixed = ("hidden_act", &[r#""silu""#, r#""swish""#]);
pub(crate) const TANH_GELU: &[&str] = &[r#""gelu_new""#, r#""gelu_pytorch_tanh""#, r#""gelu_fast""#];
pub(crate) const ANY_GELU: Fixed = ("hidden_act", &[r#""gelu""#, TANH_GELU[0], TANH_GELU[1], TANH_GELU[2]]);
pub(crate) const NO_ATTENTION_BIAS: Fixed = ("attention_bias", &["false"]);
pub(crate) const NO_FEED_FORWARD_BIAS: Fixed = ("mlp_bias", &["false"]);
pub(crate) const SIGMOID_SCORES: Fixed = ("scoring_func", &[r#""sigmoid""#]);
pub(crate) const NO_DENSE_LAYERS: Fixed = ("mlp_only_layers", &["[]"]);
