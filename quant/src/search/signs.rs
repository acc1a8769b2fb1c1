//! One scale for a whole block whose levels are -1 and 1, with or without 0.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use ggufkit_gguf::TensorType;
use half::f16;

use crate::block::{Batch, ScaleOverflow};
use crate::dispatch;
use crate::simd::{Isa, LANES, Target};

/// Rounds of placing the threshold at half the scale, and solving for the scale.
const ROUNDS: usize = 4;

/// Encodes `batch` as `ty`, calling `pack` with each block's scale, its levels plus one, and its
/// bytes of `out`.
pub(crate) fn encode(
    isa: Isa,
    ty: TensorType,
    batch: &Batch,
    out: &mut [u8],
    pack: fn(f16, &[u8], &mut [u8]),
) -> Result<(), ScaleOverflow> {
    let len = ty.block_len();
    let has_zero = ty != TensorType::Q1_0;
    for (index, (values, out)) in batch.values.chunks_exact(len).zip(out.chunks_exact_mut(ty.block_bytes())).enumerate()
    {
        let importance = batch.importance.map(|all| &all[index * len..][..len]);
        let scale = f16::from_f32(dispatch!(isa, simd => fit(simd, values, importance, has_zero)));
        if !scale.is_finite() {
            return Err(ScaleOverflow);
        }
        let threshold = if has_zero { scale.to_f32() / 2.0 } else { -1.0 };
        let mut codes = [0; 256];
        for (code, &value) in codes.iter_mut().zip(values) {
            *code = if value.abs() <= threshold { 1 } else { 2 * u8::from(value >= 0.0) };
        }
        pack(scale, &codes[..len], out);
    }
    Ok(())
}

#[inline(always)]
fn fit<S: Target>(simd: S, values: &[f32], importance: Option<&[f32]>, has_zero: bool) -> f32 {
    let largest = |values: &[f32]| f32::from_bits(values.iter().map(|value| value.abs().to_bits()).max().unwrap_or(0));
    let inverse = |value: f32| if value > 1e-30 { value.recip() } else { 0.0 };
    let span = largest(values);
    let importance = importance.map(|all| (all, inverse(largest(all))));
    // No f16 comes near this, and dividing by it would lose the block's values.
    if span > 1e30 {
        return f32::INFINITY;
    }
    let mut best_scale = 0.0;
    let mut best_gain = 0.0;
    // Start once from all weights, and once from the largest alone.
    for mut threshold in [0.0, 0.5].into_iter().take(1 + usize::from(has_zero)) {
        for _ in 0..if has_zero { ROUNDS } else { 1 } {
            let zero = f32x16::splat(simd, 0.0);
            let mut w_sum = zero;
            let mut wx_sum = zero;
            for (index, values) in values.as_chunks::<LANES>().0.iter().enumerate() {
                let x = f32x16::load_array_ref(simd, values).abs() * inverse(span);
                let w = match importance {
                    Some((all, shrink)) => f32x16::from_slice(simd, &all[index * LANES..][..LANES]) * shrink + 1e-5,
                    None => zero + 1.0,
                };
                let w = x.simd_ge(threshold).select(w, zero);
                w_sum += w;
                wx_sum += w * x;
            }
            // Summed in lane order, which no instruction set's own reduction promises.
            let (w, wx): (f32, f32) = (w_sum.as_slice().iter().sum(), wx_sum.as_slice().iter().sum());
            let scale = wx * inverse(w);
            if scale * wx > best_gain {
                best_scale = scale;
                best_gain = scale * wx;
            }
            threshold = scale / 2.0;
        }
    }
    best_scale * span
}
