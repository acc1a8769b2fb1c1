//! Byte-level byte-pair encoding: within each word, the best-ranked pair is joined until none is left.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::ops::Range;

use ggufkit_gguf::{Metadata, keys};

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
        // Most words recur, so a word's ids are copied from its first appearance.
        let mut seen: HashMap<&str, Range<usize>> = HashMap::new();
        for word in self.pretokenizer.split(&text)? {
            if let Some(earlier) = seen.get(word) {
                ids.extend_from_within(earlier.clone());
            } else {
                let start = ids.len();
                self.encode_word(word, vocabulary, ids);
                seen.insert(word, start..ids.len());
            }
        }
        Ok(())
    }

    fn encode_word(&self, word: &str, vocabulary: &Vocabulary, ids: &mut Vec<u32>) {
        let word: String = word.bytes().map(alphabet::letter).collect();
        if let Some(id) = vocabulary.id(word.as_bytes()).filter(|_| self.pretokenizer.scheme.whole_words) {
            return ids.push(id);
        }
        let mut merging = Merging::new(&word, &self.ranks);
        merging.run();
        for symbol in merging.symbols() {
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

/// One word as a chain of symbols, each known by the position of its first byte.
struct Merging<'a> {
    word: &'a [u8],
    ranks: &'a HashMap<Vec<u8>, usize>,
    /// Where the symbol that starts here ends, or zero if none starts here.
    end: Vec<usize>,
    /// Where the symbol before this one starts.
    previous: Vec<usize>,
    /// Pairs as (rank, start, end): the best rank first, then the leftmost.
    queue: BinaryHeap<Reverse<(usize, usize, usize)>>,
    key: Vec<u8>,
}

impl<'a> Merging<'a> {
    fn new(word: &'a str, ranks: &'a HashMap<Vec<u8>, usize>) -> Self {
        let (mut end, mut previous) = (vec![0; word.len() + 1], vec![0; word.len() + 1]);
        for (start, letter) in word.char_indices() {
            end[start] = start + letter.len_utf8();
            previous[end[start]] = start;
        }
        let mut merging = Self { word: word.as_bytes(), ranks, end, previous, queue: BinaryHeap::new(), key: vec![] };
        word.char_indices().for_each(|(start, _)| merging.offer(start));
        merging
    }

    /// Queues the symbol at `start` and its successor, if they can be joined.
    fn offer(&mut self, start: usize) {
        let middle = self.end[start];
        if middle == self.word.len() {
            return;
        }
        let end = self.end[middle];
        self.key.clear();
        self.key.extend(&self.word[start..middle]);
        self.key.push(b' ');
        self.key.extend(&self.word[middle..end]);
        if let Some(&rank) = self.ranks.get(&self.key) {
            self.queue.push(Reverse((rank, start, end)));
        }
    }

    fn run(&mut self) {
        while let Some(Reverse((_, start, end))) = self.queue.pop() {
            let middle = self.end[start];
            let outdated = middle == 0 || self.end[middle] != end;
            if outdated {
                continue;
            }
            (self.end[start], self.end[middle], self.previous[end]) = (end, 0, start);
            self.offer(start);
            if start > 0 {
                self.offer(self.previous[start]);
            }
        }
    }

    fn symbols(&self) -> impl Iterator<Item = &'a [u8]> {
        self.end.iter().enumerate().filter(|&(_, &end)| end > 0).map(|(start, &end)| &self.word[start..end])
    }
}
