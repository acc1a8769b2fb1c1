//! The gradients of attention, one head and one block of queries at a time.

use std::ops::Range;

use ggufkit_quant::dispatch;
use ndarray::linalg::general_mat_mul;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, s};
use rayon::prelude::*;

use crate::backend::cpu::{Buffers, Call, Work, math};
use crate::program::op::{Attend, AttendBack, Heads, PlainAttention};

/// The queries in a block.
pub(super) const QUERIES: usize = 64;

/// One head of one sequence.
struct Head<'h> {
    of: &'h PlainAttention,
    tokens: usize,
    sink: Option<f32>,
    biases: Option<&'h [f32]>,
    chosen: Option<&'h [f32]>,
}

impl Head<'_> {
    /// The tokens whose keys `token` sees.
    fn window(&self, token: usize) -> Range<usize> {
        let op = &self.of.op;
        let start = match op.window {
            Some(chunk) if op.is_chunked => token / chunk * chunk,
            Some(window) => (token + 1).saturating_sub(window),
            None => 0,
        };
        let ahead = if op.is_bidirectional { op.window.unwrap_or(self.tokens) } else { 1 };
        start..self.tokens.min(token + ahead)
    }

    /// Takes all weight from what `token` does not see.
    fn mask(&self, token: usize, scores: &mut [f32]) {
        let window = self.window(token);
        let Some(ratio) = self.of.ratio else {
            scores[..window.start].fill(f32::NEG_INFINITY);
            return scores[window.end..].fill(f32::NEG_INFINITY);
        };
        let chosen = self.chosen.map(|all| &all[token * (all.len() / self.tokens)..][..all.len() / self.tokens]);
        for (other, [key, entry]) in scores.as_chunks_mut().0.iter_mut().enumerate() {
            let is_chosen = chosen.is_none_or(|chosen| chosen.contains(&((other / ratio) as f32)));
            if !window.contains(&other) {
                *key = f32::NEG_INFINITY;
            }
            if other > token || !(other + 1).is_multiple_of(ratio) || !is_chosen {
                *entry = f32::NEG_INFINITY;
            }
        }
    }

    /// Turns the `scores` of `token` into weights, and the `gradient` of those into that of the scores.
    #[inline(always)]
    fn soften<S: fearless_simd::Simd>(&self, simd: S, token: usize, scores: &mut [f32], gradient: &mut [f32]) {
        if let Some(biases) = self.biases {
            for (key, score) in scores.iter_mut().enumerate() {
                *score += biases[(key + Attend::FARTHEST).saturating_sub(token).min(Attend::DISTANCES - 1)];
            }
        }
        let slopes = self.of.op.cap.map(|cap| {
            math::soft_cap(simd, cap, scores);
            Vec::from_iter(scores.iter().map(|score| 1.0 - (score / cap).powi(2)))
        });
        self.mask(token, scores);
        math::softmax(simd, scores, self.sink);
        let along = math::dot(simd, scores, gradient);
        gradient.iter_mut().zip(&*scores).for_each(|(gradient, weight)| *gradient = (*gradient - along) * weight);
        gradient.iter_mut().zip(slopes.iter().flatten()).for_each(|(gradient, slope)| *gradient *= slope);
    }
}

/// The columns of one head in `[vectors, heads, size]`.
fn head_of(floats: &[f32], [heads, size]: [usize; 2], head: usize) -> ArrayView2<'_, f32> {
    let all =
        ArrayView2::from_shape((floats.len() / (heads * size), heads * size), floats).expect("these are whole heads");
    all.slice_move(s![.., head * size..(head + 1) * size])
}

impl Work {
    pub(super) fn attend_back(&mut self, call: Call, op: &AttendBack) {
        let Heads { heads, size, .. } = op.of.op.shape;
        call.outputs(&mut self.buffers, [op.of_queries, op.of_keys, op.of_values], |outputs, buffers| {
            let mut outputs = outputs.map(|out| {
                out.fill(0.0);
                ArrayViewMut2::from_shape((out.len() / (heads * size), heads * size), out)
                    .expect("these are whole heads")
            });
            let [queries, keys, values] = outputs.each_mut().map(|out| out.axis_chunks_iter_mut(Axis(1), size));
            let tasks: Vec<_> = queries.zip(keys).zip(values).map(|((a, b), c)| [a, b, c]).collect();
            tasks.into_par_iter().enumerate().with_max_len(1).filter(|_| !self.cancel.is_set()).for_each(
                |(head, outputs)| {
                    one_head(self.isa, call, buffers, op, head, outputs);
                },
            );
        });
    }
}

fn one_head(
    isa: ggufkit_quant::Isa,
    call: Call,
    buffers: &Buffers,
    back: &AttendBack,
    number: usize,
    [mut of_queries, mut of_keys, mut of_values]: [ArrayViewMut2<f32>; 3],
) {
    let op = &back.of.op;
    let Heads { heads, kv_heads, size, .. } = op.shape;
    let [queries, gradient] =
        [op.queries, back.gradient].map(|value| head_of(call.input(buffers, value), [heads, size], number));
    let kv_head = number / (heads / kv_heads);
    let [keys, values] =
        [op.keys, op.values].map(|value| head_of(call.input(buffers, value), [kv_heads, size], kv_head));
    let head = Head {
        of: &back.of,
        tokens: call.batch.tokens,
        sink: op.sinks.map(|sinks| call.constant(sinks)[number]),
        biases: op.distance_bias.map(|biases| &call.constant(biases)[number * Attend::DISTANCES..]),
        chosen: back.of.chosen.map(|chosen| call.input(buffers, chosen)),
    };
    for first in (0..head.tokens).step_by(QUERIES) {
        let end = head.tokens.min(first + QUERIES);
        let own = s![first..end, ..];
        let seen = s![..head.window(end - 1).end * back.of.keys_of_token(), ..];
        let mut weights = Array2::zeros((end - first, keys.slice(seen).nrows()));
        let mut of_scores = weights.clone();
        general_mat_mul(op.scale, &queries.slice(own), &keys.slice(seen).t(), 0.0, &mut weights);
        general_mat_mul(1.0, &gradient.slice(own), &values.slice(seen).t(), 0.0, &mut of_scores);
        for (token, (scores, gradient)) in (first..).zip(weights.rows_mut().into_iter().zip(of_scores.rows_mut())) {
            let [scores, gradient] = [scores, gradient].map(|row| row.into_slice().expect("rows are contiguous"));
            dispatch!(isa, simd => head.soften(simd, token, scores, gradient));
        }
        general_mat_mul(op.scale, &of_scores, &keys.slice(seen), 0.0, &mut of_queries.slice_mut(own));
        general_mat_mul(op.scale, &of_scores.t(), &queries.slice(own), 1.0, &mut of_keys.slice_mut(seen));
        general_mat_mul(1.0, &weights.t(), &gradient.slice(own), 1.0, &mut of_values.slice_mut(seen));
    }
}
