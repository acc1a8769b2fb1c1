//! The rules that cut text into words before merging, by their `tokenizer.ggml.pre` names.
//!
//! A rule says what llama.cpp does, which is not always what the model's own tokenizer does.

pub(crate) mod published;
mod steps;
mod table;

use self::published::Cut;
pub use self::steps::{Side, Spaces, Step};
pub use self::table::{LATER_NAMES, SCHEMES};

/// One row of the table.
#[derive(Debug)]
pub struct Scheme {
    /// Its values of `tokenizer.ggml.pre`. Conversion writes the first, unless another is customary.
    pub names: &'static [&'static str],
    /// Applied in turn, each to the pieces that the one before left.
    pub steps: &'static [Step],
    /// The same rule in a tokenizer.json, by which conversion knows it. Empty if it is only run.
    pub(crate) published: &'static [Cut<'static>],
    /// A word that is in the vocabulary is taken whole, whatever the merges would make of it.
    pub whole_words: bool,
    /// The same, but only for a word of line feeds.
    pub whole_line_feeds: bool,
    /// When a text starts with BOS.
    pub bos: Bos,
    /// How tokens are written.
    pub spelling: Spelling,
}

/// When BOS is added to a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bos {
    /// If the metadata says so.
    OnRequest,
    /// Unless the metadata says otherwise.
    ByDefault,
    /// Whatever the metadata says.
    Always,
}

/// How a vocabulary writes its tokens and merges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// In GPT-2's alphabet, one letter for each byte.
    Bytes,
    /// As text, with `▁` for a space. A character without a token is spelled in tokens such as `<0x0A>`.
    Characters,
}

impl Scheme {
    /// The rule that `tokenizer.ggml.pre` calls `name`.
    pub fn named(name: &str) -> Option<&'static Self> {
        SCHEMES.iter().find(|scheme| scheme.names.contains(&name))
    }
}
