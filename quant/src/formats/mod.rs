//! The storage formats. Their layouts are ggml's (MIT licence, the ggml authors).
//!
//! Every quantized format presents itself the same way, 256 weights at a time: a weight is
//! `scale * (code - ZERO) - min`, with unsigned codes and one scale and min per group. Decoding and
//! both integer matrix products are written once against that view.

pub(crate) mod bits;
pub(crate) mod float;
pub(crate) mod iq1;
pub(crate) mod iq2;
pub(crate) mod iq3;
pub(crate) mod legacy;
mod points;
pub(crate) mod q2_k;
pub(crate) mod q3_k;
pub(crate) mod q45_k;
pub(crate) mod q6_k;
pub(crate) mod tabled;
pub(crate) mod ternary;

use fearless_simd::{f32x16, u8x64};
use ggufkit_gguf::TensorType;

use crate::lattice::{self, Lattice};
use crate::search::{self, Batch, Grid, ScaleOverflow};
use crate::simd::{Isa, Target};

/// Weights in a unit: one large block, or several small ones.
pub(crate) const UNIT: usize = 256;
/// Bytes in the largest unit, that of Q8_0.
const MAX_UNIT_BYTES: usize = TensorType::Q8_0.bytes_for(UNIT);

/// The scale and min of each group of a unit. With eight groups, the upper lanes mean nothing.
pub(crate) struct Scales<S: Target> {
    pub scales: f32x16<S>,
    /// Absent in symmetric formats.
    pub mins: Option<f32x16<S>>,
}

/// A quantized format.
pub(crate) trait Format: 'static {
    const TYPE: TensorType;
    /// Weights that share a scale: 16 or 32.
    const GROUP: usize;
    /// The code of the value zero. It is 128 wherever `MAX_CODE` is above 127.
    const ZERO: u8;
    const MIN_CODE: u8 = 0;
    const MAX_CODE: u8;
    const HAS_MINS: bool = false;
    /// Where a unit has the f16 of which its scales are multiples, from -32 to 31, if that is so.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only the 16-bit products use it"))]
    const MULTIPLIER_AT: Option<usize> = None;
    /// Whether the format can be written.
    const ENCODES: bool = true;
    const UNIT_BYTES: usize = Self::TYPE.bytes_for(UNIT);

    /// The codes of weights `64 * quarter..64 * quarter + 64` of a unit.
    fn codes<S: Target>(simd: S, unit: &[u8], quarter: usize) -> u8x64<S>;

    fn scales<S: Target>(simd: S, unit: &[u8]) -> Scales<S>;

    fn scheme() -> Scheme {
        Scheme::Other
    }

    /// Encodes a batch into `out`, which is zeroed.
    fn encode(isa: Isa, batch: &Batch, out: &mut [u8]) -> Result<(), ScaleOverflow> {
        match Self::scheme() {
            Scheme::Grid(grid, pack) => grid.encode(isa, batch, out, pack),
            Scheme::Lattice(lattice, pack) => lattice.encode(isa, batch, out, pack),
            Scheme::Other => Err(ScaleOverflow),
        }
    }
}

/// The values that a format can store, and how a block of them is packed into zeroed bytes.
pub(crate) enum Scheme {
    Grid(Grid, fn(search::Block, &mut [u8])),
    Lattice(Lattice, fn(lattice::Block, &mut [u8])),
    /// The format has an encoder of its own, or none.
    Other,
}

/// Room to complete a unit that the data ends in.
pub(crate) struct Spare([u8; MAX_UNIT_BYTES]);

impl Spare {
    pub fn new() -> Self {
        Self([0; MAX_UNIT_BYTES])
    }

    /// The unit at the start of `bytes`.
    ///
    /// Where a row ends inside a unit, the rest comes from the next row, or is zero at the end of
    /// the data. Callers discard those weights or multiply them by zero.
    #[inline(always)]
    pub fn unit<'a, F: Format>(&'a mut self, bytes: &'a [u8]) -> &'a [u8] {
        let whole = if bytes.len() >= F::UNIT_BYTES { bytes } else { self.pad(bytes) };
        &whole[..F::UNIT_BYTES]
    }

    #[cold]
    fn pad(&mut self, bytes: &[u8]) -> &[u8] {
        self.0.fill(0);
        self.0[..bytes.len()].copy_from_slice(bytes);
        &self.0
    }
}
