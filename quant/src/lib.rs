//! Quantize GGUF tensors, and multiply by them.
//!
//! A [`Codec`] encodes and decodes one tensor type, with the same bytes on every instruction set.
//! A [`Plan`] gives each tensor of a model its type under a [`Recipe`], then streams the model to
//! disk in fixed memory, weighting errors by an [`Imatrix`] if there is one.
//! A [`Matrix`] multiplies stored weights without decoding them first.
//!
//! ```
//! use ggufkit_gguf::TensorType;
//! use ggufkit_quant::{Codec, Isa};
//!
//! let weights: Vec<f32> = (0..256).map(|i| (i as f32).sin()).collect();
//! let codec = Codec::of(TensorType::Q4_K).expect("a supported type");
//! let mut block = [0; 144];
//! codec.encode(Isa::best(), &weights, None, &mut block)?;
//!
//! let mut decoded = [0.0; 256];
//! codec.decode(Isa::best(), &block, &mut decoded);
//! assert!(weights.iter().zip(decoded).all(|(before, after)| (before - after).abs() < 0.1));
//! # Ok::<(), ggufkit_quant::EncodeError>(())
//! ```

mod block;
mod budget;
mod cancel;
mod ceilings;
mod codec;
mod device;
mod feedback;
mod formats;
mod imatrix;
mod importance;
#[doc(hidden)]
pub mod internal;
mod lattice;
mod matmul;
mod measure;
mod parallel;
mod plan;
mod recipe;
mod rescale;
mod search;
mod simd;
mod windows;

pub use budget::Costs;
pub use codec::{Codec, EncodeError};
pub use imatrix::{Entry, EntryError, EntryStatistics, Imatrix, ImatrixFormat};
pub use importance::Weighting;
pub use matmul::{Matrix, Precision, Product, Workspace};
pub use measure::{Difference, Distance, Statistics, check_data};
pub use plan::{Plan, PlannedTensor};
pub use recipe::{Calibration, Effort, PatternError, Reason, Recipe, Rule, Target};
pub use simd::Isa;
// What `internal::dispatch!` expands to.
#[doc(hidden)]
pub use simd::{Simd as __Simd, Token as __Token, token as __token};
