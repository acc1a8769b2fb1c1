//! Taking vectors apart and putting them together.

use super::Builder;
use crate::program::op::{Finish, Op, Routing, Span, Transfer};
use crate::program::tensors::Matrix;
use crate::program::value::Value;

impl Builder<'_> {
    /// `runs` runs of `len` floats, side by side.
    pub(super) fn take(&mut self, from: Span, runs: usize, len: usize) -> Value {
        self.join(runs, &[(from, len)])
    }

    /// `runs` runs, each made of a run of every piece. A piece comes with the length of its runs.
    pub(super) fn join(&mut self, runs: usize, pieces: &[(Span, usize)]) -> Value {
        let step = pieces.iter().map(|(_, len)| len).sum();
        let joined = self.values.intermediate("joined", runs * step);
        let mut start = 0;
        for &(from, len) in pieces {
            let to = Span::at(joined, start).every(step);
            self.ops.push(Op::Transfer(Transfer { keeps_rest: start > 0, ..Transfer::new(from, to, runs, len) }));
            start += len;
        }
        joined
    }

    /// Each float of `values`, `len` times over.
    pub(super) fn repeat_each(&mut self, values: Value, len: usize) -> Value {
        let repeated = self.values.intermediate("repeated", values.width * len);
        let copy = Transfer::new(Span::at(values, 0).every(1), Span::at(repeated, 0).every(len), values.width, len);
        self.ops.push(Op::Transfer(Transfer { repeats: true, ..copy }));
        repeated
    }

    /// Writes all of `values` into the residual stream, from `start` on.
    pub(super) fn put(&mut self, values: Value, start: usize, finish: Finish) {
        let copy = Transfer::new(Span::at(values, 0), Span::at(self.residual, start), 1, values.width);
        self.ops.push(Op::Transfer(Transfer { finish, keeps_rest: true, ..copy }));
    }

    /// The product of each part of `input` with its own matrix of a `stack`.
    pub(super) fn multiply_each(&mut self, name: &'static str, stack: Matrix, input: Value) -> Value {
        self.multiply(name, stack, input, Some(Routing { routes: None, used: stack.experts, sharing: 1 }))
    }
}
