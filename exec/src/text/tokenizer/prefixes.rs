//! Finding the tokens that a text starts with.

use super::vocabulary::{Kind, Vocabulary};

/// Some tokens of a vocabulary, sorted by text, so that those with a common prefix are neighbours.
#[derive(Debug)]
pub struct Prefixes(Vec<(Box<[u8]>, u32)>);

impl Prefixes {
    pub fn new(vocabulary: &Vocabulary, is_wanted: impl Fn(Kind) -> bool) -> Self {
        let wanted = vocabulary.tokens.iter().zip(0..).filter(|(token, _)| is_wanted(token.kind));
        let mut sorted: Vec<(Box<[u8]>, u32)> = wanted.map(|(token, id)| (token.text[..].into(), id)).collect();
        sorted.sort_unstable();
        Self(sorted)
    }

    /// An item for each length, from 1, at which some token starts as `text` does: the token that ends there, if any.
    pub fn walk(&self, text: &[u8]) -> impl Iterator<Item = Option<u32>> {
        let mut sharing = &self.0[..];
        text.iter().enumerate().map_while(move |(depth, byte)| {
            sharing = &sharing[sharing.partition_point(|(token, _)| token.get(depth) < Some(byte))..];
            sharing = &sharing[..sharing.partition_point(|(token, _)| token.get(depth) == Some(byte))];
            let (shortest, id) = sharing.first()?;
            Some((shortest.len() == depth + 1).then_some(*id))
        })
    }

    /// The length and id of each token that `text` starts with, shortest first.
    pub fn matches(&self, text: &[u8]) -> impl Iterator<Item = (usize, u32)> {
        (1..).zip(self.walk(text)).filter_map(|(len, id)| Some((len, id?)))
    }
}
