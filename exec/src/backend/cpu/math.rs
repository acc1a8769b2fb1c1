//! Element-wise functions on vectors.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16};
use ggufkit_gguf::internal::{Activation, NormKind};
use ggufkit_quant::internal::simd::{LANES, load_padded, store_clipped};

/// A norm's kind and parameters.
pub struct Normaliser<'n> {
    pub kind: NormKind,
    pub epsilon: f32,
    pub weight: &'n [f32],
    pub bias: Option<&'n [f32]>,
}

/// e to the power `x`, within 3e-7 relative. Results below 1e-37 are zero; inputs above 88 count
/// as 88.
#[inline(always)]
pub fn exp<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    // ln 2 in two parts; the first has few enough bits that its multiples are exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - 355.0 / 512.0) as f32;
    const LOWEST: f32 = -86.0;
    let clamped = x.max(LOWEST).min(88.0);
    let power = (clamped * std::f32::consts::LOG2_E).round_ties_even();
    let rest = power.mul_add(-LN_2_LOW, power.mul_add(-LN_2_HIGH, clamped));
    let mut series = f32x16::splat(x.simd, 1.0 / 720.0);
    for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = series.mul_add(rest, coefficient);
    }
    let scaled: f32x16<S> = (series.bitcast::<i32x16<S>>() + (power.to_int::<i32x16<S>>() << 23)).bitcast();
    // Below the range the result is zero, and a NaN stays one.
    x.simd_ge(LOWEST).select(scaled, x.simd_lt(LOWEST).select(f32x16::splat(x.simd, 0.0), x))
}

pub fn softplus(x: f32) -> f32 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

pub fn sigmoid(x: f32) -> f32 {
    (1.0 + (-x).exp()).recip()
}

#[inline(always)]
pub fn activate<S: Simd>(simd: S, activation: Activation, values: &mut [f32], linear: Option<&[f32]>) {
    // Most are built on sigmoid(a·x + b·x³): GELU's (1 + tanh u) / 2 equals sigmoid(2u).
    let (a, b) = match activation {
        Activation::Gelu => {
            let a = (8.0 / std::f32::consts::PI).sqrt();
            (a, a * 0.044_715)
        }
        Activation::Silu | Activation::Sigmoid | Activation::LimitedSilu(_) => (1.0, 0.0),
        Activation::ClampedSwiglu => (1.702, 0.0),
        Activation::Relu => return activate_each(values, linear, |x| if x < 0.0 { 0.0 } else { x }),
        Activation::ReluSquared => return activate_each(values, linear, |x| if x < 0.0 { 0.0 } else { x * x }),
        Activation::Softplus => return activate_each(values, linear, softplus),
        Activation::Identity => return activate_each(values, linear, |x| x),
    };
    // The limit of both parts, and what is then added to the linear one.
    let limits = match activation {
        Activation::ClampedSwiglu => Some((7.0, 1.0)),
        Activation::LimitedSilu(limit) => Some((limit, 0.0)),
        _ => None,
    };
    let one = f32x16::splat(simd, 1.0);
    for (index, values) in values.chunks_mut(LANES).enumerate() {
        let mut x = load_padded(simd, values);
        let mut factor = match linear {
            Some(linear) => load_padded(simd, &linear[index * LANES..]),
            None => one,
        };
        if let Some((limit, added)) = limits {
            let limit = f32x16::splat(simd, limit);
            // Selecting, unlike a minimum, lets a NaN through on every instruction set.
            x = x.simd_gt(limit).select(limit, x);
            factor = factor.abs().simd_gt(limit).select(limit.copysign(factor), factor) + added;
        }
        let numerator = if activation == Activation::Sigmoid { factor } else { factor * x };
        store_clipped(numerator / (exp((x * x).mul_add(-b, -a) * x) + 1.0), values);
    }
}

