//! Text to token ids and back, with the ids that llama.cpp gives for the same metadata.

mod bpe;
mod pretokenizer;
mod sentencepiece;
mod special;
mod start;
#[cfg(test)]
mod tests;
mod vocabulary;
mod words;

use std::borrow::Cow;

use ggufkit_gguf::internal::{Bos, Spelling, alphabet};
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
    #[error("tokenizer.ggml.model is {0:?}; only BPE (\"gpt2\", \"gemma4\") and SentencePiece (\"llama\") can be run")]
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
    bos_to_add: Option<u32>,
    eos_to_add: Option<u32>,
}

/// The algorithm for the text between special tokens.
#[derive(Debug)]
enum Model {
    Bpe(Bpe),
    SentencePiece(SentencePiece),
}

/// The ids that llama.cpp assumes where no key names them.
struct DefaultIds {
    bos: Option<u32>,
    eos: Option<u32>,
}

impl Model {
    fn read(metadata: &Metadata) -> Result<(Self, DefaultIds), TokenizerError> {
        match &*metadata.required::<Cow<str>>(keys::TOKENIZER_MODEL)? {
            "gpt2" => {
                let id = Some(bpe::DEFAULT_BOS_AND_EOS);
                Ok((Self::Bpe(Bpe::read(metadata)?), DefaultIds { bos: id, eos: id }))
            }
            "gemma4" => {
                Ok((Self::Bpe(Bpe::with_pretokenizer("gemma4", metadata)?), DefaultIds { bos: None, eos: None }))
            }
            "llama" => {
                let ids = DefaultIds { bos: Some(sentencepiece::DEFAULT_BOS), eos: Some(sentencepiece::DEFAULT_EOS) };
                Ok((Self::SentencePiece(SentencePiece::read(metadata)?), ids))
            }
            other => Err(TokenizerError::UnsupportedModel(other.into())),
        }
    }

    fn adds_bos(&self, stated: Option<bool>) -> bool {
        match self {
            Self::Bpe(bpe) => match bpe.scheme().bos {
                Bos::OnRequest => stated.unwrap_or(false),
                Bos::ByDefault => stated.unwrap_or(true),
                Bos::Always => true,
            },
            Self::SentencePiece(_) => stated.unwrap_or(true),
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
        let (model, default_ids) = Model::read(metadata)?;
        let vocabulary = Vocabulary::read(metadata, default_ids.eos)?;
        let adds_bos = model.adds_bos(metadata.optional(keys::ADD_BOS)?);
        let adds_eos = metadata.optional(keys::ADD_EOS)?.unwrap_or(false);
        let added = |role: &str, default_id: Option<u32>| -> Result<u32, KeyError> {
            let missing = || KeyError::new(&keys::token_id(role), "names no token, but one is added to every text");
            vocabulary.role(metadata, role, default_id)?.ok_or_else(missing)
        };
        let spellings = vocabulary.tokens.iter().map(|token| match token.kind {
            Kind::Normal => model.decode(&token.text),
            Kind::Control | Kind::UserDefined => token.text.clone(),
            Kind::Byte => Vec::from_iter(sentencepiece::decode_byte(&token.text)),
            Kind::Unused => Vec::new(),
        });
        Ok(Self {
            bos_to_add: adds_bos.then(|| added("bos", default_ids.bos)).transpose()?,
            eos_to_add: adds_eos.then(|| added("eos", default_ids.eos)).transpose()?,
            special: SpecialTokens::new(&vocabulary, metadata),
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
