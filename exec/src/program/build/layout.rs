//! Taking vectors apart and putting them together.

use super::Builder;
use crate::program::op::{Finish, Op, RouteToAll, Routing, Span, Transfer};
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
            let finish = Finish::STORE;
            self.ops.push(Op::Transfer(Transfer {
                from,
                to,
                runs,
                len,
                repeats: false,
                finish,
                keeps_rest: start > 0,
            }));
            start += len;
        }
        joined
    }

    /// Each float of `values`, `len` times over.
    pub(super) fn repeat_each(&mut self, values: Value, len: usize) -> Value {
        let repeated = self.values.intermediate("repeated", values.width * len);
        self.ops.push(Op::Transfer(Transfer {
            from: Span::at(values, 0).every(1),
            to: Span::at(repeated, 0).every(len),
            runs: values.width,
            len,
            repeats: true,
            finish: Finish::STORE,
            keeps_rest: false,
        }));
        repeated
    }

    /// Writes all of `values` into the residual stream, from `start` on.
    pub(super) fn put(&mut self, values: Value, start: usize, finish: Finish) {
        let from = Span::at(values, 0);
        let to = Span::at(self.residual, start);
        let len = values.width;
        self.ops.push(Op::Transfer(Transfer { from, to, runs: 1, len, repeats: false, finish, keeps_rest: true }));
    }

    /// The product of each part of `input` with its own matrix of a `stack`.
    pub(super) fn multiply_each(&mut self, name: &'static str, stack: Matrix, input: Value) -> Value {
        let routes = self.values.intermediate("all routes", 2 * stack.experts);
        self.ops.push(Op::RouteToAll(RouteToAll { routes }));
        self.multiply(name, stack, input, Some(Routing { routes, sharing: 1 }))
    }
}
