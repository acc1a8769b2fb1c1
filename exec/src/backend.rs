//! The operations that the forward pass needs from a backend.

use std::ops::Range;

use ggufkit_gguf::TensorSource;
use ggufkit_gguf::arch::{Activation, Hyperparameters, Norm, Recurrence};

use crate::error::Result;

/// A norm's kind and parameters.
pub(crate) struct Normalisation<Buffer> {
    pub kind: Norm,
    pub epsilon: f32,
    pub weight: Buffer,
    pub bias: Option<Buffer>,
}

/// How one layer attends.
pub(crate) struct AttentionOptions<'a, Buffer> {
    /// Multiplies the scores.
    pub scale: f32,
    /// How many positions a token sees, its own included.
    pub window: Option<usize>,
    /// For each head, a score that takes part in the softmax and has no value.
    pub sinks: Option<&'a Buffer>,
}

/// The small weights of a gated delta layer.
pub(crate) struct DeltaParameters<Buffer> {
    /// The convolution: for each tap, oldest first, a factor for each channel.
    pub kernel: Buffer,
    /// A head's state decays by exp(rate · softplus(alpha + bias)).
    pub decay_rates: Buffer,
    pub time_bias: Buffer,
    /// The least length by which a query or key is divided.
    pub epsilon: f32,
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
    /// One recurrent layer's state.
    type State;

    fn matrix<'a>(&self, source: &'a dyn TensorSource, tensor: usize, rows: Range<usize>) -> Result<Self::Matrix<'a>>;

    fn cache(&self, model: &Hyperparameters, context: usize) -> Result<Self::Cache>;

    fn state(&self, shape: Recurrence) -> Result<Self::State>;

    fn zero(&self, out: &mut Self::Buffer, len: usize);

    fn upload(&self, values: &[f32], out: &mut Self::Buffer);

    fn download<'b>(&self, buffer: &'b mut Self::Buffer) -> &'b [f32];

    /// Copies a range of the values of `from`.
    fn select(&self, from: &Self::Buffer, values: Range<usize>, out: &mut Self::Buffer);

    /// Copies the listed vectors, each `width` long.
    fn pick(&self, from: &Self::Buffer, width: usize, vectors: &[usize], out: &mut Self::Buffer);

    fn is_finite(&self, buffer: &Self::Buffer) -> bool;

    /// Decodes the listed rows.
    fn gather(&self, matrix: &Self::Matrix<'_>, rows: &[u32], out: &mut Self::Buffer);

    fn multiply(&mut self, matrix: &Self::Matrix<'_>, input: &Self::Buffer, out: &mut Self::Buffer);

    /// Adds `addend`, which is repeated if it is shorter.
    fn add(&self, sum: &mut Self::Buffer, addend: &Self::Buffer);

    /// Adds each vector of `addend`, times its weight, to the listed vector of `sum`.
    fn add_weighted(&self, sum: &mut Self::Buffer, vectors: &[usize], weights: &[f32], addend: &Self::Buffer);

    fn scale(&self, values: &mut Self::Buffer, factor: f32);

    /// Sets each value to cap · tanh(value / cap).
    fn soft_cap(&self, values: &mut Self::Buffer, cap: f32);

    /// Adds the square of each value of `input`, which holds `tokens` vectors, to its column's sum.
    /// Empty `sums` start from zero.
    fn add_squares(&self, input: &Self::Buffer, tokens: usize, sums: &mut Self::Buffer);

    fn normalise(&self, norm: &Normalisation<Self::Buffer>, input: &Self::Buffer, out: &mut Self::Buffer);

    /// Applies `activation`, then multiplies by `linear` if there is one.
    fn activate(&self, activation: Activation, values: &mut Self::Buffer, linear: Option<&Self::Buffer>);

    /// Rotates the family's pairs in every head. `turns` holds a cosine and a sine for each pair of
    /// each token.
    fn rotate(&self, model: &Hyperparameters, values: &mut Self::Buffer, turns: &Self::Buffer);

    /// Stores the keys and values of tokens from `position` on, then attends causally.
    fn attend(
        &mut self,
        cache: &mut Self::Cache,
        position: usize,
        options: &AttentionOptions<Self::Buffer>,
        qkv: &[Self::Buffer; 3],
        out: &mut Self::Buffer,
    );

    /// Takes the tokens from `position` on through a gated delta rule; position zero clears the state.
    /// `inputs` are the convolution's channels, which are overwritten, then alpha and beta.
    fn recur(
        &self,
        state: &mut Self::State,
        position: usize,
        parameters: &DeltaParameters<Self::Buffer>,
        inputs: &mut [Self::Buffer; 3],
        out: &mut Self::Buffer,
    );
}
