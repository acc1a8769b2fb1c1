//! Gradients of the operations that take each float, or each short vector, by itself.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use ggufkit_gguf::internal::{Activation, NormKind};
use ggufkit_quant::dispatch;
use ggufkit_quant::internal::simd::{LANES, load_padded, store_clipped};

use crate::backend::cpu::{Call, TASK, Work, for_pieces, math};
use crate::program::Value;
use crate::program::op::{Activate, Convolve, Normalise};

/// An activation of `x`, and its slope.
#[inline(always)]
fn with_slope<S: Simd>(activation: Activation, x: f32x16<S>) -> [f32x16<S>; 2] {
    /// x · sigmoid(a·x + b·x³) below `limit`, and constant beyond.
    #[inline(always)]
    fn swish<S: Simd>(x: f32x16<S>, a: f32, b: f32, limit: f32) -> [f32x16<S>; 2] {
        let within = x.min(limit);
        let gate = sigmoid((within * within).mul_add(b, a) * within);
        let slope = gate + within * gate * (-gate + 1.0) * (within * within).mul_add(3.0 * b, a);
        [within * gate, x.simd_gt(limit).select(x * 0.0, slope)]
    }
    #[inline(always)]
    fn sigmoid<S: Simd>(x: f32x16<S>) -> f32x16<S> {
        f32x16::splat(x.simd, 1.0) / (math::exp(-x) + 1.0)
    }
    let one = f32x16::splat(x.simd, 1.0);
    let gelu = (8.0 / std::f32::consts::PI).sqrt();
    match activation {
        Activation::Silu => swish(x, 1.0, 0.0, f32::MAX),
        Activation::LimitedSilu(limit) => swish(x, 1.0, 0.0, limit),
        Activation::ClampedSwiglu => swish(x, 1.702, 0.0, 7.0),
        Activation::Gelu => swish(x, gelu, gelu * 0.044_715, f32::MAX),
        Activation::Sigmoid => [sigmoid(x), sigmoid(x) * sigmoid(-x)],
        Activation::Softplus => [f32x16::load_array(x.simd, x.to_array().map(math::softplus)), sigmoid(x)],
        Activation::Relu => [x.max(0.0), x.simd_gt(0.0).select(one, f32x16::splat(x.simd, 0.0))],
        Activation::ReluSquared => [x.max(0.0) * x, x.max(0.0) * 2.0],
        Activation::Identity => [x, one],
    }
}

/// Sets `out` to the gradient of the values, or with `is_of_linear` to that of the linear part.
#[inline(always)]
fn activate_back<S: Simd>(
    simd: S,
    activation: Activation,
    [values, gradient]: [&[f32]; 2],
    linear: Option<&[f32]>,
    is_of_linear: bool,
    out: &mut [f32],
) {
    let (limit, added) = match activation {
        Activation::ClampedSwiglu => (7.0, 1.0),
        Activation::LimitedSilu(limit) => (limit, 0.0),
        _ => (f32::MAX, 0.0),
    };
    for (start, out) in (0..).step_by(LANES).zip(out.chunks_mut(LANES)) {
        let [activated, slope] = with_slope(activation, load_padded(simd, &values[start..]));
        let factor = match linear {
            Some(linear) => load_padded(simd, &linear[start..]),
            None => f32x16::splat(simd, 1.0),
        };
        let own = match is_of_linear {
            true => factor.abs().simd_gt(limit).select(activated * 0.0, activated),
            false => slope * (factor.max(-limit).min(limit) + added),
        };
        store_clipped(own * load_padded(simd, &gradient[start..]), out);
    }
}

impl Work {
    pub(super) fn sum_runs(&mut self, call: Call, input: Value, parts: usize, len: usize, output: Value) {
        call.output(&mut self.buffers, output, |out, buffers| {
            let input = call.input(buffers, input);
            for_pieces(out, len, |offset, out| {
                let runs = &input[offset * parts..][..parts * len];
                if let [sum] = out {
                    return *sum = runs.iter().sum();
                }
                out.fill(0.0);
                dispatch!(self.isa, _simd => for run in runs.chunks_exact(len) {
                    out.iter_mut().zip(run).for_each(|(sum, term)| *sum += term);
                });
            });
        });
    }

    pub(super) fn normalise_back(&mut self, call: Call, op: &Normalise, gradient: Value, of_input: Value) {
        let weight = call.constant(op.norm.weight);
        let len = op.run as f32;
        let centre =
            |values: &[f32]| if op.norm.kind == NormKind::Layer { values.iter().sum::<f32>() / len } else { 0.0 };
        call.output(&mut self.buffers, of_input, |out, buffers| {
            for_pieces(out, op.run, |offset, out| {
                let input = &call.input(buffers, op.input)[offset..][..op.run];
                let gradient = &call.input(buffers, gradient)[offset..];
                let mean = centre(input);
                dispatch!(self.isa, simd => {
                    out.iter_mut().zip(input).for_each(|(out, x)| *out = x - mean);
                    let variance = math::sum_of_squares(simd, out) / len + op.norm.epsilon;
                    let weighted = gradient.iter().zip(&weight[offset % weight.len()..]);
                    out.iter_mut().zip(weighted).for_each(|(out, (gradient, weight))| *out = gradient * weight);
                    let own_mean = centre(out);
                    // The part along the input itself changes only its length, which the norm removes.
                    let along = (math::dot(simd, out, input) / len - own_mean * mean) / variance;
                    let factor = op.finish.factor / variance.sqrt();
                    out.iter_mut().zip(input).for_each(|(out, x)| *out = (*out - own_mean - along * (x - mean)) * factor);
                });
            });
        });
    }

    pub(super) fn activate_back(
        &mut self,
        call: Call,
        op: &Activate,
        gradient: Value,
        of_values: Value,
        of_linear: Option<Value>,
    ) {
        for result in [of_values].into_iter().chain(of_linear) {
            call.output(&mut self.buffers, result, |out, buffers| {
                for_pieces(out, TASK, |offset, out| {
                    let inputs = [op.values, gradient].map(|value| &call.input(buffers, value)[offset..]);
                    let linear = op.linear.map(|linear| &call.input(buffers, linear)[offset..]);
                    dispatch!(self.isa, simd => activate_back(simd, op.activation, inputs, linear, result != of_values, out));
                });
            });
        }
    }

    pub(super) fn convolve_back(&mut self, call: Call, op: &Convolve, gradient: Value, of_input: Value) {
        let channels = of_input.width;
        call.output(&mut self.buffers, of_input, |out, buffers| {
            for_pieces(out, channels, |offset, out| {
                out.fill(0.0);
                let later = call.input(buffers, gradient)[offset..].chunks_exact(channels);
                for (gradient, weights) in later.zip(call.constant(op.weights).rchunks_exact(channels)) {
                    out.iter_mut()
                        .zip(gradient.iter().zip(weights))
                        .for_each(|(sum, (term, weight))| *sum += term * weight);
                }
            });
        });
    }
}
