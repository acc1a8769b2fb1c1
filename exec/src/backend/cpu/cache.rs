//! One layer's keys and values, laid out for the attention kernel.
//!
//! Each head is a ring of blocks of 64 positions. In a block the keys come first, transposed, so that
//! a vector holds one dimension of 16 positions. The values follow, one position after another, each
//! padded to whole vectors.

use std::ops::Range;

use ggufkit_quant::internal::simd::{LANES, Line, Target, load_padded};
use ggufkit_quant::internal::{F16, F32, Float};
use ggufkit_quant::{Isa, Precision, dispatch};
use rayon::prelude::*;

use super::Options;
use super::zeroed;
use crate::backend::LARGEST_HALF;
use crate::error::Result;
use crate::program::op::Heads;

/// Positions in a block.
pub(super) const BLOCK: usize = Heads::BLOCK;

#[derive(Clone, Copy)]
pub(super) struct Geometry {
    pub kv_heads: usize,
    /// Query heads that share a key/value head.
    pub group: usize,
    pub head_size: usize,
    /// Whether entries are f32 rather than f16.
    pub exact: bool,
    /// In the ring of one head.
    blocks: usize,
}

impl Geometry {
    pub fn new(Heads { heads, kv_heads, size, cells }: Heads, options: &Options) -> Self {
        let exact = options.f32_cache || options.precision != Precision::Fast;
        Self { kv_heads, group: heads / kv_heads, head_size: size, exact, blocks: cells / BLOCK }
    }

    pub fn cache_bytes(&self) -> u64 {
        (self.blocks as u64).saturating_mul((self.kv_heads * self.block_bytes()) as u64)
    }

    /// The bytes of a head that hold the block with `position`.
    #[inline]
    pub fn block_of(&self, position: usize) -> Range<usize> {
        let start = position / BLOCK % self.blocks * self.block_bytes();
        start..start + self.block_bytes()
    }

    /// Vectors in one position's values.
    pub fn value_vectors(&self) -> usize {
        self.head_size.div_ceil(LANES)
    }

    fn entry_bytes(&self) -> usize {
        if self.exact { 4 } else { 2 }
    }

    pub fn key_bytes(&self) -> usize {
        BLOCK * self.head_size * self.entry_bytes()
    }

    pub fn block_bytes(&self) -> usize {
        self.key_bytes() + BLOCK * self.value_vectors() * LANES * self.entry_bytes()
    }
}

pub(super) struct Cache {
    pub(super) geometry: Geometry,
    lines: Vec<Line>,
}

impl Cache {
    pub fn new(shape: Heads, options: &Options) -> Result<Self> {
        let geometry = Geometry::new(shape, options);
        Ok(Self {
            geometry,
            lines: zeroed(geometry.cache_bytes() as usize / size_of::<Line>(), "the key/value cache")?,
        })
    }

    pub fn bytes(&self) -> usize {
        self.lines.capacity() * size_of::<Line>()
    }

    /// The blocks of one key/value head.
    pub(super) fn head(&self, head: usize) -> &[u8] {
        let lines = self.lines.len() / self.geometry.kv_heads;
        bytemuck::cast_slice(&self.lines[head * lines..][..lines])
    }

    /// Whether any of `values` is finite and would not stay so in the cache.
    pub fn is_beyond_range(&self, isa: Isa, values: &[f32]) -> bool {
        let is_beyond = |value: &f32| (value.abs() > LARGEST_HALF) & value.is_finite();
        !self.geometry.exact && dispatch!(isa, _simd => values.iter().fold(false, |any, value| any | is_beyond(value)))
    }

    /// Stores the keys and values of tokens from `position` on.
    pub fn store(&mut self, isa: Isa, position: usize, keys: &[f32], values: &[f32]) {
        let geometry = self.geometry;
        let width = geometry.kv_heads * geometry.head_size;
        let lines = self.lines.len() / geometry.kv_heads;
        self.lines.par_chunks_mut(lines).enumerate().with_min_len(geometry.kv_heads.div_ceil(8)).for_each(
            |(head, lines)| {
                let blocks: &mut [u8] = bytemuck::cast_slice_mut(lines);
                let own = head * geometry.head_size..(head + 1) * geometry.head_size;
                for (position, (keys, values)) in
                    (position..).zip(keys.chunks_exact(width).zip(values.chunks_exact(width)))
                {
                    let block = &mut blocks[geometry.block_of(position)];
                    let key = &keys[own.clone()];
                    let value = &values[own.clone()];
                    let cell = position % BLOCK;
                    if geometry.exact {
                        dispatch!(isa, simd => store_one::<_, F32>(simd, &geometry, key, value, cell, block));
                    } else {
                        dispatch!(isa, simd => store_one::<_, F16>(simd, &geometry, key, value, cell, block));
                    }
                }
            },
        );
    }
}

#[inline(always)]
fn store_one<S: Target, F: Float>(
    simd: S,
    geometry: &Geometry,
    key: &[f32],
    value: &[f32],
    cell: usize,
    block: &mut [u8],
) {
    let entry = F::VECTOR_BYTES / LANES;
    let (keys, values) = block.split_at_mut(geometry.key_bytes());
    for (part, rows) in key.chunks(LANES).zip(keys.chunks_mut(LANES * BLOCK * entry)) {
        let mut rounded = [0; 4 * LANES];
        F::store(load_padded(simd, part), &mut rounded);
        for (row, rounded) in rows.chunks_exact_mut(BLOCK * entry).zip(rounded.chunks_exact(entry)) {
            row[cell * entry..][..entry].copy_from_slice(rounded);
        }
    }
    for (index, part) in value.chunks(LANES).enumerate() {
        F::store(load_padded(simd, part), &mut values[(cell * geometry.value_vectors() + index) * F::VECTOR_BYTES..]);
    }
}
