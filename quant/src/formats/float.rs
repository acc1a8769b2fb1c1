//! F32, F16 and BF16.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, u8x32, u8x64, u16x16, u32x16};
use ggufkit_gguf::TensorType;

use crate::simd::{LANES, Target};

/// A floating-point format.
pub trait Float: 'static {
    /// Its name in a file.
    const TYPE: TensorType;
    /// The smallest magnitude that would round to infinity.
    const OVERFLOW: f32;
    /// The bytes of 16 values.
    const VECTOR_BYTES: usize = Self::TYPE.bytes_for(LANES);

    /// The 16 values at the start of `bytes`.
    fn load<S: Target>(simd: S, bytes: &[u8]) -> f32x16<S>;

    /// Rounds 16 values to nearest, ties to even, into the start of `bytes`.
    fn store<S: Target>(values: f32x16<S>, bytes: &mut [u8]);

    /// Fewer than 16 values, padded with zeros.
    #[inline(always)]
    fn load_rest<S: Target>(simd: S, bytes: &[u8]) -> f32x16<S> {
        let mut padded = [0; 4 * LANES];
        padded[..bytes.len()].copy_from_slice(bytes);
        Self::load(simd, &padded)
    }
}

/// IEEE single precision.
pub struct F32;

impl Float for F32 {
    const TYPE: TensorType = TensorType::F32;
    const OVERFLOW: f32 = f32::INFINITY;

    #[inline(always)]
    fn load<S: Target>(simd: S, bytes: &[u8]) -> f32x16<S> {
        u8x64::from_slice(simd, &bytes[..64]).bitcast()
    }

    #[inline(always)]
    fn store<S: Target>(values: f32x16<S>, bytes: &mut [u8]) {
        values.to_bytes().store_slice(&mut bytes[..64]);
    }
}

/// IEEE half precision.
pub struct F16;

impl Float for F16 {
    const TYPE: TensorType = TensorType::F16;
    const OVERFLOW: f32 = 65_520.0;

    #[inline(always)]
    fn load<S: Target>(simd: S, bytes: &[u8]) -> f32x16<S> {
        simd.widen_f16(u8x32::from_slice(simd, &bytes[..32]).bitcast())
    }

    #[inline(always)]
    fn store<S: Target>(values: f32x16<S>, bytes: &mut [u8]) {
        values.simd.narrow_f16(values).to_bytes().store_slice(&mut bytes[..32]);
    }
}

/// The top half of an f32.
pub struct Bf16;

impl Float for Bf16 {
    const TYPE: TensorType = TensorType::BF16;
    const OVERFLOW: f32 = f32::from_bits(0x7f7f_8000);

    #[inline(always)]
    fn load<S: Target>(simd: S, bytes: &[u8]) -> f32x16<S> {
        let (low, high) = u8x32::from_slice(simd, &bytes[..32]).bitcast::<u16x16<S>>().widen();
        (low.combine(high) << 16).bitcast()
    }

    #[inline(always)]
    fn store<S: Target>(values: f32x16<S>, bytes: &mut [u8]) {
        let bits: u32x16<S> = values.bitcast();
        let (low, high) = ((bits + ((bits >> 16) & 1) + 0x7fff) >> 16).split();
        low.narrow(high).to_bytes().store_slice(&mut bytes[..32]);
    }
}
