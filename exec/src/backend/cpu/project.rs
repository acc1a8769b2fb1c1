//! Matrix products, dense or by expert.

use ggufkit_quant::{Isa, Product, dispatch};

use super::weights::Weights;
use super::{Buffers, Call, Work, finish, for_pieces, math, normalise};
use crate::program::op::{Project, Routing};
use crate::program::tensors::Matrix;

/// The buffers of an operation's outputs, taken out so that the others can be read meanwhile.
type Outputs = [Vec<f32>; Project::MOST_OUTPUTS];

impl Work {
    pub(super) fn project(&mut self, call: Call, op: &Project, weights: &Weights) {
        let swap = |buffers: &mut Buffers, outputs: &mut Outputs| {
            for (&(_, value), output) in op.outputs.iter().zip(outputs) {
                std::mem::swap(&mut buffers[call.buffer(value)], output);
            }
        };
        let mut outputs = Outputs::default();
        swap(&mut self.buffers, &mut outputs);
        match op.routing {
            Some(routing) if call.batch.tokens > 1 => self.by_expert(call, op, routing, weights, &mut outputs),
            _ => self.together(call, op, weights, &mut outputs),
        }
        swap(&mut self.buffers, &mut outputs);
        if let Some(activate) = op.activate() {
            self.activate(call, &activate);
        }
        if let Some(combine) = &op.combine {
            self.combine(call, combine);
        }
    }

    /// Dense matrices, or the experts of a single token, as one job.
    fn together(&mut self, call: Call, op: &Project, weights: &Weights, outputs: &mut Outputs) {
        let isa = self.isa;
        let tokens = call.batch.tokens;
        let columns = op.columns();
        let [normed, added] = &mut self.scratch;
        let routes = Routing::results(op.routing);
        let vectors = Routing::inputs(op.routing);
        let mut inputs = call.input(&self.buffers, op.input);
        if let Some(norm) = op.norm {
            normalise(isa, &call.norm(norm), columns, inputs, &mut normed[..inputs.len()]);
            inputs = &normed[..inputs.len()];
        } else if op.spacing.is_some() {
            let gathered = &mut normed[..vectors * columns];
            for (vector, out) in gathered.chunks_exact_mut(columns).enumerate() {
                out.copy_from_slice(&inputs[op.start_of(vector)..][..columns]);
            }
            inputs = gathered;
        }
        let chosen = call.routes(&self.buffers, op.routing);
        let expert = |route: usize| chosen.expert(route);
        // A result that is added has one matrix.
        let results = if op.finish.adds { std::slice::from_mut(added) } else { &mut outputs[..] };
        let products = op.outputs.iter().zip(&mut *results).enumerate().flat_map(|(index, ((matrix, _), result))| {
            result.chunks_exact_mut(tokens * matrix.rows).zip(0..routes).map(move |(output, route)| Product {
                matrix: weights.expert(call.step, index, matrix, expert(route)),
                first_input: route * vectors / routes,
                output,
            })
        });
        self.workspace.multiply(inputs, columns, tokens, products);
        let factor = if op.finish.adds { 1.0 } else { op.finish.factor };
        for ((matrix, _), result) in op.outputs.iter().zip(results) {
            for (output, route) in result.chunks_exact_mut(tokens * matrix.rows).zip(0..routes) {
                adjust(isa, call, matrix, expert(route), factor, output);
            }
        }
        if op.finish.adds {
            let sum = op.outputs[0].1;
            finish(isa, op.finish, added, &mut outputs[0][call.batch.start_of(sum)..][..sum.len(tokens)]);
        }
    }

    /// Tokens are grouped by expert, so that each expert's weights are read once for the batch.
    fn by_expert(&mut self, call: Call, op: &Project, routing: Routing, weights: &Weights, outputs: &mut Outputs) {
        let isa = self.isa;
        let columns = op.columns();
        let [gathered, results] = &mut self.scratch;
        let norm = op.norm.map(|norm| call.norm(norm));
        let tokens = call.batch.tokens;
        let routes = &mut self.numbers;
        for expert in 0..op.experts() {
            routes.clear();
            routes.extend(call.routes(&self.buffers, op.routing).to(expert).take(tokens));
            if routes.is_empty() {
                continue;
            }
            let inputs = call.input(&self.buffers, op.input);
            let gathered = &mut gathered[..routes.len() * columns];
            for_pieces(gathered, columns, |offset, out| {
                let input = &inputs[op.start_of(routes[offset / columns] / routing.sharing)..][..columns];
                match &norm {
                    Some(norm) => dispatch!(isa, simd => math::normalise(simd, norm, input, out)),
                    None => out.copy_from_slice(input),
                }
            });
            // An operation's experts all have the same number of rows.
            let rows = op.outputs[0].0.rows;
            let products = op.outputs.iter().zip(results.chunks_exact_mut(routes.len() * rows)).enumerate();
            let products = products.map(|(index, ((matrix, _), output))| Product {
                matrix: weights.expert(call.step, index, matrix, expert),
                first_input: 0,
                output,
            });
            self.workspace.multiply(gathered, columns, routes.len(), products);
            let results = op.outputs.iter().zip(results.chunks_exact_mut(routes.len() * rows));
            for (((matrix, _), result), output) in results.zip(&mut *outputs) {
                adjust(isa, call, matrix, expert, op.finish.factor, result);
                scatter(result, routes, rows, output, 0);
            }
        }
    }
}

/// Copies each of `vectors` to its place in `out`, which starts at place `first`. The places rise.
fn scatter(vectors: &[f32], places: &[usize], len: usize, out: &mut [f32], first: usize) {
    let half = places.len() / 2;
    if half * len < super::TASK / 2 {
        for (place, vector) in places.iter().zip(vectors.chunks_exact(len)) {
            out[(place - first) * len..][..len].copy_from_slice(vector);
        }
        return;
    }
    let (early, late) = out.split_at_mut((places[half] - first) * len);
    rayon::join(
        || scatter(vectors, &places[..half], len, early, first),
        || scatter(&vectors[half * len..], &places[half..], len, late, places[half]),
    );
}

/// Applies the matrix's own scale and bias, then `factor`.
fn adjust(isa: Isa, call: Call, matrix: &Matrix, expert: usize, factor: f32, product: &mut [f32]) {
    let scale = matrix.scale.map_or(1.0, |scales| call.constant(scales)[expert]);
    let bias = matrix.bias.map(|bias| &call.constant(bias)[matrix.rows_of(expert)]);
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
