//! SentencePiece as llama.cpp runs it: the neighbours that form the best-scored token are joined
//! until none form one, and a character without a token is spelled in byte tokens.

use ggufkit_gguf::internal::merge;
use ggufkit_gguf::{Array, KeyError, Metadata, keys};

use super::TokenizerError;
use super::vocabulary::Vocabulary;
use super::words::encode_words;

/// The ids that llama.cpp assumes when the vocabulary names none.
pub const DEFAULT_BOS: u32 = 1;
pub const DEFAULT_EOS: u32 = 2;

/// What stands for a space in tokens.
pub const SPACE: &str = "▁";

#[derive(Debug)]
pub struct SentencePiece {
    /// For each token, how many have a higher score.
    ranks: Vec<usize>,
    /// For each pair of bytes, whether some token holds them side by side.
    neighbours: Vec<bool>,
    adds_space: bool,
}

impl SentencePiece {
    pub fn read(metadata: &Metadata) -> Result<Self, KeyError> {
        let tokens: Vec<&[u8]> = metadata.required(keys::TOKENS)?;
        let scores = read_scores(metadata, tokens.len())?;
        let mut descending = scores.clone();
        descending.sort_by(|a, b| b.total_cmp(a));
        let ranks = scores.iter().map(|score| descending.partition_point(|other| other > score)).collect();

        let mut neighbours = vec![false; 1 << 16];
        for pair in tokens.iter().flat_map(|token| token.windows(2)) {
            neighbours[pair_index(pair[0], pair[1])] = true;
        }
        Ok(Self { ranks, neighbours, adds_space: metadata.optional(keys::ADD_SPACE_PREFIX)?.unwrap_or(true) })
    }

    /// Appends the ids of `text`, which starts the input or follows a special token, to `ids`.
    pub fn encode(&self, text: &[u8], vocabulary: &Vocabulary, ids: &mut Vec<u32>) -> Result<(), TokenizerError> {
        let mut escaped = Vec::with_capacity(text.len());
        for &byte in self.adds_space.then_some(&b' ').into_iter().chain(text) {
            if byte == b' ' { escaped.extend(SPACE.bytes()) } else { escaped.push(byte) }
        }
        encode_words(self.words(&escaped), ids, |word, ids| {
            let rank = |joined: &[u8], _| vocabulary.id(joined).map(|id| self.ranks[id as usize]);
            for symbol in merge(word, character_lengths(word), rank) {
                match vocabulary.id(symbol) {
                    Some(id) => ids.push(id),
                    None => symbol.iter().try_for_each(|&byte| byte_token(byte, vocabulary).map(|id| ids.push(id)))?,
                }
            }
            Ok(())
        })
    }

    /// Cuts `text` wherever no token could span the cut. That keeps queues short and changes no id.
    fn words<'a>(&self, mut text: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        std::iter::from_fn(move || {
            let mut end = 0;
            for length in character_lengths(text) {
                end += length;
                if text.get(end).is_some_and(|&next| !self.neighbours[pair_index(text[end - 1], next)]) {
                    break;
                }
            }
            text.split_off(..end).filter(|word| !word.is_empty())
        })
    }
}

fn pair_index(first: u8, second: u8) -> usize {
    u16::from_le_bytes([first, second]).into()
}

/// As in llama.cpp, a character's first byte gives its length, whether or not the rest is valid.
pub fn character_lengths(mut text: &[u8]) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let length = (text.first()?.leading_ones() as usize).clamp(1, 4).min(text.len());
        text = &text[length..];
        Some(length)
    })
}

/// The text of the token that stands for `byte`.
pub fn byte_text(byte: u8) -> String {
    format!("<0x{byte:02X}>")
}

fn byte_token(byte: u8, vocabulary: &Vocabulary) -> Result<u32, TokenizerError> {
    let id = vocabulary.id(byte_text(byte).as_bytes()).or_else(|| vocabulary.id(&[byte]));
    id.ok_or(TokenizerError::NoByteToken(byte))
}

pub fn read_scores(metadata: &Metadata, count: usize) -> Result<Vec<f64>, KeyError> {
    let Some(scores) = metadata.optional::<&Array>(keys::SCORES)? else { return Ok(vec![0.0; count]) };
    if scores.len() < count {
        return Err(KeyError::new(keys::SCORES, format!("has {} entries for {count} tokens", scores.len())));
    }
    let scores = scores.iter().take(count).map(|score| {
        let number = score.as_f64().or_else(|| score.as_integer().map(|integer| integer as f64));
        number.filter(|number| !number.is_nan()).ok_or_else(|| KeyError::new(keys::SCORES, "must hold only numbers"))
    });
    scores.collect()
}

/// The text of an ordinary token.
pub fn decode(token: &[u8]) -> Vec<u8> {
    let chunks = token.utf8_chunks();
    chunks.flat_map(|chunk| [chunk.valid().replace(SPACE, " ").as_bytes(), chunk.invalid()].concat()).collect()
}

/// The byte that a token such as `<0x0A>` stands for.
pub fn decode_byte(token: &[u8]) -> Option<u8> {
    u8::from_str_radix(str::from_utf8(token).ok()?.strip_prefix("<0x")?.strip_suffix('>')?, 16).ok()
}
