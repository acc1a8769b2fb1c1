//! DeepSeek V4's attention: a short window, and pooled entries for all that came before.

use ggufkit_gguf::internal::{Attention, Compression};

use super::{Builder, CHECKED};
use crate::program::op::{AttendPooled, Op, Pool, Ring, Rotate, Rotation, Select};
use crate::program::tensors::Matrix;
use crate::program::value::Value;

impl Builder<'_> {
    /// The projections of all groups of heads, side by side.
    pub(super) fn pooled_attention(&mut self, attention: Attention, compression: Compression, input: Value) -> Value {
        let size = attention.key_size;
        let rotation = self.rotation(attention.rope.expect(CHECKED));
        let bottleneck = self.project("attn_q_a", input);
        let keys = self.project("attn_kv", input);
        let ratio = compression.ratio;
        let pool = (ratio > 0).then(|| self.pool("attn_compressor", ratio, rotation, input));

        let bottleneck = self.normalise("attn_q_a_norm", bottleneck);
        let chosen = attention.indexer.map(|indexer| {
            let pool = self.pool("indexer_compressor", ratio, rotation, input);
            self.select(pool, indexer.top_k, bottleneck, input)
        });
        let queries = self.project("attn_q_b", bottleneck);
        let queries = self.normalise_unweighted(size, queries);
        let keys = self.normalise("attn_kv_a_norm", keys);
        self.rotate_ends(queries, size, rotation, false);
        self.rotate_ends(keys, size, rotation, false);

        let window = attention.window.expect(CHECKED);
        let output = self.values.intermediate("attended", queries.width);
        let recent = self.ring(window, size);
        let scale = attention.scale;
        let sinks = self.constant("attn_sinks.weight").expect(CHECKED);
        self.ops.push(Op::AttendPooled(AttendPooled {
            queries,
            keys,
            output,
            recent,
            window,
            pool,
            chosen,
            scale,
            sinks,
        }));
        // The values are the keys, so the result is rotated too.
        self.rotate_ends(output, size, rotation, true);

        let rows = compression.output_rank;
        let stack = Matrix {
            experts: compression.output_groups,
            rows,
            stride: rows,
            scale: None,
            ..self.matrix("attn_output_a")
        };
        self.multiply_each("group outputs", stack, output)
    }

    fn pool(&mut self, name: &str, ratio: usize, rotation: Rotation, input: Value) -> Pool {
        let values = self.multiply("values to pool", self.matrix(&format!("{name}_kv")), input, None);
        let scores = self.multiply("pooling scores", self.matrix(&format!("{name}_gate")), input, None);
        let norm = self.norm(&format!("{name}_norm"));
        let size = norm.weight.len;
        let pooled_tokens = ratio * (values.width / size);
        Pool {
            values,
            scores,
            place_scores: self.constant(&format!("{name}_ape.weight")).expect(CHECKED),
            norm,
            rotation,
            ratio,
            size,
            pending: [(); 2].map(|()| self.ring(pooled_tokens, values.width)),
            memory: self.new_memory(),
            most_entries: (self.extent.context / ratio).max(1),
        }
    }

    /// The indexer also scales its scores, by constants that change no ranking.
    fn select(&mut self, pool: Pool, top_k: usize, bottleneck: Value, input: Value) -> Value {
        let weights = self.project("indexer.proj", input);
        let queries = self.project("indexer.attn_q_b", bottleneck);
        self.rotate_ends(queries, pool.size, pool.rotation, false);
        let chosen = self.values.intermediate("chosen entries", top_k.min(pool.most_entries));
        self.ops.push(Op::Select(Select { queries, weights, pool, chosen }));
        chosen
    }

    /// A ring that holds a batch, and so many tokens before it.
    fn ring(&mut self, earlier: usize, width: usize) -> Ring {
        let rows = self.extent.context.min(earlier + self.extent.batch).max(1);
        Ring { memory: self.new_memory(), rows, width }
    }

    /// Rotates the last values of each head.
    fn rotate_ends(&mut self, values: Value, head_size: usize, rotation: Rotation, undoes: bool) {
        let offset = head_size - rotation.rates.len;
        self.ops.push(Op::Rotate(Rotate { offset, undoes, ..Rotate::plain(values, head_size, rotation) }));
    }
}
