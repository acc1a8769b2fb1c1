//! Choosing experts, joining their outputs, and the sums for an importance matrix.

use ggufkit_gguf::internal::Gating;
use ggufkit_quant::dispatch;
use rayon::prelude::*;

use super::{Call, Work, finish, for_pieces, math};
use crate::program::op::{Combine, Route, Squares};

/// Sets each expert's weight from its score.
pub(super) fn weigh(gating: Gating, scores: &[f32], weights: &mut [f32]) {
    let highest = scores.iter().copied().fold(f32::MIN, f32::max);
    for (weight, &score) in weights.iter_mut().zip(scores) {
        *weight = match gating {
            Gating::Softmax => (score - highest).exp(),
            Gating::Sigmoid => math::sigmoid(score),
            Gating::RootOfSoftplus => math::softplus(score).sqrt(),
        };
    }
    if gating == Gating::Softmax {
        let total: f32 = weights.iter().sum();
        weights.iter_mut().for_each(|weight| *weight /= total);
    }
}

/// Rules out the experts of all but the `used` best groups. `sums` has room for each group.
fn keep_best_groups(merits: &mut [f32], used: usize, sums: &mut [f32]) {
    let size = merits.len() / sums.len();
    for (sum, group) in sums.iter_mut().zip(merits.chunks_exact(size)) {
        let best_two = |[best, next]: [f32; 2], &merit: &f32| [best.max(merit), next.max(best.min(merit))];
        *sum = group.iter().fold([f32::MIN; 2], best_two).iter().sum();
    }
    for (own, group) in merits.chunks_exact_mut(size).enumerate() {
        let is_better = |&other: &usize| sums[other] > sums[own] || (sums[other] == sums[own] && other < own);
        if (0..sums.len()).filter(is_better).count() >= used {
            group.fill(f32::NEG_INFINITY);
        }
    }
}

/// Sets `ranked` to the places of the `count` highest `merits`, best first. Of equal ones the first wins.
pub(super) fn rank(merits: &[f32], count: usize, ranked: &mut Vec<usize>) {
    let order = |a: &usize, b: &usize| merits[*b].total_cmp(&merits[*a]).then(a.cmp(b));
    ranked.clear();
    ranked.extend(0..merits.len());
    if count < ranked.len() {
        ranked.select_nth_unstable_by(count, order);
        ranked.truncate(count);
    }
    ranked.sort_unstable_by(order);
}

impl Work {
    pub(super) fn route(&mut self, call: Call, op: &Route) {
        let experts = op.experts();
        let used = op.used();
        let router = op.router;
        let [floats, group_sums] = &mut self.scratch;
        let (weights, merits) = floats[..2 * experts].split_at_mut(experts);
        let chosen = &mut self.numbers;
        call.output(&mut self.buffers, op.routes, |out, buffers| {
            let tokens = call.input(buffers, op.scores).chunks_exact(experts).zip(out.chunks_exact_mut(2 * used));
            for (token, (scores, routes)) in tokens.enumerate() {
                weigh(router.gating, scores, weights);
                if let Some(given) = op.given {
                    chosen.clear();
                    chosen.extend(call.input(buffers, given)[token * used..][..used].iter().map(|&it| it as usize));
                } else if op.ranks_by_score() {
                    rank(scores, used, chosen);
                } else {
                    let bias = |expert: usize| op.bias.map_or(0.0, |bias| call.constant(bias)[expert]);
                    (0..experts).for_each(|expert| merits[expert] = weights[expert] + bias(expert));
                    keep_best_groups(merits, router.used_groups, &mut group_sums[..router.groups]);
                    rank(merits, used, chosen);
                }

                let total: f32 = chosen.iter().map(|&expert| weights[expert]).sum();
                let divisor = if router.renormalises { total.max(Route::LEAST_TOTAL) } else { 1.0 };
                // A NaN score must reach the output, whichever experts it pushes aside.
                let scale = if scores.iter().any(|score| score.is_nan()) { f32::NAN } else { router.scale };
                for (route, &expert) in routes.as_chunks_mut().0.iter_mut().zip(&*chosen) {
                    *route = [expert as f32, weights[expert] / divisor * scale];
                }
            }
        });
    }

    pub(super) fn combine(&mut self, call: Call, op: &Combine) {
        let isa = self.isa;
        let width = op.output.width;
        let routes = call.input(&self.buffers, op.routes);
        let outputs = call.input(&self.buffers, op.expert_outputs);
        let shared_output = op.shared_output.map(|value| call.input(&self.buffers, value));
        let shared_gate = op.shared_gate.map(|value| call.input(&self.buffers, value));

        let sums = &mut self.scratch[0][..call.batch.tokens * width];
        for_pieces(sums, width, |offset, sum| {
            let token = offset / width;
            let own_routes = token * op.used()..(token + 1) * op.used();
            let weight = |route: usize| if op.weighs { routes[2 * route + 1] } else { 1.0 };
            let routed = own_routes.map(|route| (weight(route), &outputs[route * width..]));
            let gate = shared_gate.map_or(1.0, |scores| math::sigmoid(scores[token]));
            sum.fill(0.0);
            for (weight, output) in routed.chain(shared_output.map(|output| (gate, &output[offset..]))) {
                dispatch!(isa, _simd => sum.iter_mut().zip(output).for_each(|(sum, value)| *sum += weight * value));
            }
        });
        call.output(&mut self.buffers, op.output, |out, _| finish(isa, op.finish, sums, out));
    }

    pub(super) fn squares(&mut self, call: Call, &Squares { input, sums, columns, routing, .. }: &Squares) {
        /// Columns in a task. Each column is summed in token order, whatever the threads.
        const STRIP: usize = 256;
        call.output(&mut self.buffers, sums, |out, buffers| {
            let inputs = call.input(buffers, input);
            out.fill(0.0);
            out.par_chunks_mut(columns).enumerate().for_each(|(expert, sums)| {
                let routes = call.routes(buffers, routing);
                let vectors: Vec<_> = routes.to(expert).map(|route| routes.vector(route)).collect();
                sums.par_chunks_mut(STRIP).enumerate().for_each(|(strip, sums)| {
                    dispatch!(self.isa, _simd => for vector in &vectors {
                        let values = &inputs[vector * columns + strip * STRIP..];
                        sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value * value);
                    });
                });
            });
        });
    }
}
