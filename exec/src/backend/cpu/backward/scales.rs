//! The gradient of a factor on each block of a matrix: the block's weights times their own gradients, summed.

use ggufkit_quant::dispatch;
use ndarray::{ArrayView2, Axis, CowArray, s};
use rayon::prelude::*;

use crate::backend::cpu::weights::Weights;
use crate::backend::cpu::{Call, Work, math};
use crate::program::op::ScaleGradient;
use crate::program::tensors::Matrix;

/// The rows in a task.
pub(super) const STRIP: usize = 128;

impl Work {
    pub(super) fn scale_gradient(&mut self, call: Call, op: &ScaleGradient, weights: &Weights) {
        let Matrix { rows, columns, ty, .. } = op.matrix;
        let blocks = columns / ty.block_len();
        call.output(&mut self.buffers, op.sums, |out, buffers| {
            let routes = call.routes(buffers, op.routing);
            let chosen = |value, width: usize, vectors: Vec<usize>| {
                let all = call.input(buffers, value);
                let all = ArrayView2::from_shape((all.len() / width, width), all).expect("these are whole vectors");
                if op.routing.is_some() { CowArray::from(all.select(Axis(0), &vectors)) } else { CowArray::from(all) }
            };
            for (expert, out) in out.chunks_exact_mut(rows * blocks).enumerate() {
                let inputs = chosen(op.input, columns, routes.to(expert).map(|route| routes.vector(route)).collect());
                let gradients = chosen(op.gradient, rows, routes.to(expert).collect());
                let matrix = weights.expert(call.step, 0, &op.matrix, expert);
                let strips = out.par_chunks_mut(STRIP * blocks).enumerate().filter(|_| !self.cancel.is_set());
                strips.for_each(|(strip, out)| {
                    let first = strip * STRIP;
                    let of_weights = gradients.slice(s![.., first..first + out.len() / blocks]).t().dot(&inputs);
                    let of_weights = of_weights.as_standard_layout();
                    let of_weights = of_weights.as_slice().expect("the layout is standard").chunks_exact(columns);
                    let mut decoded = vec![0.0; columns];
                    for (row, (out, of_weights)) in (first..).zip(out.chunks_exact_mut(blocks).zip(of_weights)) {
                        matrix.decode_row(self.isa, row, &mut decoded);
                        let pairs = decoded.chunks_exact(ty.block_len()).zip(of_weights.chunks_exact(ty.block_len()));
                        dispatch!(self.isa, simd => for (out, (weights, gradients)) in out.iter_mut().zip(pairs) {
                            *out = math::dot(simd, weights, gradients);
                        });
                    }
                });
            }
        });
    }
}
