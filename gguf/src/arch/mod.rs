//! The architecture table: what each model family holds and how it computes.
//!
//! Conversion, validation and the executor all read these rows. A family needs code only for a
//! mechanism that no other family has.

mod families;
mod hyperparameters;

pub use families::FAMILIES;
pub use hyperparameters::{Hyperparameters, RopeScaling};

use crate::keys;
use crate::metadata::{KeyError, Metadata};

/// One model family.
#[derive(Debug)]
#[non_exhaustive]
pub struct Family {
    /// The value of `general.architecture`, and the prefix of the family's keys.
    pub name: &'static str,
    /// How hidden states are normalised.
    pub norm: Norm,
    /// How positions are encoded.
    pub position: Position,
    /// The feed-forward activation.
    pub activation: Activation,
    /// The family's tensors, in groups that families share.
    parts: &'static [&'static [Part]],
}

/// A normalisation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Norm {
    /// Divide by the root mean square.
    Rms,
    /// Subtract the mean, then divide by the standard deviation.
    Layer,
}

/// A position encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// A row of `position_embd` is added to each token's embedding.
    Learned,
    /// Rotary encoding of the pairs (2j, 2j + 1) of each head.
    RopeAdjacent,
}

/// A feed-forward activation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// x · sigmoid(x).
    Silu,
    /// The tanh form of GELU.
    Gelu,
}

/// A dimension, in terms of the hyperparameters.
#[derive(Clone, Copy, Debug)]
enum Dim {
    Width,
    FeedForward,
    Vocabulary,
    Context,
    /// All query heads.
    Queries,
    /// All key heads, or all value heads.
    KeysOrValues,
    /// Queries, keys and values in one matrix.
    Fused,
    Experts,
    /// The rotated pairs of a head.
    RopePairs,
}

/// Whether a tensor must be present.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Need {
    Required,
    Optional,
    Absent,
}

/// A weight and its bias, whose length is the weight's last dimension.
#[derive(Clone, Copy, Debug)]
struct Part {
    /// Without the `blk.N.` prefix and the `.weight` or `.bias` suffix.
    name: &'static str,
    per_layer: bool,
    shape: &'static [Dim],
    weight: Need,
    bias: Need,
    when: When,
}

/// Which models of a family have a part.
#[derive(Clone, Copy, Debug)]
enum When {
    Always,
    Dense,
    Experts,
    /// Those whose first layer has the part of this name.
    Has(&'static str),
    Lacks(&'static str),
}

/// A tensor that a model must or may hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExpectedTensor {
    /// Its full name.
    pub name: String,
    /// Its dimensions, row length first.
    pub shape: Vec<u64>,
    /// Whether the model is incomplete without it.
    pub required: bool,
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

impl Family {
    /// The family called `name`.
    pub fn named(name: &str) -> Option<&'static Self> {
        FAMILIES.iter().find(|family| family.name == name)
    }

    /// The family that `metadata` declares.
    pub fn of(metadata: &Metadata) -> Result<&'static Self, KeyError> {
        let name: std::borrow::Cow<str> = metadata.required(keys::ARCHITECTURE)?;
        Self::named(&name).ok_or_else(|| {
            let known: Vec<_> = FAMILIES.iter().map(|family| family.name).collect();
            KeyError::new(keys::ARCHITECTURE, format!("is {name}; the supported families are {}", known.join(", ")))
        })
    }

    /// The full name of one of the family's keys, such as `block_count`.
    pub fn key(&self, name: &str) -> String {
        format!("{}.{name}", self.name)
    }
}

impl Hyperparameters {
    /// Every tensor that the model must or may hold: those outside the layers, then layer by layer.
    /// Where a family has alternatives, `has` tells which by whether a tensor is present.
    pub fn expected_tensors(&self, has: impl Fn(&str) -> bool) -> Vec<ExpectedTensor> {
        let applies = |part: &&Part| match part.when {
            When::Always => true,
            When::Dense => self.experts == 0,
            When::Experts => self.experts > 0,
            When::Has(name) => has(&format!("blk.0.{name}.weight")),
            When::Lacks(name) => !has(&format!("blk.0.{name}.weight")),
        };
        let mut expected = Vec::new();
        for layer in std::iter::once(None).chain((0..self.layers).map(Some)) {
            let prefix = layer.map_or(String::new(), |layer| format!("blk.{layer}."));
            let parts = self.family.parts.iter().copied().flatten().filter(applies);
            for part in parts.filter(|part| part.per_layer == layer.is_some()) {
                let shape: Vec<_> = part.shape.iter().map(|&dim| self.size(dim)).collect();
                let bias_shape = shape[shape.len() - 1..].to_vec();
                for (suffix, need, shape) in [("weight", part.weight, shape), ("bias", part.bias, bias_shape)] {
                    if need != Need::Absent {
                        let name = format!("{prefix}{}.{suffix}", part.name);
                        expected.push(ExpectedTensor { name, shape, required: need == Need::Required });
                    }
                }
            }
        }
        expected
    }

    /// Every difference between `tensors` and what the model should hold.
    pub fn mismatches(&self, tensors: &[crate::TensorInfo]) -> Vec<TensorMismatch> {
        let mut present: std::collections::HashMap<_, _> =
            tensors.iter().map(|tensor| (tensor.name(), tensor)).collect();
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

    fn size(&self, dim: Dim) -> u64 {
        let heads = |count: usize| (count as u64).saturating_mul(self.head_size as u64);
        match dim {
            Dim::Width => self.width as u64,
            Dim::FeedForward => self.feed_forward as u64,
            Dim::Vocabulary => self.vocabulary as u64,
            Dim::Context => self.trained_context as u64,
            Dim::Queries => heads(self.heads),
            Dim::KeysOrValues => heads(self.kv_heads),
            Dim::Experts => self.experts as u64,
            Dim::RopePairs => self.rope_dims as u64 / 2,
            Dim::Fused => heads(self.heads + 2 * self.kv_heads),
        }
    }
}
