//! A size to aim at.

use std::fmt;

/// The most that an output may take.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Target {
    /// The size of all its files together.
    Bytes(u64),
    /// The bits of tensor data for each parameter.
    BitsPerWeight(f64),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bytes(bytes) => write!(f, "{} ({bytes} bytes)", ggufkit_gguf::internal::size::human(*bytes)),
            Self::BitsPerWeight(bits) => write!(f, "{} bits per weight", (bits * 1e3).ceil() / 1e3),
        }
    }
}
