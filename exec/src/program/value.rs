//! What operations read and write, and where it is kept.

use std::hash::{Hash, Hasher};
use std::ops::{Index, IndexMut};

/// Floats that operations read and write: a vector for each token of a batch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Value {
    id: usize,
    #[expect(dead_code, reason = "it is shown when a program is printed")]
    name: &'static str,
    /// The floats for each token.
    pub width: usize,
    pub kind: ValueKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ValueKind {
    /// The residual stream, and whatever else of a token later layers need. It alone lasts from stage to stage.
    Residual,
    /// The result of the output head.
    Logits,
    /// A sum over the batch, whose length does not depend on the number of tokens.
    Sums,
    /// Made and used up within a stage.
    Intermediate,
}

impl Value {
    /// Its floats in a batch of `tokens`.
    pub fn len(&self, tokens: usize) -> usize {
        if self.kind == ValueKind::Sums { self.width } else { self.width * tokens }
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

/// Makes the values of one program, each distinct from the others.
#[derive(Default)]
pub(crate) struct Values {
    count: usize,
}

impl Values {
    /// Values that are distinct from the first `count` of any other.
    #[cfg(feature = "gpu")]
    pub fn after(count: usize) -> Self {
        Self { count }
    }

    pub fn of_kind(&mut self, kind: ValueKind, name: &'static str, width: usize) -> Value {
        self.count += 1;
        Value { id: self.count, name, width, kind }
    }

    pub fn intermediate(&mut self, name: &'static str, width: usize) -> Value {
        self.of_kind(ValueKind::Intermediate, name, width)
    }
}

/// The handle of a buffer. Every device that needs the buffer has its own copy, under the same handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Buffer {
    /// The residual stream of one lane.
    Residual(usize),
    Logits,
    Sums,
    /// Holds one intermediate value after another.
    Working(usize),
}

/// A `T` for each buffer of a program.
#[derive(Clone, Debug, Default)]
pub(crate) struct PerBuffer<T> {
    pub lanes: Vec<T>,
    pub logits: T,
    pub sums: T,
    pub working: Vec<T>,
}

impl<T> PerBuffer<T> {
    /// Default values for this many lanes and working buffers.
    pub fn new(lanes: usize, working: usize) -> Self
    where
        T: Clone + Default,
    {
        Self { lanes: vec![T::default(); lanes], working: vec![T::default(); working], ..Self::default() }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Buffer, &T)> {
        let lanes = self.lanes.iter().enumerate().map(|(lane, item)| (Buffer::Residual(lane), item));
        let working = self.working.iter().enumerate().map(|(index, item)| (Buffer::Working(index), item));
        lanes.chain([(Buffer::Logits, &self.logits), (Buffer::Sums, &self.sums)]).chain(working)
    }
}

impl<T> Index<Buffer> for PerBuffer<T> {
    type Output = T;

    fn index(&self, buffer: Buffer) -> &T {
        match buffer {
            Buffer::Residual(lane) => &self.lanes[lane],
            Buffer::Logits => &self.logits,
            Buffer::Sums => &self.sums,
            Buffer::Working(index) => &self.working[index],
        }
    }
}

impl<T> IndexMut<Buffer> for PerBuffer<T> {
    fn index_mut(&mut self, buffer: Buffer) -> &mut T {
        match buffer {
            Buffer::Residual(lane) => &mut self.lanes[lane],
            Buffer::Logits => &mut self.logits,
            Buffer::Sums => &mut self.sums,
            Buffer::Working(index) => &mut self.working[index],
        }
    }
}
