//! Scratch space for matrix products, and its size in advance.

use ggufkit_gguf::TensorType;

use super::inputs::{InputGroup, InputUnit};
use super::{Kernels, Precision, STRIP_MIN_INPUTS, float, integer};
use crate::codec::Codec;
use crate::formats::UNIT;
use crate::simd::{Isa, Line};

/// Scratch space for [`Matrix::multiply`](super::Matrix::multiply). It grows to the largest product
/// and is then reused.
#[derive(Debug)]
pub struct Workspace {
    pub(super) isa: Isa,
    pub(super) precision: Precision,
    pub(super) units: Vec<InputUnit>,
    pub(super) groups: Vec<InputGroup>,
    pub(super) lines: Vec<Line>,
    /// One unpacked strip for each thread.
    pub(super) strips: Vec<Vec<Line>>,
}

/// The size of a [`Workspace`] that the products added to it will not grow.
#[derive(Clone, Debug)]
pub struct WorkspacePlan {
    isa: Isa,
    precision: Precision,
    threads: usize,
    units: usize,
    groups: usize,
    lines: usize,
    strip: usize,
}

impl Workspace {
    /// Space for products that run on `threads` threads of the current rayon pool.
    pub fn new(isa: Isa, precision: Precision, threads: usize) -> Self {
        WorkspacePlan::new(isa, precision, threads).allocate()
    }

    /// The bytes that it holds.
    pub fn bytes(&self) -> usize {
        let lines = self.lines.capacity() + self.strips.iter().map(Vec::capacity).sum::<usize>();
        bytes(self.units.capacity(), self.groups.capacity(), lines)
    }
}

fn bytes(units: usize, groups: usize, lines: usize) -> usize {
    units * size_of::<InputUnit>() + groups * size_of::<InputGroup>() + lines * size_of::<Line>()
}

impl WorkspacePlan {
    /// A plan with no products yet. The arguments are those of [`Workspace::new`].
    pub fn new(isa: Isa, precision: Precision, threads: usize) -> Self {
        let precision = if isa.has_byte_dot() { precision } else { Precision::Exact };
        Self { isa, precision, threads: threads.max(1), units: 0, groups: 0, lines: 0, strip: 0 }
    }

    /// Makes room to multiply rows of `columns` weights by up to `inputs` inputs.
    pub fn add(&mut self, ty: TensorType, columns: usize, inputs: usize) {
        let Some(codec) = Codec::of(ty) else { return };
        let many = inputs >= STRIP_MIN_INPUTS;
        let strip = match (&codec.kernels, self.precision) {
            (Kernels::Float(_), _) if !many => 0,
            (Kernels::Integer(kernels), Precision::Fast) => {
                self.units = self.units.max(inputs.min(STRIP_MIN_INPUTS - 1) * columns.div_ceil(UNIT));
                let (groups, strip) = if many { integer::room(self.isa, kernels, columns, inputs) } else { (0, 0) };
                self.groups = self.groups.max(groups);
                strip
            }
            _ => {
                let (lines, strip) = float::room(self.isa, columns, inputs);
                self.lines = self.lines.max(lines);
                strip
            }
        };
        self.strip = self.strip.max(strip);
    }

    /// The bytes that [`allocate`](Self::allocate) takes.
    pub fn bytes(&self) -> usize {
        bytes(self.units, self.groups, self.lines + self.threads * self.strip)
    }

    /// The workspace.
    pub fn allocate(&self) -> Workspace {
        Workspace {
            isa: self.isa,
            precision: self.precision,
            units: Vec::with_capacity(self.units),
            groups: Vec::with_capacity(self.groups),
            lines: Vec::with_capacity(self.lines),
            strips: (0..self.threads).map(|_| Vec::with_capacity(self.strip)).collect(),
        }
    }
}

/// The first `len` elements of a buffer that only grows.
pub(super) fn sized<T: bytemuck::Zeroable + Clone>(buffer: &mut Vec<T>, len: usize) -> &mut [T] {
    if buffer.len() < len {
        buffer.resize(len, T::zeroed());
    }
    &mut buffer[..len]
}
