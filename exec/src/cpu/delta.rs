//! A gated delta layer: a causal convolution, then a recurrence on one square state for each head.
//!
//! For each token the state S decays, is corrected so that it maps the key towards the value, and
//! is read with the query: S ← αS; S ← S + β·k·(v − Sᵀk)ᵀ; out = Sᵀq / √d.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use ggufkit_gguf::arch::{Activation, Recurrence};
use ggufkit_quant::simd::{LANES, Line, load_padded, store_clipped};
use ggufkit_quant::{Isa, dispatch};
use ndarray::{ArrayViewMut2, Axis};
use rayon::prelude::*;

use super::{Task, Work, for_pieces, math, zeroed};
use crate::error::Result;
use crate::forward::op::{Recur, Slot, channels};

pub(super) struct State {
    /// The last `kernel - 1` inputs of the convolution, oldest first.
    history: Vec<f32>,
    /// For each head and each 16 values, a line for each key dimension.
    heads: Vec<Line>,
}

impl Work {
    pub(super) fn recur(&mut self, task: Task, op: &Recur) {
        let state = self.states.get_mut(&op.memory).expect("every memory is allocated");
        if task.batch.position == 0 {
            state.history.fill(0.0);
            state.heads.fill(Line::default());
        }
        let (new, kept) = (task.input(&self.buffers, Slot::Queries, channels(op.shape)), state.history.len());
        let [inputs, mixed] = &mut self.scratch;
        inputs[..kept].copy_from_slice(&state.history);
        inputs[kept..][..new.len()].copy_from_slice(new);
        state.history.copy_from_slice(&inputs[new.len()..][..kept]);
        let mixed = &mut mixed[..new.len()];
        State::convolve(self.isa, task, op, inputs, mixed);
        let len = task.batch.tokens * op.shape.value_heads * op.shape.head_size;
        task.output(&mut self.buffers, Slot::Branch, len, |out, buffers| {
            let [alpha, beta] = [Slot::Keys, Slot::Values].map(|slot| task.input(buffers, slot, op.shape.value_heads));
            state.advance(self.isa, task, op, [mixed, alpha, beta], out);
        });
    }
}

impl State {
    fn lens(shape: Recurrence) -> (usize, usize) {
        ((shape.kernel - 1) * channels(shape), shape.value_heads * shape.head_size.div_ceil(LANES) * shape.head_size)
    }

    pub fn bytes_for(shape: Recurrence) -> u64 {
        let (history, lines) = Self::lens(shape);
        (4 * history + lines * size_of::<Line>()) as u64
    }

    pub fn new(shape: Recurrence) -> Result<Self> {
        let ((history, lines), purpose) = (Self::lens(shape), "the recurrent state");
        Ok(Self { history: zeroed(history, purpose)?, heads: zeroed(lines, purpose)? })
    }

    pub fn bytes(&self) -> usize {
        4 * self.history.capacity() + self.heads.capacity() * size_of::<Line>()
    }

    /// Sets `mixed` to the activated convolution of `inputs`, with each query and key of unit length.
    fn convolve(isa: Isa, task: Task, op: &Recur, inputs: &[f32], mixed: &mut [f32]) {
        let (channels, taps, Recurrence { key_heads, head_size, .. }) =
            (channels(op.shape), task.constant(op.taps), op.shape);
        for_pieces(mixed, channels, |offset, out| {
            dispatch!(isa, simd => {
                out.fill(0.0);
                for (taps, inputs) in taps.chunks_exact(channels).zip(inputs[offset..].chunks_exact(channels)) {
                    out.iter_mut().zip(taps.iter().zip(inputs)).for_each(|(out, (tap, input))| *out += tap * input);
                }
                math::activate(simd, Activation::Silu, out, None);
                for head in out.chunks_exact_mut(head_size).take(2 * key_heads) {
                    let scale = math::sum_of_squares(simd, head).sqrt().max(op.epsilon).recip();
                    head.iter_mut().for_each(|value| *value *= scale);
                }
            });
        });
    }

    /// Runs the recurrence over the convolved tokens. `alpha` and `beta` have a value for each head.
    fn advance(&mut self, isa: Isa, task: Task, op: &Recur, [mixed, alpha, beta]: [&[f32]; 3], out: &mut [f32]) {
        let (channels, Recurrence { key_heads, value_heads, head_size, .. }) = (channels(op.shape), op.shape);
        let (tokens, rates, biases) = (task.batch.tokens, task.constant(op.decay_rates), task.constant(op.time_bias));
        let mut out =
            ArrayViewMut2::from_shape((tokens, value_heads * head_size), out).expect("one output for each head");
        let outputs: Vec<_> = out.axis_chunks_iter_mut(Axis(1), head_size).collect();
        let states = self.heads.par_chunks_mut(head_size.div_ceil(LANES) * head_size);
        states.zip(outputs).enumerate().for_each(|(head, (state, mut out))| {
            for (token, (mixed, out)) in mixed.chunks_exact(channels).zip(out.rows_mut()).enumerate() {
                let part = |index: usize| &mixed[index * head_size..][..head_size];
                let (alpha, beta) = (alpha[token * value_heads + head], beta[token * value_heads + head]);
                let step = Step {
                    query: part(head % key_heads),
                    key: part(key_heads + head % key_heads),
                    value: part(2 * key_heads + head),
                    decay: (rates[head] * softplus(alpha + biases[head])).exp(),
                    strength: (1.0 + (-beta).exp()).recip(),
                };
                let out = out.into_slice().expect("a token's outputs are contiguous");
                dispatch!(isa, simd => step.apply(simd, state, out));
            }
        });
    }
}

fn softplus(x: f32) -> f32 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

/// One token in one head.
struct Step<'a> {
    query: &'a [f32],
    key: &'a [f32],
    value: &'a [f32],
    decay: f32,
    strength: f32,
}

impl Step<'_> {
    /// Columns of the state are independent, so 16 are taken at a time through the whole step.
    #[inline(always)]
    fn apply<S: Simd>(&self, simd: S, state: &mut [Line], out: &mut [f32]) {
        const CHAINS: usize = 4;
        let (size, zero) = (self.key.len(), f32x16::splat(simd, 0.0));
        for ((columns, value), out) in
            state.chunks_exact_mut(size).zip(self.value.chunks(LANES)).zip(out.chunks_mut(LANES))
        {
            let mut sums = [zero; CHAINS];
            for (lines, keys) in columns.chunks(CHAINS).zip(self.key.chunks(CHAINS)) {
                for (sum, (line, &key)) in sums.iter_mut().zip(lines.iter().zip(keys)) {
                    *sum = line.load(simd).mul_add(key, *sum);
                }
            }
            let remembered = (sums[0] + sums[1] + (sums[2] + sums[3])) * self.decay;
            let correction = (load_padded(simd, value) - remembered) * self.strength;

            let mut sums = [zero; CHAINS];
            for (lines, (keys, queries)) in
                columns.chunks_mut(CHAINS).zip(self.key.chunks(CHAINS).zip(self.query.chunks(CHAINS)))
            {
                for ((sum, line), (&key, &query)) in sums.iter_mut().zip(lines).zip(keys.iter().zip(queries)) {
                    let updated = correction.mul_add(key, line.load(simd) * self.decay);
                    updated.store_array(&mut line.0);
                    *sum = updated.mul_add(query, *sum);
                }
            }
            store_clipped((sums[0] + sums[1] + (sums[2] + sums[3])) * (size as f32).sqrt().recip(), out);
        }
    }
}
