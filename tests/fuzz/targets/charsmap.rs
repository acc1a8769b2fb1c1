//! The precompiled character map of a Unigram tokenizer.

use anyhow::Result;
use ggufkit_exec::{EncodeOptions, Tokenizer};
use ggufkit_gguf::{Array, Metadata, keys};

pub fn run(input: &[u8]) -> Result<()> {
    let mut metadata = Metadata::default();
    metadata.set(keys::TOKENIZER_MODEL, "t5");
    metadata.set(keys::TOKENS, Array::of_strings(["<pad>", "</s>", "<unk>", "▁", "a", "b", "▁ab"]));
    metadata.set(keys::CHARSMAP, Array::from(input));
    super::use_tokenizer(&metadata)?;
    // The input holds the bytes of its own keys, so as a text it reaches far into the trie.
    Tokenizer::from_metadata(&metadata)?.encode(input, EncodeOptions::default())?;
    Ok(())
}

/// A trie of 256 units that turns `a` into `b`, and `ab` into a space.
pub fn seeds() -> Result<Vec<Vec<u8>>> {
    let mut units = [0u32; 256];
    units[0] = 16 << 10;
    // Each node by its parent's base, its byte, its own base and the offset of its replacement.
    for (parent, byte, base, offset) in [(16, b'a', 32, 0), (32, b'b', 48, 2)] {
        let index = parent ^ u32::from(byte);
        units[index as usize] = ((index ^ base) << 10) | 0x100 | u32::from(byte);
        units[base as usize] = (1 << 31) | offset;
    }
    Ok(vec![[&1024u32.to_le_bytes()[..], &units.map(u32::to_le_bytes).concat(), b"b\0 \0"].concat()])
}
