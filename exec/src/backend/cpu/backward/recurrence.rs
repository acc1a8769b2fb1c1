//! The gradients of a linear recurrence, without storing its states.
//!
//! Write a for a token's decay, b for the factor of its update u, g for the gradient of its output, and D for that of
//! the state. Going back, D ← D + q gᵀ; du = Dᵀk; D ← a (D − b k duᵀ), where the last term is the delta rule's alone.
//! The gradient of log a is the sum, from that token on, of g · output − dv · v. Three walks give everything: forward
//! for u, back for du, and for the delta rule forward again, since a key also reads the state before it.

use fearless_simd::prelude::*;
use ggufkit_quant::dispatch;
use ndarray::{ArrayViewMut2, Axis};
use rayon::prelude::*;

use crate::backend::cpu::{Buffers, Call, Work, math};
use crate::program::op::RecurBack;

/// One token in one head.
struct Token<'t> {
    query: &'t [f32],
    key: &'t [f32],
    value: &'t [f32],
    gradient: &'t [f32],
    decay: f32,
    strength: f32,
    /// The slope of its time step.
    slope: f32,
}

struct Head<'h> {
    tokens: Vec<Token<'h>>,
    corrects: bool,
    scale: f32,
    skip: f32,
    rate: f32,
}

#[inline(always)]
fn add_scaled(sums: &mut [f32], factor: f32, terms: &[f32]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}

#[inline(always)]
fn row<'r>(all: &'r mut ArrayViewMut2<f32>, token: usize) -> &'r mut [f32] {
    all.row_mut(token).into_slice().expect("a head's floats are contiguous")
}

impl<'h> Head<'h> {
    fn new(call: Call, buffers: &'h Buffers, op: &RecurBack, head: usize) -> Self {
        let of = &op.of;
        let heads = of.heads();
        let key_head = if of.is_grouped { head / (heads / of.key_heads()) } else { head % of.key_heads() };
        let rate = call.constant(of.decay_rates)[head];
        let token = |token: usize| {
            let part = |value, index: usize, len: usize| {
                let all = call.input(buffers, value);
                &all[token * value.width + index * len..][..len]
            };
            let time = part(of.times, head, 1)[0] + call.constant(of.time_bias)[head];
            let strength = of.strengths.map(|strengths| math::sigmoid(part(strengths, head, 1)[0]));
            Token {
                query: part(of.queries, key_head, of.depth),
                key: part(of.keys, key_head, of.depth),
                value: part(of.values, head, of.columns()),
                gradient: part(op.gradient, head, of.columns()),
                decay: (rate * math::softplus(time)).exp(),
                strength: strength.unwrap_or(math::softplus(time)),
                slope: math::sigmoid(time),
            }
        };
        Self {
            tokens: (0..call.batch.tokens).map(token).collect(),
            corrects: of.strengths.is_some(),
            scale: of.scale,
            skip: of.skips.map_or(0.0, |skips| call.constant(skips)[head]),
            rate,
        }
    }

    /// The outputs start as zeros.
    #[inline(always)]
    fn differentiate<S: Simd>(&self, simd: S, outputs: &mut [ArrayViewMut2<f32>; 4]) {
        let [of_queries, of_keys, of_values, of_gates] = outputs;
        let depth = of_keys.ncols();
        let columns = of_values.ncols();
        // A run of `depth` values for each column.
        let mut state = vec![0.0; columns * depth];
        let mut updates = vec![0.0; self.tokens.len() * columns];
        let mut of_updates = updates.clone();

        for (number, (token, updates)) in self.tokens.iter().zip(updates.chunks_exact_mut(columns)).enumerate() {
            for (column, held) in state.chunks_exact_mut(depth).enumerate() {
                held.iter_mut().for_each(|value| *value *= token.decay);
                let recalled = if self.corrects { math::dot(simd, held, token.key) } else { 0.0 };
                updates[column] = token.strength * (token.value[column] - recalled);
                add_scaled(held, updates[column], token.key);
                add_scaled(row(of_queries, number), self.scale * token.gradient[column], held);
            }
        }

        state.fill(0.0);
        let mut of_log_decay = 0.0;
        for (number, token) in self.tokens.iter().enumerate().rev() {
            let updates = &updates[number * columns..][..columns];
            let of_updates = &mut of_updates[number * columns..][..columns];
            for (column, held) in state.chunks_exact_mut(depth).enumerate() {
                add_scaled(held, self.scale * token.gradient[column], token.query);
                of_updates[column] = math::dot(simd, held, token.key);
                add_scaled(row(of_keys, number), updates[column], held);
                if self.corrects {
                    add_scaled(held, -token.strength * of_updates[column], token.key);
                }
                held.iter_mut().for_each(|value| *value *= token.decay);
            }
            add_scaled(row(of_values, number), token.strength, of_updates);
            add_scaled(row(of_values, number), self.skip, token.gradient);

            let through_values = math::dot(simd, of_updates, token.value);
            of_log_decay += math::dot(simd, row(of_queries, number), token.query) - token.strength * through_values;
            let of_time = self.rate * of_log_decay + if self.corrects { 0.0 } else { through_values };
            let of_strength = math::dot(simd, of_updates, updates) * (1.0 - token.strength);
            row(of_gates, number).copy_from_slice(&[of_time * token.slope, of_strength]);
        }

        state.fill(0.0);
        for (number, token) in self.tokens.iter().enumerate().filter(|_| self.corrects) {
            for (at, held) in (number * columns..).zip(state.chunks_exact_mut(depth)) {
                held.iter_mut().for_each(|value| *value *= token.decay);
                add_scaled(row(of_keys, number), -token.strength * of_updates[at], held);
                add_scaled(held, updates[at], token.key);
            }
        }
    }
}

impl Work {
    pub(super) fn recur_back(&mut self, call: Call, op: &RecurBack) {
        let tokens = call.batch.tokens;
        call.outputs(&mut self.buffers, [op.of_queries, op.of_keys, op.of_values, op.of_gates], |outputs, buffers| {
            let mut outputs = outputs.map(|out| {
                out.fill(0.0);
                ArrayViewMut2::from_shape((tokens, out.len() / tokens), out).expect("these are whole tokens")
            });
            let mut by_head = outputs.each_mut().map(|out| {
                let len = out.ncols() / op.of.heads();
                out.axis_chunks_iter_mut(Axis(1), len)
            });
            let tasks =
                (0..op.of.heads()).map(|_| by_head.each_mut().map(|heads| heads.next().expect("each head has a part")));
            let tasks = Vec::from_iter(tasks).into_par_iter().enumerate().filter(|_| !self.cancel.is_set());
            tasks.for_each(|(head, mut outputs)| {
                let head = Head::new(call, buffers, op, head);
                dispatch!(self.isa, simd => head.differentiate(simd, &mut outputs));
            });
        });
    }
}
