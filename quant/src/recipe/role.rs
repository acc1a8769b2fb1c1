//! What a tensor does, as far as its name tells. The names are llama.cpp's.

use ggufkit_gguf::TensorInfo;

/// The kinds of matrix that presets tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Output,
    Embedding,
    Query,
    Key,
    /// Values, alone or fused with keys or queries.
    Value,
    AttentionOutput,
    Gate,
    Up,
    Down,
    Other,
}

pub(crate) const EMBEDDING: &str = "token_embd.weight";
pub(crate) const OUTPUT: &str = "output.weight";

/// Parts of the names of matrices that llama.cpp reads as floats, or that are too small or too
/// sensitive to round.
const KEPT: &[&str] = &[
    "_norm.weight",
    "ffn_gate_inp.weight",
    "ffn_gate_tid2eid.weight",
    "indexer.k_proj.weight",
    "indexer.q_proj.weight",
    "position_embd",
    "token_types.weight",
    "altup",
    "laurel",
    "per_layer_model_proj",
    "ssm_conv1d",
    "shortconv.conv.weight",
    "time_mix_first.weight",
    "time_mix_w0.weight",
    "time_mix_w1.weight",
    "time_mix_w2.weight",
    "time_mix_v0.weight",
    "time_mix_v1.weight",
    "time_mix_v2.weight",
    "time_mix_a0.weight",
    "time_mix_a1.weight",
    "time_mix_a2.weight",
    "time_mix_g1.weight",
    "time_mix_g2.weight",
    "time_mix_decay_w1.weight",
    "time_mix_decay_w2.weight",
    "time_mix_lerp_fused.weight",
    "attn_rel_b.weight",
    "sam.pos_embd",
    "sam.neck.",
    "sam.net_",
    ".rel_pos",
    ".patch_embd",
    ".patch_merger",
    "a.rvq.codebook",
    "mm.a.code_embd",
];

const ROLES: &[(&str, Role)] = &[
    ("attn_qkv.weight", Role::Value),
    ("attn_kv_b.weight", Role::Value),
    ("attn_v.weight", Role::Value),
    ("attn_k.weight", Role::Key),
    ("attn_q.weight", Role::Query),
    ("attn_output.weight", Role::AttentionOutput),
    ("ffn_up", Role::Up),
    ("ffn_gate", Role::Gate),
    ("ffn_down", Role::Down),
];

impl Role {
    /// Whether every importance matrix should cover it. The output head is collected only on request.
    pub fn is_collected(self) -> bool {
        !matches!(self, Self::Embedding | Self::Output)
    }

    /// The role of `tensor`, or `None` if it is never quantized.
    pub fn of(tensor: &TensorInfo) -> Option<Self> {
        let name = tensor.name();
        let is_matrix = tensor.trimmed_shape().len() >= 2 && name.ends_with("weight");
        let is_real = tensor.ty().is_float() || tensor.ty().is_quantized();
        if !is_matrix || !is_real || KEPT.iter().any(|part| name.contains(part)) {
            return None;
        }
        Some(match name {
            OUTPUT => Self::Output,
            EMBEDDING | "per_layer_token_embd.weight" => Self::Embedding,
            _ => ROLES.iter().find(|(part, _)| name.contains(part)).map_or(Self::Other, |&(_, role)| role),
        })
    }
}
