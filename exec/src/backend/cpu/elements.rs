//! Operations that take each float, or each short vector, by itself.

use ggufkit_gguf::internal::Activation;
use ggufkit_quant::{Isa, dispatch};
use rayon::prelude::*;

use super::{Call, Work, math};
use crate::program::op::{Activate, Add, Factor, Finish, Normalise, Scale, SoftCap};

/// Floats below which an element-wise task is not worth another thread.
pub(super) const TASK: usize = 1 << 15;

/// Calls `work` with each piece of `len` values and its offset, in parallel if there is much to do.
pub(super) fn for_pieces(values: &mut [f32], len: usize, work: impl Fn(usize, &mut [f32]) + Sync) {
    let pieces = values.par_chunks_mut(len).enumerate().with_min_len(TASK.div_ceil(len));
    pieces.for_each(|(index, piece)| work(index * len, piece));
}

/// Normalises each `run` of floats, with the next part of the weight.
pub(super) fn normalise(isa: Isa, norm: &math::Normaliser, run: usize, input: &[f32], out: &mut [f32]) {
    for_pieces(out, run, |offset, out| {
        let first = offset % norm.weight.len();
        let own =
            math::Normaliser { weight: &norm.weight[first..], bias: norm.bias.map(|bias| &bias[first..]), ..*norm };
        dispatch!(isa, simd => math::normalise(simd, &own, &input[offset..][..run], out));
    });
}

fn activate(isa: Isa, activation: Activation, values: &mut [f32], linear: Option<&[f32]>) {
    for_pieces(values, TASK, |offset, values| {
        let linear = linear.map(|linear| &linear[offset..][..values.len()]);
        dispatch!(isa, simd => math::activate(simd, activation, values, linear));
    });
}

pub(super) fn finish(isa: Isa, Finish { factor, adds }: Finish, result: &[f32], out: &mut [f32]) {
    for_pieces(out, TASK, |offset, out| {
        dispatch!(isa, _simd => for (out, value) in out.iter_mut().zip(&result[offset..]) {
            *out = if adds { *out + value * factor } else { value * factor };
        });
    });
}

pub(crate) fn is_finite(isa: Isa, values: &[f32]) -> bool {
    let finite = |values: &[f32]| dispatch!(isa, _simd => values.iter().fold(true, |all, x| all & x.is_finite()));
    values.par_chunks(4 * TASK).all(finite)
}

impl Work {
    pub(super) fn normalise(&mut self, call: Call, op: &Normalise) {
        call.output(&mut self.buffers, op.output, |out, buffers| {
            let normed = &mut self.scratch[0][..out.len()];
            normalise(self.isa, &call.norm(op.norm), op.run, call.input(buffers, op.input), normed);
            match op.gate {
                Some(activation) => activate(self.isa, activation, out, Some(normed)),
                None => finish(self.isa, op.finish, normed, out),
            }
        });
    }

    pub(super) fn activate(&mut self, call: Call, op: &Activate) {
        call.output(&mut self.buffers, op.values, |out, buffers| {
            activate(self.isa, op.activation, out, op.linear.map(|linear| call.input(buffers, linear)));
        });
    }

    pub(super) fn add(&mut self, call: Call, op: &Add) {
        call.output(&mut self.buffers, op.sum, |sum, buffers| {
            finish(self.isa, op.as_finish(), call.input(buffers, op.term), sum);
        });
    }

    pub(super) fn scale(&mut self, call: Call, op: &Scale) {
        let parts = if let Factor::Routes(routes) = op.factor { routes.width / 2 } else { 1 };
        let len = op.values.width / parts;
        call.output(&mut self.buffers, op.values, |values, buffers| {
            for_pieces(values, len, |offset, values| {
                let factor = match op.factor {
                    Factor::Constant(factor) => call.constant(factor)[0],
                    Factor::Position(temperature) => temperature.at(call.batch.position + offset / len),
                    Factor::Routes(routes) => call.input(buffers, routes)[2 * (offset / len) + 1],
                };
                values.iter_mut().for_each(|value| *value *= factor);
            });
        });
    }

    pub(super) fn soft_cap(&mut self, call: Call, op: &SoftCap) {
        call.output(&mut self.buffers, op.logits, |logits, _| {
            for_pieces(logits, TASK, |_, logits| dispatch!(self.isa, simd => math::soft_cap(simd, op.cap, logits)));
        });
    }
}
