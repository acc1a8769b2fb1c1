//! Text to token ids and back, with the ids that llama.cpp gives for the same metadata.

mod alphabet;
mod bpe;
mod merging;
mod pretokenizer;
mod sentencepiece;
mod special;
mod start;
#[cfg(test)]
mod tests;
mod vocabulary;

use std::borrow::Cow;

use ggufkit_gguf::{KeyError, Metadata, keys};

use bpe::Bpe;
use sentencepiece::SentencePiece;
use special::{Fragment, SpecialTokens};
use vocabulary::{Kind, Vocabulary};

/// Why a tokenizer cannot be built or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TokenizerError {
    /// A tokenizer key is missing or unusable.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// The kind of tokenizer is not one that is implemented.
    #[error("tokenizer.ggml.model is {0:?}; only byte-level BPE (\"gpt2\") and SentencePiece (\"llama\") can be run")]
    UnsupportedModel(String),
    /// The rule for splitting text into words is not one that is implemented.
    #[error("tokenizer.ggml.pre is {0:?}; the supported pre-tokenizers are {names}", names = pretokenizer::names())]
    UnsupportedPretokenizer(String),
    /// The regular-expression engine failed.
    #[error("cannot split the text into words: {0}")]
    Split(String),
    /// The text has a character that the vocabulary cannot spell.
    #[error("the text needs a token for the byte 0x{0:02X}, and the vocabulary has none")]
    NoByteToken(u8),
}

/// How [`Tokenizer::encode`] treats special tokens.
#[derive(Clone, Copy, Debug, Default)]
pub struct EncodeOptions {
    /// Add BOS and EOS, where the vocabulary asks for them.
    pub add_special: bool,
    /// Read the text of a control token as that token. User-defined tokens always match.
    pub parse_special: bool,
}

/// A model's tokenizer.
#[derive(Debug)]
pub struct Tokenizer {
    vocabulary: Vocabulary,
    special: SpecialTokens,
    model: Model,
    spellings: Vec<Vec<u8>>,
    bos_to_add: Option<u32>,
    eos_to_add: Option<u32>,
}

/// Gives the text of an ordinary token.
type Decode = fn(&[u8]) -> Vec<u8>;

/// The algorithm for the text between special tokens.
#[derive(Debug)]
enum Model {
    Bpe(Bpe),
    SentencePiece(SentencePiece),
}

impl Model {
    fn read(metadata: &Metadata) -> Result<Self, TokenizerError> {
        match &*metadata.required::<Cow<str>>(keys::TOKENIZER_MODEL)? {
            "gpt2" => Bpe::read(metadata).map(Self::Bpe),
            "llama" => Ok(Self::SentencePiece(SentencePiece::read(metadata)?)),
            other => Err(TokenizerError::UnsupportedModel(other.into())),
        }
    }
}

impl Tokenizer {
    /// Builds the tokenizer that the `tokenizer.ggml.*` keys describe.
    pub fn from_metadata(metadata: &Metadata) -> Result<Self, TokenizerError> {
        let model = Model::read(metadata)?;
        let (default_bos, default_eos, default_add_bos, decode): (_, _, _, Decode) = match &model {
            Model::Bpe(bpe) => (bpe::DEFAULT_BOS_AND_EOS, bpe::DEFAULT_BOS_AND_EOS, bpe.adds_bos(), alphabet::decode),
            Model::SentencePiece(_) => {
                (sentencepiece::DEFAULT_BOS, sentencepiece::DEFAULT_EOS, true, sentencepiece::decode)
            }
        };
        let vocabulary = Vocabulary::read(metadata, default_eos)?;
        let to_add = |key: &str, default: bool, role: &str, default_id: u32| -> Result<_, KeyError> {
            if !metadata.optional(key)?.unwrap_or(default) {
                return Ok(None);
            }
            let missing = || KeyError::new(&keys::token_id(role), format!("names no token, but {key} is on"));
            vocabulary.role(metadata, role, Some(default_id))?.ok_or_else(missing).map(Some)
        };
        let spellings = vocabulary.tokens.iter().map(|token| match token.kind {
            Kind::Normal => decode(&token.text),
            Kind::Control | Kind::UserDefined => token.text.clone(),
            Kind::Byte => Vec::from_iter(sentencepiece::decode_byte(&token.text)),
            Kind::Unused => Vec::new(),
        });
        Ok(Self {
            bos_to_add: to_add(keys::ADD_BOS, default_add_bos, "bos", default_bos)?,
            eos_to_add: to_add(keys::ADD_EOS, false, "eos", default_eos)?,
            special: SpecialTokens::new(&vocabulary, &metadata.text(keys::NAME).unwrap_or_default()),
            spellings: spellings.collect(),
            vocabulary,
            model,
        })
    }

    /// The ids of `text`. Each byte that is not valid UTF-8 reads as U+FFFD.
    pub fn encode(&self, text: &[u8], options: EncodeOptions) -> Result<Vec<u32>, TokenizerError> {
        let mut ids = Vec::new();
        ids.extend(self.bos_to_add.filter(|_| options.add_special));
        for fragment in self.special.partition(text, options.parse_special) {
            match (fragment, &self.model) {
                (Fragment::Token(id), _) => ids.push(id),
                (Fragment::Text(text), Model::Bpe(bpe)) => bpe.encode(text, &self.vocabulary, &mut ids)?,
                (Fragment::Text(text), Model::SentencePiece(model)) => {
                    model.encode(text, &self.vocabulary, &mut ids)?
                }
            }
        }
        ids.extend(self.eos_to_add.filter(|_| options.add_special));
        Ok(ids)
    }

    /// The ids of a rendered chat template. BOS is added only if the template has not written it.
    pub fn encode_prompt(&self, prompt: &str) -> Result<Vec<u32>, TokenizerError> {
        let ids = self.encode(prompt.as_bytes(), EncodeOptions { add_special: false, parse_special: true })?;
        Ok(self.bos_to_add.filter(|bos| ids.first() != Some(bos)).into_iter().chain(ids).collect())
    }

    /// The bytes that `id` adds to generated text, which may be part of a character.
    /// Control tokens and ids outside the vocabulary add nothing.
    pub fn piece(&self, id: u32) -> &[u8] {
        match self.vocabulary.tokens.get(id as usize) {
            Some(token) if token.kind != Kind::Control => self.spelling(id),
            _ => &[],
        }
    }

    /// As [`piece`](Self::piece), but a control token gives its text.
    pub fn spelling(&self, id: u32) -> &[u8] {
        self.spellings.get(id as usize).map_or(&[], Vec::as_slice)
    }

    /// The token that starts every sequence, if the vocabulary adds one.
    pub fn bos_to_add(&self) -> Option<u32> {
        self.bos_to_add
    }

    /// Whether the vocabulary ends every sequence with EOS.
    pub fn adds_eos(&self) -> bool {
        self.eos_to_add.is_some()
    }

    /// Whether `id` ends generation.
    pub fn is_stop(&self, id: u32) -> bool {
        self.vocabulary.tokens.get(id as usize).is_some_and(|token| token.stops)
    }

    /// The number of tokens.
    #[allow(clippy::len_without_is_empty, reason = "an empty vocabulary is refused")]
    pub fn len(&self) -> usize {
        self.vocabulary.tokens.len()
    }
}
