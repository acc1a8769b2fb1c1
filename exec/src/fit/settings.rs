//! The choices that change how much memory a run takes.

use ggufkit_gguf::TensorType;

use super::Offload;

/// How a model is run. Each field is one of llama.cpp's flags.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// `-c`: the tokens that the cache holds.
    pub context: u64,
    /// `-ub`: the tokens that go through a layer at once.
    pub batch: u64,
    /// `-fa`: attention is tiled, and no buffer holds every score.
    pub flash_attention: bool,
    /// `-ctk`: how the cache stores keys.
    pub key_type: TensorType,
    /// `-ctv`: how the cache stores values.
    pub value_type: TensorType,
    /// `--swa-full`: layers with a sliding window keep the whole context too.
    pub full_window: bool,
    /// `-np`: the sequences that run at once. Each has a recurrent state, and its share of the context.
    pub sequences: u64,
    /// `-kvu`: those sequences share one cache.
    pub unified_cache: bool,
    /// `-ngl`, `-ot` and `-ncmoe`.
    pub offload: Offload,
}

impl Settings {
    /// llama.cpp's batch size.
    pub const DEFAULT_BATCH: u64 = 512;

    /// llama.cpp's defaults at this context, with every layer offloaded.
    pub fn new(context: u64) -> Self {
        Self {
            context,
            batch: Self::DEFAULT_BATCH,
            flash_attention: true,
            key_type: TensorType::F16,
            value_type: TensorType::F16,
            full_window: false,
            sequences: 1,
            unified_cache: false,
            offload: Offload::default(),
        }
    }
}
