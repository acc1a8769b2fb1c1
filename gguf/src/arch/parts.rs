//! The groups of tensors from which families are made.

use self::Dim::*;
use self::Need::*;

/// A dimension, in terms of the hyperparameters.
#[derive(Clone, Copy, Debug)]
pub(super) enum Dim {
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
pub(super) enum Need {
    Required,
    Optional,
    Absent,
}

/// Which layers have a part.
#[derive(Clone, Copy, Debug)]
pub(super) enum When {
    Always,
    Dense,
    Experts,
    SharedExpert,
    Attention,
    Recurrent,
}

/// A weight and its bias, whose shape is the weight's without the row.
#[derive(Clone, Copy, Debug)]
pub(super) struct Part {
    /// Without the `blk.N.` prefix.
    pub name: &'static str,
    /// What follows the name of the weight.
    pub suffix: &'static str,
    pub per_layer: bool,
    pub shape: &'static [Dim],
    pub weight: Need,
    pub bias: Need,
    pub when: When,
    /// A part that, if it is present, holds this one's rows.
    pub unless: Option<&'static str>,
}

const fn layer(name: &'static str, shape: &'static [Dim], bias: Need) -> Part {
    Part { name, suffix: ".weight", per_layer: true, shape, weight: Required, bias, when: When::Always, unless: None }
}

const fn global(name: &'static str, shape: &'static [Dim], weight: Need, bias: Need) -> Part {
    Part { per_layer: false, weight, ..layer(name, shape, bias) }
}

const fn unless(fused: &'static str, part: Part) -> Part {
    Part { unless: Some(fused), ..part }
}

pub(super) const fn only<const N: usize>(when: When, mut parts: [Part; N]) -> [Part; N] {
    let mut index = 0;
    while index < N {
        parts[index].when = when;
        index += 1;
    }
    parts
}

/// Without `output`, the embedding serves as the output head too.
pub(super) const fn ends(output: Need, norm_bias: Need) -> [Part; 3] {
    [
        global("token_embd", &[Width, Vocabulary], Required, Absent),
        global("output", &[Width, Vocabulary], output, Absent),
        global("output_norm", &[Width], Required, norm_bias),
    ]
}

pub(super) const POSITIONS: [Part; 1] = [global("position_embd", &[Width, Context], Required, Absent)];

/// Divisors of the rotary frequencies.
pub(super) const ROPE_FACTORS: [Part; 3] = [
    global("rope_freqs", &[RopePairs], Optional, Absent),
    global("rope_factors_long", &[RopePairs], Optional, Absent),
    global("rope_factors_short", &[RopePairs], Optional, Absent),
];

pub(super) const fn norms([first, second]: [&'static str; 2], bias: Need) -> [Part; 2] {
    [layer(first, &[Width], bias), layer(second, &[Width], bias)]
}

pub(super) const HEAD_NORMS: [Part; 2] =
    [layer("attn_q_norm", &[HeadSize], Absent), layer("attn_k_norm", &[HeadSize], Absent)];

pub(super) const SINKS: [Part; 1] = [layer("attn_sinks", &[Heads], Absent)];

pub(super) const fn fused_attention(bias: Need) -> [Part; 2] {
    [layer("attn_qkv", &[Width, Fused], bias), layer("attn_output", &[Attended, Width], bias)]
}

/// Queries, keys and values apart or fused.
pub(super) const fn attention(bias: Need) -> [Part; 5] {
    let [fused, output] = fused_attention(bias);
    [
        unless("attn_qkv", layer("attn_q", &[Width, Queries], bias)),
        unless("attn_qkv", layer("attn_k", &[Width, KeysOrValues], bias)),
        unless("attn_qkv", layer("attn_v", &[Width, KeysOrValues], bias)),
        Part { weight: Optional, ..fused },
        output,
    ]
}

pub(super) const GATED_DELTA: [Part; 9] = [
    layer("attn_qkv", &[Width, Channels], Absent),
    layer("attn_gate", &[Width, StateValues], Absent),
    layer("ssm_alpha", &[Width, StateHeads], Absent),
    layer("ssm_beta", &[Width, StateHeads], Absent),
    layer("ssm_conv1d", &[Kernel, Channels], Absent),
    Part { suffix: ".bias", ..layer("ssm_dt", &[StateHeads], Absent) },
    Part { suffix: "", ..layer("ssm_a", &[StateHeads], Absent) },
    layer("ssm_norm", &[StateSize], Absent),
    layer("ssm_out", &[StateValues, Width], Absent),
];

pub(super) const fn plain_feed_forward(bias: Need) -> [Part; 2] {
    [layer("ffn_up", &[Width, FeedForward], bias), layer("ffn_down", &[FeedForward, Width], bias)]
}

pub(super) const fn gated_feed_forward(bias: Need) -> [Part; 3] {
    let [up, down] = plain_feed_forward(bias);
    [layer("ffn_gate", &[Width, FeedForward], bias), up, down]
}

/// `ffn_up` holds the gate's rows, then its own.
pub(super) const FUSED_FEED_FORWARD: [Part; 2] =
    [layer("ffn_up", &[Width, Twice(&FeedForward)], Absent), layer("ffn_down", &[FeedForward, Width], Absent)];

pub(super) const fn experts(bias: Need) -> [Part; 5] {
    [
        layer("ffn_gate_inp", &[Width, ExpertCount], bias),
        unless("ffn_gate_up_exps", layer("ffn_gate_exps", &[Width, ExpertWidth, ExpertCount], bias)),
        unless("ffn_gate_up_exps", layer("ffn_up_exps", &[Width, ExpertWidth, ExpertCount], bias)),
        Part { weight: Optional, ..layer("ffn_gate_up_exps", &[Width, Twice(&ExpertWidth), ExpertCount], Absent) },
        layer("ffn_down_exps", &[ExpertWidth, Width, ExpertCount], bias),
    ]
}

pub(super) const SHARED_EXPERT: [Part; 3] = [
    layer("ffn_gate_shexp", &[Width, SharedWidth], Absent),
    layer("ffn_up_shexp", &[Width, SharedWidth], Absent),
    layer("ffn_down_shexp", &[SharedWidth, Width], Absent),
];

pub(super) const SHARED_EXPERT_GATE: [Part; 1] = [layer("ffn_gate_inp_shexp", &[Width], Absent)];
