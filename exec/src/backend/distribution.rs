//! The softmax of one position's logits.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use ggufkit_quant::internal::simd::LANES;
use ggufkit_quant::{Isa, dispatch};
use rayon::prelude::*;

use super::cpu::math::exp;

/// Values that are summed in f32 before the sum moves to an f64.
const RUN: usize = 16 * LANES;

/// A model and a reference at one position. A model that is scored alone is its own reference.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Observation {
    pub loss: f64,
    pub reference_loss: f64,
    pub divergence: f64,
    pub same_top: bool,
}

/// Scores a row of `logits` for each of the tokens that come `next`.
pub(super) fn score_on_host(isa: Isa, logits: &[f32], reference: Option<&[f32]>, next: &[u32]) -> Vec<Observation> {
    let vocabulary = logits.len() / next.len();
    let observe = |(row, &next): (usize, &u32)| {
        let row = row * vocabulary..(row + 1) * vocabulary;
        let found = Distribution::new(isa, &logits[row.clone()]);
        let expected = reference.map(|logits| Distribution::new(isa, &logits[row]));
        let divergence = expected.as_ref().map_or(0.0, |expected| expected.divergence(isa, &found));
        let expected = expected.as_ref().unwrap_or(&found);
        Observation {
            loss: found.loss(next),
            reference_loss: expected.loss(next),
            divergence,
            same_top: expected.top == found.top,
        }
    };
    next.par_iter().enumerate().map(observe).collect()
}

/// Finite logits, with what turns them into probabilities.
pub(crate) struct Distribution<'a> {
    pub logits: &'a [f32],
    /// The first token with the highest logit.
    pub top: usize,
    /// The sum of e^(logit − highest).
    total: f64,
}

impl<'a> Distribution<'a> {
    pub fn new(isa: Isa, logits: &'a [f32]) -> Self {
        dispatch!(isa, simd => {
            let mut highest = f32::MIN;
            let mut run_of_top = 0;
            for (index, run) in logits.chunks(RUN).enumerate() {
                let mut lanes = f32x16::splat(simd, f32::MIN);
                for values in run.chunks(LANES) {
                    lanes = lanes.max(load(simd, values));
                }
                if lanes.simd_gt(highest).any_true() {
                    (highest, run_of_top) = (lanes.reduce_max(), index * RUN);
                }
            }
            let mut total = 0.0;
            for run in logits.chunks(RUN) {
                let mut lanes = f32x16::splat(simd, 0.0);
                for values in run.chunks(LANES) {
                    lanes += exp(load(simd, values) - highest);
                }
                total += f64::from(lanes.reduce_sum());
            }
            let top = run_of_top + logits[run_of_top..].iter().take_while(|&&logit| logit < highest).count();
            Self { logits, top, total }
        })
    }

    pub fn highest(&self) -> f32 {
        self.logits[self.top]
    }

    /// What is taken from a logit to give a log-probability.
    pub fn log_total(&self) -> f64 {
        f64::from(self.highest()) + self.total.ln()
    }

    /// The negative log-probability of `token`.
    pub fn loss(&self, token: u32) -> f64 {
        self.total.ln() - f64::from(self.logits[token as usize] - self.highest())
    }

    /// The Kullback–Leibler divergence of `other` from this distribution, over all tokens.
    pub fn divergence(&self, isa: Isa, other: &Self) -> f64 {
        let mut weighted = 0.0;
        dispatch!(isa, simd => for (ours, theirs) in self.logits.chunks(RUN).zip(other.logits.chunks(RUN)) {
            let mut lanes = f32x16::splat(simd, 0.0);
            for (ours, theirs) in ours.chunks(LANES).zip(theirs.chunks(LANES)) {
                let ours = load(simd, ours) - self.highest();
                let theirs = load(simd, theirs) - other.highest();
                lanes = exp(ours).mul_add(ours - theirs, lanes);
            }
            weighted += f64::from(lanes.reduce_sum());
        });
        // Rounding can leave a trace below zero when the two are nearly equal.
        (weighted / self.total + (other.total / self.total).ln()).max(0.0)
    }
}

/// Loads up to 16 logits; missing lanes get a finite value whose probability is zero.
#[inline(always)]
fn load<S: Simd>(simd: S, values: &[f32]) -> f32x16<S> {
    match values.first_chunk() {
        Some(whole) => f32x16::load_array_ref(simd, whole),
        None => f32x16::from_fn(simd, |lane| values.get(lane).copied().unwrap_or(-1e30)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log_softmax(logits: &[f32]) -> Vec<f64> {
        let total: f64 = logits.iter().map(|&logit| f64::from(logit).exp()).sum();
        logits.iter().map(|&logit| f64::from(logit) - total.ln()).collect()
    }

    #[test]
    fn loss_top_and_divergence_match_plain_f64() {
        let mut random = fastrand::Rng::with_seed(1);
        for (isa, len) in Isa::available().into_iter().flat_map(|isa| [1, 17, 300, 50_257].map(|len| (isa, len))) {
            // A spread above 16, where llama-perplexity's logits file clips.
            let first: Vec<f32> = (0..len).map(|_| random.f32() * 40.0 - 90.0).collect();
            let second: Vec<f32> = first.iter().map(|logit| logit + random.f32() + 3.0).collect();
            let p = log_softmax(&first);
            let q = log_softmax(&second);
            let expected: f64 = p.iter().zip(&q).map(|(p, q)| p.exp() * (p - q)).sum();
            let ours = Distribution::new(isa, &first);
            let other = Distribution::new(isa, &second);
            assert!((ours.divergence(isa, &other) - expected).abs() < 1e-6, "{isa}, {len} tokens");
            assert_eq!(ours.divergence(isa, &ours), 0.0);
            assert!((ours.loss(len as u32 / 2) + p[len / 2]).abs() < 1e-5);
            assert!(p.iter().all(|&other| other <= p[ours.top]));
        }
    }
}
