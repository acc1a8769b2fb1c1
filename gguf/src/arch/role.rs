//! What a tensor does. llama.cpp gives a role the same name in every architecture, so this holds for all of them.

use super::description::Norms;
use crate::tensor::{TensorInfo, split_layer};

/// The kinds of matrix that presets tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the usual terms need none")]
pub enum Role {
    Output,
    Embedding,
    Query,
    Key,
    /// Values, alone or fused with keys or queries.
    Value,
    AttentionOutput,
    /// Any other matrix that reads the mixer's input: a gate, or an input of a recurrent layer or of latent attention.
    MixerInput,
    Gate,
    Up,
    Down,
    Other,
}

/// The name of the token embedding.
pub const EMBEDDING: &str = "token_embd.weight";
/// The name of the output head, which a model with a tied embedding lacks.
pub const OUTPUT: &str = "output.weight";

/// How the name of a layer's table of experts ends. It holds integers.
pub const EXPERT_TABLE: &str = "ffn_gate_tid2eid.weight";

/// Parts of the names of matrices that llama.cpp reads as floats, or that are too small or too
/// sensitive to round.
const KEPT: &[&str] = &[
    "_norm.weight",
    "ffn_gate_inp.weight",
    EXPERT_TABLE,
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

const MIXER_INPUTS: &[&str] = &[
    "attn_gate.weight",
    "ssm_alpha.weight",
    "ssm_beta.weight",
    "ssm_ba.weight",
    "ssm_in.weight",
    "shortconv.in_proj.weight",
    "attn_q_a.weight",
    "attn_kv_a_mqa.weight",
];

/// The kinds of feed-forward matrix that can be kept off a GPU by themselves. Routers and shared experts are neither.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FeedForwardPart {
    /// Of a dense block.
    Dense,
    /// Of the routed experts.
    Routed,
}

impl FeedForwardPart {
    /// The kind of the matrix that `tensor` is, or is the bias or the scale of.
    pub fn of(tensor: &TensorInfo) -> Option<Self> {
        let module = tensor.name().split('.').nth(2)?;
        match module.strip_suffix("_exps").or_else(|| module.strip_suffix("_chexps")) {
            Some("ffn_up" | "ffn_down" | "ffn_gate" | "ffn_gate_up") => Some(Self::Routed),
            None if matches!(module, "ffn_up" | "ffn_down" | "ffn_gate") => Some(Self::Dense),
            _ => None,
        }
    }
}

/// Whether llama.cpp applies a tensor of this name and this many dimensions value by value, and so takes only F32.
pub(crate) fn is_elementwise(name: &str, dimensions: usize) -> bool {
    // The shared expert's gate is a matrix of one row, and so is a classifier with one label.
    let is_matrix = (name.contains("ffn_gate_inp") && name.ends_with(".weight")) || name == "cls.output.weight";
    let is_vector = dimensions <= 1 && !is_matrix;
    let ends = [".bias", "_norm.weight", ".ssm_a", ".ssm_d", "ssm_conv1d.weight", "shortconv.conv.weight"];
    is_vector || ends.iter().any(|end| name.ends_with(end))
}

impl Role {
    /// Among a layer's `norms`, the one whose output a matrix of this role multiplies.
    pub fn input_norm(self, norms: &Norms) -> Option<&'static str> {
        match self {
            Self::Query | Self::Key | Self::Value | Self::MixerInput => norms.before_mixer,
            Self::Gate | Self::Up => norms.before_feed_forward,
            Self::Output | Self::Embedding | Self::AttentionOutput | Self::Down | Self::Other => None,
        }
    }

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
            _ if split_layer(name).is_some_and(|(_, part)| MIXER_INPUTS.contains(&part)) => Self::MixerInput,
            _ => ROLES.iter().find(|(part, _)| name.contains(part)).map_or(Self::Other, |&(_, role)| role),
        })
    }
}
