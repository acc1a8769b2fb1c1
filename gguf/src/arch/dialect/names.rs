//! Modules under their two names, in groups that families share.

use Rearrangement::*;

use crate::arch::keys::{HEADS, KV_HEADS};

/// A module's name in the checkpoint, its name in GGUF, and how its values move. A `*` stands for
/// an expert's number. A module with two rows is split in two.
pub(crate) type Name = (&'static str, &'static str, &'static [Rearrangement]);

/// One change on the way to GGUF. What moves a matrix's rows moves its bias too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rearrangement {
    /// A float weight is stored as `[in, out]`.
    Transpose,
    /// The same, unless its rows have the length under this key already.
    TransposeTo(&'static str),
    /// This axis, which must have length one, goes.
    Squeeze(usize),
    /// x becomes −exp(x).
    NegatedExp,
    /// x becomes x + 1.
    PlusOne,
    /// A vector is cut into as many rows as this key says.
    IntoRows(&'static str),
    /// Only the last rows stay, as many as this key says.
    LastRows(&'static str),
    /// Each head has rows for its unrotated key, then for its value. These become the keys' stack, transposed.
    LatentKeys,
    /// The same, for the values' stack.
    LatentValues,
    /// Each key head has rows for its query, key, values and gates. These become all queries, all keys, all values.
    UngroupChannels,
    /// The same, for all gates.
    UngroupGates,
    /// In each head, row j becomes row 2j, and row j + size / 2 becomes row 2j + 1. Holds the head count's key.
    RopePairs(&'static str),
    /// The first (0) or second (1) half of the rows.
    Half(u64),
    /// The even (0) or odd (1) rows.
    Alternate(u64),
    /// A query, key and value for each head become all queries, all keys, all values.
    GroupProjections,
    /// With r value heads for each of n key heads, value head k·r + j becomes j·n + k.
    TileValueRows,
    /// The same, after rows for the queries and keys.
    TileChannels,
    /// The same, in columns.
    TileValueColumns,
}

/// Whether a name in GGUF is a tensor's whole name, and takes no `.weight`.
pub(crate) fn is_whole(name: &str) -> bool {
    ["ssm_a", "ssm_d"].contains(&name) || name.ends_with(".bias") || name.ends_with(".scale")
}

pub(crate) const ENDS: &[Name] =
    &[("embed_tokens", "token_embd", &[]), ("norm", "output_norm", &[]), ("lm_head", "output", &[])];

pub(crate) const NORMS: &[Name] =
    &[("input_layernorm", "attn_norm", &[]), ("post_attention_layernorm", "ffn_norm", &[])];

/// The same two norms, in families where GGUF kept the second one's name.
pub(crate) const POST_ATTENTION_NORMS: &[Name] =
    &[("input_layernorm", "attn_norm", &[]), ("post_attention_layernorm", "post_attention_norm", &[])];

pub(crate) const FEED_FORWARD_NORMS: &[Name] =
    &[("pre_feedforward_layernorm", "ffn_norm", &[]), ("post_feedforward_layernorm", "post_ffw_norm", &[])];

pub(crate) const QK_NORMS: &[Name] =
    &[("self_attn.q_norm", "attn_q_norm", &[]), ("self_attn.k_norm", "attn_k_norm", &[])];

pub(crate) const ATTENTION: &[Name] = &[
    ("self_attn.q_proj", "attn_q", &[]),
    ("self_attn.k_proj", "attn_k", &[]),
    ("self_attn.v_proj", "attn_v", &[]),
    ("self_attn.o_proj", "attn_output", &[]),
];

/// For families that GGUF rotates in adjacent pairs.
pub(crate) const PAIRED_ATTENTION: &[Name] = &[
    ("self_attn.q_proj", "attn_q", &[RopePairs(HEADS)]),
    ("self_attn.k_proj", "attn_k", &[RopePairs(KV_HEADS)]),
    ("self_attn.v_proj", "attn_v", &[]),
    ("self_attn.o_proj", "attn_output", &[]),
];

pub(crate) const GATED_DELTA: &[Name] = &[
    ("linear_attn.in_proj_qkv", "attn_qkv", &[TileChannels]),
    ("linear_attn.in_proj_z", "attn_gate", &[TileValueRows]),
    ("linear_attn.in_proj_a", "ssm_alpha", &[TileValueRows]),
    ("linear_attn.in_proj_b", "ssm_beta", &[TileValueRows]),
    ("linear_attn.conv1d", "ssm_conv1d", &[Squeeze(1), TileChannels]),
    ("linear_attn.dt", "ssm_dt", &[TileValueRows]),
    ("linear_attn.A_log", "ssm_a", &[TileValueRows, NegatedExp]),
    ("linear_attn.norm", "ssm_norm", &[]),
    ("linear_attn.out_proj", "ssm_out", &[TileValueColumns]),
];

pub(crate) const FEED_FORWARD: &[Name] =
    &[("mlp.gate_proj", "ffn_gate", &[]), ("mlp.up_proj", "ffn_up", &[]), ("mlp.down_proj", "ffn_down", &[])];

/// The router, and experts one by one.
pub(crate) const SINGLE_EXPERTS: &[Name] = EXPERTS.split_at(4).0;

/// The same, then experts stacked as transformers 5 or MLX holds them.
pub(crate) const EXPERTS: &[Name] = &[
    ("mlp.gate", "ffn_gate_inp", &[]),
    ("mlp.experts.*.gate_proj", "ffn_gate_exps", &[]),
    ("mlp.experts.*.up_proj", "ffn_up_exps", &[]),
    ("mlp.experts.*.down_proj", "ffn_down_exps", &[]),
    ("mlp.experts.gate_up_proj", "ffn_gate_exps", &[Half(0)]),
    ("mlp.experts.gate_up_proj", "ffn_up_exps", &[Half(1)]),
    ("mlp.experts.down_proj", "ffn_down_exps", &[]),
    ("mlp.switch_mlp.gate_proj", "ffn_gate_exps", &[]),
    ("mlp.switch_mlp.up_proj", "ffn_up_exps", &[]),
    ("mlp.switch_mlp.down_proj", "ffn_down_exps", &[]),
];

pub(crate) const SHARED_EXPERT: &[Name] = &[
    ("mlp.shared_expert.gate_proj", "ffn_gate_shexp", &[]),
    ("mlp.shared_expert.up_proj", "ffn_up_shexp", &[]),
    ("mlp.shared_expert.down_proj", "ffn_down_shexp", &[]),
    ("mlp.shared_expert_gate", "ffn_gate_inp_shexp", &[Squeeze(0)]),
];

/// DeepSeek's additions to experts, which others adopted.
pub(crate) const DEEPSEEK_EXTRAS: &[Name] = &[
    ("mlp.gate.e_score_correction_bias", "exp_probs_b.bias", &[]),
    ("mlp.shared_experts.gate_proj", "ffn_gate_shexp", &[]),
    ("mlp.shared_experts.up_proj", "ffn_up_shexp", &[]),
    ("mlp.shared_experts.down_proj", "ffn_down_shexp", &[]),
];

/// What a draft block has beside a layer's modules.
pub(crate) const DRAFT: &[Name] = &[
    ("eh_proj", "nextn.eh_proj", &[]),
    ("enorm", "nextn.enorm", &[]),
    ("hnorm", "nextn.hnorm", &[]),
    ("embed_tokens", "nextn.embed_tokens", &[]),
    ("shared_head.head", "nextn.shared_head_head", &[]),
    ("shared_head.norm", "nextn.shared_head_norm", &[]),
];

/// The norms of the two blocks' results, in families that have none before them.
pub(crate) const NORMS_AFTER: &[Name] =
    &[("post_attention_layernorm", "post_attention_norm", &[]), ("post_feedforward_layernorm", "post_ffw_norm", &[])];

/// Mixtral's and Granite's experts, in their original layouts and as transformers 5 or MLX holds them.
pub(crate) const SPARSE_BLOCK: &[Name] = &[
    ("block_sparse_moe.gate", "ffn_gate_inp", &[]),
    ("block_sparse_moe.router", "ffn_gate_inp", &[]),
    ("block_sparse_moe.router.layer", "ffn_gate_inp", &[]),
    ("block_sparse_moe.experts.*.w1", "ffn_gate_exps", &[]),
    ("block_sparse_moe.experts.*.w3", "ffn_up_exps", &[]),
    ("block_sparse_moe.experts.*.w2", "ffn_down_exps", &[]),
    ("block_sparse_moe.input_linear", "ffn_gate_exps", &[Half(0)]),
    ("block_sparse_moe.input_linear", "ffn_up_exps", &[Half(1)]),
    ("block_sparse_moe.output_linear", "ffn_down_exps", &[]),
    ("block_sparse_moe.experts.gate_up_proj", "ffn_gate_exps", &[Half(0)]),
    ("block_sparse_moe.experts.gate_up_proj", "ffn_up_exps", &[Half(1)]),
    ("block_sparse_moe.experts.down_proj", "ffn_down_exps", &[]),
    ("block_sparse_moe.switch_mlp.gate_proj", "ffn_gate_exps", &[]),
    ("block_sparse_moe.switch_mlp.up_proj", "ffn_up_exps", &[]),
    ("block_sparse_moe.switch_mlp.down_proj", "ffn_down_exps", &[]),
];

pub(crate) const GRANITE_SHARED_EXPERT: &[Name] = &[
    ("shared_mlp.input_linear", "ffn_gate_shexp", &[Half(0)]),
    ("shared_mlp.input_linear", "ffn_up_shexp", &[Half(1)]),
    ("shared_mlp.output_linear", "ffn_down_shexp", &[]),
];

pub(crate) const PHI3_LAYER: &[Name] = &[
    ("self_attn.qkv_proj", "attn_qkv", &[]),
    ("self_attn.o_proj", "attn_output", &[]),
    ("mlp.gate_up_proj", "ffn_up", &[]),
    ("mlp.down_proj", "ffn_down", &[]),
];

pub(crate) const GPT_OSS_LAYER: &[Name] = &[
    ("self_attn.sinks", "attn_sinks", &[]),
    ("mlp.router", "ffn_gate_inp", &[]),
    ("mlp.experts.gate_up_proj", "ffn_gate_exps", &[Transpose, Alternate(0)]),
    ("mlp.experts.gate_up_proj", "ffn_up_exps", &[Transpose, Alternate(1)]),
    ("mlp.experts.down_proj", "ffn_down_exps", &[Transpose]),
];

pub(crate) const GPT2_ENDS: &[Name] = &[
    ("wte", "token_embd", &[]),
    ("wpe", "position_embd", &[]),
    ("ln_f", "output_norm", &[]),
    ("lm_head", "output", &[]),
];

pub(crate) const GPT2_LAYER: &[Name] = &[
    ("ln_1", "attn_norm", &[]),
    ("attn.c_attn", "attn_qkv", &[Transpose]),
    ("attn.c_proj", "attn_output", &[Transpose]),
    ("ln_2", "ffn_norm", &[]),
    ("mlp.c_fc", "ffn_up", &[Transpose]),
    ("mlp.c_proj", "ffn_down", &[Transpose]),
];

pub(crate) const GPT_NEOX_ENDS: &[Name] = &[
    ("embed_in", "token_embd", &[]),
    ("final_layer_norm", "output_norm", &[]),
    ("embed_out", "output", &[]),
    ("lm_head", "output", &[]),
];

pub(crate) const GPT_NEOX_LAYER: &[Name] = &[
    ("attention.query_key_value", "attn_qkv", &[GroupProjections]),
    ("attention.dense", "attn_output", &[]),
    ("mlp.dense_h_to_4h", "ffn_up", &[]),
    ("mlp.dense_4h_to_h", "ffn_down", &[]),
];
