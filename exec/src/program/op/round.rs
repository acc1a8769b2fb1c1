//! Rounding keys and values as a quantized cache would.

use ggufkit_gguf::TensorType;

use crate::program::value::Value;

/// Rotates `values` in place, rounds them, and rotates them back.
///
/// llama.cpp keeps them rotated, and rotates queries and results to match. The rotation is orthonormal, so both are the same.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Round {
    pub values: Value,
    pub rounding: Rounding,
    /// The length of each run that a Hadamard matrix multiplies: a power of two, and whole blocks.
    pub rotation: Option<usize>,
}

impl Round {
    /// The values that depend on one another.
    pub fn run(&self) -> usize {
        self.rotation.unwrap_or(self.rounding.block())
    }
}

/// ggml's quick rounding of a type, which takes a block's scale from its extremes and searches for no better one.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Rounding {
    Bf16,
    /// Q8_0: the largest magnitude becomes 127.
    Bytes,
    /// Q4_0 and Q5_0: the value of largest magnitude becomes the lowest of so many levels.
    Signed(usize),
    /// Q4_1 and Q5_1: so many levels reach from the least value to the greatest.
    Offset(usize),
    /// IQ4_NL: the value of largest magnitude takes the lowest level of the table, and the scale is then fitted.
    Tabled,
}

impl Rounding {
    /// The values that share a scale.
    pub const BLOCK: usize = 32;

    /// `None` for a type that is not rounded to.
    pub fn of(ty: TensorType) -> Option<Self> {
        Some(match ty {
            TensorType::BF16 => Self::Bf16,
            TensorType::Q8_0 => Self::Bytes,
            TensorType::Q4_0 => Self::Signed(16),
            TensorType::Q5_0 => Self::Signed(32),
            TensorType::Q4_1 => Self::Offset(16),
            TensorType::Q5_1 => Self::Offset(32),
            TensorType::IQ4_NL => Self::Tabled,
            _ => return None,
        })
    }

    pub fn block(self) -> usize {
        if matches!(self, Self::Bf16) { 1 } else { Self::BLOCK }
    }
}
