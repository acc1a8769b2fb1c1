//! The tensors of attention.

use super::*;

const ATTENDED: Dim = Times(&[Heads, HeadOutput]);
const FUSED: Dim = Sum(&[Queries, KeysOrValues, KeysOrValues]);

pub(crate) const NORMS_OF_EACH_HEAD: [Part; 2] =
    [weight("attn_q_norm", &[HeadSize]), weight("attn_k_norm", &[HeadSize])];

pub(crate) const OWN_NORMS_OF_EACH_HEAD: [Part; 2] =
    [weight("attn_q_norm", &[HeadSize, Heads]), weight("attn_k_norm", &[HeadSize, KvHeads])];

pub(crate) const NORMS_OF_ALL_HEADS: [Part; 2] =
    [weight("attn_q_norm", &[Queries]), weight("attn_k_norm", &[KeysOrValues])];

pub(crate) const SINKS: [Part; 1] = each(When::Attention, [weight("attn_sinks", &[Heads])]);

/// A gate for each value of the heads' outputs.
pub(crate) const OUTPUT_GATE: [Part; 1] = each(When::Attention, [weight("attn_gate", &[Width, ATTENDED])]);

/// The same, or a gate for each head.
pub(crate) const OUTPUT_OR_HEAD_GATE: [Part; 1] = [Part { other_shape: Some(&[Width, Heads]), ..OUTPUT_GATE[0] }];

pub(crate) const fn fused_attention(bias: Need) -> [Part; 2] {
    each(When::Attention, [part("attn_qkv", &[Width, FUSED], bias), part("attn_output", &[ATTENDED, Width], bias)])
}

/// Queries, keys and values, apart or fused, with one need of a bias; and the output with another.
pub(crate) const fn attention(bias: Need, output_bias: Need) -> [Part; 5] {
    let [fused, output] = fused_attention(bias);
    let parts = [
        unless("attn_qkv", part("attn_q", &[Width, Queries], bias)),
        unless("attn_qkv", part("attn_k", &[Width, KeysOrValues], bias)),
        unless("attn_qkv", part("attn_v", &[Width, KeysOrValues], bias)),
        optional(fused),
        Part { bias: output_bias, ..output },
    ];
    each(When::Attention, parts)
}

/// Attention whose keys serve as values if it has no matrix for those, and which may read another layer's cache.
pub(crate) const SHARING_ATTENTION: [Part; 5] = {
    let [queries, keys, values, _, output] = attention(Absent, Absent);
    let own_keys = Part { when: When::OwnCache, ..keys };
    let unused_keys = Part { when: When::SharedCache, ..optional(keys) };
    [queries, own_keys, unused_keys, optional(values), output]
};

/// Queries through a bottleneck, or directly if the model states none.
pub(crate) const LOW_RANK_QUERIES: [Part; 4] = {
    let [down, norm, up] = each(
        When::QueryRank,
        [
            weight("attn_q_a", &[Width, QueryRank]),
            weight("attn_q_a_norm", &[QueryRank]),
            weight("attn_q_b", &[QueryRank, Queries]),
        ],
    );
    [down, norm, up, Part { when: When::NoQueryRank, ..weight("attn_q", &[Width, Queries]) }]
};

/// `attn_k_b` takes each head's query into the latent space, and `attn_v_b` takes its result out.
pub(crate) const LATENT_ATTENTION: [Part; 5] = each(
    When::Latent,
    [
        weight("attn_kv_a_mqa", &[Width, HeadSize]),
        weight("attn_kv_a_norm", &[LatentRank]),
        weight("attn_k_b", &[Unrotated, LatentRank, Heads]),
        weight("attn_v_b", &[LatentRank, HeadOutput, Heads]),
        weight("attn_output", &[ATTENDED, Width]),
    ],
);

const INDEX_QUERIES: [Part; 2] = each(
    When::Indexer,
    [
        weight("indexer.attn_q_b", &[QueryRank, Times(&[IndexHeads, IndexSize])]),
        weight("indexer.proj", &[Width, IndexHeads]),
    ],
);

/// An indexer with a key for each token. A layer that follows an earlier one's choice has none.
pub(crate) const TOKEN_INDEXER: [Part; 4] = each(
    When::Indexer,
    [
        optional(INDEX_QUERIES[0]),
        optional(INDEX_QUERIES[1]),
        optional(weight("indexer.attn_k", &[Width, IndexSize])),
        optional(part("indexer.k_norm", &[IndexSize], Required)),
    ],
);

pub(crate) const COMPRESSED_ATTENTION: [Part; 4] = each(
    When::Compressed,
    [
        weight("attn_kv", &[Width, HeadSize]),
        weight("attn_kv_a_norm", &[HeadSize]),
        Part {
            other_shape: Some(&[GroupInput, OutputRank, OutputGroups]),
            ..weight("attn_output_a", &[GroupInput, Times(&[OutputRank, OutputGroups])])
        },
        weight("attn_output_b", &[Times(&[OutputRank, OutputGroups]), Width]),
    ],
);

/// What pools blocks of tokens: their values, their scores, and a score for each place in a block.
pub(crate) const COMPRESSOR: [Part; 4] = {
    const POOLED: Dim = Times(&[PooledBlocks, HeadSize]);
    let parts = [
        weight("attn_compressor_kv", &[Width, POOLED]),
        weight("attn_compressor_gate", &[Width, POOLED]),
        weight("attn_compressor_ape", &[POOLED, Ratio]),
        weight("attn_compressor_norm", &[HeadSize]),
    ];
    each(When::Entries, parts)
};

/// An indexer with a key for each block.
pub(crate) const BLOCK_INDEXER: [Part; 6] = {
    const POOLED: Dim = Times(&[PooledBlocks, IndexSize]);
    let parts = [
        INDEX_QUERIES[0],
        INDEX_QUERIES[1],
        weight("indexer_compressor_kv", &[Width, POOLED]),
        weight("indexer_compressor_gate", &[Width, POOLED]),
        weight("indexer_compressor_ape", &[POOLED, Ratio]),
        weight("indexer_compressor_norm", &[IndexSize]),
    ];
    each(When::Indexer, parts)
};