#[inline(always)]
fn activate_each(values: &mut [f32], linear: Option<&[f32]>, function: impl Fn(f32) -> f32) {
    match linear {
        Some(linear) => values.iter_mut().zip(linear).for_each(|(value, linear)| *value = function(*value) * linear),
        None => values.iter_mut().for_each(|value| *value = function(*value)),
    }
}

/// Sets each value to cap · tanh(value / cap).
#[inline(always)]
pub fn soft_cap<S: Simd>(simd: S, cap: f32, values: &mut [f32]) {
    for values in values.chunks_mut(LANES) {
        let x = load_padded(simd, values);
        let falling = exp(x.abs() * (-2.0 / cap));
        store_clipped(((-falling + 1.0) / (falling + 1.0) * cap).copysign(x), values);
    }
}

/// Turns scores into shares. A `sink` is a further score, whose share is left out.
#[inline(always)]
pub fn softmax<S: Simd>(simd: S, scores: &mut [f32], sink: Option<f32>) {
    let (vectors, rest) = scores.as_chunks_mut::<LANES>();
    let mut highest = f32x16::splat(simd, rest.iter().copied().fold(sink.unwrap_or(f32::MIN), f32::max));
    for vector in &*vectors {
        highest = highest.max(f32x16::load_array_ref(simd, vector));
    }
    let highest = highest.reduce_max();
    let mut totals = f32x16::splat(simd, 0.0);
    for vector in vectors {
        let weights = exp(f32x16::load_array_ref(simd, vector) - highest);
        weights.store_array(vector);
        totals += weights;
    }
    store_clipped(exp(load_padded(simd, rest) - highest), rest);
    let total = totals.reduce_sum() + rest.iter().sum::<f32>() + sink.map_or(0.0, |sink| (sink - highest).exp());
    scores.iter_mut().for_each(|weight| *weight *= total.recip());
}

#[inline(always)]
pub fn dot<S: Simd>(simd: S, left: &[f32], right: &[f32]) -> f32 {
    let mut sums = f32x16::splat(simd, 0.0);
    for (left, right) in left.chunks(LANES).zip(right.chunks(LANES)) {
        sums = load_padded(simd, left).mul_add(load_padded(simd, right), sums);
    }
    sums.reduce_sum()
}

#[inline(always)]
pub fn sum_of_squares<S: Simd>(simd: S, values: &[f32]) -> f32 {
    dot(simd, values, values)
}

#[inline(always)]
pub fn normalise<S: Simd>(simd: S, norm: &Normaliser, input: &[f32], out: &mut [f32]) {
    let mut total = f32x16::splat(simd, 0.0);
    if norm.kind == NormKind::Layer {
        for values in input.chunks(LANES) {
            total += load_padded(simd, values);
        }
    }
    let mean = total.reduce_sum() / input.len() as f32;
    out.iter_mut().zip(input).for_each(|(out, x)| *out = x - mean);

    let variance = sum_of_squares(simd, out) / input.len() as f32;
    // An overflowed variance would silently turn every value into zero.
    let scale = if variance.is_finite() { (variance + norm.epsilon).sqrt().recip() } else { f32::NAN };
    out.iter_mut().zip(norm.weight).for_each(|(out, weight)| *out *= scale * weight);
    if let Some(bias) = norm.bias {
        out.iter_mut().zip(bias).for_each(|(out, bias)| *out += bias);
    }
}

#[cfg(test)]
mod tests {
    use ggufkit_quant::{Isa, dispatch};

    use super::*;

    #[test]
    fn exp_keeps_its_stated_error() {
        for isa in Isa::available() {
            let exp = |x: f32| dispatch!(isa, simd => exp(f32x16::splat(simd, x))[0]);
            for x in (-85_000..88_000).step_by(7).map(|step| step as f32 / 1000.0) {
                assert!((f64::from(exp(x)) / f64::from(x).exp() - 1.0).abs() < 3e-7, "exp({x}) on {isa}");
            }
            assert_eq!((exp(0.0), exp(-100.0), exp(f32::NEG_INFINITY)), (1.0, 0.0, 0.0));
            assert!(exp(f32::NAN).is_nan());
        }
    }
}
