//! The tensors that a model's description calls for.

use std::collections::HashMap;

use super::description::{Description, Layer, NormKind, QkNorm};
use super::parts::{self, Dim, Need, Part, When};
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
pub enum TensorMismatch {
    #[error("tensor {0} is missing")]
    Missing(String),
    #[error("tensor {name} has shape {found:?}, where the model's settings call for {expected:?}")]
    Shape { name: String, found: Vec<u64>, expected: Vec<u64> },
    #[error("tensor {0} is not part of this architecture")]
    Unexpected(String),
}

impl Description {
    /// Every difference between `tensors` and what the model should hold. Draft layers, which
    /// ordinary inference skips, are not looked at.
    pub fn mismatches(&self, tensors: &[TensorInfo]) -> Vec<TensorMismatch> {
        let is_draft = |layer| (self.layers.len()..self.blocks()).contains(&layer);
        let used = tensors.iter().filter(|tensor| !tensor.layer().is_some_and(is_draft));
        let mut present: HashMap<_, _> = used.map(|tensor| (tensor.name(), tensor)).collect();
        let has = |name: &str| present.contains_key(name);
        let mut expected = self.expected_tensors("", None, has);
        for (number, layer) in self.layers.iter().enumerate() {
            expected.extend(self.expected_tensors(&format!("blk.{number}."), Some(layer), has));
        }

        let mut mismatches = Vec::new();
        for ExpectedTensor { name, shape, required } in expected {
            match present.remove(name.as_str()) {
                None if required => mismatches.push(TensorMismatch::Missing(name)),
                Some(tensor) if !tensor.has_shape(&shape) => {
                    mismatches.push(TensorMismatch::Shape { name, found: tensor.shape().to_vec(), expected: shape });
                }
                _ => {}
            }
        }
        let unclaimed = tensors.iter().filter(|tensor| present.contains_key(tensor.name()));
        mismatches.extend(unclaimed.map(|tensor| TensorMismatch::Unexpected(tensor.name().into())));
        mismatches
    }

    /// The tensors of `layer`, or those outside the layers.
    ///
    /// Some depend on others, as a bias does on its weight; `has` tells whether one is present.
    fn expected_tensors(&self, prefix: &str, layer: Option<&Layer>, has: impl Fn(&str) -> bool) -> Vec<ExpectedTensor> {
        let mut expected = Vec::new();
        for part in self.parts_of(layer) {
            if part.unless.is_some_and(|fused| has(&format!("{prefix}{fused}.weight"))) {
                continue;
            }
            let name = |suffix: &str| format!("{prefix}{}{suffix}", part.name);
            let mut add = |suffix: &str, shape: &[u64], need| {
                if need != Need::Absent {
                    let required = need == Need::Required;
                    expected.push(ExpectedTensor { name: name(suffix), shape: shape.into(), required });
                }
            };
            let shape: Vec<_> = part.shape.iter().map(|&dim| self.size(dim, layer)).collect();
            add(part.suffix, &shape, part.weight);
            if part.weight == Need::Optional && !has(&name(part.suffix)) {
                continue;
            }
            add(".bias", &shape[usize::from(shape.len() > 1)..], part.bias);
            // NVFP4 matrices come with a factor for each matrix, and one that only GPUs use.
            if shape.len() > 1 && (layer.is_some() || part.name == "output") {
                add(".scale", &shape[2..], Need::Optional);
                add(".input_scale", &shape[2..], Need::Optional);
            }
        }
        expected
    }

    fn parts_of(&self, layer: Option<&Layer>) -> Vec<Part> {
        let norm_bias = if self.norm == NormKind::Layer { Need::Required } else { Need::Absent };
        let mut all =
            Vec::from_iter(layer.iter().flat_map(|layer| layer.norms.names()).map(|name| parts::norm(name, norm_bias)));
        let listed = self.family.iter().flat_map(|family| family.parts).copied().flatten();
        all.extend(listed.filter(|part| part.when.holds(layer)));
        match layer.map(|layer| layer.attention().and_then(|attention| attention.qk_norm)) {
            None => all.push(parts::norm("output_norm", norm_bias)),
            Some(Some(QkNorm::EachHead)) => all.extend(parts::NORMS_OF_EACH_HEAD),
            Some(Some(QkNorm::AllHeads)) => all.extend(parts::NORMS_OF_ALL_HEADS),
            Some(None) => {}
        }
        all
    }

    fn size(&self, dim: Dim, layer: Option<&Layer>) -> u64 {
        let attention = layer.and_then(Layer::attention);
        let head_size = attention.map_or(0, |attention| attention.key_size);
        let heads = attention.map_or(0, |attention| attention.heads);
        let query_heads = attention.map_or(0, |attention| attention.query_heads_with_gates());
        let kv_heads = attention.map_or(0, |attention| attention.kv_heads);
        let experts = layer.and_then(Layer::experts).unwrap_or_default();
        let delta = layer.and_then(Layer::delta).unwrap_or_default();
        let size = match dim {
            Dim::Width => self.width,
            Dim::FeedForward => layer.and_then(Layer::dense_width).unwrap_or(0),
            Dim::Vocabulary => self.vocabulary,
            Dim::Context => self.trained_context,
            Dim::RopePairs => self.attentions().find_map(|attention| attention.rope).map_or(0, |rope| rope.dims / 2),
            Dim::Heads => heads,
            Dim::HeadSize => head_size,
            Dim::Queries => query_heads.saturating_mul(head_size),
            Dim::KeysOrValues => kv_heads * head_size,
            Dim::Fused => (query_heads + 2 * kv_heads).saturating_mul(head_size),
            Dim::Attended => heads * head_size,
            Dim::ExpertCount => experts.count,
            Dim::ExpertWidth => experts.width,
            Dim::SharedWidth => experts.shared_width,
            Dim::Kernel => delta.kernel,
            Dim::Channels => delta.channels(),
            Dim::StateHeads => delta.value_heads,
            Dim::StateSize => delta.head_size,
            Dim::StateValues => delta.value_heads * delta.head_size,
            Dim::Twice(&dim) => return self.size(dim, layer).saturating_mul(2),
        };
        size as u64
    }
}

impl When {
    /// Whether `layer` has such parts, or for `None` the model outside its layers.
    fn holds(self, layer: Option<&Layer>) -> bool {
        let Some(layer) = layer else { return self == Self::Once };
        match self {
            Self::Once => false,
            Self::Attention => layer.attention().is_some(),
            Self::Delta => layer.delta().is_some(),
            Self::Dense => layer.dense_width().is_some(),
            Self::Experts => layer.experts().is_some(),
            Self::SharedExpert => layer.experts().is_some_and(|experts| experts.shared_width > 0),
        }
    }
}
