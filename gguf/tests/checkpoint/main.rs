//! Checkpoints that the tests write by hand, read back as GGUF models.

mod adapters;
mod families;
mod limits;
mod metadata;
mod quantized;
mod ranks;
mod refusals;
mod sample;
mod splits;
mod stops;
mod tensors;
mod tokenizers;
