//! A checkpoint's tokenizer, special tokens and chat templates, as GGUF's keys.

pub(crate) mod layout;
mod pretokenizer;
mod protobuf;
mod sentencepiece;
pub(super) mod special;
pub(super) mod templates;
mod turn_ending;
pub(super) mod vocab_files;
pub(super) mod vocabulary;
