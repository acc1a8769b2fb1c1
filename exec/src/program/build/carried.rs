//! What the residual stream carries beside the hidden state.
//!
//! Only that stream lasts from layer to layer. So whatever else a layer needs of a token travels in it, and layers
//! can still be run, paused and moved one by one.

use std::collections::BTreeMap;
use std::f32::consts::FRAC_1_SQRT_2;

use ggufkit_gguf::internal::{Activation, Description};

use super::Builder;
use crate::program::op::{Finish, Span};
use crate::program::start::{Lookup, LookupKind, Start};

/// Where each part starts in a token's vector. The hidden state comes first.
pub(super) struct Carried {
    pub width: usize,
    hidden_width: usize,
    /// A further embedding for each layer.
    layer_inputs: usize,
    /// For each layer that has a table, the token's experts.
    pub experts: BTreeMap<usize, usize>,
    /// For each layer whose cache later ones read: its keys before rope, then its values.
    pub keys: BTreeMap<usize, usize>,
}

impl Carried {
    pub fn of(model: &Description) -> Self {
        let hidden_width = model.width * model.hyper_connections.map_or(1, |connections| connections.streams);
        let mut width = hidden_width;
        let mut reserve = |len: usize| {
            width += len;
            width - len
        };
        let layer_inputs = reserve(model.layers.len() * model.layer_input_width);
        let mut experts = BTreeMap::new();
        let mut keys = BTreeMap::new();
        for (number, layer) in model.layers.iter().enumerate() {
            if let Some(own) = layer.experts().filter(|_| layer.has_expert_table) {
                experts.insert(number, reserve(own.used));
            }
            if let Some(attention) = layer.attention()
                && let Some(owner) = attention.cache_of
            {
                keys.entry(owner).or_insert_with(|| reserve(2 * attention.kv_heads * attention.key_size));
            }
        }
        Self { width, hidden_width, layer_inputs, experts, keys }
    }
}

impl Builder<'_> {
    /// How a token starts.
    pub fn start(&self) -> Start {
        let model = self.model;
        // A layer's input is the sum of this embedding and a projection, over √2.
        let scale = (model.layer_input_width as f32).sqrt() * FRAC_1_SQRT_2;
        let layer_inputs = self.optional_matrix("per_layer_token_embd").map(|table| Lookup {
            table,
            start: self.carried.layer_inputs,
            kind: LookupKind::Scaled(scale),
        });
        let experts = self.carried.experts.iter().map(|(layer, &start)| Lookup {
            table: self.matrix(&format!("blk.{layer}.ffn_gate_tid2eid")),
            start,
            kind: LookupKind::Experts(model.layers[*layer].experts().unwrap_or_default().count),
        });
        Start {
            norm_epsilon: model.normalises_embedding.then_some(model.norm_epsilon),
            scale: model.scales.embedding,
            positions: self.optional_matrix("position_embd"),
            token_types: self.optional_matrix("token_types"),
            streams: self.carried.hidden_width / model.width,
            lookups: layer_inputs.into_iter().chain(experts).collect(),
            ..Start::plain(self.matrix("token_embd"))
        }
    }

    /// Starts a stage.
    pub(super) fn unpack_hidden(&mut self) {
        self.hidden = self.residual;
        if self.residual.width > self.model.width {
            self.hidden = self.take(Span::at(self.residual, 0), 1, self.carried.hidden_width);
        }
    }

    /// Ends a layer.
    pub(super) fn pack_hidden(&mut self) {
        if self.hidden != self.residual {
            self.put(self.hidden, 0, Finish::STORE);
        }
    }

    /// Adds to each layer's further embedding the part that is projected from the token's first one.
    pub(super) fn complete_layer_inputs(&mut self) {
        let Some(matrix) = self.optional_matrix("per_layer_model_proj") else { return };
        let factor = (self.model.width as f32).sqrt().recip();
        let projected = self.multiply_scaled("layer inputs", matrix, self.hidden, factor);
        let normed = self.normalise("per_layer_proj_norm", projected);
        self.put(normed, self.carried.layer_inputs, Finish { factor: FRAC_1_SQRT_2, adds: true });
    }

    /// A third block, in which the hidden state gates the layer's further embedding.
    pub(super) fn add_layer_input(&mut self, layer: usize) {
        let width = self.model.layer_input_width;
        if width > 0 {
            let own = self.take(Span::at(self.residual, self.carried.layer_inputs + layer * width), 1, width);
            let gate = self.project("inp_gate", self.hidden);
            let gated = self.gate(Activation::Gelu, gate, own);
            let output = self.project("proj", gated);
            self.add_to_hidden(Some("post_norm"), output);
        }
    }
}
