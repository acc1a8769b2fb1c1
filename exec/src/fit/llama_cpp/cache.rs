//! The size of each layer's keys and values.

use ggufkit_gguf::TensorType;
use ggufkit_gguf::internal::Attention;

use super::{Allocator, PredictionError};
use crate::fit::{Settings, Shape, product};

pub(super) struct Cache<'a> {
    pub settings: &'a Settings,
    /// Tokens in a batch, which is never longer than the context.
    pub tokens: u64,
    pub allocator: Allocator,
    /// Without flash attention values are stored transposed, and as wide in every layer as in the widest.
    pub widest_values: u64,
}

fn row_bytes(ty: TensorType, values: u64) -> u64 {
    product([values / ty.block_len() as u64, ty.block_bytes() as u64])
}

impl<'a> Cache<'a> {
    pub fn new(shape: &Shape, settings: &'a Settings, allocator: Allocator) -> Result<Self, PredictionError> {
        let layers = || shape.layers.iter().filter_map(|layer| layer.attention);
        if settings.value_type.is_quantized() && !settings.flash_attention {
            return Err(PredictionError::QuantizedValues(settings.value_type));
        }
        for (ty, head_size) in
            layers().flat_map(|it| [(settings.key_type, it.key_size), (settings.value_type, it.value_size)])
        {
            if !head_size.is_multiple_of(ty.block_len()) {
                return Err(PredictionError::HeadSize { ty, head_size: head_size as u64 });
            }
        }
        Ok(Self {
            settings,
            tokens: settings.batch.min(settings.context),
            allocator,
            widest_values: layers().map(|attention| attention.value_width()).max().unwrap_or(0),
        })
    }

    /// The caches that a layer has: one for each sequence, unless they share one. With pooled entries they never do.
    fn streams(&self, attention: &Attention) -> u64 {
        if self.settings.unified_cache && attention.compression.is_none() { 1 } else { self.settings.sequences.max(1) }
    }

    fn rounded(&self, cells: u64) -> u64 {
        let rounding = if self.allocator == Allocator::Legacy && !self.settings.flash_attention { 32 } else { 256 };
        product([cells.div_ceil(rounding), rounding])
    }

    /// The context of one cache.
    fn context(&self) -> u64 {
        let parts = if self.settings.unified_cache { 1 } else { self.settings.sequences.max(1) };
        self.rounded((self.rounded(self.settings.context) / parts).max(1))
    }

    /// The positions in one cache of a layer. It has a window for each sequence in it, and room for a batch beyond.
    pub fn cells(&self, attention: &Attention) -> u64 {
        let window = attention.window.filter(|_| !self.settings.full_window);
        let sharing = self.settings.sequences.max(1) / self.streams(attention);
        let wanted = window.map_or(u64::MAX, |window| product([window as u64, sharing]).saturating_add(self.tokens));
        self.rounded(wanted.min(self.context()))
    }

    /// The bytes of each kind of pooled entry that a layer keeps.
    pub fn entry_bytes(&self, attention: &Attention) -> impl Iterator<Item = u64> {
        let ratio = attention.compression.map_or(1, |compression| compression.ratio.max(1)) as u64;
        let entries = product([self.rounded(self.context().div_ceil(ratio)), self.settings.sequences]);
        attention.entry_sizes().map(move |size| product([row_bytes(self.settings.key_type, size as u64), entries]))
    }

    /// The bytes of the keys and of the values that a layer reads, each one tensor.
    pub fn bytes(&self, attention: &Attention) -> [u64; 2] {
        let values = match (attention.has_values_in_keys(), self.settings.flash_attention) {
            (true, _) => 0,
            (false, true) => attention.value_width(),
            (false, false) => self.widest_values,
        };
        [(self.settings.key_type, attention.key_width()), (self.settings.value_type, values)]
            .map(|(ty, width)| product([row_bytes(ty, width), self.cells(attention), self.streams(attention)]))
    }
}
