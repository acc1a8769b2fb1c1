//! Multi-head latent attention, in the form that never expands keys and values.
//!
//! Each query is taken into the latent space, so all heads attend to one cached vector for each token. That vector
//! has its rotated part first, and serves as the value too.

use ggufkit_gguf::internal::{Attention, Latent};

use super::attention::Operands;
use super::{Builder, cut};
use crate::program::op::Span;
use crate::program::value::Value;

impl Builder<'_> {
    /// The outputs of all heads, side by side.
    pub(super) fn latent_attention(
        &mut self,
        layer: usize,
        attention: Attention,
        latent: Latent,
        input: Value,
    ) -> Value {
        let heads = attention.heads;
        let rank = attention.value_size;
        let rotated = attention.key_size - rank;
        let unrotated = latent.key_size - rotated;

        let has_bottleneck = attention.query_rank > 0;
        let mut queries = self.project(if has_bottleneck { "attn_q_a" } else { "attn_q" }, input);
        let pieces = cut(self.matrix("attn_kv_a_mqa"), [rank, rotated]);
        let [plain_keys, rotated_keys] = pieces.map(|matrix| self.multiply("compressed keys", matrix, input, None));
        if has_bottleneck {
            let normed = self.normalise("attn_q_a_norm", queries);
            queries = self.project("attn_q_b", normed);
        }

        let plain_queries = self.take(Span::at(queries, 0).every(latent.key_size), heads, unrotated);
        let absorbed = self.multiply_each("latent queries", self.matrix("attn_k_b"), plain_queries);
        let rotated_queries = Span::at(queries, unrotated).every(latent.key_size);
        let queries = self.join(heads, &[(rotated_queries, rotated), (Span::at(absorbed, 0).every(rank), rank)]);

        let normed = self.normalise("attn_kv_a_norm", plain_keys);
        let keys = self.join(1, &[(Span::at(rotated_keys, 0), rotated), (Span::at(normed, 0), rank)]);

        let operands = Operands { queries, keys, values: keys, norms: [None; 2], rope: attention.rope };
        let attended = self.attend(layer, attention, operands);
        let attended = self.take(Span::at(attended, rotated).every(attention.key_size), heads, rank);
        self.multiply_each("head outputs", self.matrix("attn_v_b"), attended)
    }
}
