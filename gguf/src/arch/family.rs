//! One row of the table of families.

use std::fmt;

use super::demands::Demands;
use super::description::{Description, NormKind, Norms, QkNorm, Router};
use super::dialect::Dialect;
use super::keys::Keys;
use super::parts::{Need, Part, When};
use super::pattern::Pattern;
use crate::metadata::KeyError;

/// One model family: an architecture of llama.cpp that can be converted and run.
#[non_exhaustive]
pub struct Family {
    /// The value of `general.architecture`, and the prefix of the family's keys.
    pub name: &'static str,
    /// How transformers spells it.
    pub(crate) dialects: &'static [Dialect],
    pub(crate) stacks: Stacks,
    pub(crate) norm: NormKind,
    /// Whether norms have a bias.
    pub(crate) norm_bias: Need,
    pub(crate) norms: Norms,
    pub(crate) position: Position,
    pub(crate) activation: Activation,
    /// Whether each query head is followed by a gate for that head's output.
    pub(crate) gated_queries: bool,
    pub(crate) qk_norm: Option<QkNorm>,
    /// The router of a header that states nothing about it.
    pub(crate) router: Router,
    /// Which of `expert_gating_func` and `expert_weights_norm` llama.cpp obeys.
    pub(crate) router_keys: &'static [&'static str],
    pub(crate) pattern: Pattern,
    pub(crate) drafts: Drafts,
    /// Its tensors beside the norms, in groups that families share.
    pub(crate) parts: &'static [&'static [Part]],
    /// What else llama.cpp asks of its settings.
    pub(crate) demands: Demands,
    /// Sets the constants that are the family's own, when all else has been read.
    pub(crate) adjust: fn(&mut Description, &Keys) -> Result<(), KeyError>,
}

/// The stacks of layers that a family has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stacks {
    Decoder,
    Encoder,
    /// An encoder whose tensors are named as if a decoder followed.
    FirstOfTwo,
    EncoderAndDecoder,
}

impl Stacks {
    /// What precedes the number of a layer of the decoder that follows an encoder.
    pub const SECOND_BLOCKS: &str = "dec.blk.";

    /// What precedes the number of a layer of the first stack.
    pub const fn blocks(self) -> &'static str {
        match self {
            Self::Decoder | Self::Encoder => "blk.",
            Self::FirstOfTwo | Self::EncoderAndDecoder => "enc.blk.",
        }
    }
}

/// What llama.cpp does with a family's draft blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Drafts {
    /// It takes none.
    Refused,
    /// Build 9222 refuses them, and later builds take them. They are written only as a file of their own.
    Later,
    /// They follow the layers in the model's file, and must be whole.
    Taken,
    /// The same, but any of their tensors may be missing.
    Tolerated,
}

/// A position encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Position {
    /// The order of tokens is left to the recurrent layers.
    Unencoded,
    /// A row of `position_embd` is added to each token's embedding.
    Learned,
    /// Rotary encoding of the pairs (2j, 2j + 1) of each head.
    RopeAdjacent,
    /// Rotary encoding of the pairs (j, j + d/2), where d values of a head are rotated.
    RopeHalves,
}

/// An activation. Where a block has a gate, the activated gate multiplies the linear part.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// x · sigmoid(x).
    Silu,
    /// The tanh form of GELU.
    Gelu,
    /// sigmoid(x).
    Sigmoid,
    /// g · sigmoid(1.702 g) · (u + 1), with the gate g at most 7 and the linear part u within ±7.
    ClampedSwiglu,
    /// silu(g) · u, with the gate g at most this limit and the linear part u within ± the limit.
    LimitedSilu(f32),
    /// max(x, 0).
    Relu,
    /// max(x, 0)².
    ReluSquared,
    /// ln(1 + eˣ).
    Softplus,
    /// x.
    Identity,
}

impl Family {
    /// The full name of one of the family's keys, such as `block_count`.
    pub fn key(&self, name: &str) -> String {
        format!("{}.{name}", self.name)
    }

    pub(crate) fn has_parts(&self, when: When) -> bool {
        self.parts.iter().copied().flatten().any(|part| part.when == when)
    }

    /// Whether a file may leave out the output head, for the embedding to serve as that too.
    pub(crate) fn can_tie_head(&self) -> bool {
        self.parts.iter().copied().flatten().any(|part| part.name == "output" && part.weight != Need::Required)
    }

    /// Whether its checkpoints have an output head, tied or not.
    pub(crate) fn has_head(&self) -> bool {
        matches!(self.stacks, Stacks::Decoder | Stacks::EncoderAndDecoder)
    }

    pub(crate) fn has_part(&self, name: &str) -> bool {
        self.parts.iter().copied().flatten().any(|part| part.name == name)
    }
}

impl fmt::Debug for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Family").field("name", &self.name).finish_non_exhaustive()
    }
}
