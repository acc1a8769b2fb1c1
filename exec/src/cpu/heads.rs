//! Making queries and keys ready for attention, and gating its result.

use std::f64::consts::TAU;

use ggufkit_gguf::arch::Activation;
use ggufkit_quant::dispatch;

use super::{Task, Work, attention, for_pieces, math};
use crate::forward::op::{Attend, Heads, Rotation, Slot};
use crate::forward::tensors::Constant;

/// The cosine and sine of each pair at each position of the latest batch, which layers share.
pub(super) struct Turns {
    /// Their rates, first position and number of tokens.
    made_for: Option<(Constant, usize, usize)>,
    values: Vec<f32>,
}

impl Turns {
    pub fn new(len: usize) -> Self {
        Self { made_for: None, values: vec![0.0; len] }
    }

    pub fn bytes(&self) -> usize {
        4 * self.values.capacity()
    }

    fn update(&mut self, task: Task, Rotation { turns, magnitude, .. }: Rotation) {
        let (position, tokens) = (task.batch.position, task.batch.tokens);
        if self.made_for.replace((turns, position, tokens)) == Some((turns, position, tokens)) {
            return;
        }
        let rates = task.constants[task.step.span(turns)].as_chunks().0;
        for_pieces(&mut self.values[..tokens * turns.len], turns.len, |offset, out| {
            for (out, &[low, high]) in out.as_chunks_mut().0.iter_mut().zip(rates) {
                let phase =
                    (u64::from(high) << 32 | u64::from(low)).wrapping_mul((position + offset / turns.len) as u64);
                let (sin, cos) = (phase as f64 * (TAU / 2f64.powi(64))).sin_cos();
                *out = [cos as f32 * magnitude, sin as f32 * magnitude];
            }
        });
    }
}

#[inline(always)]
fn rotate(head: &mut [f32], turns: &[f32], adjacent: bool) {
    let turn = |[x, y]: [f32; 2], &[cos, sin]: &[f32; 2]| [x * cos - y * sin, x * sin + y * cos];
    let turns = turns.as_chunks().0;
    if adjacent {
        head.as_chunks_mut().0.iter_mut().zip(turns).for_each(|(pair, by)| *pair = turn(*pair, by));
    } else {
        let (first, second) = head.split_at_mut(turns.len());
        first.iter_mut().zip(second).zip(turns).for_each(|((x, y), by)| [*x, *y] = turn([*x, *y], by));
    }
}

impl Work {
    pub(super) fn attend(&mut self, task: Task, op: &Attend) {
        let (isa, tokens, Heads { heads, kv_heads, size, .. }) = (self.isa, task.batch.tokens, op.shape);
        if let Some(rotation) = op.rotation {
            self.turns.update(task, rotation);
        }
        let query_stride = size * (1 + usize::from(op.gated));
        let kinds = [(Slot::Queries, heads, query_stride), (Slot::Keys, kv_heads, size)];
        for (((slot, heads, stride), norm), ready) in kinds.into_iter().zip(op.norms).zip(&mut self.scratch) {
            let (input, norm) = (task.input(&self.buffers, slot, heads * stride), norm.map(|norm| task.norm(norm)));
            for_pieces(&mut ready[..tokens * heads * size], heads * size, |offset, out| {
                let inputs = input[offset / size * stride..].chunks_exact(stride);
                dispatch!(isa, simd => for (out, input) in out.chunks_exact_mut(size).zip(inputs) {
                    match &norm {
                        Some(norm) => math::normalise(simd, norm, &input[..size], out),
                        None => out.copy_from_slice(&input[..size]),
                    }
                    if let Some(Rotation { turns, adjacent, .. }) = op.rotation {
                        rotate(out, &self.turns.values[offset / (heads * size) * turns.len..][..turns.len], adjacent);
                    }
                });
            });
        }
        let cache = self.caches.get_mut(&op.memory).expect("every memory is allocated");
        let queries = &self.scratch[0][..tokens * heads * size];
        let keys = &self.scratch[1][..tokens * kv_heads * size];
        let values = task.input(&self.buffers, Slot::Values, kv_heads * size);
        self.cache_overflowed |= cache.is_beyond_range(isa, keys) || cache.is_beyond_range(isa, values);
        cache.store(isa, task.batch.position, keys, values);
        let sinks = op.sinks.map(|sinks| task.constant(sinks));
        let options = attention::Options { scale: op.scale, window: op.window, sinks };
        task.output(&mut self.buffers, Slot::Mixed, queries.len(), |out, _| {
            attention::attend(isa, cache, task.batch.position, &options, queries, out, &mut self.attention);
        });
        if op.gated {
            self.gate(task, op.shape);
        }
    }

    fn gate(&mut self, task: Task, Heads { heads, size, .. }: Heads) {
        task.output(&mut self.buffers, Slot::Mixed, task.batch.tokens * heads * size, |out, buffers| {
            let (queries, gates) =
                (task.input(buffers, Slot::Queries, 2 * heads * size), &mut self.scratch[0][..out.len()]);
            for_pieces(gates, size, |offset, gate| {
                gate.copy_from_slice(&queries[2 * offset + size..][..size]);
                dispatch!(self.isa, simd => math::activate(simd, Activation::Sigmoid, gate, Some(&out[offset..])));
            });
            out.copy_from_slice(gates);
        });
    }
}
