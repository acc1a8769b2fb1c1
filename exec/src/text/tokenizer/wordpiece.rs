//! WordPiece as llama.cpp runs it: text is cut at whitespace and punctuation, and each word is spelled with the
//! longest token at each place. A token that starts a word starts with `▁`.

use std::ops::RangeInclusive;

use ggufkit_gguf::{KeyError, Metadata, keys};
use unicode_normalization::char::{decompose_canonical, is_combining_mark};
use unicode_properties::{GeneralCategory, GeneralCategoryGroup, UnicodeGeneralCategory};

use super::prefixes::Prefixes;
use super::sentencepiece::SPACE;
use super::vocabulary::Vocabulary;

/// The ids that llama.cpp assumes when the vocabulary names none.
pub const DEFAULT_BOS: u32 = 101;
pub const DEFAULT_SEPARATOR: u32 = 102;
const DEFAULT_UNKNOWN: u32 = 100;

/// The ideographs that are each a word. As in the `tokenizers` library, the start of extension E is left out.
const HAN: [RangeInclusive<char>; 7] = [
    '\u{3400}'..='\u{4dbf}',
    '\u{4e00}'..='\u{9fff}',
    '\u{f900}'..='\u{faff}',
    '\u{20000}'..='\u{2a6df}',
    '\u{2a700}'..='\u{2b81f}',
    '\u{2b920}'..='\u{2ceaf}',
    '\u{2f800}'..='\u{2fa1f}',
];

/// What becomes of accents.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Accents {
    Kept,
    /// Each character becomes the first of its canonical decomposition. Build 9222 does this to every vocabulary.
    Folded,
    /// The same, and combining marks are dropped, as in the builds that read the normaliser's keys.
    Dropped,
}

impl Accents {
    pub fn read(metadata: &Metadata) -> Result<Self, KeyError> {
        let strips = metadata.optional(keys::STRIP_ACCENTS)?.or(metadata.optional(keys::LOWERCASE)?);
        Ok(match strips {
            None => Self::Folded,
            Some(true) => Self::Dropped,
            Some(false) => Self::Kept,
        })
    }

    pub fn apply(self, c: char) -> Option<char> {
        if self == Self::Kept || c.is_ascii() {
            return Some(c);
        }
        let mut first = None;
        decompose_canonical(c, |part| first = first.or(Some(part)));
        first.filter(|&first| self == Self::Folded || !is_combining_mark(first))
    }
}

#[derive(Debug)]
pub struct WordPiece {
    tokens: Prefixes,
    unknown: u32,
    lowercase: bool,
    accents: Accents,
}

impl WordPiece {
    pub fn read(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self, KeyError> {
        Ok(Self {
            tokens: Prefixes::new(vocabulary, |_| true),
            unknown: vocabulary.unknown(metadata, DEFAULT_UNKNOWN)?,
            lowercase: metadata.optional(keys::LOWERCASE)?.unwrap_or(true),
            accents: Accents::read(metadata)?,
        })
    }

    /// Appends the ids of `text` to `ids`. Bytes that are not UTF-8 are dropped.
    pub fn encode(&self, text: &[u8], ids: &mut Vec<u32>) {
        let characters = text.utf8_chunks().flat_map(|chunk| chunk.valid().chars());
        let mut word = String::from(SPACE);
        for c in characters.filter_map(|c| self.normalize(c)) {
            if c.is_whitespace() {
                self.end_word(&mut word, ids);
            } else if stands_alone(c) {
                self.end_word(&mut word, ids);
                word.push(c);
                self.end_word(&mut word, ids);
            } else {
                word.push(c);
            }
        }
        self.end_word(&mut word, ids);
    }

    fn normalize(&self, c: char) -> Option<char> {
        use GeneralCategory::{Control, Format, PrivateUse};
        let is_invisible = matches!(c.general_category(), Control | Format | PrivateUse) && !c.is_whitespace();
        if is_invisible || c == char::REPLACEMENT_CHARACTER {
            return None;
        }
        let c = self.accents.apply(c)?;
        if self.lowercase { c.to_lowercase().next() } else { Some(c) }
    }

    /// Appends the ids of `word`, and leaves only its `▁`. A word that cannot be spelled is one unknown token.
    fn end_word(&self, word: &mut String, ids: &mut Vec<u32>) {
        if word == SPACE {
            return;
        }
        let start = ids.len();
        let mut rest = word.as_bytes();
        while let Some((len, id)) = self.tokens.matches(rest).last() {
            ids.push(id);
            rest = &rest[len..];
        }
        if !rest.is_empty() {
            ids.truncate(start);
            ids.push(self.unknown);
        }
        word.truncate(SPACE.len());
    }
}

fn stands_alone(c: char) -> bool {
    if c.is_ascii() {
        return c.is_ascii_punctuation();
    }
    c.general_category_group() == GeneralCategoryGroup::Punctuation || HAN.iter().any(|range| range.contains(&c))
}
