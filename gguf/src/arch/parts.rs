//! The groups of tensors from which families are made.

use self::Dim::*;
use self::Need::*;

/// A dimension, in terms of the description.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Dim {
    Width,
    FeedForward,
    Vocabulary,
    Context,
    Heads,
    HeadSize,
    /// The rotated pairs of a head.
    RopePairs,
    /// All query heads, with their gates if they have any.
    Queries,
    /// All key heads, or all value heads.
    KeysOrValues,
    /// Queries, keys and values in one matrix.
    Fused,
    /// The outputs of all heads.
    Attended,
    ExpertCount,
    ExpertWidth,
    SharedWidth,
    /// Of a recurrent layer: the convolution's length and channels, then the value heads, the size
    /// of one, and all their values.
    Kernel,
    Channels,
    StateHeads,
    StateSize,
    StateValues,
    Twice(&'static Dim),
}

/// Whether a tensor must be present.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Required,
    Optional,
    Absent,
}

/// Where a part occurs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum When {
    /// Outside the layers.
    Once,
    /// In each layer whose description has this.
    Attention,
    Delta,
    Dense,
    Experts,
    SharedExpert,
}

/// A weight and its bias, whose shape is the weight's without the row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Part {
    /// Without the `blk.N.` prefix.
    pub name: &'static str,
    /// What follows the name of the weight.
    pub suffix: &'static str,
    pub shape: &'static [Dim],
    pub weight: Need,
    pub bias: Need,
    pub when: When,
    /// A part that, if it is present, holds this one's rows.
    pub unless: Option<&'static str>,
}

const fn part(name: &'static str, shape: &'static [Dim], bias: Need) -> Part {
    Part { name, suffix: ".weight", shape, weight: Required, bias, when: When::Once, unless: None }
}

const fn optional(part: Part) -> Part {
    Part { weight: Optional, ..part }
}

const fn unless(fused: &'static str, part: Part) -> Part {
    Part { unless: Some(fused), ..part }
}

const fn each<const N: usize>(when: When, mut parts: [Part; N]) -> [Part; N] {
    let mut index = 0;
    while index < N {
        parts[index].when = when;
        index += 1;
    }
    parts
}

/// A norm of the hidden state.
pub(super) const fn norm(name: &'static str, bias: Need) -> Part {
    part(name, &[Width], bias)
}

/// Without `output`, the embedding serves as the output head too.
pub(super) const fn embedding_and_head(output: Need) -> [Part; 2] {
    [
        part("token_embd", &[Width, Vocabulary], Absent),
        Part { weight: output, ..part("output", &[Width, Vocabulary], Absent) },
    ]
}

pub(super) const POSITIONS: [Part; 1] = [part("position_embd", &[Width, Context], Absent)];

/// Divisors of the rotary frequencies.
pub(super) const ROPE_FACTORS: [Part; 3] = [
    optional(part("rope_freqs", &[RopePairs], Absent)),
    optional(part("rope_factors_long", &[RopePairs], Absent)),
    optional(part("rope_factors_short", &[RopePairs], Absent)),
];

pub(super) const NORMS_OF_EACH_HEAD: [Part; 2] =
    [part("attn_q_norm", &[HeadSize], Absent), part("attn_k_norm", &[HeadSize], Absent)];

pub(super) const NORMS_OF_ALL_HEADS: [Part; 2] =
    [part("attn_q_norm", &[Queries], Absent), part("attn_k_norm", &[KeysOrValues], Absent)];

pub(super) const SINKS: [Part; 1] = each(When::Attention, [part("attn_sinks", &[Heads], Absent)]);

pub(super) const fn fused_attention(bias: Need) -> [Part; 2] {
    each(When::Attention, [part("attn_qkv", &[Width, Fused], bias), part("attn_output", &[Attended, Width], bias)])
}

/// Queries, keys and values apart or fused.
pub(super) const fn attention(bias: Need) -> [Part; 5] {
    let [fused, output] = fused_attention(bias);
    let parts = [
        unless("attn_qkv", part("attn_q", &[Width, Queries], bias)),
        unless("attn_qkv", part("attn_k", &[Width, KeysOrValues], bias)),
        unless("attn_qkv", part("attn_v", &[Width, KeysOrValues], bias)),
        optional(fused),
        output,
    ];
    each(When::Attention, parts)
}

pub(super) const GATED_DELTA: [Part; 9] = each(
    When::Delta,
    [
        part("attn_qkv", &[Width, Channels], Absent),
        part("attn_gate", &[Width, StateValues], Absent),
        part("ssm_alpha", &[Width, StateHeads], Absent),
        part("ssm_beta", &[Width, StateHeads], Absent),
        part("ssm_conv1d", &[Kernel, Channels], Absent),
        Part { suffix: ".bias", ..part("ssm_dt", &[StateHeads], Absent) },
        Part { suffix: "", ..part("ssm_a", &[StateHeads], Absent) },
        part("ssm_norm", &[StateSize], Absent),
        part("ssm_out", &[StateValues, Width], Absent),
    ],
);

pub(super) const fn plain_feed_forward(bias: Need) -> [Part; 2] {
    each(When::Dense, [part("ffn_up", &[Width, FeedForward], bias), part("ffn_down", &[FeedForward, Width], bias)])
}

pub(super) const fn gated_feed_forward(bias: Need) -> [Part; 3] {
    let [up, down] = plain_feed_forward(bias);
    each(When::Dense, [part("ffn_gate", &[Width, FeedForward], bias), up, down])
}

/// `ffn_up` holds the gate's rows, then its own.
pub(super) const FUSED_FEED_FORWARD: [Part; 2] = each(
    When::Dense,
    [part("ffn_up", &[Width, Twice(&FeedForward)], Absent), part("ffn_down", &[FeedForward, Width], Absent)],
);

pub(super) const fn experts(bias: Need) -> [Part; 5] {
    let parts = [
        part("ffn_gate_inp", &[Width, ExpertCount], bias),
        unless("ffn_gate_up_exps", part("ffn_gate_exps", &[Width, ExpertWidth, ExpertCount], bias)),
        unless("ffn_gate_up_exps", part("ffn_up_exps", &[Width, ExpertWidth, ExpertCount], bias)),
        optional(part("ffn_gate_up_exps", &[Width, Twice(&ExpertWidth), ExpertCount], Absent)),
        part("ffn_down_exps", &[ExpertWidth, Width, ExpertCount], bias),
    ];
    each(When::Experts, parts)
}

const SHARED_MATRICES: [Part; 3] = [
    part("ffn_gate_shexp", &[Width, SharedWidth], Absent),
    part("ffn_up_shexp", &[Width, SharedWidth], Absent),
    part("ffn_down_shexp", &[SharedWidth, Width], Absent),
];

/// A shared expert, if the settings give it a width.
pub(super) const SHARED_EXPERT: [Part; 3] = each(When::SharedExpert, SHARED_MATRICES);

/// A shared expert beside all experts, weighted by a gate of its own.
pub(super) const GATED_SHARED_EXPERT: [Part; 4] = {
    let [gate, up, down] = SHARED_MATRICES;
    each(When::Experts, [gate, up, down, part("ffn_gate_inp_shexp", &[Width], Absent)])
};
