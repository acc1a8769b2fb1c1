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

    /// The positions that a layer keeps. A window has room for a batch beyond itself.
    pub fn cells(&self, attention: &Attention) -> u64 {
        let window = attention.window.filter(|_| !self.settings.full_window);
        let wanted =
            window.map_or(u64::MAX, |window| (window as u64).saturating_add(self.tokens)).min(self.settings.context);
        let rounding = if self.allocator == Allocator::Legacy && !self.settings.flash_attention { 32 } else { 256 };
        product([wanted.div_ceil(rounding), rounding])
    }

    /// The bytes of the keys and of the values that a layer reads, each one tensor.
    pub fn bytes(&self, attention: &Attention) -> [u64; 2] {
        let values = match (attention.has_values_in_keys(), self.settings.flash_attention) {
            (true, _) => 0,
            (false, true) => attention.value_width(),
            (false, false) => self.widest_values,
        };
        [(self.settings.key_type, attention.key_width()), (self.settings.value_type, values)]
            .map(|(ty, width)| product([row_bytes(ty, width), self.cells(attention)]))
    }
}
