//! The rows of the architecture table.

use super::Dim::{self, *};
use super::Need::{self, *};
use super::{Activation, Family, Norm, Part, Position};

/// Every supported family.
pub static FAMILIES: &[Family] = &[
    Family {
        name: "llama",
        norm: Norm::Rms,
        position: Position::RopeAdjacent,
        activation: Activation::Silu,
        parts: &[EMBEDDING, &norms(Absent), &separate_qkv(Optional), GATE, &projections(Optional)],
    },
    Family {
        name: "gpt2",
        norm: Norm::Layer,
        position: Position::Learned,
        activation: Activation::Gelu,
        parts: &[EMBEDDING, POSITIONS, &norms(Required), &fused_qkv(Required), &projections(Required)],
    },
];

const fn global(name: &'static str, shape: &'static [Dim], weight: Need, bias: Need) -> Part {
    Part { name, per_layer: false, shape, weight, bias }
}

const fn layer(name: &'static str, shape: &'static [Dim], bias: Need) -> Part {
    Part { name, per_layer: true, shape, weight: Required, bias }
}

/// Without `output`, the embedding serves as the output head too.
const EMBEDDING: &[Part] = &[
    global("token_embd", &[Width, Vocabulary], Required, Absent),
    global("output", &[Width, Vocabulary], Optional, Absent),
];

const POSITIONS: &[Part] = &[global("position_embd", &[Width, Context], Required, Absent)];

const GATE: &[Part] = &[layer("ffn_gate", &[Width, FeedForward], Optional)];

const fn norms(bias: Need) -> [Part; 3] {
    [
        global("output_norm", &[Width], Required, bias),
        layer("attn_norm", &[Width], bias),
        layer("ffn_norm", &[Width], bias),
    ]
}

const fn separate_qkv(bias: Need) -> [Part; 3] {
    [
        layer("attn_q", &[Width, Queries], bias),
        layer("attn_k", &[Width, KeysOrValues], bias),
        layer("attn_v", &[Width, KeysOrValues], bias),
    ]
}

const fn fused_qkv(bias: Need) -> [Part; 1] {
    [layer("attn_qkv", &[Width, Fused], bias)]
}

const fn projections(bias: Need) -> [Part; 3] {
    [
        layer("attn_output", &[Queries, Width], bias),
        layer("ffn_up", &[Width, FeedForward], bias),
        layer("ffn_down", &[FeedForward, Width], bias),
    ]
}
