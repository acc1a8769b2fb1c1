//! What llama.cpp asks of a family's settings, beyond what makes a model that our executor can run.

use super::Hyperparameters;
use super::parts::Need;
use crate::metadata::{KeyError, Metadata};

const SECTIONS: &str = "rope.dimension_sections";

#[derive(Clone, Copy, Debug)]
pub(super) struct Demands {
    /// Keys for which it has no default.
    pub keys: &'static [&'static str],
    /// Whether rope must cover all of a head.
    pub whole_rope: bool,
    /// Whether all heads together must be as wide as the hidden state.
    pub square_attention: bool,
    pub experts: Need,
}

impl Hyperparameters {
    /// The settings in `metadata`, from which these were read, that llama.cpp refuses or aborts on.
    pub(crate) fn unmet_demands(&self, metadata: &Metadata) -> Vec<KeyError> {
        let family = self.family;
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
        if family.position != super::Position::Learned {
            let dims = self.rope.dims;
            require("rope.dimension_count", dims.is_multiple_of(2), "must be even");
            require("rope.dimension_count", !demands.whole_rope || dims == self.head_size, "must be the head size");
        }
        let is_square = self.heads.checked_mul(self.head_size) == Some(self.width);
        let problem = "must be the embedding length over the head count";
        require("attention.key_length", !demands.square_attention || is_square, problem);
        match demands.experts {
            Need::Required => require("expert_count", self.experts.is_some(), "must be above zero"),
            Need::Absent => require("expert_count", self.experts.is_none(), "must be zero"),
            Need::Optional => {}
        }
        let sections = metadata.get(&family.key(SECTIONS)).filter(|_| demands.keys.contains(&SECTIONS));
        if let Some(sections) = sections.and_then(|sections| sections.as_array()) {
            let pairs: Vec<u128> = sections.iter().filter_map(|pairs| pairs.as_u64().map(u128::from)).collect();
            let fits = pairs.len() == 4 && pairs[..3] != [0; 3] && pairs.iter().sum::<u128>() <= self.head_size as u128;
            require(SECTIONS, fits, "must be four counts that add up to between 1 and the head size");
        }
        errors
    }
}
