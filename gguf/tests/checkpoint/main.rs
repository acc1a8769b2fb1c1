//! Checkpoints that the tests write by hand, read back as GGUF models.

mod adapters;
mod codes;
mod drafts;
mod families;
mod limits;
mod metadata;
mod mistral;
mod pickles;
mod published;
mod quantized;
mod ranks;
mod refusals;
mod sample;
mod splits;
mod stops;
mod tensors;
mod tokenizers;
