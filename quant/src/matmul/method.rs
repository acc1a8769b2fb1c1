//! Each format's kernels, and which of them a product uses.

use ggufkit_gguf::TensorType;

use super::bytes::Codes;
use super::float::Floats;
use super::strips::Kernel;
use super::vector::{self, InputUnit};
#[cfg(target_arch = "x86_64")]
use super::words::Words;
use super::{Precision, Rows};
use crate::formats::float::Float;
use crate::formats::{Format, table_of_formats};
use crate::simd::Isa;

/// From this many inputs on, unpacking a strip costs less than it saves.
pub(super) const STRIP_MIN_INPUTS: usize = 5;

type FloatDot = fn(Isa, Rows, &[f32], &mut [f32]);
type CodeDot = fn(Isa, Rows, &[InputUnit], &mut [f32]);

/// One format's matrix kernels.
#[derive(Debug)]
pub(super) struct Kernels {
    ty: TensorType,
    kind: Kind,
}

static KERNELS: &[Kernels] = table_of_formats!(Kernels);

#[derive(Debug)]
enum Kind {
    Float(FloatDot),
    Integer {
        dot: CodeDot,
        bytes: Codes,
        /// For codes that use all eight bits.
        #[cfg(target_arch = "x86_64")]
        words: Option<Words>,
    },
}

impl Kernels {
    pub fn of(ty: TensorType) -> Option<&'static Self> {
        KERNELS.iter().find(|kernels| kernels.ty == ty)
    }

    const fn float<F: Float>() -> Self {
        Self { ty: F::TYPE, kind: Kind::Float(vector::dot_floats::<F>) }
    }

    const fn quantized<F: Format>() -> Self {
        let kind = Kind::Integer {
            dot: vector::dot_codes::<F>,
            bytes: Codes::of::<F>(),
            #[cfg(target_arch = "x86_64")]
            words: if F::MAX_CODE > 127 { Some(Words::of::<F>()) } else { None },
        };
        Self { ty: F::TYPE, kind }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Dot {
    Floats(FloatDot),
    Codes(CodeDot),
}

#[derive(Clone, Copy)]
pub(super) enum Method {
    /// One input at a time.
    Vectors(Dot),
    Strips(&'static dyn Kernel),
}

/// What the choice of a method rests on, besides the product.
#[derive(Clone, Copy, Debug)]
pub(super) struct Policy {
    pub isa: Isa,
    pub precision: Precision,
    /// Whether many inputs to float weights take [`Precision::Fine`].
    pub rounds_floats: bool,
}

impl Policy {
    /// How to multiply the weights that `kernels` are for by `inputs` inputs.
    pub fn choose(self, kernels: &'static Kernels, inputs: usize) -> Method {
        let few = inputs < STRIP_MIN_INPUTS;
        let is_rounded = self.rounds_floats && !few && !kernels.ty.is_quantized();
        let precision = if is_rounded { Precision::Fine } else { self.precision };
        #[cfg(target_arch = "x86_64")]
        let has_words = self.isa.as_avx2().is_some();
        match (&kernels.kind, precision) {
            // Routers are stored in f32, and a near tie between experts should not be rounded away.
            #[cfg(target_arch = "x86_64")]
            (_, Precision::Fine) if has_words && kernels.ty != TensorType::F32 => Method::Strips(&Words::ROUNDED),
            (&Kind::Float(dot), _) if few => Method::Vectors(Dot::Floats(dot)),
            (&Kind::Integer { dot, .. }, Precision::Fast) if few => Method::Vectors(Dot::Codes(dot)),
            #[cfg(target_arch = "x86_64")]
            (Kind::Integer { words: Some(words), .. }, Precision::Fast) if has_words => Method::Strips(words),
            (Kind::Integer { bytes, .. }, Precision::Fast) => Method::Strips(bytes),
            _ => Method::Strips(&Floats),
        }
    }
}
