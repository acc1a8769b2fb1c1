//! The groups of tensors from which families are made.

mod attention;
mod encoder;
mod feed_forward;
mod recurrent;

use self::Dim::*;
use self::Need::*;
pub(super) use self::attention::*;
pub(super) use self::encoder::*;
pub(super) use self::feed_forward::*;
pub(super) use self::recurrent::*;

/// A dimension, in terms of the description.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Dim {
    Width,
    FeedForward,
    Vocabulary,
    Context,
    Layers,
    /// The further embedding of one layer.
    LayerInput,
    /// The streams of hyper-connections.
    Streams,
    Heads,
    KvHeads,
    HeadSize,
    /// The rotated pairs of a head.
    RopePairs,
    /// All query heads, with their gates if they have any.
    Queries,
    /// All key heads, or all value heads.
    KeysOrValues,
    /// The output of one head.
    HeadOutput,
    /// The classes of distance that have a bias.
    Buckets,
    QueryRank,
    /// Of latent attention: the cached vector without its rotated part, and a query head without that part.
    LatentRank,
    Unrotated,
    /// Of compressed attention: the tokens in a block, and the blocks that an entry pools.
    Ratio,
    PooledBlocks,
    /// The same: the groups in which outputs are projected, the input of one, and its result.
    OutputGroups,
    GroupInput,
    OutputRank,
    IndexHeads,
    IndexSize,
    ExpertCount,
    UsedExperts,
    ExpertWidth,
    ExpertInput,
    SharedWidth,
    /// Of a recurrent layer: the convolution's length and channels, then the heads that have a state, the size
    /// of one, and all their values.
    Kernel,
    Channels,
    StateHeads,
    StateSize,
    StateValues,
    /// The groups of a state space, and the values of one.
    StateGroups,
    GroupValues,
    Number(u64),
    Sum(&'static [Dim]),
    Times(&'static [Dim]),
    /// Whatever the tensor has.
    Any,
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
    /// Outside the layers, if each layer has a further embedding.
    OnceForLayerInputs,
    /// In every layer.
    Always,
    /// In each draft block.
    Draft,
    /// In the first layer of a stack, and in the others.
    FirstLayer,
    LaterLayers,
    /// In each layer of a decoder that follows an encoder.
    SecondStack,
    /// In each layer whose description has this.
    LayerInput,
    Attention,
    OwnCache,
    SharedCache,
    Latent,
    QueryRank,
    NoQueryRank,
    Compressed,
    Entries,
    Indexer,
    Delta,
    StateSpace,
    Convolution,
    Dense,
    Experts,
    NarrowExperts,
    SharedExpert,
    ExpertTable,
    NoExpertTable,
}

/// A weight and its bias, whose shape is the weight's without the row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Part {
    /// Without the `blk.N.` prefix.
    pub name: &'static str,
    /// What follows the name of the weight.
    pub suffix: &'static str,
    pub shape: &'static [Dim],
    /// A shape that llama.cpp takes too.
    pub other_shape: Option<&'static [Dim]>,
    pub weight: Need,
    pub bias: Need,
    pub when: When,
    /// A part that, if it is present, holds this one's rows.
    pub unless: Option<&'static str>,
}

const fn part(name: &'static str, shape: &'static [Dim], bias: Need) -> Part {
    Part { name, suffix: ".weight", shape, other_shape: None, weight: Required, bias, when: When::Once, unless: None }
}

/// A weight without a bias.
const fn weight(name: &'static str, shape: &'static [Dim]) -> Part {
    part(name, shape, Absent)
}

/// A tensor whose whole name is given.
const fn named(name: &'static str, shape: &'static [Dim]) -> Part {
    Part { suffix: "", ..weight(name, shape) }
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

/// The embedding, and a head of its own that has a bias.
pub(super) const fn embedding_and_biased_head(head: Need, bias: Need) -> [Part; 2] {
    let [embedding, output] = embedding_and_head(head);
    [embedding, Part { bias, ..output }]
}

/// What turns a hidden state into a score or an embedding, in the forms of a family that rank or embed.
pub(super) const OTHER_HEADS: [Part; 2] =
    [optional(weight("cls.output", &[Width, Any])), optional(part("dense_2", &[Width, Any], Optional))];

/// What joins the next token's embedding to the last hidden state, and a head that may be the block's own.
pub(super) const DRAFT: [Part; 6] = each(
    When::Draft,
    [
        weight("nextn.eh_proj", &[Times(&[Number(2), Width]), Width]),
        weight("nextn.enorm", &[Width]),
        weight("nextn.hnorm", &[Width]),
        optional(weight("nextn.embed_tokens", &[Width, Vocabulary])),
        optional(weight("nextn.shared_head_head", &[Width, Vocabulary])),
        optional(weight("nextn.shared_head_norm", &[Width])),
    ],
);

const ALL_LAYER_INPUTS: Dim = Times(&[LayerInput, Layers]);

/// The table and the projection from which each layer's further embedding is made.
pub(super) const LAYER_INPUT_SOURCES: [Part; 3] = each(
    When::OnceForLayerInputs,
    [
        weight("per_layer_token_embd", &[ALL_LAYER_INPUTS, Vocabulary]),
        weight("per_layer_model_proj", &[Width, ALL_LAYER_INPUTS]),
        weight("per_layer_proj_norm", &[LayerInput]),
    ],
);

pub(super) const LAYER_INPUT: [Part; 3] = each(
    When::LayerInput,
    [weight("inp_gate", &[Width, LayerInput]), weight("proj", &[LayerInput, Width]), weight("post_norm", &[Width])],
);

/// A factor for the layer's whole result.
pub(super) const LAYER_SCALE: [Part; 1] = each(When::Always, [optional(weight("layer_output_scale", &[Number(1)]))]);

const ALL_STREAMS: Dim = Times(&[Streams, Width]);
/// For each stream: a weight in the block's input, one for its result, and one for each stream.
const CONNECTIONS: Dim = Times(&[Streams, Sum(&[Number(2), Streams])]);

pub(super) const HYPER_CONNECTIONS: [Part; 6] = each(
    When::Always,
    [
        weight("hc_attn_fn", &[ALL_STREAMS, CONNECTIONS]),
        weight("hc_attn_base", &[CONNECTIONS]),
        weight("hc_attn_scale", &[Number(3)]),
        weight("hc_ffn_fn", &[ALL_STREAMS, CONNECTIONS]),
        weight("hc_ffn_base", &[CONNECTIONS]),
        weight("hc_ffn_scale", &[Number(3)]),
    ],
);

/// What joins the streams before the output head.
pub(super) const LAST_CONNECTION: [Part; 3] = [
    weight("output_hc_fn", &[ALL_STREAMS, Streams]),
    weight("output_hc_base", &[Streams]),
    weight("output_hc_scale", &[Number(1)]),
];
