//! Checkpoints that the tests write by hand, read back as GGUF models.

mod adapters;
mod families;
mod limits;
mod metadata;
mod quantized;
mod refusals;
mod sample;
mod tensors;
mod tokenizers;
