//! The architecture table: what each model family holds and how it computes.
//!
//! Conversion, validation and the executor all read these rows. The executor applies whichever
//! tensors a layer has, so a family needs code only for a mechanism that no other family has.
//!
//! What only the executor needs is hidden: new mechanisms add to those enums, and its matches must be exhaustive.

mod demands;
mod families;
mod hyperparameters;
mod parts;
mod pruning;
mod rope;
mod settings;
mod tensors;

pub use families::FAMILIES;
pub(crate) use hyperparameters::GEMMA_27B_LAYERS;
pub use hyperparameters::{Experts, Hyperparameters, LayerKind, Recurrence, Scales};
pub use pruning::prune_layers;
pub use rope::{Rope, RopeScaling};
pub(crate) use rope::{YARN_FAST_TURNS, YARN_SLOW_TURNS, yarn_magnitude};
pub use tensors::TensorMismatch;

use crate::keys;
use crate::metadata::{KeyError, Metadata};

/// One model family.
#[derive(Debug)]
#[non_exhaustive]
pub struct Family {
    /// The value of `general.architecture`, and the prefix of the family's keys.
    pub name: &'static str,
    /// How hidden states are normalised.
    #[doc(hidden)]
    pub norm: Norm,
    /// How positions are encoded.
    #[doc(hidden)]
    pub position: Position,
    /// The feed-forward activation.
    #[doc(hidden)]
    pub activation: Activation,
    /// Whether each query head is followed by a gate for that head's output.
    #[doc(hidden)]
    pub gated_queries: bool,
    /// Which layers differ from full attention.
    pattern: Pattern,
    /// Where its constant factors come from.
    scaling: Scaling,
    /// What else llama.cpp asks of its settings.
    demands: demands::Demands,
    /// The family's tensors, in groups that families share.
    parts: &'static [&'static [parts::Part]],
}

/// A normalisation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum Norm {
    /// Divide by the root mean square.
    Rms,
    /// Subtract the mean, then divide by the standard deviation.
    Layer,
}

/// A position encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum Position {
    /// A row of `position_embd` is added to each token's embedding.
    Learned,
    /// Rotary encoding of the pairs (2j, 2j + 1) of each head.
    RopeAdjacent,
    /// Rotary encoding of the pairs (j, j + d/2), where d values of a head are rotated.
    RopeHalves,
}

/// An activation. Where a block has a gate, the activated gate multiplies the linear part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum Activation {
    /// x · sigmoid(x).
    Silu,
    /// The tanh form of GELU.
    Gelu,
    /// sigmoid(x).
    Sigmoid,
    /// g · sigmoid(1.702 g) · (u + 1), with the gate g at most 7 and the linear part u within ±7.
    ClampedSwiglu,
}

/// Of every `period` layers, all but the last are of a cheaper kind.
#[derive(Clone, Copy, Debug)]
enum Pattern {
    Uniform,
    /// With `own_rope`, sliding layers rotate unscaled, at a base of their own.
    Sliding {
        period: usize,
        own_rope: bool,
    },
    Recurrent {
        period: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Scaling {
    None,
    /// Four factors in the metadata.
    Granite,
    /// Embeddings grow by √width, and logits may be capped.
    Gemma,
}

impl Family {
    /// In a family with a sliding window, the last of every so many layers sees the whole context.
    #[doc(hidden)]
    pub fn sliding_period(&self) -> Option<usize> {
        match self.pattern {
            Pattern::Sliding { period, .. } => Some(period),
            Pattern::Uniform | Pattern::Recurrent { .. } => None,
        }
    }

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
