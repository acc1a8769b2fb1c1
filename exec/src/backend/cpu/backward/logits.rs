//! From logits to a drawn token, or to the first gradient.

use ggufkit_quant::{Isa, dispatch};
use rayon::prelude::*;

use crate::backend::cpu::{Call, Work, for_pieces, math};
use crate::program::Value;
use crate::program::op::Seed;

fn probabilities(isa: Isa, logits: &[f32]) -> Vec<f32> {
    let mut values = logits.to_vec();
    dispatch!(isa, simd => math::softmax(simd, &mut values, None));
    values
}

impl Work {
    pub(super) fn draw(&mut self, call: Call, logits: Value, chances: Value, tokens: Value) {
        call.output(&mut self.buffers, tokens, |out, buffers| {
            let rows = call.input(buffers, logits).par_chunks(logits.width).zip(call.input(buffers, chances));
            out.par_iter_mut().zip(rows).for_each(|(out, (logits, chance))| {
                let shares = probabilities(self.isa, logits);
                let mut left = f64::from(chance - chance.floor());
                let drawn = shares.iter().position(|&share| {
                    left -= f64::from(share);
                    left < 0.0
                });
                // Rounding can leave the shares a trace short of one.
                *out = drawn.or_else(|| shares.iter().rposition(|&share| share > 0.0)).unwrap_or(0) as f32;
            });
        });
    }

    pub(super) fn seed(&mut self, call: Call, op: &Seed) {
        let vocabulary = op.logits.width;
        call.output(&mut self.buffers, op.of_logits, |out, buffers| {
            let targets = call.input(buffers, op.target);
            for_pieces(out, vocabulary, |offset, out| {
                let logits = &call.input(buffers, op.logits)[offset..][..vocabulary];
                out.copy_from_slice(logits);
                dispatch!(self.isa, simd => math::softmax(simd, out, None));
                if op.has_teacher() {
                    let expected = probabilities(self.isa, &targets[offset..][..vocabulary]);
                    out.iter_mut().zip(expected).for_each(|(share, expected)| *share -= expected);
                } else {
                    out[targets[offset / vocabulary] as usize] -= 1.0;
                }
                if let Some(cap) = op.cap {
                    out.iter_mut().zip(logits).for_each(|(gradient, logit)| *gradient *= 1.0 - (logit / cap).powi(2));
                }
            });
        });
    }
}
