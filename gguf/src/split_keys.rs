//! The keys that are about shards, and that no program should rely on.

use crate::keys::{SET_ID, SOURCE_ID, SPLIT_COUNT, SPLIT_INDEX, SPLIT_TENSORS};

/// Ours: the alignment that `split` had to raise, so that `merge` can restore it.
pub const UNSPLIT_ALIGNMENT: &str = "ggufkit.split.source_alignment";
/// The keys that describe a shard rather than the model.
pub const SPLIT_KEYS: [&str; 5] = [SPLIT_INDEX, SPLIT_COUNT, SPLIT_TENSORS, SOURCE_ID, SET_ID];
