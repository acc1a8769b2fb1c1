//! Matrix products, dense or by expert.

use ggufkit_quant::{Isa, dispatch};

use super::mixture::routes_to;
use super::weights::Weights;
use super::{Task, Work, finish, for_pieces, math, normalise};
use crate::forward::op::{Project, Routing, Slot};
use crate::forward::tensors::Matrix;

impl Work {
    pub(super) fn project(&mut self, task: Task, op: &Project, weights: &Weights) {
        match op.routing {
            Some(routing) => self.by_expert(task, op, routing, weights),
            None => self.dense(task, op, weights),
        }
        if let Some(activate) = op.activate() {
            self.activate(task, &activate);
        }
    }

    fn dense(&mut self, task: Task, op: &Project, weights: &Weights) {
        let (isa, tokens, columns, [normed, product]) = (self.isa, task.batch.tokens, op.columns(), &mut self.scratch);
        if let Some(norm) = op.norm {
            normalise(
                isa,
                &task.norm(norm),
                task.input(&self.buffers, op.input, columns),
                &mut normed[..tokens * columns],
            );
        }
        for (index, (matrix, slot)) in op.outputs.iter().enumerate() {
            task.output(&mut self.buffers, *slot, tokens * matrix.rows, |out, buffers| {
                let input = if op.norm.is_some() {
                    &normed[..tokens * columns]
                } else {
                    task.input(buffers, op.input, columns)
                };
                let mut multiply = |out: &mut [f32], factor| {
                    weights.expert(task.step, index, matrix, 0).multiply(input, out, &mut self.workspace);
                    adjust(isa, task, matrix, 0, factor, out);
                };
                if op.finish.adds {
                    multiply(&mut product[..out.len()], 1.0);
                    finish(isa, op.finish, product, out);
                } else {
                    multiply(out, op.finish.factor);
                }
            });
        }
    }

    /// Tokens are grouped by expert, so that each expert's weights are read once for the batch.
    fn by_expert(&mut self, task: Task, op: &Project, routing: Routing, weights: &Weights) {
        let (isa, columns, [gathered, product]) = (self.isa, op.columns(), &mut self.scratch);
        let (norm, tokens, mut routes) = (op.norm.map(|norm| task.norm(norm)), task.batch.tokens, Vec::new());
        for expert in 0..op.outputs[0].0.experts {
            routes.clear();
            routes.extend(routes_to(task.input(&self.buffers, Slot::Routes, 2 * routing.used), expert).take(tokens));
            if routes.is_empty() {
                continue;
            }
            let inputs = task.input(&self.buffers, op.input, columns * routing.used / routing.sharing);
            let gathered = &mut gathered[..routes.len() * columns];
            for_pieces(gathered, columns, |offset, out| {
                let input = &inputs[routes[offset / columns] / routing.sharing * columns..][..columns];
                match &norm {
                    Some(norm) => dispatch!(isa, simd => math::normalise(simd, norm, input, out)),
                    None => out.copy_from_slice(input),
                }
            });
            for (index, (matrix, slot)) in op.outputs.iter().enumerate() {
                let product = &mut product[..routes.len() * matrix.rows];
                weights.expert(task.step, index, matrix, expert).multiply(gathered, product, &mut self.workspace);
                adjust(isa, task, matrix, expert, op.finish.factor, product);
                for (route, result) in routes.iter().zip(product.chunks_exact(matrix.rows)) {
                    self.buffers[*slot as usize][route * matrix.rows..][..matrix.rows].copy_from_slice(result);
                }
            }
        }
    }
}

/// Applies the matrix's own scale and bias, then `factor`.
fn adjust(isa: Isa, task: Task, matrix: &Matrix, expert: usize, factor: f32, product: &mut [f32]) {
    let scale = matrix.scale.map_or(1.0, |scales| task.constant(scales)[expert]);
    let bias = matrix.bias.map(|bias| &task.constant(bias)[matrix.rows_of(expert)]);
    if scale == 1.0 && factor == 1.0 && bias.is_none() {
        return;
    }
    for_pieces(product, matrix.rows, |_, values| {
        dispatch!(isa, _simd => match bias {
            Some(bias) => values.iter_mut().zip(bias).for_each(|(value, bias)| *value = (*value * scale + bias) * factor),
            None => values.iter_mut().for_each(|value| *value = *value * scale * factor),
        });
    });
}
