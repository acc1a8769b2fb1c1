mod sample_text;
mod tokenizer;

pub use sample_text::sample_text;
pub use tokenizer::{EncodeOptions, Tokenizer, TokenizerError};
