//! Multiplying whole blocks of stored weights, without touching their codes.

use ggufkit_gguf::TensorType;
use half::f16;

use crate::codec::Codec;

/// Whether [`rescale`] has any effect on blocks of `ty`.
pub fn can_rescale(ty: TensorType) -> bool {
    Codec::of(ty).is_some_and(|codec| !codec.f16_scales.is_empty())
}

/// Multiplies each of `blocks` by its factor, as nearly as an f16 can.
pub fn rescale(ty: TensorType, blocks: &mut [u8], factors: &[f32]) {
    let places = Codec::of(ty).map_or(&[][..], |codec| codec.f16_scales);
    for (block, factor) in blocks.chunks_exact_mut(ty.block_bytes()).zip(factors) {
        for &place in places {
            let scale = f16::from_f32(f16::from_le_bytes([block[place], block[place + 1]]).to_f32() * factor);
            if scale.is_finite() {
                block[place..][..2].copy_from_slice(&scale.to_le_bytes());
            }
        }
    }
}
