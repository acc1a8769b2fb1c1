//! Choosing experts, joining their outputs, and the sums for an importance matrix.

use ggufkit_quant::dispatch;
use rayon::prelude::*;

use super::{Call, Work, finish, for_pieces};
use crate::program::op::{Combine, Route, Squares};

/// The numbers of the routes that lead to `expert`.
pub(crate) fn routes_to(routes: &[f32], expert: usize) -> impl Iterator<Item = usize> {
    routes.iter().step_by(2).enumerate().filter(move |(_, to)| **to == expert as f32).map(|(route, _)| route)
}

impl Work {
    pub(super) fn route(&mut self, call: Call, op: &Route) {
        let experts = op.experts();
        let used = op.used();
        call.output(&mut self.buffers, op.routes, |out, buffers| {
            let ranked = &mut self.numbers;
            ranked.clear();
            ranked.extend(0..experts);
            let tokens = call.input(buffers, op.scores).chunks_exact(experts);
            for (scores, routes) in tokens.zip(out.chunks_exact_mut(2 * used)) {
                let order = |a: &usize, b: &usize| scores[*b].total_cmp(&scores[*a]).then(a.cmp(b));
                ranked.select_nth_unstable_by(used - 1, order);
                ranked[..used].sort_unstable_by(order);
                // A NaN score must reach the output, whichever experts it pushes aside.
                let highest = if scores.iter().any(|score| score.is_nan()) { f32::NAN } else { scores[ranked[0]] };
                let total: f32 = ranked[..used].iter().map(|&expert| (scores[expert] - highest).exp()).sum();
                for (route, &expert) in routes.as_chunks_mut().0.iter_mut().zip(&*ranked) {
                    *route = [expert as f32, (scores[expert] - highest).exp() / total];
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
            let routed = own_routes.map(|route| (routes[2 * route + 1], &outputs[route * width..]));
            let gate = shared_gate.map_or(1.0, |scores| (1.0 + (-scores[token]).exp()).recip());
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
                let vectors: Vec<_> = match routing {
                    Some(routing) => routes_to(call.input(buffers, routing.routes), expert)
                        .map(|route| route / routing.sharing)
                        .collect(),
                    None => (0..call.batch.tokens).collect(),
                };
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
