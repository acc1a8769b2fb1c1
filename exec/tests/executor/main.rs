//! The executor against what transformers computes from the tiny checkpoints in `tests/fixtures`.

mod collection;
mod errors;
mod evaluation;
mod families;
mod fixture;
#[cfg(feature = "gpu")]
mod gpu;
mod gradients;
mod logits;
mod memory;
mod overflow;
