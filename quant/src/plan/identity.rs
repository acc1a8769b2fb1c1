//! Digests by which a later run knows that a shard is what it would write itself.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use ggufkit_gguf::{Result, TensorSource};
use rayon::prelude::*;
use xxhash_rust::xxh3::{Xxh3, xxh3_128_with_seed};

use super::PlannedTensor;
use crate::codec::Codec;
use crate::imatrix::{Entry, Imatrix};
use crate::simd::Isa;
use crate::windows::windows;

/// Whatever shapes a set's data besides its source and its header: the importance matrix and the encoders.
pub(super) fn of_settings(imatrix: Option<&Imatrix>, tensors: &[PlannedTensor]) -> [u8; 16] {
    let mut digest = Xxh3::new();
    digest.update(env!("CARGO_PKG_VERSION").as_bytes());
    for (_, entry) in imatrix.iter().flat_map(|imatrix| imatrix.entries()) {
        add_entry(&mut digest, entry);
    }
    let encoded = tensors.iter().filter(|tensor| tensor.weighting.is_some());
    let codecs: BTreeMap<_, _> = encoded.map(|tensor| (tensor.info.ty().id(), Codec::of(tensor.info.ty()))).collect();
    for codec in codecs.into_values().flatten() {
        add_encoder(&mut digest, codec);
    }
    digest.digest128().to_le_bytes()
}

fn add_entry(digest: &mut Xxh3, entry: &Entry) {
    digest.update(bytemuck::cast_slice(entry.sums()));
    digest.update(bytemuck::cast_slice(entry.counts()));
}

/// An encoder is known by what it makes of a fixed sample, so builds that share a version number are told apart too.
fn add_encoder(digest: &mut Xxh3, codec: &Codec) {
    const BLOCK: u32 = 256;
    let noise = |index: u32| {
        let bytes = xxh3_128_with_seed(&index.to_le_bytes(), 0).to_le_bytes();
        bytes[..4].iter().map(|&byte| f32::from(byte.cast_signed())).sum::<f32>() / 4096.0
    };
    // Mostly bell-shaped blocks, and among them some that are sparse, have few levels, or hold an outlier.
    let value = |index: u32| match index / BLOCK % 8 {
        0 if !index.is_multiple_of(19) => 0.0,
        1 => (noise(index) * 24.0).round() / 24.0,
        2 if index % BLOCK == 7 => 3.0,
        _ => noise(index),
    };
    let values: Vec<_> = (0..32 * BLOCK).map(value).collect();
    let costs: Vec<_> = (32 * BLOCK..64 * BLOCK).map(|index| noise(index).abs() + 0.01).collect();
    let mut bytes = vec![0; codec.ty().bytes_for(values.len())];
    for costs in [None, Some(costs.as_slice())] {
        if codec.encode(Isa::best(), &values, costs, &mut bytes).is_ok() {
            digest.update(&bytes);
        }
    }
}

/// A digest of each source tensor, gathered window by window in any order.
pub(crate) struct SourceDigests(Vec<Mutex<u128>>);

impl SourceDigests {
    pub fn new(source: &dyn TensorSource) -> Self {
        Self(source.tensors().iter().map(|_| Mutex::new(0)).collect())
    }

    /// Reads the source of each of `tensors`.
    pub(super) fn read(source: &dyn TensorSource, tensors: &[PlannedTensor]) -> Result<Self> {
        let digests = Self::new(source);
        for tensor in tensors {
            let info = &source.tensors()[tensor.source];
            windows(info).par_bridge().try_for_each_init(Vec::new, |bytes, (start, len)| {
                bytes.resize(info.ty().bytes_for(len), 0);
                source.read(tensor.source, info.ty().bytes_for(start as usize) as u64, bytes)?;
                digests.add(tensor.source, start, bytes);
                Result::Ok(())
            })?;
        }
        Ok(digests)
    }

    /// Takes in the `bytes` of the window of `tensor` that begins at value `start`.
    pub fn add(&self, tensor: usize, start: u64, bytes: &[u8]) {
        let window = xxh3_128_with_seed(bytes, start);
        let mut sum = self.0[tensor].lock().unwrap_or_else(PoisonError::into_inner);
        *sum = sum.wrapping_add(window);
    }

    /// The source id of a shard of `tensors`. It covers their importance, which may come from a norm in another shard.
    pub(super) fn of_shard(&self, tensors: &[PlannedTensor]) -> u128 {
        let mut digest = Xxh3::new();
        for tensor in tensors {
            digest.update(&self.0[tensor.source].lock().unwrap_or_else(PoisonError::into_inner).to_le_bytes());
            if let Some(importance) = &tensor.importance {
                add_entry(&mut digest, importance.entry());
            }
        }
        digest.digest128()
    }
}
