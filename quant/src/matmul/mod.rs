//! Products of stored weights with f32 inputs.
//!
//! With a few inputs, weights go from memory straight into dot products ([`vector`]). With more, a strip
//! of rows is unpacked once for all of them ([`strips`]), into [`bytes`], 16-bit words or [`float`]s.
//! [`method`] chooses.

mod bytes;
mod float;
mod inputs;
mod method;
mod shape;
mod strips;
mod vector;
#[cfg(target_arch = "x86_64")]
mod words;
mod workspace;

use ggufkit_gguf::TensorType;

use self::method::Kernels;
use self::workspace::sized;
pub use self::workspace::{Product, Workspace, WorkspacePlan};
use crate::block::UNIT;
use crate::codec::Codec;
use crate::simd::{Isa, LANES, Line, prefetch};

/// What an integer kernel does on an instruction set without them. [`Workspace::new`] prevents it.
fn no_byte_dot() {
    unreachable!("integer kernels need byte dot products");
}

/// How much a product may round, beyond what the stored weights have lost already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// Inputs to quantized weights may be rounded to 8 bits in groups of 32, as in llama.cpp's CPU backend.
    #[default]
    Fast,
    /// Inputs and weights may be rounded to 16-bit integers, where those multiply faster than f32 (AVX2).
    /// The error is near that of f16: about 0.015% of a typical output.
    Fine,
    /// Everything stays in f32.
    Exact,
}

/// Consecutive rows of a matrix.
#[derive(Clone, Copy)]
struct Rows<'a> {
    bytes: &'a [u8],
    row_bytes: usize,
    columns: usize,
}

impl<'a> Rows<'a> {
    fn len(&self) -> usize {
        self.bytes.len() / self.row_bytes
    }

    fn range(&self, first: usize, count: usize) -> Self {
        Self { bytes: &self.bytes[first * self.row_bytes..][..count * self.row_bytes], ..*self }
    }

    /// The bytes from the start of `row` to the end of all rows.
    fn from(&self, row: usize) -> &'a [u8] {
        &self.bytes[row * self.row_bytes..]
    }

    /// The bytes from `offset` in `row` on. Panels are unpacked `len` bytes of each row at a time, which
    /// hardware does not foresee, so this also asks for the bytes two turns ahead.
    #[inline(always)]
    fn unit(&self, row: usize, offset: usize, len: usize) -> &'a [u8] {
        let bytes = &self.from(row)[offset..];
        (0..len.div_ceil(64)).for_each(|line| prefetch(bytes, 2 * len + 64 * line));
        bytes
    }
}

/// A matrix of stored weights, borrowed.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    codec: &'static Codec,
    kernels: &'static Kernels,
    rows: Rows<'a>,
}

impl<'a> Matrix<'a> {
    /// A matrix with rows of `columns` weights, or `None` if the type is not supported or `bytes`
    /// is not a whole number of such rows.
    pub fn new(ty: TensorType, columns: usize, bytes: &'a [u8]) -> Option<Self> {
        let row_bytes = ty.bytes_for(columns);
        let whole = columns.is_multiple_of(ty.block_len()) && row_bytes > 0 && bytes.len().is_multiple_of(row_bytes);
        whole.then_some(Self {
            codec: Codec::of(ty)?,
            kernels: Kernels::of(ty)?,
            rows: Rows { bytes, row_bytes, columns },
        })
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    /// The length of a row.
    pub fn columns(&self) -> usize {
        self.rows.columns
    }

    /// The `count` rows from `first` on.
    pub fn slice(&self, first: usize, count: usize) -> Self {
        Self { rows: self.rows.range(first, count), ..*self }
    }

    /// Decodes one row.
    pub fn decode_row(&self, isa: Isa, row: usize, out: &mut [f32]) {
        self.codec.decode(isa, self.rows.range(row, 1).bytes, out);
    }

    /// Decodes the 256 weights of `row` from column `start` on, with zeros after the row's end.
    #[inline(always)]
    fn decode_unit(&self, isa: Isa, row: usize, start: usize, out: &mut [Line; UNIT / LANES]) {
        let ty = self.codec.ty();
        let len = UNIT.min(self.columns() - start);
        let (values, rest) = bytemuck::cast_slice_mut(out).split_at_mut(len);
        let bytes = ty.bytes_for(len);
        self.codec.decode(isa, &self.rows.unit(row, ty.bytes_for(start), bytes)[..bytes], values);
        rest.fill(0.0);
    }

    /// Sets `output[t * rows + r]` to the dot product of row `r` and input `t`.
    ///
    /// The result does not depend on the number of threads.
    ///
    /// # Panics
    /// If `inputs` and `output` do not hold the same whole number of vectors.
    pub fn multiply(&self, inputs: &[f32], output: &mut [f32], workspace: &mut Workspace) {
        let count = inputs.len() / self.columns();
        workspace.multiply(inputs, self.columns(), count, [Product { matrix: *self, first_input: 0, output }]);
    }
}
