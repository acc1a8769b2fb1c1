//! Unigram as llama.cpp runs it: text is normalised by a character map, and spelled with the tokens whose scores have
//! the highest sum.

use ggufkit_gguf::internal::Charsmap;
use ggufkit_gguf::{KeyError, Metadata, keys};

use super::prefixes::Prefixes;
use super::sentencepiece::{SPACE, character_lengths, read_scores};
use super::vocabulary::{Kind, Vocabulary};

/// The ids that llama.cpp assumes when the vocabulary names none.
pub const DEFAULT_EOS: u32 = 1;
const DEFAULT_UNKNOWN: u32 = 2;

/// How far an unknown character scores below the rarest token.
const UNKNOWN_PENALTY: f32 = 10.0;

#[derive(Debug)]
pub struct Unigram {
    tokens: Prefixes,
    user_defined: Prefixes,
    scores: Vec<f64>,
    unknown: u32,
    unknown_score: f64,
    charsmap: Option<Charsmap>,
    adds_space: bool,
    collapses_spaces: bool,
}

/// The best spelling of the text up to some place: its score, and its last token.
#[derive(Clone, Copy)]
struct Path {
    score: f64,
    id: u32,
    start: usize,
}

impl Unigram {
    pub fn read(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self, KeyError> {
        let mut scores = read_scores(metadata, vocabulary.tokens.len())?;
        let mut lowest = f32::MAX;
        for (token, score) in vocabulary.tokens.iter().zip(&mut scores) {
            match token.kind {
                Kind::Normal => lowest = lowest.min(*score as f32),
                Kind::UserDefined => *score = 0.0,
                _ => {}
            }
        }
        Ok(Self {
            tokens: Prefixes::new(vocabulary, |kind| matches!(kind, Kind::Normal | Kind::UserDefined | Kind::Unused)),
            user_defined: Prefixes::new(vocabulary, |kind| kind == Kind::UserDefined),
            scores,
            unknown: vocabulary.unknown(metadata, DEFAULT_UNKNOWN)?,
            unknown_score: (lowest - UNKNOWN_PENALTY).into(),
            charsmap: Charsmap::from_metadata(metadata)?,
            adds_space: metadata.optional(keys::ADD_SPACE_PREFIX)?.unwrap_or(false),
            collapses_spaces: metadata.optional(keys::REMOVE_EXTRA_SPACES)?.unwrap_or(false),
        })
    }

    /// Appends the ids of `text`, which starts the input or follows a special token, to `ids`.
    pub fn encode(&self, text: &[u8], ids: &mut Vec<u32>) {
        let paths = self.best_paths(&self.mark_spaces(&self.replace_characters(text)));
        let last = paths.last().copied().flatten();
        let mut backwards: Vec<u32> =
            std::iter::successors(last, |path| paths[path.start]).map(|path| path.id).collect();
        backwards.dedup_by(|a, b| *a == self.unknown && *b == self.unknown);
        ids.extend(backwards.iter().rev());
    }

    fn replace_characters(&self, mut text: &[u8]) -> Vec<u8> {
        let mut replaced = Vec::with_capacity(text.len());
        while !text.is_empty() {
            let (len, replacement) = self.replace_start(text);
            replaced.extend(replacement);
            text = &text[len..];
        }
        replaced
    }

    /// How many bytes at the start of `text` are replaced, and with what.
    fn replace_start<'a>(&'a self, text: &'a [u8]) -> (usize, &'a [u8]) {
        // llama.cpp leaves alone whatever starts like a user-defined token, be it only a part of a character.
        let kept = self.user_defined.walk(text).count();
        if kept > 0 {
            return (kept, &text[..kept]);
        }
        if let Some(found) = self.charsmap.as_ref().and_then(|map| map.longest_match(text)) {
            return found;
        }
        let character = &text[..character_lengths(text).next().unwrap_or_default()];
        if str::from_utf8(character).is_ok() { (character.len(), character) } else { (1, "\u{fffd}".as_bytes()) }
    }

    /// Where spaces are collapsed, every word gets one mark, whether or not a space goes before a text.
    fn mark_spaces(&self, text: &[u8]) -> Vec<u8> {
        let mut words: Vec<&[u8]> = text.split(|&byte| byte == b' ').collect();
        let has_word = words.iter().any(|word| !word.is_empty());
        if self.collapses_spaces {
            words.retain(|word| !word.is_empty());
        }
        if has_word && (self.adds_space || self.collapses_spaces) {
            words.insert(0, b"");
        }
        words.join(SPACE.as_bytes())
    }

    /// The Viterbi search: for each offset in `text`, the best path that ends there. The earlier of two equals wins.
    fn best_paths(&self, text: &[u8]) -> Vec<Option<Path>> {
        let mut paths: Vec<Option<Path>> = vec![None; text.len() + 1];
        let mut start = 0;
        for character in character_lengths(text) {
            let so_far = paths[start].map_or(0.0, |path| path.score);
            let mut offer = |len: usize, id: u32, score: f64| {
                let path = Path { score: so_far + score, id, start };
                if paths[start + len].is_none_or(|best| path.score > best.score) {
                    paths[start + len] = Some(path);
                }
            };
            let mut is_known = false;
            for (len, id) in self.tokens.matches(&text[start..]) {
                is_known |= len == character;
                offer(len, id, self.scores[id as usize]);
            }
            if !is_known {
                offer(character, self.unknown, self.unknown_score);
            }
            start += character;
        }
        paths
    }
}
