//! Which type each tensor gets.

mod role;
mod stock;

use std::fmt;

use ggufkit_gguf::{FileType, Metadata, TensorInfo, TensorType};

pub(crate) use self::role::Role;
use self::stock::Mix;
use crate::codec::Codec;

/// What to make of a model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recipe {
    /// The preset, with llama-quantize's mix of types. `None` keeps every tensor as it is.
    pub preset: Option<FileType>,
    /// Accept tensors that are quantized already, at the cost of rounding twice.
    pub allow_requantize: bool,
}

/// Why a tensor gets its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// It is copied: a vector, a norm, a router or the like, or the recipe changes nothing.
    Kept,
    /// The preset's main type.
    Base,
    /// The preset gives this kind of tensor another type.
    Mix,
    /// Its rows are not a whole number of blocks of this type, which the preset wanted.
    Fallback(TensorType),
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kept => f.write_str("kept"),
            Self::Base => f.write_str("preset"),
            Self::Mix => f.write_str("preset's mix"),
            Self::Fallback(wanted) => {
                write!(f, "fallback from {wanted}: row is not a multiple of {}", wanted.block_len())
            }
        }
    }
}

impl Recipe {
    /// A recipe for `preset`; `None` keeps every tensor as it is.
    pub fn new(preset: Option<FileType>) -> Self {
        Self { preset, allow_requantize: false }
    }

    /// The presets whose types can all be written.
    pub fn presets() -> impl Iterator<Item = FileType> {
        FileType::ALL.iter().copied().filter(|preset| Codec::of(preset.base_type()).is_some_and(Codec::can_encode))
    }

    /// The type of each of `tensors`, which are in layer order.
    pub(crate) fn assign(&self, metadata: &Metadata, tensors: &[&TensorInfo]) -> Vec<(TensorType, Reason)> {
        let mut mix = self.preset.map(|preset| Mix::new(preset, metadata, tensors));
        let assign = |tensor: &&TensorInfo| match mix.as_mut().zip(Role::of(tensor)) {
            None => (tensor.ty(), Reason::Kept),
            Some((mix, role)) => {
                let wanted = mix.next(tensor, role);
                match fallback(wanted, tensor.row_len()) {
                    ty if ty != wanted => (ty, Reason::Fallback(wanted)),
                    ty if ty == mix.base() => (ty, Reason::Base),
                    ty => (ty, Reason::Mix),
                }
            }
        };
        tensors.iter().map(assign).collect()
    }
}

/// `wanted` if its blocks divide the row, else the nearest type with blocks of 32, else F16.
fn fallback(wanted: TensorType, row_len: u64) -> TensorType {
    use TensorType::*;
    let small_blocks = match wanted {
        Q2_K | Q3_K | TQ1_0 | TQ2_0 | Q1_0 => Q4_0,
        Q4_K => Q5_0,
        Q5_K => Q5_1,
        Q6_K => Q8_0,
        IQ1_S | IQ1_M | IQ2_XXS | IQ2_XS | IQ2_S | IQ3_XXS | IQ3_S | IQ4_XS => IQ4_NL,
        other => other,
    };
    [wanted, small_blocks].into_iter().find(|ty| row_len.is_multiple_of(ty.block_len() as u64)).unwrap_or(F16)
}
