//! The tensors that a model's settings call for.

use std::collections::HashMap;

use super::parts::{Dim, Need, Part, When};
use super::{Hyperparameters, LayerKind};
use crate::tensor::TensorInfo;

/// A tensor that a model must or may hold.
struct ExpectedTensor {
    name: String,
    /// Row length first.
    shape: Vec<u64>,
    required: bool,
}

/// A way in which a model's tensors differ from its family's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the fields")]
#[doc(hidden)]
pub enum TensorMismatch {
    #[error("tensor {0} is missing")]
    Missing(String),
    #[error("tensor {name} has shape {found:?}, where the model's settings call for {expected:?}")]
    Shape { name: String, found: Vec<u64>, expected: Vec<u64> },
    #[error("tensor {0} is not part of this architecture")]
    Unexpected(String),
}

impl Hyperparameters {
    /// Every tensor that the model must or may hold: those outside the layers, then layer by layer.
    ///
    /// Some depend on others, as a bias does on its weight; `has` tells whether one is present.
    fn expected_tensors(&self, has: impl Fn(&str) -> bool) -> Vec<ExpectedTensor> {
        let mut expected = Vec::new();
        for layer in std::iter::once(None).chain((0..self.layers).map(Some)) {
            let prefix = layer.map_or(String::new(), |layer| format!("blk.{layer}."));
            let is_fused = |part: &Part| part.unless.is_some_and(|fused| has(&format!("{prefix}{fused}.weight")));
            for part in
                self.family.parts.iter().copied().flatten().filter(|part| self.has_part(part, layer) && !is_fused(part))
            {
                let shape: Vec<_> = part.shape.iter().map(|&dim| self.size(dim)).collect();
                let mut add = |suffix: &str, shape: &[u64], need| {
                    let (name, required) = (format!("{prefix}{}{suffix}", part.name), need == Need::Required);
                    expected.extend((need != Need::Absent).then(|| ExpectedTensor {
                        name,
                        shape: shape.into(),
                        required,
                    }));
                };
                add(part.suffix, &shape, part.weight);
                if part.weight == Need::Optional && !has(&format!("{prefix}{}{}", part.name, part.suffix)) {
                    continue;
                }
                add(".bias", &shape[usize::from(shape.len() > 1)..], part.bias);
                // NVFP4 matrices come with a factor for each matrix, and one that only GPUs use.
                if shape.len() > 1 && (part.per_layer || part.name == "output") {
                    add(".scale", &shape[2..], Need::Optional);
                    add(".input_scale", &shape[2..], Need::Optional);
                }
            }
        }
        expected
    }

    /// Every difference between `tensors` and what the model should hold. Draft layers, which
    /// ordinary inference skips, are not looked at.
    #[doc(hidden)]
    pub fn mismatches(&self, tensors: &[TensorInfo]) -> Vec<TensorMismatch> {
        let is_draft = |layer| (self.layers..self.layers + self.draft_layers).contains(&layer);
        let used = tensors.iter().filter(|tensor| !tensor.layer().is_some_and(is_draft));
        let mut present: HashMap<_, _> = used.map(|tensor| (tensor.name(), tensor)).collect();
        let mut mismatches = Vec::new();
        for ExpectedTensor { name, shape: expected, required } in
            self.expected_tensors(|name| present.contains_key(name))
        {
            match present.remove(name.as_str()) {
                None if required => mismatches.push(TensorMismatch::Missing(name)),
                Some(tensor) if !tensor.has_shape(&expected) => {
                    mismatches.push(TensorMismatch::Shape { name, found: tensor.shape().to_vec(), expected });
                }
                _ => {}
            }
        }
        let unclaimed = tensors.iter().filter(|tensor| present.contains_key(tensor.name()));
        mismatches.extend(unclaimed.map(|tensor| TensorMismatch::Unexpected(tensor.name().into())));
        mismatches
    }

    fn has_part(&self, part: &Part, layer: Option<usize>) -> bool {
        let is_recurrent = layer.is_some_and(|layer| self.layer_kind(layer) == LayerKind::Recurrent);
        part.per_layer == layer.is_some()
            && match part.when {
                When::Always => true,
                When::Dense => self.experts.is_none(),
                When::Experts => self.experts.is_some(),
                When::SharedExpert => self.experts.is_some_and(|experts| experts.shared_width > 0),
                When::Attention => !is_recurrent,
                When::Recurrent => is_recurrent,
            }
    }

    fn size(&self, dim: Dim) -> u64 {
        let (experts, state) = (self.experts.unwrap_or_default(), self.recurrence.unwrap_or_default());
        let (count, each) = match dim {
            Dim::Width => (1, self.width),
            Dim::FeedForward => (1, self.feed_forward),
            Dim::Vocabulary => (1, self.vocabulary),
            Dim::Context => (1, self.trained_context),
            Dim::Heads => (1, self.heads),
            Dim::HeadSize => (1, self.head_size),
            Dim::RopePairs => (1, self.rope.dims / 2),
            Dim::Queries => (self.query_heads_with_gates(), self.head_size),
            Dim::KeysOrValues => (self.kv_heads, self.head_size),
            Dim::Fused => (self.query_heads_with_gates() + 2 * self.kv_heads, self.head_size),
            Dim::Attended => (self.heads, self.head_size),
            Dim::ExpertCount => (1, experts.count),
            Dim::ExpertWidth => (1, experts.width),
            Dim::SharedWidth => (1, experts.shared_width),
            Dim::Kernel => (1, state.kernel),
            Dim::Channels => (2 * state.key_heads + state.value_heads, state.head_size),
            Dim::StateHeads => (1, state.value_heads),
            Dim::StateSize => (1, state.head_size),
            Dim::StateValues => (state.value_heads, state.head_size),
            Dim::Twice(&dim) => return self.size(dim).saturating_mul(2),
        };
        (count as u64).saturating_mul(each as u64)
    }

    /// Heads in the query matrix, counting gates as heads.
    #[doc(hidden)]
    pub fn query_heads_with_gates(&self) -> usize {
        self.heads * (1 + usize::from(self.family.gated_queries))
    }
}
