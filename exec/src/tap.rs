//! Watching the inputs of the forward pass's matrix products.

use std::collections::BTreeMap;

use crate::backend::Backend;

/// The summed squares of each column of an input, and the tokens that they are summed over.
#[derive(Default)]
pub(crate) struct Squares<Buffer> {
    pub sums: Buffer,
    pub tokens: u64,
}

/// The inputs seen: by the source's tensors that multiply one, and by expert.
pub(crate) type Seen<Buffer> = BTreeMap<Vec<usize>, BTreeMap<usize, Squares<Buffer>>>;

/// Sums what matrices multiply, on the backend's device. It does nothing until it is opened.
pub(crate) struct Tap<B: Backend>(Option<Seen<B::Buffer>>);

impl<B: Backend> Tap<B> {
    pub fn closed() -> Self {
        Self(None)
    }

    pub fn open() -> Self {
        Self(Some(BTreeMap::new()))
    }

    /// Sees `input`, which has a vector for each of `tokens`, on its way into `expert` of `tensors`.
    pub fn observe(&mut self, backend: &B, tensors: &[usize], expert: usize, input: &B::Buffer, tokens: usize) {
        let Some(seen) = &mut self.0 else { return };
        // The pieces of a fused matrix are one tensor.
        let mut tensors = tensors.to_vec();
        tensors.dedup();
        let squares = seen.entry(tensors).or_default().entry(expert).or_default();
        backend.add_squares(input, tokens, &mut squares.sums);
        squares.tokens += tokens as u64;
    }

    /// Takes what was seen since the last call.
    pub fn drain(&mut self) -> Seen<B::Buffer> {
        self.0.as_mut().map(std::mem::take).unwrap_or_default()
    }
}
