//! Where working tensors land in a device's buffers, by the policy of ggml's graph allocator.
//!
//! The positions matter. A tensor larger than a block gets a block of its own; if a small one moves in after it and
//! stays, the next layer needs a second such block. So attention scores are paid for once in some models and twice
//! in others.

use std::cmp::Reverse;
use std::ops::Range;

const ALIGNMENT: u128 = 32;

pub(super) struct Arena {
    block_size: u128,
    blocks: Vec<Block>,
}

/// A tensor's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Slot {
    block: usize,
    start: u128,
}

/// One allocation on the device. Only the part up to `peak` is ever made.
struct Block {
    capacity: u128,
    peak: u128,
    /// In order.
    taken: Vec<Range<u128>>,
}

impl Block {
    fn end(&self) -> u128 {
        self.taken.last().map_or(0, |range| range.end)
    }

    /// The start of the tightest gap between tensors that holds `bytes`.
    fn gap(&self, bytes: u128) -> Option<u128> {
        let ends = [0].into_iter().chain(self.taken.iter().map(|range| range.end));
        let gaps = ends.zip(&self.taken).map(|(start, next)| (next.start - start, Reverse(start)));
        gaps.filter(|gap| gap.0 >= bytes).min().map(|(_, Reverse(start))| start)
    }

    /// What putting `bytes` after the last tensor costs: growth first, then room left unused.
    fn cost_at_end(&self, bytes: u128) -> Option<(u128, u128)> {
        let end = self.end() + bytes;
        (end <= self.capacity).then(|| (end.saturating_sub(self.peak), self.peak.saturating_sub(end)))
    }
}

impl Arena {
    /// With no `block_size`, everything is in one block.
    pub fn new(block_size: Option<u64>) -> Self {
        Self { block_size: block_size.map_or(u128::MAX, u128::from), blocks: Vec::new() }
    }

    pub fn take(&mut self, bytes: u64) -> Slot {
        let bytes = u128::from(bytes.max(1)).next_multiple_of(ALIGNMENT);
        let numbered = || self.blocks.iter().enumerate();
        let in_gap = numbered().rev().find_map(|(block, it)| Some(Slot { block, start: it.gap(bytes)? }));
        let at_end = || {
            let (_, block) = numbered().filter_map(|(block, it)| Some((it.cost_at_end(bytes)?, block))).min()?;
            Some(Slot { block, start: self.blocks[block].end() })
        };
        let slot = in_gap.or_else(at_end).unwrap_or_else(|| {
            self.blocks.push(Block { capacity: self.block_size.max(bytes), peak: 0, taken: Vec::new() });
            Slot { block: self.blocks.len() - 1, start: 0 }
        });
        let block = &mut self.blocks[slot.block];
        block
            .taken
            .insert(block.taken.partition_point(|range| range.start < slot.start), slot.start..slot.start + bytes);
        block.peak = block.peak.max(slot.start + bytes);
        slot
    }

    pub fn release(&mut self, slot: Slot) {
        self.blocks[slot.block].taken.retain(|range| range.start != slot.start);
    }

    /// The size of each allocation.
    pub fn buffers(&self) -> impl Iterator<Item = u64> {
        self.blocks.iter().map(|block| block.peak.try_into().unwrap_or(u64::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::Arena;

    #[test]
    fn a_small_tensor_in_a_large_ones_block_forces_a_second_block() {
        for (block_size, expected) in [(Some(1024), &[64, 4096, 4096][..]), (None, &[64 + 128 + 4096])] {
            let mut arena = Arena::new(block_size);
            arena.take(64);
            let scores = arena.take(4096);
            arena.release(scores);
            arena.take(128);
            arena.take(4096);
            assert_eq!(arena.buffers().collect::<Vec<_>>(), expected);
        }
    }
}
