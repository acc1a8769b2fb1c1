//! F32 and BF16 weights that f16 cannot hold. Tiles round every weight to f16.

use ggufkit_gguf::TensorType;
use serde::Serialize;

use crate::backend::LARGEST_HALF;

/// If a matrix has no weight as large as this, its typical ones are subnormal in f16 and lose bits.
const SMALLEST_TOP: f32 = 1.0 / 1024.0;
/// A gain and its inverse stay normal in f32.
const MOST_GAIN: i32 = 120;

/// What tiles do about the range of some weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub(super) struct WeightRange {
    /// The weights are multiplied by two to this power before they are rounded, and the results divided.
    pub gain: u32,
    /// Whether they report a fault. A smaller gain would lose the weights beside an outlier, and a device may clamp.
    pub overflows: bool,
}

impl WeightRange {
    /// `largest` is the largest magnitude among the weights.
    pub fn of(largest: f32) -> Self {
        let is_small = 0.0 < largest && largest < SMALLEST_TOP;
        let gain = if is_small { (-largest.log2() as i32).min(MOST_GAIN) as u32 } else { 0 };
        Self { gain, overflows: largest > LARGEST_HALF }
    }
}

/// The bits of the largest magnitude in `bytes`, as an f32. Other types than F32 and BF16 give zero.
pub(super) fn largest_bits(ty: TensorType, bytes: &[u8]) -> u32 {
    match ty {
        TensorType::F32 => {
            bytes.as_chunks().0.iter().fold(0, |largest, &weight| largest.max(u32::from_le_bytes(weight) & 0x7fff_ffff))
        }
        TensorType::BF16 => {
            let weights = bytes.as_chunks().0.iter();
            (weights.fold(0, |largest, &weight| largest.max(i16::from_le_bytes(weight) & 0x7fff)) as u32) << 16
        }
        _ => 0,
    }
}
