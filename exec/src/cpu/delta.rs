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

use super::{for_pieces, math};
use crate::backend::DeltaParameters;
use crate::error::{Error, Result};

pub(crate) struct State {
    shape: Recurrence,
    /// The last `kernel - 1` inputs of the convolution, oldest first; within a call, the batch too.
    history: Vec<f32>,
    /// For each head and each 16 values, a line for each key dimension.
    heads: Vec<Line>,
}

impl State {
    pub fn new(shape: Recurrence) -> Result<Self> {
        let lines = shape.value_heads as u128 * (shape.head_size.div_ceil(LANES) as u128 * shape.head_size as u128);
        let heads = usize::try_from(lines).ok().and_then(|lines| bytemuck::allocation::try_zeroed_vec(lines).ok());
        let heads =
            heads.ok_or(Error::Memory { purpose: "the recurrent state", bytes: lines * size_of::<Line>() as u128 })?;
        Ok(Self { shape, history: Vec::new(), heads })
    }

    fn channels(&self) -> usize {
        (2 * self.shape.key_heads + self.shape.value_heads) * self.shape.head_size
    }

    pub fn reset(&mut self) {
        self.history.clear();
        self.history.resize((self.shape.kernel - 1) * self.channels(), 0.0);
        self.heads.fill(Line::default());
    }

    /// Replaces `mixed` by its activated convolution, with each query and key of unit length.
    pub fn convolve(&mut self, isa: Isa, parameters: &DeltaParameters<Vec<f32>>, mixed: &mut [f32]) {
        let (channels, Recurrence { key_heads, head_size, .. }) = (self.channels(), self.shape);
        self.history.extend_from_slice(mixed);
        for_pieces(mixed, channels, |offset, out| {
            dispatch!(isa, simd => {
                out.fill(0.0);
                for (taps, inputs) in parameters.kernel.chunks_exact(channels).zip(self.history[offset..].chunks_exact(channels)) {
                    out.iter_mut().zip(taps.iter().zip(inputs)).for_each(|(out, (tap, input))| *out += tap * input);
                }
                math::activate(simd, Activation::Silu, out, None);
                for head in out.chunks_exact_mut(head_size).take(2 * key_heads) {
                    let scale = math::sum_of_squares(simd, head).sqrt().max(parameters.epsilon).recip();
                    head.iter_mut().for_each(|value| *value *= scale);
                }
            });
        });
        self.history.drain(..mixed.len());
    }

    /// Runs the recurrence over the convolved tokens. `alpha` and `beta` have a value for each head.
    pub fn advance(
        &mut self,
        isa: Isa,
        parameters: &DeltaParameters<Vec<f32>>,
        [mixed, alpha, beta]: &[Vec<f32>; 3],
        out: &mut Vec<f32>,
    ) {
        let (channels, Recurrence { key_heads, value_heads, head_size, .. }) = (self.channels(), self.shape);
        let tokens = mixed.len() / channels;
        out.resize(tokens * value_heads * head_size, 0.0);
        let mut out =
            ArrayViewMut2::from_shape((tokens, value_heads * head_size), out).expect("the length was just set");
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
                    decay: (parameters.decay_rates[head] * softplus(alpha + parameters.time_bias[head])).exp(),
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
