//! What llama.cpp asks of a family's settings, beyond what makes a model that our executor can run.

use super::description::Description;
use super::keys::SECTIONS;
use super::parts::Need;
use crate::metadata::{KeyError, Metadata};

const DEEPSTACK_LAYERS: &str = "n_deepstack_layers";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Demands {
    /// Keys for which it has no default.
    pub keys: &'static [&'static str],
    /// Whether rope must cover all of a head.
    pub whole_rope: bool,
    /// Whether all heads together must be as wide as the hidden state.
    pub square_attention: bool,
    pub experts: Need,
    /// Whether its headers usually give sizes layer by layer, or keys and values of two lengths.
    pub uneven: bool,
    /// Whether it takes the ends of YaRN's ramp from the header.
    pub ramp_keys: bool,
    /// Whether only builds after 9222 know the family.
    pub is_newer: bool,
}

impl Demands {
    /// Those of a plain dense family.
    pub(super) const DENSE: Self = Self {
        keys: &[],
        whole_rope: true,
        square_attention: false,
        experts: Need::Absent,
        uneven: false,
        ramp_keys: false,
        is_newer: false,
    };
    /// Those of a plain family with experts.
    pub(super) const EXPERTS: Self = Self { experts: Need::Required, ..Self::DENSE };
}

impl Description {
    /// The settings in `metadata`, from which this was read, that llama.cpp refuses or aborts on.
    pub(crate) fn unmet_demands(&self, metadata: &Metadata) -> Vec<KeyError> {
        let Some(family) = self.family else { return Vec::new() };
        let demands = family.demands;
        let mut errors = Vec::new();
        let mut require = |name: &str, holds: bool, problem: &str| {
            if !holds {
                errors.push(KeyError::new(&family.key(name), format!("{problem} in a {} model", family.name)));
            }
        };
        for name in demands.keys {
            require(name, metadata.get(&family.key(name)).is_some(), "is needed");
        }
        let rotated = || self.attentions().filter_map(|attention| Some((attention.rope?.dims, attention.key_size)));
        require("rope.dimension_count", rotated().all(|(dims, _)| dims.is_multiple_of(2)), "must be even");
        let is_whole = rotated().all(|(dims, head_size)| dims == head_size);
        require("rope.dimension_count", !demands.whole_rope || is_whole, "must be the head size");
        let is_square = self.attentions().all(|attention| attention.heads * attention.key_size == self.width);
        let problem = "must be the embedding length over the head count";
        require("attention.key_length", !demands.square_attention || is_square, problem);
        // The last layer keeps only the rows whose logits are wanted, and image features no longer fit those.
        let deepstack = metadata.get(&family.key(DEEPSTACK_LAYERS)).and_then(|count| count.as_u64()).unwrap_or(0);
        require(DEEPSTACK_LAYERS, deepstack < self.layers.len() as u64, "must be below the block count");
        // Builds that run an indexer rotate its heads in blocks.
        let fit_blocks = self.attentions().filter_map(|it| it.indexer).all(|indexer| indexer.size.is_multiple_of(64));
        require("attention.indexer.key_length", fit_blocks, "must be a multiple of 64");
        match demands.experts {
            Need::Required => require("expert_count", self.experts().is_some(), "must be above zero"),
            Need::Absent => require("expert_count", self.experts().is_none(), "must be zero"),
            Need::Optional => {}
        }
        let sections = metadata.get(&family.key(SECTIONS)).filter(|_| demands.keys.contains(&SECTIONS));
        if let Some(sections) = sections.and_then(|sections| sections.as_array()) {
            let pairs: Vec<u128> = sections.iter().filter_map(|pairs| pairs.as_u64().map(u128::from)).collect();
            let fit_heads = self.attentions().all(|attention| pairs.iter().sum::<u128>() <= attention.key_size as u128);
            let fits = pairs.len() == 4 && pairs[..3] != [0; 3] && fit_heads;
            require(SECTIONS, fits, "must be four counts that add up to between 1 and the head size");
        }
        errors
    }
}
