//! Grouped-query attention.

use ggufkit_gguf::internal::{Attention, QkNorm, Rope};

use super::{Builder, cut};
use crate::program::op::{Attend, Factor, Finish, Heads, Normalisation, Op, Rotate, Rotation, Scale, Span};
use crate::program::tensors::{Constant, Origin};
use crate::program::value::Value;

/// What attention reads, and what it still has to do to each query head and key head.
pub(super) struct Operands {
    pub queries: Value,
    pub keys: Value,
    pub values: Value,
    pub norms: [Option<Normalisation>; 2],
    pub rope: Option<Rope>,
}

impl Builder<'_> {
    /// The outputs of all heads, side by side.
    pub(super) fn attention(&mut self, layer: usize, attention: Attention, input: Value) -> Value {
        let mut operands = self.project_heads(attention, input);
        let gate = attention.output_gate.map(|activation| (activation, self.project("attn_gate", input)));
        self.normalise_heads(attention, &mut operands);
        if let Some(&start) = self.carried.keys.get(&layer) {
            self.lend_cache(start, &mut operands);
        }
        let output = self.attend(layer, attention, operands);

        let Some((activation, mut gate)) = gate else { return output };
        if gate.width < output.width {
            gate = self.repeat_each(gate, attention.key_size);
        }
        self.gate(activation, gate, output)
    }

    fn project_heads(&mut self, attention: Attention, input: Value) -> Operands {
        let width = attention.kv_heads * attention.key_size;
        let rows = [attention.query_heads_with_gates() * attention.key_size, width, width];
        let [query_matrix, key_matrix, value_matrix] = match self.optional_matrix("attn_qkv") {
            Some(fused) => cut(fused, rows).map(Some),
            None => ["attn_q", "attn_k", "attn_v"].map(|part| self.optional_matrix(part)),
        };
        let queries = self.multiply("queries", query_matrix.expect(super::CHECKED), input, None);
        let [keys, values] = match attention.cache_of {
            Some(owner) => {
                let start = self.carried.keys[&owner];
                [start, start + width].map(|start| self.take(Span::at(self.residual, start), 1, width))
            }
            None => {
                let keys = self.multiply("keys", key_matrix.expect(super::CHECKED), input, None);
                [keys, value_matrix.map_or(keys, |matrix| self.multiply("values", matrix, input, None))]
            }
        };
        Operands { queries, keys, values, norms: [None; 2], rope: attention.rope }
    }

    /// Leaves to the attention itself what it can do: an RMS norm of each head, and then rope.
    fn normalise_heads(&mut self, attention: Attention, operands: &mut Operands) {
        const NAMES: [&str; 2] = ["attn_q_norm", "attn_k_norm"];
        let size = attention.key_size;
        let present = NAMES.map(|part| self.find(&format!("{part}.weight")).map(|_| self.norm(part)));
        match attention.qk_norm {
            Some(QkNorm::EachHead | QkNorm::EachHeadIfPresent | QkNorm::EachHeadAfterRope) => operands.norms = present,
            Some(QkNorm::Unweighted) => operands.norms = [Some(self.unweighted_norm(size)); 2],
            Some(kind @ (QkNorm::AllHeads | QkNorm::OwnWeights)) => {
                for (value, part) in [&mut operands.queries, &mut operands.keys].into_iter().zip(NAMES) {
                    let run = if kind == QkNorm::OwnWeights { size } else { value.width };
                    *value = self.normalise_runs(self.norm(part), run, *value);
                }
            }
            None => {}
        }
        if matches!(attention.qk_norm, Some(QkNorm::EachHeadAfterRope | QkNorm::Unweighted))
            && let Some(rope) = operands.rope.take()
        {
            let rotation = self.rotation(rope);
            let rotate = |values| Op::Rotate(Rotate::plain(values, size, rotation));
            self.ops.extend([operands.queries, operands.keys].map(rotate));
        }
        if attention.cache_of.is_some() {
            operands.norms[1] = None;
        } else if attention.normalises_values {
            operands.values = self.normalise_unweighted(size, operands.values);
        }
    }

    /// Carries the keys and values on to the later layers that read this cache. Those store them again, which
    /// changes nothing, and lets them run on another device or take turns with one cache.
    fn lend_cache(&mut self, start: usize, operands: &mut Operands) {
        if let Some(norm) = operands.norms[1].take() {
            operands.keys = self.normalise_runs(norm, norm.weight.len, operands.keys);
        }
        self.put(operands.keys, start, Finish::STORE);
        self.put(operands.values, start + operands.keys.width, Finish::STORE);
    }

    /// Attention proper, with heads as long as the keys.
    pub(super) fn attend(&mut self, layer: usize, attention: Attention, mut operands: Operands) -> Value {
        let rotation = operands.rope.filter(|rope| rope.dims > 1).map(|rope| self.rotation(rope));
        let has_rotated_keys = self.round_for_cache(attention, rotation, &mut operands);
        let Operands { queries, keys, values, norms, .. } = operands;
        if let Some(temperature) = attention.temperature {
            assert!(norms[0].is_none(), "no family has a norm of queries, which would undo this");
            self.ops.push(Op::Scale(Scale { values: queries, factor: Factor::Position(temperature) }));
        }
        let memory = attention.cache_of.map(|owner| self.caches[&owner]).unwrap_or_else(|| self.new_memory());
        self.caches.insert(layer, memory);
        let Attention { heads, kv_heads, key_size: size, is_bidirectional, .. } = attention;
        let window = attention.window.map(|window| if is_bidirectional { window / 2 + 1 } else { window });
        let output = self.values.intermediate("attended", heads * size);
        self.ops.push(Op::Attend(Attend {
            queries,
            keys,
            values,
            output,
            memory,
            shape: Heads { heads, kv_heads, size, cells: self.cells(window) },
            gated: attention.is_gated,
            norms,
            rotation,
            has_rotated_keys,
            scale: attention.scale,
            window,
            is_bidirectional,
            distance_bias: self.distance_bias(heads),
            is_chunked: attention.is_chunked,
            cap: attention.score_cap,
            sinks: self.constant("attn_sinks.weight"),
        }));
        output
    }

    /// A layer without a table of its own uses the first layer's.
    fn distance_bias(&self, heads: usize) -> Option<Constant> {
        const NAME: &str = "attn_rel_b.weight";
        let first = || self.indices.get(&*(self.model.layer_prefix(0) + NAME)).copied();
        let tensor = self.find(NAME).or_else(first)?;
        Some(Constant { origin: Origin::DistanceBias(tensor), len: heads * Attend::DISTANCES })
    }

    /// The positions that a cache holds. With a window it is a ring, which holds a batch and the window before it.
    fn cells(&self, window: Option<usize>) -> usize {
        let context = self.extent.context;
        let needed = window.map_or(context, |window| context.min(window + self.extent.batch));
        needed.max(1).div_ceil(Heads::BLOCK).saturating_mul(Heads::BLOCK)
    }

    pub(super) fn rotation(&self, rope: Rope) -> Rotation {
        let is_long = self.extent.context > rope.original_context;
        let longrope = if is_long { "rope_factors_long.weight" } else { "rope_factors_short.weight" };
        let divisors = ["rope_freqs.weight", longrope].into_iter().find_map(|name| self.indices.get(name).copied());
        let divisors = divisors.filter(|_| rope.takes_divisors);
        Rotation {
            rates: Constant { origin: Origin::RopeRates { rope, divisors }, len: rope.dims / 2 * 2 },
            adjacent: rope.adjacent,
            magnitude: rope.magnitude,
        }
    }
}
