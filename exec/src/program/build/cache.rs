//! Rounding keys and values on their way into a quantized cache.

use ggufkit_gguf::internal::Attention;

use super::Builder;
use super::attention::Operands;
use crate::program::keeps_cache;
use crate::program::op::{Op, Rotate, Rotation, Round, Rounding, Span};

impl Builder<'_> {
    /// Rounds the keys and values of `operands` to the types of the cache. Keys are rounded as they are stored, so
    /// their norm and `rope` come first; the result tells whether that has happened.
    pub(super) fn round_for_cache(
        &mut self,
        attention: Attention,
        rope: Option<Rotation>,
        operands: &mut Operands,
    ) -> bool {
        let cache = self.header.cache;
        if cache.is_full() || !keeps_cache(&attention) {
            return false;
        }
        let size = attention.key_size;
        // Latent attention caches one vector, in the type of the keys, and llama.cpp does not rotate it.
        let is_latent = attention.latent.is_some();
        if !is_latent && operands.values == operands.keys {
            operands.values = self.take(Span::at(operands.keys, 0), 1, operands.keys.width);
        }
        if let Some(rounding) = Rounding::of(cache.values).filter(|_| !is_latent) {
            self.ops.push(Op::Round(Round { values: operands.values, rounding, rotation: cache.value_rotation(size) }));
        }

        let Some(rounding) = Rounding::of(cache.keys) else { return false };
        if let Some(norm) = operands.norms[1].take() {
            operands.keys = self.normalise_runs(norm, size, operands.keys);
        }
        let keys = operands.keys;
        if let Some(rotation) = rope {
            self.ops.push(Op::Rotate(Rotate::plain(keys, size, rotation)));
        }
        let rotation = cache.key_rotation(size).filter(|_| !is_latent);
        self.ops.push(Op::Round(Round { values: keys, rounding, rotation }));
        true
    }
}
