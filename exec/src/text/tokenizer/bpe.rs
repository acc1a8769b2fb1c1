//! Byte-pair encoding: within each word, the best-ranked pair is joined until none is left.

use std::borrow::Cow;
use std::collections::HashMap;

use ggufkit_gguf::internal::{Scheme, Spelling, alphabet, merge};
use ggufkit_gguf::{Metadata, keys};

use super::TokenizerError;
use super::pretokenizer::Pretokenizer;
use super::sentencepiece::{SPACE, byte_text};
use super::vocabulary::Vocabulary;
use super::words::encode_words;

/// The id that llama.cpp assumes when a `gpt2` vocabulary names no BOS or EOS.
pub const DEFAULT_BOS_AND_EOS: u32 = 11;

#[derive(Debug)]
pub struct Bpe {
    pretokenizer: Pretokenizer,
    /// The place in the merge list of each pair, keyed as stored: `LEFT RIGHT`.
    ranks: HashMap<Vec<u8>, usize>,
}

impl Bpe {
    /// With the pre-tokenizer that the metadata names.
    pub fn read(metadata: &Metadata) -> Result<Self, TokenizerError> {
        let name = metadata.optional::<Cow<str>>(keys::TOKENIZER_PRE)?.filter(|name| !name.is_empty());
        Self::with_pretokenizer(name.as_deref().unwrap_or("default"), metadata)
    }

    pub fn with_pretokenizer(name: &str, metadata: &Metadata) -> Result<Self, TokenizerError> {
        let pretokenizer = Pretokenizer::named(name)?;
        let merges: Vec<&[u8]> = match name {
            // The only vocabulary that llama.cpp loads without merges.
            "kimi-k2" => metadata.optional(keys::MERGES)?.unwrap_or_default(),
            _ => metadata.required(keys::MERGES)?,
        };
        // Reversed, so that the first of two equal merges wins.
        let ranks = merges.iter().enumerate().rev().map(|(rank, merge)| (merge.to_vec(), rank)).collect();
        Ok(Self { pretokenizer, ranks })
    }

    pub fn scheme(&self) -> &'static Scheme {
        self.pretokenizer.scheme
    }

    /// Appends the ids of `text` to `ids`.
    pub fn encode(&self, text: &[u8], vocabulary: &Vocabulary, ids: &mut Vec<u32>) -> Result<(), TokenizerError> {
        let text = replace_invalid(text);
        encode_words(self.pretokenizer.split(&text)?, ids, |word, ids| {
            self.encode_word(word, vocabulary, ids);
            Ok(())
        })
    }

    fn encode_word(&self, word: &str, vocabulary: &Vocabulary, ids: &mut Vec<u32>) {
        let scheme = self.scheme();
        let skips_merges = scheme.whole_words || (scheme.whole_line_feeds && word.bytes().all(|byte| byte == b'\n'));
        let word: String = match scheme.spelling {
            Spelling::Bytes => word.bytes().map(alphabet::letter).collect(),
            Spelling::Characters => word.replace(' ', SPACE),
        };
        if let Some(id) = vocabulary.id(word.as_bytes()).filter(|_| skips_merges) {
            return ids.push(id);
        }
        let mut key = Vec::new();
        let rank = |joined: &[u8], middle: usize| {
            joined.clone_into(&mut key);
            key.insert(middle, b' ');
            self.ranks.get(&key).copied()
        };
        let byte_token = |&byte: &u8| match scheme.spelling {
            Spelling::Bytes => vocabulary.id(&[byte]),
            Spelling::Characters => vocabulary.id(byte_text(byte).as_bytes()),
        };
        for symbol in merge(word.as_bytes(), word.chars().map(char::len_utf8), rank) {
            match vocabulary.id(symbol) {
                Some(id) => ids.push(id),
                // Some vocabularies leave out rare bytes. llama.cpp drops those, so we do too.
                None => ids.extend(symbol.iter().filter_map(byte_token)),
            }
        }
    }
}

/// Unlike `from_utf8_lossy`, gives one U+FFFD for every invalid byte, as llama.cpp does.
fn replace_invalid(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
    }
    text
}
