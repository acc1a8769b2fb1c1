//! What the GPU backend allocates for its share of a program, and how it splits what is too large.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use ggufkit_gguf::TensorType;
use ggufkit_quant::Codec;
use ggufkit_quant::internal::{RowLayout, gpu_table};

use super::Traits;
use super::kernels::{self, Resource, Scratch};
use crate::backend::Share;
use crate::fit::Usage;
use crate::program::op::{Heads, Memory};
use crate::program::tensors::Matrix;
use crate::program::{Batch, Step};

/// The buffer in which kernels report a value that is out of range. As many bytes lead the readback buffer.
pub(super) const FAULT_BYTES: u64 = 16;
/// The most that is read back at once.
const READBACK_BYTES: u64 = 4 << 20;
/// Keeps a product's workgroups within 65,535 a side.
const PIECE_ROWS: usize = 1 << 18;

/// What a type's codes index. It leads each buffer of such weights.
pub(super) fn table_of(ty: TensorType) -> &'static [i8] {
    static TABLES: LazyLock<HashMap<TensorType, Vec<i8>>> =
        LazyLock::new(|| Codec::all().iter().map(|codec| (codec.ty(), gpu_table(codec.ty()))).collect());
    &TABLES[&ty]
}

/// Cuts `count` items into runs that each fit a buffer, with the bytes of each. One item is never cut.
fn cut(count: usize, most: usize, prefix: u64, each: u64, traits: &Traits) -> Vec<(Range<usize>, u64)> {
    let fitting = (traits.max_buffer.saturating_sub(prefix) / each).clamp(1, most as u64) as usize;
    let runs = (0..count).step_by(fitting).map(|first| first..count.min(first + fitting));
    runs.map(|run| (run.clone(), each.saturating_mul(run.len() as u64).saturating_add(prefix))).collect()
}

/// The buffers of a matrix: each has these rows of every expert.
pub(super) fn matrix_pieces(matrix: &Matrix, traits: &Traits) -> Vec<(Range<usize>, u64)> {
    let row = RowLayout { ty: matrix.ty, columns: matrix.columns }.bytes() * matrix.experts;
    cut(matrix.rows, PIECE_ROWS, table_of(matrix.ty).len() as u64, row as u64, traits)
}

/// Values in a head of the cache: its size, up to whole cooperative matrices.
pub(super) fn padded_head(shape: Heads) -> usize {
    shape.size.next_multiple_of(16)
}

/// The buffers of a memory. Each of a cache has these key/value heads.
pub(super) fn memory_pieces(memory: Memory, traits: &Traits) -> Vec<(Range<usize>, u64)> {
    match memory {
        Memory::Cache(shape) => cut(
            shape.kv_heads,
            usize::MAX,
            0,
            (shape.cells as u64).saturating_mul(4 * padded_head(shape) as u64),
            traits,
        ),
        Memory::State(shape) => {
            vec![(0..1, 4 * shape.state_values())]
        }
        Memory::Floats(len) | Memory::Entries(len) => vec![(0..1, (len as u64).saturating_mul(4))],
    }
}

pub(crate) fn memory_bytes(memory: Memory) -> u64 {
    memory_pieces(memory, &Traits::TYPICAL).into_iter().fold(0, |sum, (_, bytes)| sum.saturating_add(bytes))
}

/// The bytes of a buffer of this many words. Kernels may read whole quads.
pub(super) fn buffer_bytes(words: usize) -> u64 {
    4 * words.next_multiple_of(4) as u64
}

pub(super) struct Sizes {
    pub scratch: [u64; Scratch::COUNT],
    pub readback: u64,
}

impl Sizes {
    pub fn of(share: &Share, traits: &Traits) -> Self {
        let mut scratch = [0; Scratch::COUNT];
        let extent = share.program.extent;
        let launches = share.steps().flat_map(|(step, most)| {
            // A single token and a full batch take different kernels.
            let batches = [1, most].map(|tokens| Batch {
                tokens,
                position: extent.context.saturating_sub(if step.is_by_sequence { 1 } else { tokens }),
                ..Batch::default()
            });
            batches.into_iter().flat_map(move |batch| kernels::launches(step, &batch, traits, share.exact))
        });
        let scores = extent.by_layer && share.lens.logits > 0;
        for launch in launches.chain(scores.then(|| kernels::score(extent.logit_rows, 1, true, traits))) {
            for resource in launch.resources {
                if let Resource::Scratch(kind, words) = resource {
                    scratch[kind as usize] = scratch[kind as usize].max(buffer_bytes(words));
                }
            }
        }
        let largest = share.working_lens().map(buffer_bytes).max().unwrap_or(0).min(READBACK_BYTES);
        let window = largest.min(traits.max_buffer.saturating_sub(FAULT_BYTES) / 16 * 16).max(16);
        Self { scratch, readback: FAULT_BYTES + window }
    }
}

fn weight_buffers(step: &Step, traits: &Traits) -> impl Iterator<Item = u64> {
    let pieces = step.op.matrices().flat_map(|matrix| matrix_pieces(matrix, traits));
    pieces.map(|(_, bytes)| bytes).chain([buffer_bytes(step.constant_words())])
}

pub(crate) fn usage(share: &Share, traits: &Traits) -> Usage {
    if share.steps().next().is_none() {
        return Usage::default();
    }
    let sizes = Sizes::of(share, traits);
    let working = || share.working_lens().map(buffer_bytes).chain(sizes.scratch).chain([sizes.readback, FAULT_BYTES]);
    let largest = share.steps().flat_map(|(step, _)| weight_buffers(step, traits)).chain(working()).max();
    let mut usage = Usage {
        weights: share.loaded(|step| weight_buffers(step, traits).sum()),
        state: share.further_lanes().map(buffer_bytes).sum(),
        compute: working().sum(),
        largest_buffer: largest.unwrap_or(0),
        ..Usage::default()
    };
    for memory in share.memories().into_values() {
        for (_, bytes) in memory_pieces(memory, traits) {
            usage = usage.plus(&memory.usage(bytes.saturating_mul(share.program.extent.sequences() as u64)));
        }
    }
    usage
}
