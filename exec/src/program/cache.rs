//! The types of the key/value cache, and llama.cpp's rules for them.

use std::fmt;
use std::path::Path;

use ggufkit_gguf::TensorType;
use ggufkit_gguf::internal::{Attention, Description};
use serde::{Serialize, Serializer};

use super::op::Rounding;
use crate::error::{Error, Result};

/// The least Hadamard rotation, and the one that values always get.
const LEAST_ROTATION: usize = 64;

/// How keys and values are rounded as they enter the cache: llama.cpp's `-ctk` and `-ctv`.
///
/// This gives the results of such a cache, and saves no memory. With F16 or F32 the cache is what the device keeps anyway.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CacheTypes {
    /// One of [`Self::TYPES`].
    #[serde(serialize_with = "lower_case")]
    pub keys: TensorType,
    /// One of [`Self::TYPES`].
    #[serde(serialize_with = "lower_case")]
    pub values: TensorType,
    /// Whether a Hadamard rotation precedes quantizing, in heads that are a multiple of 64 long.
    pub rotates: bool,
}

fn lower_case<S: Serializer>(ty: &TensorType, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&ty.to_string().to_lowercase())
}

impl Default for CacheTypes {
    fn default() -> Self {
        Self::new(TensorType::F16, TensorType::F16)
    }
}

impl CacheTypes {
    /// The types that llama.cpp's cache can have.
    pub const TYPES: [TensorType; 9] = {
        use TensorType::*;
        [F32, F16, BF16, Q8_0, Q4_0, Q4_1, IQ4_NL, Q5_0, Q5_1]
    };

    /// With the rotation, as in llama.cpp.
    pub fn new(keys: TensorType, values: TensorType) -> Self {
        Self { keys, values, rotates: true }
    }

    /// Whether nothing is rounded to less than F16.
    pub fn is_full(&self) -> bool {
        Rounding::of(self.keys).is_none() && Rounding::of(self.values).is_none()
    }

    /// The values that are rotated together in a key head of `size`: the largest power of two that divides it.
    pub(super) fn key_rotation(&self, size: usize) -> Option<usize> {
        self.rotates_for(self.keys, size).then(|| 1 << size.trailing_zeros())
    }

    pub(super) fn value_rotation(&self, size: usize) -> Option<usize> {
        self.rotates_for(self.values, size).then_some(LEAST_ROTATION)
    }

    fn rotates_for(&self, ty: TensorType, size: usize) -> bool {
        self.rotates && ty.is_quantized() && size.is_multiple_of(LEAST_ROTATION)
    }

    /// Checks that `model` can keep such a cache.
    pub(crate) fn check(&self, path: &Path, model: &Description) -> Result<()> {
        for ty in [self.keys, self.values] {
            let refuse = |problem: String| Err(Error::CacheType { path: path.into(), ty, problem });
            if !Self::TYPES.contains(&ty) {
                return refuse("llama.cpp has no cache of that type".into());
            }
            let Some(block) = Rounding::of(ty).map(Rounding::block) else { continue };
            for attention in model.attentions().filter(keeps_cache) {
                if attention.compression.is_some() {
                    return refuse("pooled attention runs only with a full cache".into());
                }
                let size = attention.key_size;
                if !size.is_multiple_of(block) {
                    return refuse(format!("its blocks of {block} do not divide heads of {size}"));
                }
            }
        }
        Ok(())
    }
}

/// False in an encoder, whose keys and values llama.cpp never stores.
pub(crate) fn keeps_cache(attention: &Attention) -> bool {
    attention.has_cache || attention.cache_of.is_some()
}

impl fmt::Display for CacheTypes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rotation = if self.rotates { "" } else { ", without the Hadamard rotation" };
        write!(f, "keys in {}, values in {}{rotation}", self.keys, self.values)
    }
}
