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

use crate::block::{Batch, ScaleOverflow, UNIT};
use crate::lattice::{self, Lattice};
use crate::search::{self, Grid};
use crate::simd::{Isa, Target};

/// Every supported format, as rows made by `float::<F>()` and `quantized::<F>()` of the given type.
///
/// Adding a format is a module and a line here. The tests walk the table.
macro_rules! table_of_formats {
    ($row:ty) => {
        &[
            <$row>::float::<$crate::formats::float::F32>(),
            <$row>::float::<$crate::formats::float::F16>(),
            <$row>::float::<$crate::formats::float::Bf16>(),
            <$row>::quantized::<$crate::formats::legacy::Q4_0>(),
            <$row>::quantized::<$crate::formats::legacy::Q4_1>(),
            <$row>::quantized::<$crate::formats::legacy::Q5_0>(),
            <$row>::quantized::<$crate::formats::legacy::Q5_1>(),
            <$row>::quantized::<$crate::formats::legacy::Q8_0>(),
            <$row>::quantized::<$crate::formats::q2_k::Q2K>(),
            <$row>::quantized::<$crate::formats::q3_k::Q3K>(),
            <$row>::quantized::<$crate::formats::q45_k::Q4K>(),
            <$row>::quantized::<$crate::formats::q45_k::Q5K>(),
            <$row>::quantized::<$crate::formats::q6_k::Q6K>(),
            <$row>::quantized::<$crate::formats::iq1::Iq1S>(),
            <$row>::quantized::<$crate::formats::iq1::Iq1M>(),
            <$row>::quantized::<$crate::formats::iq2::Iq2Xxs>(),
            <$row>::quantized::<$crate::formats::iq2::Iq2Xs>(),
            <$row>::quantized::<$crate::formats::iq2::Iq2S>(),
            <$row>::quantized::<$crate::formats::iq3::Iq3Xxs>(),
            <$row>::quantized::<$crate::formats::iq3::Iq3S>(),
            <$row>::quantized::<$crate::formats::tabled::Iq4Nl>(),
            <$row>::quantized::<$crate::formats::tabled::Iq4Xs>(),
            <$row>::quantized::<$crate::formats::tabled::Mxfp4>(),
            <$row>::quantized::<$crate::formats::tabled::Nvfp4>(),
            <$row>::quantized::<$crate::formats::ternary::Tq1>(),
            <$row>::quantized::<$crate::formats::ternary::Tq2>(),
            <$row>::quantized::<$crate::formats::ternary::Q1>(),
            <$row>::quantized::<$crate::formats::ternary::Q2>(),
        ]
    };
}
pub(crate) use table_of_formats;

/// One field of every block of a row, as a GPU holds it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Plane {
    /// These bytes of each block, from a start and of a length.
    Field(usize, usize),
    /// This many bits of each code, from a bit up. A group of 32 takes as many words as there are
    /// bits. Its codes go four at a time, one to each byte of a word, through all words at one
    /// field before the next field.
    Codes(usize, u32),
}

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
    /// How a GPU holds a row. `formats.wgsl` reads the planes in this order.
    const PLANES: &[Plane];
    /// Where a block has the f16s that together multiply all its weights, if it has such.
    const F16_SCALES: &[usize];
    /// What a preset takes in its place for rows that its blocks do not divide.
    const FALLBACK: TensorType;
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

    /// What its codes index on a GPU, as signed bytes: its codebook, or for each byte of two nibbles a word with
    /// their levels in its first and third bytes. A format whose codes are its levels has none.
    fn gpu_table() -> Vec<i8> {
        Vec::new()
    }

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

impl Grid {
    pub fn of<F: Format>() -> Self {
        Self {
            ty: F::TYPE,
            group: F::GROUP,
            zero: F::ZERO,
            lowest: -i32::from(F::ZERO),
            highest: i32::from(F::MAX_CODE - F::ZERO),
            has_mins: F::HAS_MINS,
            sub_scales: None,
            table: None,
            power_of_two: false,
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
