//! Choosing experts, joining their answers, and the sums for an importance matrix.

use ggufkit_quant::dispatch;
use rayon::prelude::*;

use super::{Task, Work, finish, for_pieces};
use crate::forward::op::{Combine, Routing, Slot, Squares};

/// The numbers of the routes that lead to `expert`.
pub(crate) fn routes_to(routes: &[f32], expert: usize) -> impl Iterator<Item = usize> {
    routes.iter().step_by(2).enumerate().filter(move |(_, to)| **to == expert as f32).map(|(route, _)| route)
}

impl Work {
    pub(super) fn route(&mut self, task: Task, experts: usize, used: usize) {
        task.output(&mut self.buffers, Slot::Routes, task.batch.tokens * 2 * used, |out, buffers| {
            let ranked = &mut self.numbers;
            ranked.clear();
            ranked.extend(0..experts);
            let tokens = task.input(buffers, Slot::Scores, experts).chunks_exact(experts);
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

    pub(super) fn combine(&mut self, task: Task, &Combine { used, width, shared, gated, to, finish: how }: &Combine) {
        let (isa, buffers, sums) = (self.isa, &self.buffers, &mut self.scratch[0][..task.batch.tokens * width]);
        let (routes, answers) =
            (task.input(buffers, Slot::Routes, 2 * used), task.input(buffers, Slot::Answers, used * width));
        for_pieces(sums, width, |offset, sum| {
            let token = offset / width;
            let own =
                (token * used..(token + 1) * used).map(|route| (routes[2 * route + 1], &answers[route * width..]));
            let gate = if gated { (1.0 + (-buffers[Slot::Scores as usize][token]).exp()).recip() } else { 1.0 };
            sum.fill(0.0);
            for (weight, answer) in own.chain(shared.then(|| (gate, &buffers[Slot::Mixed as usize][offset..]))) {
                dispatch!(isa, _simd => sum.iter_mut().zip(answer).for_each(|(sum, value)| *sum += weight * value));
            }
        });
        task.output(&mut self.buffers, to, sums.len(), |out, _| finish(isa, how, sums, out));
    }

    pub(super) fn squares(&mut self, task: Task, &Squares { input, columns, experts, routing, .. }: &Squares) {
        /// Columns in a task. Each column is summed in token order, whatever the threads.
        const STRIP: usize = 256;
        task.output(&mut self.buffers, Slot::Sums, experts * columns, |out, buffers| {
            let inputs = task.input(buffers, input, columns * Routing::counts(routing).1);
            out.fill(0.0);
            out.par_chunks_mut(columns).enumerate().for_each(|(expert, sums)| {
                let vectors: Vec<_> = match routing {
                    Some(Routing { used, sharing }) => routes_to(task.input(buffers, Slot::Routes, 2 * used), expert)
                        .map(|route| route / sharing)
                        .collect(),
                    None => (0..task.batch.tokens).collect(),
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
