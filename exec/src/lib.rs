mod tokenizer;

pub use tokenizer::{EncodeOptions, Tokenizer, TokenizerError};
