//! The runs of weights that decoders and encoders work on.

/// Weights in a unit: one large block, or several small ones.
pub(crate) const UNIT: usize = 256;
/// Weights that are encoded together: 16 lanes of the largest group.
pub(crate) const BATCH: usize = 512;

/// Finite weights to encode.
pub(crate) struct Batch<'a> {
    pub values: &'a [f32; BATCH],
    /// How much each weight's error matters; finite and not negative.
    pub importance: Option<&'a [f32; BATCH]>,
}

/// A block's scale is too large for an f16.
pub(crate) struct ScaleOverflow;
