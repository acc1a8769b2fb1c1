//! The body of each fuzz target, shared by the fuzzers and by the test that replays their findings.
//!
//! `run` gives an error for an input that is refused, and panics on a fault. `seeds` makes valid inputs.

mod bundle;
pub mod card;
pub mod charsmap;
pub mod chats;
pub mod companion;
pub mod config;
pub mod gguf;
#[cfg(feature = "hub")]
pub mod hub;
pub mod imatrix;
pub mod logits;
pub mod manifest;
pub mod pickle;
pub mod sentencepiece;
pub mod tasks;
pub mod tekken;
pub mod tiktoken;

use ggufkit_exec::{EncodeOptions, Tokenizer};
use ggufkit_gguf::Metadata;

/// Loads the tokenizer, and takes a text to ids and back.
fn use_tokenizer(metadata: &Metadata) -> anyhow::Result<()> {
    let tokenizer = Tokenizer::from_metadata(metadata)?;
    for special in [false, true] {
        for id in
            tokenizer.encode(b"<s>ab a\nb </s>", EncodeOptions { add_special: special, parse_special: special })?
        {
            assert!((id as usize) < tokenizer.len(), "id {id} is outside the vocabulary");
            tokenizer.piece(id);
        }
    }
    Ok(())
}
