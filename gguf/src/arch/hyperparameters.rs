//! A model's main dimensions.

use super::description::{Description, Experts, Layer};
use super::family::Family;
use super::keys::{FEED_FORWARD, Keys};
use crate::metadata::{KeyError, Metadata};

/// The main settings of one model. Where layers differ, they are those of the first layer that has them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Hyperparameters {
    /// The model's family.
    pub family: &'static Family,
    /// The blocks that a token passes through.
    pub layers: usize,
    /// Further blocks, for drafting later tokens, which ordinary inference skips.
    pub draft_layers: usize,
    /// The length of a hidden state.
    pub width: usize,
    /// The inner width of a dense feed-forward block; may be zero in a model with experts.
    pub feed_forward: usize,
    /// Query heads.
    pub heads: usize,
    /// Key/value heads; divides `heads`.
    pub kv_heads: usize,
    /// The length of one head.
    pub head_size: usize,
    /// Tokens in the vocabulary.
    pub vocabulary: usize,
    /// The context that the model was trained for.
    pub trained_context: usize,
    /// Added to the variance in a norm.
    pub norm_epsilon: f32,
    /// Absent in a dense model.
    pub experts: Option<Experts>,
}

impl Hyperparameters {
    /// Reads and checks the settings in `metadata`.
    pub fn read(metadata: &Metadata) -> Result<Self, KeyError> {
        let family = Family::of(metadata)?;
        let model = Description::read(metadata)?;
        let attention = model.attentions().next();
        // Where it is stated layer by layer, it is that of the experts.
        let stated_width = Keys { metadata, architecture: family.name }.count_or(FEED_FORWARD, 0).unwrap_or(0);
        Ok(Self {
            family,
            layers: model.layers.len(),
            draft_layers: model.drafts.len(),
            width: model.width,
            feed_forward: model.layers.iter().find_map(Layer::dense_width).unwrap_or(stated_width),
            heads: attention.map_or(0, |attention| attention.heads),
            kv_heads: attention.map_or(0, |attention| attention.kv_heads),
            head_size: attention.map_or(0, |attention| attention.key_size),
            vocabulary: model.vocabulary,
            trained_context: model.trained_context,
            norm_epsilon: model.norm_epsilon,
            experts: model.experts(),
        })
    }
}
