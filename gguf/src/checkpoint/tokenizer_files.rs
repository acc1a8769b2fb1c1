//! Which files of a folder hold its tokenizer.

pub(super) const JSON: &str = "tokenizer.json";
pub(super) const SENTENCEPIECE: &str = "tokenizer.model";
pub(super) const VOCAB: &str = "vocab.json";
pub(super) const MERGES: &str = "merges.txt";
pub(super) const TEKKEN: &str = "tekken.json";
pub(super) const WORD_LIST: &str = "vocab.txt";
pub(super) const T5_MODEL: &str = "spiece.model";
const XLMR_MODEL: &str = "sentencepiece.bpe.model";
const TIKTOKEN: &str = "tiktoken.model";

/// The forms of a tokenizer, in order of preference.
pub(super) enum TokenizerFiles {
    /// tokenizer.json, tokenizer.model, or both.
    Usual,
    VocabAndMerges,
    Tekken,
    /// A SentencePiece model under the name that T5 or XLM-R gives it.
    Unigram(&'static str),
    /// Mistral's SentencePiece model, such as tokenizer.model.v3. Of several, the latest.
    Versioned(String),
    /// Every file that is named like one of tiktoken's ranks.
    Tiktoken(Vec<String>),
    /// WordPiece's vocab.txt.
    WordList,
}

impl TokenizerFiles {
    /// `has` tells whether the folder holds a file, and `list` gives the names of all.
    pub fn find(has: impl Fn(&str) -> bool, list: impl FnOnce() -> Vec<String>) -> Option<Self> {
        if has(JSON) || has(SENTENCEPIECE) {
            return Some(Self::Usual);
        }
        if has(VOCAB) && has(MERGES) {
            return Some(Self::VocabAndMerges);
        }
        if has(TEKKEN) {
            return Some(Self::Tekken);
        }
        if let Some(name) = [T5_MODEL, XLMR_MODEL].into_iter().find(|name| has(name)) {
            return Some(Self::Unigram(name));
        }
        let mut names = list();
        if let Some((_, latest)) = names.iter().filter_map(|name| Some((version(name)?, name))).max() {
            return Some(Self::Versioned(latest.clone()));
        }
        names.retain(|name| name == TIKTOKEN || name.ends_with(".tiktoken"));
        if !names.is_empty() {
            return Some(Self::Tiktoken(names));
        }
        has(WORD_LIST).then_some(Self::WordList)
    }

    /// The files that are read, where they exist.
    pub fn names(&self) -> Vec<&str> {
        match self {
            Self::Usual => vec![JSON, SENTENCEPIECE],
            Self::VocabAndMerges => vec![VOCAB, MERGES],
            Self::Tekken => vec![TEKKEN],
            Self::Unigram(name) => vec![name],
            Self::WordList => vec![WORD_LIST],
            Self::Versioned(name) => vec![name],
            Self::Tiktoken(names) => names.iter().map(String::as_str).collect(),
        }
    }

    pub fn are_mistrals(&self) -> bool {
        matches!(self, Self::Tekken | Self::Versioned(_))
    }
}

/// The 7 of tokenizer.model.v7, or of tokenizer.model.v7m1, which also has tokens for images.
fn version(name: &str) -> Option<u32> {
    let suffix = name.strip_prefix(SENTENCEPIECE)?.strip_prefix(".v")?;
    suffix.strip_suffix("m1").unwrap_or(suffix).parse().ok()
}
