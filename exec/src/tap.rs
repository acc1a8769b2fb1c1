//! Watching the inputs of the forward pass's matrix products.

use std::collections::BTreeMap;

use crate::backend::Backend;

/// An input that one or more matrices multiply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Site {
    /// The normed hidden states that enter a layer's attention.
    Attention(usize),
    /// What its heads give.
    Attended(usize),
    /// The normed hidden states that enter its feed-forward block.
    FeedForward(usize),
    /// That block's activations.
    Inner(usize),
    /// The normed last hidden states.
    Head,
}

impl Site {
    /// The tensors that multiply this input, in a model that has them.
    pub fn readers(self) -> Vec<String> {
        let (layer, parts): (_, &[&str]) = match self {
            Self::Attention(layer) => (layer, &["attn_qkv", "attn_q", "attn_k", "attn_v"]),
            Self::Attended(layer) => (layer, &["attn_output"]),
            Self::FeedForward(layer) => (layer, &["ffn_gate", "ffn_up"]),
            Self::Inner(layer) => (layer, &["ffn_down"]),
            Self::Head => return vec!["output.weight".into()],
        };
        parts.iter().map(|part| format!("blk.{layer}.{part}.weight")).collect()
    }
}

/// The summed squares of each column of an input, and the tokens that they are summed over.
#[derive(Default)]
pub(crate) struct Squares<Buffer> {
    pub sums: Buffer,
    pub tokens: u64,
}

/// Sums what passes each site, on the backend's device. It does nothing until it is opened.
pub(crate) struct Tap<B: Backend>(Option<BTreeMap<Site, Squares<B::Buffer>>>);

impl<B: Backend> Tap<B> {
    pub fn closed() -> Self {
        Self(None)
    }

    pub fn open() -> Self {
        Self(Some(BTreeMap::new()))
    }

    /// Sees `input`, which has a vector for each of `tokens`.
    pub fn observe(&mut self, backend: &B, site: Site, input: &B::Buffer, tokens: usize) {
        let Some(sites) = &mut self.0 else { return };
        let squares = sites.entry(site).or_default();
        backend.add_squares(input, tokens, &mut squares.sums);
        squares.tokens += tokens as u64;
    }

    /// Takes what was seen since the last call.
    pub fn drain(&mut self) -> BTreeMap<Site, Squares<B::Buffer>> {
        self.0.as_mut().map(std::mem::take).unwrap_or_default()
    }
}
