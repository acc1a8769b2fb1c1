//! The operations of a backward pass. Their tasks allocate what they need, within [`floats_of_task`].

mod attention;
mod elements;
mod logits;
mod mixing;
mod recurrence;
mod scales;

use super::weights::Weights;
use super::{Call, Work};
use crate::program::op::Backward;

/// The most that one thread holds for `op`.
pub(super) fn floats_of_task(op: &Backward, tokens: usize) -> usize {
    match op {
        Backward::Attend(op) => 2 * attention::QUERIES * tokens * op.of.keys_of_token(),
        Backward::Recur(op) => op.of.columns() * (2 * tokens + op.of.depth),
        Backward::Scales(op) => (tokens + scales::STRIP) * (op.matrix.columns + op.matrix.rows),
        Backward::Seed(op) => op.logits.width,
        Backward::Draw { logits, .. } => logits.width,
        Backward::Sum { .. }
        | Backward::Normalise { .. }
        | Backward::Activate { .. }
        | Backward::Route { .. }
        | Backward::Convolve { .. }
        | Backward::Connect { .. }
        | Backward::Means { .. }
        | Backward::Pool { .. } => 0,
    }
}

impl Work {
    pub(super) fn backward(&mut self, call: Call, op: &Backward, weights: &Weights) {
        match *op {
            Backward::Sum { input, parts, len, output } => self.sum_runs(call, input, parts, len, output),
            Backward::Normalise { op, gradient, of_input } => self.normalise_back(call, &op, gradient, of_input),
            Backward::Activate { op, gradient, of_values, of_linear } => {
                self.activate_back(call, &op, gradient, of_values, of_linear);
            }
            Backward::Route { op, gradient, of_scores } => self.route_back(call, &op, gradient, of_scores),
            Backward::Convolve { op, gradient, of_input } => self.convolve_back(call, &op, gradient, of_input),
            Backward::Connect { op, gradient, of_values } => self.connect_back(call, &op, gradient, of_values),
            Backward::Means { pool, output } => self.means(call, &pool, output),
            Backward::Pool { pool, gradient, of_values, of_scores } => {
                self.pool_back(call, &pool, gradient, [of_values, of_scores]);
            }
            Backward::Attend(op) => self.attend_back(call, &op),
            Backward::Recur(op) => self.recur_back(call, &op),
            Backward::Scales(op) => self.scale_gradient(call, &op, weights),
            Backward::Seed(op) => self.seed(call, &op),
            Backward::Draw { logits, chances, tokens } => self.draw(call, logits, chances, tokens),
        }
    }
}
