//! The operations that the forward pass needs from a backend.

use std::ops::Range;

use ggufkit_gguf::TensorSource;
use ggufkit_gguf::arch::{Activation, Hyperparameters, Norm};

use crate::error::Result;

/// A norm's kind and parameters.
pub(crate) struct Normalisation<Buffer> {
    pub kind: Norm,
    pub epsilon: f32,
    pub weight: Buffer,
    pub bias: Option<Buffer>,
}

/// Storage and arithmetic on one kind of device.
///
/// A buffer holds one f32 vector for each token of a batch. Operations size their outputs.
pub(crate) trait Backend {
    /// Weights in their stored type, possibly borrowed from the source.
    type Matrix<'a>;
    type Buffer: Default;
    /// One layer's keys and values.
    type Cache;

    fn matrix<'a>(&self, source: &'a dyn TensorSource, tensor: usize, rows: Range<usize>) -> Result<Self::Matrix<'a>>;

    fn cache(&self, model: &Hyperparameters, context: usize) -> Result<Self::Cache>;

    fn upload(&self, values: &[f32], out: &mut Self::Buffer);

    fn download<'b>(&self, buffer: &'b mut Self::Buffer) -> &'b [f32];

    /// Copies a range of the values of `from`.
    fn select(&self, from: &Self::Buffer, values: Range<usize>, out: &mut Self::Buffer);

    fn is_finite(&self, buffer: &Self::Buffer) -> bool;

    /// Decodes the listed rows.
    fn gather(&self, matrix: &Self::Matrix<'_>, rows: &[u32], out: &mut Self::Buffer);

    fn multiply(&mut self, matrix: &Self::Matrix<'_>, input: &Self::Buffer, out: &mut Self::Buffer);

    /// Adds `addend`, which is repeated if it is shorter.
    fn add(&self, sum: &mut Self::Buffer, addend: &Self::Buffer);

    /// Adds the square of each value of `input`, which holds `tokens` vectors, to its column's sum.
    /// Empty `sums` start from zero.
    fn add_squares(&self, input: &Self::Buffer, tokens: usize, sums: &mut Self::Buffer);

    fn normalise(&self, norm: &Normalisation<Self::Buffer>, input: &Self::Buffer, out: &mut Self::Buffer);

    /// Applies `activation`, then multiplies by `linear` if there is one.
    fn activate(&self, activation: Activation, values: &mut Self::Buffer, linear: Option<&Self::Buffer>);

    /// Rotates adjacent pairs in every head. `turns` holds a cosine and a sine for each pair of
    /// each token.
    fn rotate(&self, model: &Hyperparameters, values: &mut Self::Buffer, turns: &Self::Buffer);

    /// Stores the keys and values of tokens from `position` on, then attends causally.
    fn attend(&mut self, cache: &mut Self::Cache, position: usize, qkv: &[Self::Buffer; 3], out: &mut Self::Buffer);
}
