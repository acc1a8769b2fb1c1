//! A gated delta layer: a causal convolution, then a recurrence on one square state for each head.
//!
//! For each token the state S decays, is corrected so that it maps the key towards the value, and
//! is read with the query: S ← αS; S ← S + β·k·(v − Sᵀk)ᵀ; out = Sᵀq / √d.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use ggufkit_gguf::internal::{Activation, Delta};
use ggufkit_quant::internal::simd::{LANES, Line, load_padded, store_clipped};
use ggufkit_quant::{Isa, dispatch};
use ndarray::{ArrayViewMut2, Axis};
use rayon::prelude::*;

use super::scan::{add_convolution, continue_history};
use super::{Call, IS_ALLOCATED, Work, for_pieces, math, zeroed};
use crate::error::Result;
use crate::program::op::DeltaRule;

pub(super) struct State {
    /// The last `kernel - 1` inputs of the convolution, oldest first.
    history: Vec<f32>,
    /// For each head and each 16 values, a line for each key dimension.
    heads: Vec<Line>,
}

impl Work {
    pub(super) fn delta_rule(&mut self, call: Call, op: &DeltaRule) {
        let state = self.states.get_mut(&call.memory(op.memory)).expect(IS_ALLOCATED);
        if call.batch.position == 0 {
            state.history.fill(0.0);
            state.heads.fill(Line::default());
        }
        let new = call.input(&self.buffers, op.input);
        let [inputs, convolved] = &mut self.scratch;
        continue_history(&mut state.history, new, inputs);
        let convolved = &mut convolved[..new.len()];
        State::convolve(self.isa, call, op, inputs, convolved);
        call.output(&mut self.buffers, op.output, |out, buffers| {
            let alpha = call.input(buffers, op.alpha);
            let beta = call.input(buffers, op.beta);
            state.advance(self.isa, call, op, [convolved, alpha, beta], out);
        });
    }
}

impl State {
    fn lens(shape: Delta) -> (usize, usize) {
        ((shape.kernel - 1) * shape.channels(), shape.value_heads * shape.head_size.div_ceil(LANES) * shape.head_size)
    }

    pub fn bytes_for(shape: Delta) -> u64 {
        let (history, lines) = Self::lens(shape);
        (4 * history + lines * size_of::<Line>()) as u64
    }

    pub fn new(shape: Delta) -> Result<Self> {
        let (history, lines) = Self::lens(shape);
        let purpose = "the recurrent state";
        Ok(Self { history: zeroed(history, purpose)?, heads: zeroed(lines, purpose)? })
    }

    pub fn bytes(&self) -> usize {
        4 * self.history.capacity() + self.heads.capacity() * size_of::<Line>()
    }

    /// Sets `convolved` to the activated convolution of `inputs`, with each query and key of unit length.
    fn convolve(isa: Isa, call: Call, op: &DeltaRule, inputs: &[f32], convolved: &mut [f32]) {
        let channels = op.shape.channels();
        let weights = call.constant(op.convolution);
        let Delta { key_heads, head_size, .. } = op.shape;
        for_pieces(convolved, channels, |offset, out| {
            dispatch!(isa, simd => {
                out.fill(0.0);
                add_convolution(weights, &inputs[offset..], out);
                math::activate(simd, Activation::Silu, out, None);
                for head in out.chunks_exact_mut(head_size).take(2 * key_heads) {
                    let scale = math::sum_of_squares(simd, head).sqrt().max(op.epsilon).recip();
                    head.iter_mut().for_each(|value| *value *= scale);
                }
            });
        });
    }

    /// Runs the recurrence over the convolved tokens. `alpha` and `beta` have a value for each head.
    fn advance(
        &mut self,
        isa: Isa,
        call: Call,
        op: &DeltaRule,
        [convolved, alpha, beta]: [&[f32]; 3],
        out: &mut [f32],
    ) {
        let channels = op.shape.channels();
        let Delta { key_heads, value_heads, head_size, .. } = op.shape;
        let tokens = call.batch.tokens;
        let rates = call.constant(op.decay_rates);
        let biases = call.constant(op.time_bias);
        let mut out =
            ArrayViewMut2::from_shape((tokens, value_heads * head_size), out).expect("one output for each head");
        let outputs: Vec<_> = out.axis_chunks_iter_mut(Axis(1), head_size).collect();
        let states = self.heads.par_chunks_mut(head_size.div_ceil(LANES) * head_size);
        states.zip(outputs).enumerate().for_each(|(head, (state, mut out))| {
            for (token, (convolved, out)) in convolved.chunks_exact(channels).zip(out.rows_mut()).enumerate() {
                let part = |index: usize| &convolved[index * head_size..][..head_size];
                let alpha = alpha[token * value_heads + head];
                let beta = beta[token * value_heads + head];
                let update = Update {
                    query: part(op.shape.key_head(head)),
                    key: part(key_heads + op.shape.key_head(head)),
                    value: part(2 * key_heads + head),
                    decay: (rates[head] * math::softplus(alpha + biases[head])).exp(),
                    strength: math::sigmoid(beta),
                };
                let out = out.into_slice().expect("a token's outputs are contiguous");
                dispatch!(isa, simd => update.apply(simd, state, out));
            }
        });
    }
}

/// One token in one head.
struct Update<'a> {
    query: &'a [f32],
    key: &'a [f32],
    value: &'a [f32],
    decay: f32,
    strength: f32,
}

impl Update<'_> {
    /// Columns of the state are independent, so 16 are taken at a time through the whole step.
    #[inline(always)]
    fn apply<S: Simd>(&self, simd: S, state: &mut [Line], out: &mut [f32]) {
        const CHAINS: usize = 4;
        let size = self.key.len();
        let zero = f32x16::splat(simd, 0.0);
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
