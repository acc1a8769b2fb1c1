//! Checkpoints that the tests write by hand, read back as GGUF models.

mod metadata;
mod refusals;
mod sample;
mod tensors;
