//! Byte-level byte-pair encoding: within each word, the best-ranked pair is joined until none is left.

use std::borrow::Cow;
use std::collections::HashMap;

use ggufkit_gguf::{Metadata, keys};

use super::merging::{encode_words, merge};
use super::pretokenizer::Pretokenizer;
use super::vocabulary::Vocabulary;
use super::{TokenizerError, alphabet};

/// The id that llama.cpp assumes when a BPE vocabulary names no BOS or EOS.
pub const DEFAULT_BOS_AND_EOS: u32 = 11;

#[derive(Debug)]
pub struct Bpe {
    pretokenizer: Pretokenizer,
    /// The place in the merge list of each pair, keyed as stored: `LEFT RIGHT`.
    ranks: HashMap<Vec<u8>, usize>,
}

impl Bpe {
    pub fn read(metadata: &Metadata) -> Result<Self, TokenizerError> {
        let name = metadata.optional::<Cow<str>>(keys::TOKENIZER_PRE)?.filter(|name| !name.is_empty());
        let pretokenizer = Pretokenizer::named(name.as_deref().unwrap_or("default"))?;
        let merges: Vec<&[u8]> = metadata.required(keys::MERGES)?;
        // Reversed, so that the first of two equal merges wins.
        let ranks = merges.iter().enumerate().rev().map(|(rank, merge)| (merge.to_vec(), rank)).collect();
        Ok(Self { pretokenizer, ranks })
    }

    /// Whether BOS is added when the metadata does not say.
    pub fn adds_bos(&self) -> bool {
        self.pretokenizer.scheme.adds_bos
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
        let word: String = word.bytes().map(alphabet::letter).collect();
        if let Some(id) = vocabulary.id(word.as_bytes()).filter(|_| self.pretokenizer.scheme.whole_words) {
            return ids.push(id);
        }
        let mut key = Vec::new();
        let rank = |joined: &[u8], middle: usize| {
            joined.clone_into(&mut key);
            key.insert(middle, b' ');
            self.ranks.get(&key).copied()
        };
        for symbol in merge(word.as_bytes(), word.chars().map(char::len_utf8), rank) {
            match vocabulary.id(symbol) {
                Some(id) => ids.push(id),
                // Some vocabularies leave out rare bytes. llama.cpp drops those, so we do too.
                None => ids.extend(symbol.chunks(1).filter_map(|byte| vocabulary.id(byte))),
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
