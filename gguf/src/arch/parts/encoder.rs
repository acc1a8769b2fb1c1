//! The tensors that only encoders have.

use super::*;

/// An embedding for each kind of segment. llama.cpp adds the first to every token.
pub(crate) const TOKEN_TYPES: [Part; 1] = [optional(weight("token_types", &[Width, Any]))];

/// BERT's pooler, then its classifier.
pub(crate) const BERT_RANKING: [Part; 2] =
    [optional(part("cls", &[Width, Width], Optional)), optional(part("cls.output", &[Width, Any], Optional))];

pub(crate) const MODERN_RANKING: [Part; 3] =
    [optional(weight("cls", &[Width, Width])), optional(weight("cls.norm", &[Width])), BERT_RANKING[1]];

/// sentence-transformers' two dense modules, which follow the pooling.
pub(crate) const DENSE_MODULES: [Part; 2] =
    [optional(weight("dense_2", &[Width, Any])), optional(weight("dense_3", &[Any, Width]))];

const ATTENDED: Dim = Times(&[Heads, HeadOutput]);
const DISTANCE_BIAS: Part = weight("attn_rel_b", &[Heads, Buckets]);

/// A later layer without a bias for distances uses the first layer's.
pub(crate) const T5_LAYER: [Part; 9] = {
    let [gate, up, down] = gated_feed_forward(Absent);
    let [queries, keys, values, output] = each(
        When::Attention,
        [
            weight("attn_q", &[Width, Queries]),
            weight("attn_k", &[Width, KeysOrValues]),
            weight("attn_v", &[Width, KeysOrValues]),
            weight("attn_o", &[ATTENDED, Width]),
        ],
    );
    let first_bias = Part { when: When::FirstLayer, ..DISTANCE_BIAS };
    let later_bias = Part { when: When::LaterLayers, ..optional(DISTANCE_BIAS) };
    [queries, keys, values, output, first_bias, later_bias, optional(gate), up, down]
};

pub(crate) const CROSS_ATTENTION: [Part; 6] = each(
    When::SecondStack,
    [
        weight("cross_attn_norm", &[Width]),
        weight("cross_attn_q", &[Width, Queries]),
        weight("cross_attn_k", &[Width, KeysOrValues]),
        weight("cross_attn_v", &[Width, KeysOrValues]),
        weight("cross_attn_o", &[ATTENDED, Width]),
        optional(weight("cross_attn_rel_b", &[Heads, Buckets])),
    ],
);

pub(crate) const DECODER_NORM: [Part; 1] = [weight("dec.output_norm", &[Width])];
