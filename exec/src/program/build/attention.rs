//! Grouped-query attention.

use ggufkit_gguf::internal::{Attention, QkNorm, Rope};

use super::{Builder, cut};
use crate::program::op::{Attend, Heads, Op, Rotation};
use crate::program::tensors::{Constant, Origin};
use crate::program::value::Value;

impl Builder<'_> {
    /// The outputs of all heads, side by side.
    pub(super) fn attention(&mut self, layer: usize, attention: Attention, input: Value) -> Value {
        let size = attention.key_size;
        let rows =
            [attention.query_heads_with_gates(), attention.kv_heads, attention.kv_heads].map(|heads| heads * size);
        let [query_matrix, key_matrix, value_matrix] = match self.optional_matrix("attn_qkv") {
            Some(fused) => cut(fused, rows),
            None => ["attn_q", "attn_k", "attn_v"].map(|part| self.matrix(part)),
        };
        let mut queries = self.multiply("queries", query_matrix, input, None);
        let mut keys = self.multiply("keys", key_matrix, input, None);
        let values = self.multiply("values", value_matrix, input, None);

        let mut norms = [None; 2];
        match attention.qk_norm {
            Some(QkNorm::EachHead) => norms = ["attn_q_norm", "attn_k_norm"].map(|part| Some(self.norm(part))),
            Some(QkNorm::AllHeads) => {
                queries = self.normalise("attn_q_norm", queries);
                keys = self.normalise("attn_k_norm", keys);
            }
            None => {}
        }

        let output = self.values.intermediate("attended", attention.heads * size);
        self.ops.push(Op::Attend(Attend {
            queries,
            keys,
            values,
            output,
            memory: layer,
            shape: Heads {
                heads: attention.heads,
                kv_heads: attention.kv_heads,
                size,
                cells: self.cells(attention.window),
            },
            gated: attention.is_gated,
            norms,
            rotation: attention.rope.filter(|rope| rope.dims > 1).map(|rope| self.rotation(rope)),
            scale: attention.scale,
            window: attention.window,
            sinks: self.constant("attn_sinks.weight"),
        }));
        output
    }

    /// The positions that a cache holds. With a window it is a ring, which holds a batch and the window before it.
    fn cells(&self, window: Option<usize>) -> usize {
        let context = self.extent.context;
        let needed = window.map_or(context, |window| context.min(window + self.extent.batch));
        needed.max(1).div_ceil(Heads::BLOCK).saturating_mul(Heads::BLOCK)
    }

    fn rotation(&self, rope: Rope) -> Rotation {
        let is_long = self.extent.context > rope.original_context;
        let longrope = if is_long { "rope_factors_long.weight" } else { "rope_factors_short.weight" };
        let divisors = ["rope_freqs.weight", longrope].into_iter().find_map(|name| self.indices.get(name).copied());
        Rotation {
            rates: Constant { origin: Origin::RopeRates { rope, divisors }, len: rope.dims / 2 * 2 },
            adjacent: rope.adjacent,
            magnitude: rope.magnitude,
        }
    }
}
