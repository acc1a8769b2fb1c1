//! A checkpoint's tokenizer, special tokens and chat templates, as GGUF's keys.

mod frame;
mod gemma4;
pub(crate) mod layout;
mod pretokenizer;
mod protobuf;
mod ranks;
mod sentencepiece;
pub(super) mod special;
mod stops;
mod tekken;
pub(super) mod templates;
mod tiktoken;
mod turn_ending;
mod unigram;
mod unigram_model;
mod vocab_files;
pub(super) mod vocabulary;
mod wordpiece;
