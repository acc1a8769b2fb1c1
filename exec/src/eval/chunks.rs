//! What an evaluator runs: chunks of tokens, each from an empty state.

use std::ops::Range;

use super::Corpus;
use crate::model::Model;
use crate::schedule::Request;

pub(crate) trait Chunks: Sync {
    /// The tokens in the longest chunk.
    fn context(&self) -> usize;

    fn chunk_count(&self) -> usize;

    /// The tokens of a chunk, as they are to be predicted.
    fn targets(&self, chunk: usize) -> &[u32];

    /// The tokens that a model is given at these positions.
    fn input(&self, chunk: usize, positions: Range<usize>) -> Vec<u32>;

    /// The positions whose logits are scored against the token that follows.
    fn scored(&self, chunk: usize) -> Vec<Range<usize>>;

    fn request(&self, model: &Model) -> Request {
        let context = self.context();
        let chunks = Some(self.chunk_count());
        Request { chunks, ..Request::session(context, model.device().batch) }
    }
}

impl Chunks for Corpus {
    fn context(&self) -> usize {
        self.context()
    }

    fn chunk_count(&self) -> usize {
        self.chunk_count()
    }

    fn targets(&self, chunk: usize) -> &[u32] {
        &self.tokens()[chunk * self.context()..][..self.context()]
    }

    fn input(&self, chunk: usize, positions: Range<usize>) -> Vec<u32> {
        self.input(chunk, positions)
    }

    fn scored(&self, _: usize) -> Vec<Range<usize>> {
        vec![self.scored()]
    }
}

/// Tokens, of which some are scored.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Sequence {
    pub tokens: Vec<u32>,
    /// The places of the tokens to predict. The first token has nothing to be predicted from.
    pub predicted: Vec<Range<usize>>,
}

impl Sequence {
    /// The places of the predicted tokens, in the order of their observations.
    pub fn places(&self) -> impl Iterator<Item = usize> {
        self.predicted.iter().cloned().flatten()
    }
}

impl Chunks for Vec<Sequence> {
    fn context(&self) -> usize {
        self.iter().map(|sequence| sequence.tokens.len()).max().unwrap_or(1)
    }

    fn chunk_count(&self) -> usize {
        self.len()
    }

    fn targets(&self, chunk: usize) -> &[u32] {
        &self[chunk].tokens
    }

    fn input(&self, chunk: usize, positions: Range<usize>) -> Vec<u32> {
        self[chunk].tokens[positions].to_vec()
    }

    fn scored(&self, chunk: usize) -> Vec<Range<usize>> {
        self[chunk].predicted.iter().map(|places| places.start - 1..places.end - 1).collect()
    }
}
