//! Moving floats within each token's vector.

use super::Finish;
use crate::program::value::Value;

/// Where some runs of floats lie in each token's vector.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub value: Value,
    pub start: usize,
    /// From one run to the next. With zero, all runs are the same.
    pub step: usize,
}

impl Span {
    /// One run, from `start`.
    pub fn at(value: Value, start: usize) -> Self {
        Self { value, start, step: 0 }
    }

    pub fn every(self, step: usize) -> Self {
        Self { step, ..self }
    }
}

/// Copies `runs` runs of `len` floats.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfer {
    pub from: Span,
    pub to: Span,
    pub runs: usize,
    pub len: usize,
    /// A second source and its length, whose runs each follow one of the first in the destination.
    pub then: Option<(Span, usize)>,
    /// Whether a run is one float, repeated.
    pub repeats: bool,
    pub finish: Finish,
    /// Whether the rest of the destination holds something already, which stays.
    pub keeps_rest: bool,
}

impl Transfer {
    /// A plain copy that starts a new value.
    pub fn new(from: Span, to: Span, runs: usize, len: usize) -> Self {
        Self { from, to, runs, len, then: None, repeats: false, finish: Finish::STORE, keeps_rest: false }
    }

    /// Each source as a transfer of its own.
    pub fn pieces(self) -> impl Iterator<Item = Self> {
        let first = Self { then: None, ..self };
        let to = Span { start: self.to.start + self.len, ..self.to };
        std::iter::once(first).chain(self.then.map(|(from, len)| Self { from, to, len, keeps_rest: true, ..first }))
    }
}
