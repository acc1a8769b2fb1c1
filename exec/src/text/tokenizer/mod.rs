//! Text to token ids and back, with the ids that llama.cpp gives for the same metadata.

mod bpe;
mod frame;
mod prefixes;
mod pretokenizer;
mod sentencepiece;
mod special;
mod start;
#[cfg(test)]
mod tests;
mod unigram;
mod vocabulary;
mod wordpiece;
mod words;

use std::borrow::Cow;

use ggufkit_gguf::internal::{Bos, Spelling, alphabet};
use ggufkit_gguf::{KeyError, Metadata, keys};

use bpe::Bpe;
use frame::Frame;
use sentencepiece::SentencePiece;
use special::{Fragment, SpecialTokens};
use unigram::Unigram;
use vocabulary::{Kind, Vocabulary};
pub(crate) use wordpiece::Accents;
use wordpiece::WordPiece;

/// Why a tokenizer cannot be built or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TokenizerError {
    /// A tokenizer key is missing or unusable.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// The kind of tokenizer is not one that is implemented.
    #[error("tokenizer.ggml.model is {0:?}; only \"gpt2\", \"gemma4\", \"llama\", \"bert\" and \"t5\" can be run")]
    UnsupportedModel(String),
    /// The rule for splitting text into words is not one that is implemented.
    #[error("tokenizer.ggml.pre is {0:?}; no pre-tokenizer of that name can be run")]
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
    frame: Frame,
}

/// The algorithm for the text between special tokens.
#[derive(Debug)]
enum Model {
    Bpe(Bpe),
    SentencePiece(SentencePiece),
    Unigram(Unigram),
    WordPiece(WordPiece),
}

/// The ids that llama.cpp assumes where no key names them.
struct DefaultIds {
    bos: Option<u32>,
    eos: Option<u32>,
    separator: Option<u32>,
}

impl DefaultIds {
    /// `kind` is the value of `tokenizer.ggml.model`.
    fn of(kind: &str) -> Result<Self, TokenizerError> {
        let none = Self { bos: None, eos: None, separator: None };
        Ok(match kind {
            "gpt2" => Self { bos: Some(bpe::DEFAULT_BOS_AND_EOS), eos: Some(bpe::DEFAULT_BOS_AND_EOS), ..none },
            "gemma4" => none,
            "llama" => Self { bos: Some(sentencepiece::DEFAULT_BOS), eos: Some(sentencepiece::DEFAULT_EOS), ..none },
            "t5" => Self { eos: Some(unigram::DEFAULT_EOS), ..none },
            "bert" => Self { bos: Some(wordpiece::DEFAULT_BOS), separator: Some(wordpiece::DEFAULT_SEPARATOR), ..none },
            other => return Err(TokenizerError::UnsupportedModel(other.into())),
        })
    }
}

impl Model {
    fn read(kind: &str, metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self, TokenizerError> {
        Ok(match kind {
            "gpt2" => Self::Bpe(Bpe::read(metadata)?),
            "gemma4" => Self::Bpe(Bpe::with_pretokenizer("gemma4", metadata)?),
            "llama" => Self::SentencePiece(SentencePiece::read(metadata)?),
            "t5" => Self::Unigram(Unigram::read(metadata, vocabulary)?),
            "bert" => Self::WordPiece(WordPiece::read(metadata, vocabulary)?),
            other => return Err(TokenizerError::UnsupportedModel(other.into())),
        })
    }

    fn adds_bos(&self, stated: Option<bool>) -> bool {
        match self {
            Self::Bpe(bpe) => match bpe.scheme().bos {
                Bos::OnRequest => stated.unwrap_or(false),
                Bos::ByDefault => stated.unwrap_or(true),
                Bos::Always => true,
            },
            Self::SentencePiece(_) | Self::WordPiece(_) => stated.unwrap_or(true),
            Self::Unigram(_) => stated.unwrap_or(false),
        }
    }

    /// The text of an ordinary token.
    fn decode(&self, token: &[u8]) -> Vec<u8> {
        match self {
            Self::Bpe(bpe) if bpe.scheme().spelling == Spelling::Bytes => alphabet::decode(token),
            _ => sentencepiece::decode(token),
        }
    }
}

impl Tokenizer {
    /// Builds the tokenizer that the `tokenizer.ggml.*` keys describe.
    pub fn from_metadata(metadata: &Metadata) -> Result<Self, TokenizerError> {
        let kind = metadata.required::<Cow<str>>(keys::TOKENIZER_MODEL)?;
        let default_ids = DefaultIds::of(&kind)?;
        let vocabulary = Vocabulary::read(metadata, default_ids.eos)?;
        let model = Model::read(&kind, metadata, &vocabulary)?;
        let spellings = vocabulary.tokens.iter().map(|token| match token.kind {
            Kind::Normal => model.decode(&token.text),
            Kind::Control | Kind::UserDefined => token.text.clone(),
            Kind::Byte => Vec::from_iter(sentencepiece::decode_byte(&token.text)),
            Kind::Unused => Vec::new(),
        });
        Ok(Self {
            frame: Frame::read(metadata, &model, &vocabulary, &default_ids)?,
            special: SpecialTokens::new(&vocabulary, metadata),
            spellings: spellings.collect(),
            vocabulary,
            model,
        })
    }

    /// The ids of `text`. Each byte that is not valid UTF-8 reads as U+FFFD.
    pub fn encode(&self, text: &[u8], options: EncodeOptions) -> Result<Vec<u32>, TokenizerError> {
        let mut ids = Vec::new();
        ids.extend(self.frame.first.filter(|_| options.add_special));
        for fragment in self.special.partition(text, options.parse_special) {
            match (fragment, &self.model) {
                (Fragment::Token(id), _) => ids.push(id),
                (Fragment::Text(text), Model::Bpe(bpe)) => bpe.encode(text, &self.vocabulary, &mut ids)?,
                (Fragment::Text(text), Model::SentencePiece(model)) => {
                    model.encode(text, &self.vocabulary, &mut ids)?
                }
                (Fragment::Text(text), Model::Unigram(model)) => model.encode(text, &mut ids),
                (Fragment::Text(text), Model::WordPiece(model)) => model.encode(text, &mut ids),
            }
        }
        ids.extend(self.frame.last.filter(|_| options.add_special));
        Ok(ids)
    }

    /// A query and a document as one sequence for a reranker, as llama-server joins them without a rerank template:
    /// BOS, query, EOS, separator, document, EOS, with each special token only if the vocabulary asks for it.
    /// The text of a control token is read as plain text.
    pub fn encode_pair(&self, query: &str, document: &str) -> Result<Vec<u32>, TokenizerError> {
        let mut ids = Vec::new();
        for (before, text) in [(self.frame.bos, query), (self.frame.separator, document)] {
            ids.extend(before);
            ids.extend(self.encode(text.as_bytes(), EncodeOptions::default())?);
            ids.extend(self.frame.eos);
        }
        Ok(ids)
    }

    /// The ids of a rendered chat template. BOS is added only if the template has not written it.
    pub fn encode_prompt(&self, prompt: &str) -> Result<Vec<u32>, TokenizerError> {
        let ids = self.encode(prompt.as_bytes(), EncodeOptions { add_special: false, parse_special: true })?;
        Ok(self.frame.bos.filter(|bos| ids.first() != Some(bos)).into_iter().chain(ids).collect())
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
        self.frame.bos
    }

    /// Whether the vocabulary ends every sequence with EOS, or with WordPiece's separator.
    pub fn adds_eos(&self) -> bool {
        self.frame.last.is_some()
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
