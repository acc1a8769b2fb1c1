//! Gradients of the weights with which experts, streams and pooled tokens are mixed.

use ggufkit_gguf::internal::{Gating, HyperConnections};

use crate::backend::cpu::mixture::weigh;
use crate::backend::cpu::streams::{balance, lines_of_turn};
use crate::backend::cpu::{Buffers, Call, Work, for_pieces, math};
use crate::program::Value;
use crate::program::op::{Connect, Pool, Route};

/// Turns the `gradient` of a balanced square into that of its logits.
fn balance_back(logits: &[f32], shape: HyperConnections, gradient: &mut [f32]) {
    let mut square = logits.to_vec();
    let mut totals = Vec::new();
    balance(&mut square, shape, |total| totals.push(total));
    for turn in (0..2 * shape.iterations - 1).rev() {
        for (places, total) in lines_of_turn(turn, shape.streams).zip(&totals[turn * shape.streams..]) {
            let along: f32 = places.clone().map(|place| gradient[place] * square[place]).sum();
            for place in places {
                gradient[place] = (gradient[place] - along) / total;
                square[place] *= total;
            }
        }
    }
    for (gradient, row) in gradient.chunks_exact_mut(shape.streams).zip(square.chunks_exact(shape.streams)) {
        let along: f32 = gradient.iter().zip(row).map(|(own, share)| own * (share - shape.epsilon)).sum();
        gradient.iter_mut().zip(row).for_each(|(own, share)| *own = (*own - along) * (share - shape.epsilon));
    }
}

/// The softmax over the tokens that one value of one entry pools.
struct Mean {
    highest: f32,
    total: f32,
    value: f32,
}

/// The scores and values of a batch that is pooled.
struct Pooled<'p> {
    pool: &'p Pool,
    values: &'p [f32],
    scores: &'p [f32],
    place_scores: &'p [f32],
}

impl<'p> Pooled<'p> {
    fn new(call: Call<'p>, buffers: &'p Buffers, pool: &'p Pool) -> Self {
        let [values, scores] = [pool.values, pool.scores].map(|value| call.input(buffers, value));
        Self { pool, values, scores, place_scores: call.constant(pool.place_scores) }
    }

    /// The score of the float at this place in the batch.
    fn score(&self, at: usize) -> f32 {
        self.scores[at] + self.place_scores[at % self.place_scores.len()]
    }

    fn mean(&self, entry: usize, index: usize) -> Mean {
        let Pool { ratio, size, values, .. } = *self.pool;
        let blocks = self.pool.blocks();
        let tokens = (entry + 1).saturating_sub(blocks) * ratio..(entry + 1) * ratio;
        let places = tokens.map(|token| token * values.width + (token / ratio + blocks - 1 - entry) * size + index);
        let highest = places.clone().map(|at| self.score(at)).fold(f32::MIN, f32::max);
        let weight = |at: usize| (self.score(at) - highest).exp();
        let total: f32 = places.clone().map(weight).sum();
        Mean { highest, total, value: places.map(|at| weight(at) * self.values[at]).sum::<f32>() / total }
    }
}

impl Work {
    pub(super) fn route_back(&mut self, call: Call, op: &Route, gradient: Value, of_scores: Value) {
        let router = op.router;
        call.output(&mut self.buffers, of_scores, |out, buffers| {
            for_pieces(out, op.experts(), |offset, out| {
                let scores = &call.input(buffers, op.scores)[offset..][..out.len()];
                let start = offset / op.experts() * op.routes.width;
                let [routes, gradient] =
                    [op.routes, gradient].map(|value| &call.input(buffers, value)[start..][..value.width]);
                let chosen =
                    routes.iter().step_by(2).map(|&expert| expert as usize).zip(gradient[1..].iter().step_by(2));
                let mut weights = vec![0.0; out.len()];
                weigh(router.gating, scores, &mut weights);

                let total: f32 = chosen.clone().map(|(expert, _)| weights[expert]).sum();
                let weighted: f32 = chosen.clone().map(|(expert, own)| weights[expert] * own).sum();
                let divisor = if router.renormalises { total.max(Route::LEAST_TOTAL) } else { 1.0 };
                let shared = if router.renormalises { weighted / divisor } else { 0.0 };
                let factor = router.scale / divisor;
                out.fill(0.0);
                chosen.for_each(|(expert, own)| out[expert] = (own - shared) * factor);

                let along = (weighted - shared * total) * factor;
                for ((out, weight), &score) in out.iter_mut().zip(weights).zip(scores) {
                    *out = match router.gating {
                        Gating::Softmax => weight * (*out - along),
                        Gating::Sigmoid => *out * weight * (1.0 - weight),
                        Gating::RootOfSoftplus => *out * math::sigmoid(score) / (2.0 * weight).max(f32::MIN_POSITIVE),
                    };
                }
            });
        });
    }

    pub(super) fn connect_back(&mut self, call: Call, op: &Connect, gradient: Value, of_values: Value) {
        let streams = op.shape.streams;
        let scale = |index: usize| call.constant(op.scales)[(index / streams).min(2)];
        call.output(&mut self.buffers, of_values, |out, buffers| {
            for_pieces(out, of_values.width, |offset, out| {
                let values = call.input(buffers, op.values)[offset..].iter().zip(call.constant(op.biases));
                let logits: Vec<_> =
                    values.enumerate().map(|(index, (value, bias))| value * scale(index) + bias).collect();
                out.copy_from_slice(&call.input(buffers, gradient)[offset..][..out.len()]);
                if let Some(square) = out.get_mut(2 * streams..) {
                    balance_back(&logits[2 * streams..], op.shape, square);
                }
                for (index, (out, &logit)) in out.iter_mut().zip(&logits).enumerate() {
                    let slope = math::sigmoid(logit) * math::sigmoid(-logit);
                    *out *= scale(index) * [slope, 2.0 * slope, 1.0][(index / streams).min(2)];
                }
            });
        });
    }

    pub(super) fn means(&mut self, call: Call, pool: &Pool, output: Value) {
        call.output(&mut self.buffers, output, |out, buffers| {
            let pooled = Pooled::new(call, buffers, pool);
            for_pieces(out, pool.size, |offset, out| {
                let token = offset / pool.size;
                let is_last = (token + 1).is_multiple_of(pool.ratio);
                for (index, out) in out.iter_mut().enumerate() {
                    *out = if is_last { pooled.mean(token / pool.ratio, index).value } else { 0.0 };
                }
            });
        });
    }

    pub(super) fn pool_back(&mut self, call: Call, pool: &Pool, gradient: Value, results: [Value; 2]) {
        let Pool { ratio, size, values, .. } = *pool;
        let blocks = pool.blocks();
        call.outputs(&mut self.buffers, results, |[of_values, of_scores], buffers| {
            let pooled = Pooled::new(call, buffers, pool);
            of_values.fill(0.0);
            of_scores.fill(0.0);
            for entry in 0..pool.entries(call.batch.tokens) {
                let gradients = &call.input(buffers, gradient)[((entry + 1) * ratio - 1) * size..][..size];
                for (index, gradient) in gradients.iter().enumerate() {
                    let mean = pooled.mean(entry, index);
                    for token in (entry + 1).saturating_sub(blocks) * ratio..(entry + 1) * ratio {
                        let at = token * values.width + (token / ratio + blocks - 1 - entry) * size + index;
                        of_values[at] = gradient * (pooled.score(at) - mean.highest).exp() / mean.total;
                        of_scores[at] = of_values[at] * (pooled.values[at] - mean.value);
                    }
                }
            }
        });
    }
}
