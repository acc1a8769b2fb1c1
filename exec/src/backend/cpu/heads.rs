//! Making queries and keys ready for attention, and gating its result.

use std::f64::consts::TAU;

use ggufkit_gguf::internal::Activation;
use ggufkit_quant::dispatch;

use super::{Call, IS_ALLOCATED, Work, attention, for_pieces, math};
use crate::backend::FaultKind;
use crate::program::op::{Attend, Heads, Rotate, Rotation};
use crate::program::tensors::Constant;

/// The cosine and sine of each pair at each position of the latest batch, which layers share.
pub(super) struct RopeTable {
    /// Their rates, and the first position, the number of tokens and the lag.
    made_for: Option<(Constant, [usize; 3])>,
    values: Vec<f32>,
}

impl RopeTable {
    pub fn new(len: usize) -> Self {
        Self { made_for: None, values: vec![0.0; len] }
    }

    pub fn bytes(&self) -> usize {
        4 * self.values.capacity()
    }

    fn update(&mut self, call: Call, rotation: Rotation, lag: usize) {
        let rates = rotation.rates;
        let position = call.batch.position;
        let tokens = call.batch.tokens;
        let wanted = (rates, [position, tokens, lag]);
        if self.made_for.replace(wanted) == Some(wanted) {
            return;
        }
        for_pieces(&mut self.values[..tokens * rates.len], rates.len, |offset, out| {
            turns(call, rotation, (position + offset / rates.len).saturating_sub(lag), out);
        });
    }
}

/// Sets `out` to the cosine and sine of each pair at `position`.
pub(super) fn turns(call: Call, rotation: Rotation, position: usize, out: &mut [f32]) {
    let words = call.constants[call.step.span(rotation.rates)].as_chunks().0;
    for (out, &[low, high]) in out.as_chunks_mut().0.iter_mut().zip(words) {
        let phase = (u64::from(high) << 32 | u64::from(low)).wrapping_mul(position as u64);
        let (sin, cos) = (phase as f64 * (TAU / 2f64.powi(64))).sin_cos();
        *out = [cos as f32 * rotation.magnitude, sin as f32 * rotation.magnitude];
    }
}

/// `sign` is −1 to turn the other way.
#[inline(always)]
pub(super) fn rotate(head: &mut [f32], table: &[f32], adjacent: bool, sign: f32) {
    let turn = |[x, y]: [f32; 2], &[cos, sin]: &[f32; 2]| [x * cos - y * sin * sign, x * sin * sign + y * cos];
    let table = table.as_chunks().0;
    if adjacent {
        head.as_chunks_mut().0.iter_mut().zip(table).for_each(|(pair, by)| *pair = turn(*pair, by));
    } else {
        let (first, second) = head.split_at_mut(table.len());
        first.iter_mut().zip(second).zip(table).for_each(|((x, y), by)| [*x, *y] = turn([*x, *y], by));
    }
}

impl Work {
    pub(super) fn rotate(&mut self, call: Call, op: &Rotate) {
        let Rotation { rates, adjacent, .. } = op.rotation;
        self.rope.update(call, op.rotation, op.lag);
        let sign = if op.undoes { -1.0 } else { 1.0 };
        call.output(&mut self.buffers, op.values, |values, _| {
            for_pieces(values, op.values.width, |offset, heads| {
                let table = &self.rope.values[offset / op.values.width * rates.len..][..rates.len];
                heads
                    .chunks_exact_mut(op.head_size)
                    .for_each(|head| rotate(&mut head[op.offset..], table, adjacent, sign));
            });
        });
    }

    pub(super) fn attend(&mut self, call: Call, op: &Attend) {
        if let Some(rotation) = op.rotation {
            self.rope.update(call, rotation, 0);
        }
        self.prepare_heads(call, op);

        let cache = self.caches.get_mut(&call.memory(op.memory)).expect(IS_ALLOCATED);
        let queries = &self.scratch[0][..op.output.len(call.batch.tokens)];
        let keys = &self.scratch[1][..op.keys.len(call.batch.tokens)];
        let values = call.input(&self.buffers, op.values);
        let overflows = cache.is_beyond_range(self.isa, keys) || cache.is_beyond_range(self.isa, values);
        cache.store(self.isa, call.batch.position, keys, values);

        let sinks = op.sinks.map(|sinks| call.constant(sinks));
        let scoring = attention::Scoring {
            scale: op.scale,
            window: op.window,
            is_chunked: op.is_chunked,
            end: op.is_bidirectional.then_some(call.batch.position + call.batch.tokens),
            distance_bias: op.distance_bias.map(|bias| call.constant(bias)),
            cap: op.cap,
            sinks,
            cancel: &self.cancel,
        };
        call.output(&mut self.buffers, op.output, |out, _| {
            attention::attend(self.isa, cache, call.batch.position, &scoring, queries, out, &mut self.attention);
        });
        if op.gated {
            self.gate(call, op);
        }
        if overflows {
            self.report(call, FaultKind::BeyondHalf);
        }
    }

    /// Puts the normalised and rotated queries, without their gates, and keys in the two scratch buffers.
    fn prepare_heads(&mut self, call: Call, op: &Attend) {
        let Heads { heads, kv_heads, size, .. } = op.shape;
        let kinds =
            [(op.queries, heads, op.rotation), (op.keys, kv_heads, op.rotation.filter(|_| !op.has_rotated_keys))];
        for (((value, heads, rotation), norm), ready) in kinds.into_iter().zip(op.norms).zip(&mut self.scratch) {
            let input = call.input(&self.buffers, value);
            let norm = norm.map(|norm| call.norm(norm));
            let stride = value.width / heads;
            for_pieces(&mut ready[..call.batch.tokens * heads * size], heads * size, |offset, out| {
                let token = offset / (heads * size);
                let inputs = input[token * value.width..].chunks_exact(stride);
                dispatch!(self.isa, simd => for (out, input) in out.chunks_exact_mut(size).zip(inputs) {
                    match &norm {
                        Some(norm) => math::normalise(simd, norm, &input[..size], out),
                        None => out.copy_from_slice(&input[..size]),
                    }
                    if let Some(Rotation { rates, adjacent, .. }) = rotation {
                        rotate(out, &self.rope.values[token * rates.len..][..rates.len], adjacent, 1.0);
                    }
                });
            });
        }
    }

    fn gate(&mut self, call: Call, op: &Attend) {
        let size = op.shape.size;
        call.output(&mut self.buffers, op.output, |out, buffers| {
            let queries = call.input(buffers, op.queries);
            let gates = &mut self.scratch[0][..out.len()];
            for_pieces(gates, size, |offset, gate| {
                gate.copy_from_slice(&queries[2 * offset + size..][..size]);
                dispatch!(self.isa, simd => math::activate(simd, Activation::Sigmoid, gate, Some(&out[offset..])));
            });
            out.copy_from_slice(gates);
        });
    }
}
