//! A causal convolution, and Mamba-2's recurrence.

use ggufkit_gguf::internal::StateSpace;
use ggufkit_quant::dispatch;
use ndarray::{ArrayViewMut2, Axis};
use rayon::prelude::*;

use super::{Call, IS_ALLOCATED, Work, for_pieces, math};
use crate::program::op::{Convolve, Scan};

/// Fills the start of `inputs` with the `history` and then the `new` ones, and moves the history on.
pub(super) fn continue_history(history: &mut [f32], new: &[f32], inputs: &mut [f32]) {
    let kept = history.len();
    inputs[..kept].copy_from_slice(history);
    inputs[kept..][..new.len()].copy_from_slice(new);
    history.copy_from_slice(&inputs[new.len()..][..kept]);
}

/// Adds one token's convolution to `out`. `inputs` start with the oldest position that it covers.
#[inline(always)]
pub(super) fn add_convolution(weights: &[f32], inputs: &[f32], out: &mut [f32]) {
    for (weights, inputs) in weights.chunks_exact(out.len()).zip(inputs.chunks_exact(out.len())) {
        out.iter_mut().zip(weights.iter().zip(inputs)).for_each(|(out, (weight, input))| *out += weight * input);
    }
}

impl Work {
    pub(super) fn convolve(&mut self, call: Call, op: &Convolve) {
        let history = self.floats.get_mut(&call.memory(op.memory)).expect(IS_ALLOCATED);
        if call.batch.position == 0 {
            history.fill(0.0);
        }
        continue_history(history, call.input(&self.buffers, op.input), &mut self.scratch[0]);
        call.output(&mut self.buffers, op.output, |out, _| {
            for_pieces(out, op.output.width, |offset, out| {
                match op.bias {
                    Some(bias) => out.copy_from_slice(call.constant(bias)),
                    None => out.fill(0.0),
                }
                dispatch!(self.isa, simd => {
                    add_convolution(call.constant(op.weights), &self.scratch[0][offset..], out);
                    math::activate(simd, op.activation, out, None);
                });
            });
        });
    }

    pub(super) fn scan(&mut self, call: Call, op: &Scan) {
        let StateSpace { heads, head_size, state_size, groups, .. } = op.shape;
        let inner = op.shape.inner();
        let states = self.floats.get_mut(&call.memory(op.memory)).expect(IS_ALLOCATED);
        if call.batch.position == 0 {
            states.fill(0.0);
        }
        let [rates, biases, skips] = [op.decay_rates, op.time_bias, op.skips].map(|constant| call.constant(constant));
        call.output(&mut self.buffers, op.output, |out, buffers| {
            let steps = call.input(buffers, op.steps);
            let mut out =
                ArrayViewMut2::from_shape((call.batch.tokens, inner), out).expect("one output for each channel");
            let outputs: Vec<_> = out.axis_chunks_iter_mut(Axis(1), head_size).collect();
            states.par_chunks_mut(head_size * state_size).zip(outputs).enumerate().for_each(
                |(head, (states, mut out))| {
                    let group = head / (heads / groups);
                    let inputs = call.input(buffers, op.input).chunks_exact(op.input.width);
                    for (token, (input, mut out)) in inputs.zip(out.rows_mut()).enumerate() {
                        let step = math::softplus(steps[token * heads + head] + biases[head]);
                        let decay = (rates[head] * step).exp();
                        let b = &input[inner + group * state_size..][..state_size];
                        let c = &input[inner + (groups + group) * state_size..][..state_size];
                        let channels =
                            states.chunks_exact_mut(state_size).zip(&input[head * head_size..]).zip(&mut out);
                        dispatch!(self.isa, simd => for ((state, &x), out) in channels {
                            state.iter_mut().zip(b).for_each(|(state, b)| *state = *state * decay + step * x * b);
                            *out = math::dot(simd, state, c) + skips[head] * x;
                        });
                    }
                },
            );
        });
    }
}
