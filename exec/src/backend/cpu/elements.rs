//! Operations that take each float, or each short vector, by itself.

use ggufkit_quant::{Isa, dispatch};
use rayon::prelude::*;

use super::{Call, Work, math};
use crate::program::op::{Activate, Add, Finish, Normalise, SoftCap};

/// Floats below which an element-wise task is not worth another thread.
pub(super) const TASK: usize = 1 << 15;

/// Calls `work` with each piece of `len` values and its offset, in parallel if there is much to do.
pub(super) fn for_pieces(values: &mut [f32], len: usize, work: impl Fn(usize, &mut [f32]) + Sync) {
    let pieces = values.par_chunks_mut(len).enumerate().with_min_len(TASK.div_ceil(len));
    pieces.for_each(|(index, piece)| work(index * len, piece));
}

pub(super) fn normalise(isa: Isa, norm: &math::Normaliser, input: &[f32], out: &mut [f32]) {
    for_pieces(out, norm.weight.len(), |offset, out| {
        dispatch!(isa, simd => math::normalise(simd, norm, &input[offset..][..out.len()], out));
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
            normalise(self.isa, &call.norm(op.norm), call.input(buffers, op.input), normed);
            finish(self.isa, op.finish, normed, out);
        });
    }

    pub(super) fn activate(&mut self, call: Call, op: &Activate) {
        call.output(&mut self.buffers, op.values, |out, buffers| {
            let linear = op.linear.map(|linear| call.input(buffers, linear));
            for_pieces(out, TASK, |offset, values| {
                let linear = linear.map(|linear| &linear[offset..][..values.len()]);
                dispatch!(self.isa, simd => math::activate(simd, op.activation, values, linear));
            });
        });
    }

    pub(super) fn add(&mut self, call: Call, op: &Add) {
        call.output(&mut self.buffers, op.sum, |sum, buffers| {
            finish(self.isa, op.as_finish(), call.input(buffers, op.term), sum);
        });
    }

    pub(super) fn soft_cap(&mut self, call: Call, op: &SoftCap) {
        call.output(&mut self.buffers, op.logits, |logits, _| {
            for_pieces(logits, TASK, |_, logits| dispatch!(self.isa, simd => math::soft_cap(simd, op.cap, logits)));
        });
    }
}
