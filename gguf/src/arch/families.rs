//! The rows of the architecture table.

use super::Dim::{self, *};
use super::Need::{self, *};
use super::{Activation, Family, Norm, Part, Position, When};

/// Every supported family.
pub static FAMILIES: &[Family] = &[
    Family {
        name: "llama",
        norm: Norm::Rms,
        position: Position::RopeAdjacent,
        activation: Activation::Silu,
        parts: &[
            EMBEDDING,
            ROPE_FACTORS,
            &norms(Absent),
            &only(When::Lacks("attn_qkv"), separate_qkv(Optional)),
            &only(When::Has("attn_qkv"), fused_qkv(Optional)),
            &attention_output(Optional),
            &only(When::Dense, gate(Optional)),
            &only(When::Dense, feed_forward(Optional)),
            &only(When::Experts, EXPERTS),
        ],
    },
    Family {
        name: "gpt2",
        norm: Norm::Layer,
        position: Position::Learned,
        activation: Activation::Gelu,
        parts: &[
            EMBEDDING,
            POSITIONS,
            &norms(Required),
            &fused_qkv(Required),
            &attention_output(Required),
            &feed_forward(Required),
        ],
    },
];

const fn global(name: &'static str, shape: &'static [Dim], weight: Need, bias: Need) -> Part {
    Part { name, per_layer: false, shape, weight, bias, when: When::Always }
}

const fn layer(name: &'static str, shape: &'static [Dim], bias: Need) -> Part {
    Part { name, per_layer: true, shape, weight: Required, bias, when: When::Always }
}

const fn only<const N: usize>(when: When, mut parts: [Part; N]) -> [Part; N] {
    let mut index = 0;
    while index < N {
        parts[index].when = when;
        index += 1;
    }
    parts
}

/// Without `output`, the embedding serves as the output head too.
const EMBEDDING: &[Part] = &[
    global("token_embd", &[Width, Vocabulary], Required, Absent),
    global("output", &[Width, Vocabulary], Optional, Absent),
];

const POSITIONS: &[Part] = &[global("position_embd", &[Width, Context], Required, Absent)];

/// Divisors of the rotary frequencies.
const ROPE_FACTORS: &[Part] = &[
    global("rope_freqs", &[RopePairs], Optional, Absent),
    global("rope_factors_long", &[RopePairs], Optional, Absent),
    global("rope_factors_short", &[RopePairs], Optional, Absent),
];

const EXPERTS: [Part; 4] = [
    layer("ffn_gate_inp", &[Width, Experts], Absent),
    layer("ffn_gate_exps", &[Width, FeedForward, Experts], Absent),
    layer("ffn_up_exps", &[Width, FeedForward, Experts], Absent),
    layer("ffn_down_exps", &[FeedForward, Width, Experts], Absent),
];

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

const fn attention_output(bias: Need) -> [Part; 1] {
    [layer("attn_output", &[Queries, Width], bias)]
}

const fn gate(bias: Need) -> [Part; 1] {
    [layer("ffn_gate", &[Width, FeedForward], bias)]
}

const fn feed_forward(bias: Need) -> [Part; 2] {
    [layer("ffn_up", &[Width, FeedForward], bias), layer("ffn_down", &[FeedForward, Width], bias)]
}
