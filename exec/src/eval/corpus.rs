//! A text as chunks of tokens.

use std::ops::Range;

use crate::error::{Error, Result};

/// Equal chunks of tokens, each evaluated from an empty state.
#[derive(Clone, Debug)]
pub struct Corpus {
    tokens: Vec<u32>,
    bos: Option<u32>,
    /// Replaces the last token of each chunk.
    end: Option<u32>,
    context: usize,
}

impl Corpus {
    /// Cuts `tokens` into at most `max_chunks` chunks of `context`, dropping the remainder.
    ///
    /// `bos` replaces the first token of each chunk. Like llama-perplexity, this wants a text of
    /// at least two chunks, however many are used.
    pub fn new(mut tokens: Vec<u32>, bos: Option<u32>, context: usize, max_chunks: Option<usize>) -> Result<Self> {
        if context < 4 {
            return Err(Error::ContextTooSmall(context));
        }
        let available = tokens.len() / context;
        if available < 2 {
            return Err(Error::TextTooShort { tokens: tokens.len(), context, needed: context.saturating_mul(2) });
        }
        tokens.truncate(max_chunks.unwrap_or(available).clamp(1, available) * context);
        Ok(Self::of_chunks(tokens, bos, context))
    }

    /// `tokens` is a whole number of chunks.
    pub(crate) fn of_chunks(tokens: Vec<u32>, bos: Option<u32>, context: usize) -> Self {
        Self { tokens, bos, end: None, context }
    }

    /// The same, with each chunk ending in `end`, as an encoder's input does.
    pub(crate) fn ending_in(self, end: Option<u32>) -> Self {
        Self { end, ..self }
    }

    /// The tokens of all chunks, as they are in the text.
    pub(super) fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Tokens in a chunk.
    pub fn context(&self) -> usize {
        self.context
    }

    /// The number of chunks.
    pub fn chunk_count(&self) -> usize {
        self.tokens.len() / self.context
    }

    /// The positions whose logits are scored against the token that follows.
    pub fn scored(&self) -> Range<usize> {
        self.context / 2..self.context - 1
    }

    /// The tokens that a model is given at these positions of a chunk.
    pub(crate) fn input(&self, chunk: usize, positions: Range<usize>) -> Vec<u32> {
        let tokens = &self.tokens[chunk * self.context..];
        let mark = |position| self.bos.filter(|_| position == 0).or(self.end.filter(|_| position + 1 == self.context));
        positions.map(|position| mark(position).unwrap_or(tokens[position])).collect()
    }
}
