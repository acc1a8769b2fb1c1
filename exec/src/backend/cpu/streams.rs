//! Hyper-connections.

use ggufkit_gguf::internal::HyperConnections;
use ggufkit_quant::dispatch;

use super::{Call, Work, for_pieces, math};
use crate::program::op::{Connect, Mix};

/// Turns a square of logits into shares whose rows and columns each add up to nearly one. `divides` is told each
/// total that a column or a row is divided by.
pub(super) fn balance(square: &mut [f32], shape: HyperConnections, mut divides: impl FnMut(f32)) {
    let HyperConnections { streams, iterations, epsilon } = shape;
    for row in square.chunks_exact_mut(streams) {
        let highest = row.iter().copied().fold(f32::MIN, f32::max);
        row.iter_mut().for_each(|value| *value = (*value - highest).exp());
        let total: f32 = row.iter().sum();
        row.iter_mut().for_each(|value| *value = *value / total + epsilon);
    }
    for places in (0..2 * iterations - 1).flat_map(|turn| lines_of_turn(turn, streams)) {
        let total = places.clone().map(|place| square[place]).sum::<f32>() + epsilon;
        places.for_each(|place| square[place] /= total);
        divides(total);
    }
}

/// The places in each line that a turn evens out. Columns and rows take turns, and columns come first and last.
pub(super) fn lines_of_turn(turn: usize, streams: usize) -> impl Iterator<Item = impl Iterator<Item = usize> + Clone> {
    let (across, along) = if turn.is_multiple_of(2) { (1, streams) } else { (streams, 1) };
    (0..streams).map(move |line| (0..streams).map(move |index| line * across + index * along))
}

impl Work {
    pub(super) fn connect(&mut self, call: Call, op: &Connect) {
        let streams = op.shape.streams;
        let scales = call.constant(op.scales);
        let biases = call.constant(op.biases);
        call.output(&mut self.buffers, op.values, |values, _| {
            for_pieces(values, op.values.width, |_, values| {
                for (index, value) in values.iter_mut().enumerate() {
                    let kind = (index / streams).min(2);
                    let logit = *value * scales[kind] + biases[index];
                    *value = match kind {
                        0 => math::sigmoid(logit) + op.shape.epsilon,
                        1 => 2.0 * math::sigmoid(logit),
                        _ => logit,
                    };
                }
                if let Some(square) = values.get_mut(2 * streams..) {
                    balance(square, op.shape, |_| ());
                }
            });
        });
    }

    pub(super) fn mix(&mut self, call: Call, op: &Mix) {
        let results = op.results();
        call.output(&mut self.buffers, op.output, |out, buffers| {
            for_pieces(out, op.len, |offset, out| {
                let token = offset / op.output.width;
                let result = offset / op.len % results;
                let sources = call.input(buffers, op.input)[token * op.input.width..].chunks_exact(op.len);
                let weights = call.input(buffers, op.weights)[token * op.weights.width + op.first + result..].iter();
                if !op.finish.adds {
                    out.fill(0.0);
                }
                for (source, weight) in sources.zip(weights.step_by(results)).take(op.sources()) {
                    let weight = weight * op.finish.factor;
                    dispatch!(self.isa, _simd => out.iter_mut().zip(source).for_each(|(out, value)| *out += weight * value));
                }
            });
        });
    }
}
