//! The token list of a checkpoint. Every form of tokenizer but a SentencePiece model is read as a tokenizer.json.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use serde_json::Value as Json;

use super::layout::to_first_tokenizer_layout;
use super::sentencepiece::{self, SPACE};
use super::{gemma4, pretokenizer, tekken, tiktoken, unigram, unigram_model, vocab_files, wordpiece};
use crate::arch::dialect::TokenizerClass;
use crate::checkpoint::folder::Folder;
use crate::checkpoint::tokenizer_files::{SENTENCEPIECE, TokenizerFiles};
use crate::document::{Document, as_u32};
use crate::error::Result;
use crate::metadata::Metadata;
use crate::value::Array;
use crate::{keys, limits};

/// Gemma 3's text-only models share the tokenizer of the others, but have no row for this token.
const IMAGE_PLACEHOLDER: &str = "<image_soft_token>";

/// llama.cpp's token types.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::checkpoint) enum Kind {
    Normal = 1,
    Unknown = 2,
    Control = 3,
    UserDefined = 4,
    Unused = 5,
    Byte = 6,
}

pub(in crate::checkpoint) struct Token {
    pub text: String,
    pub kind: Kind,
    /// SentencePiece's BPE makes tokens with higher scores first. For Unigram it is a log probability.
    pub score: f32,
}

impl Token {
    pub fn new(text: impl Into<String>, kind: Kind) -> Self {
        Self { text: text.into(), kind, score: 0.0 }
    }
}

pub(in crate::checkpoint) type TokensById = BTreeMap<u32, Token>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Algorithm {
    ByteLevel,
    Gemma4,
    SentencePiece { adds_space: bool },
    Unigram,
    WordPiece,
}

/// One token for each row of the embedding. No two have the same text.
pub(in crate::checkpoint) struct Vocabulary {
    /// tokenizer.json, or its equal from other files. It has no keys if a tokenizer.model stands alone, and
    /// lacks the pieces of a Unigram model.
    pub tokenizer: Document,
    /// tokenizer_config.json.
    pub config: Document,
    pub(super) algorithm: Algorithm,
    pub(super) files: TokenizerFiles,
    tokens: Vec<Token>,
}

impl Vocabulary {
    pub fn read(folder: &mut Folder, class: TokenizerClass, rows: usize) -> Result<Self> {
        if rows as u64 > limits::CHECKPOINT_TOKENS {
            let limit = limits::CHECKPOINT_TOKENS;
            return Err(folder.error(format!("the token embedding has {rows} rows, above the limit of {limit}")));
        }
        let config = folder.json("tokenizer_config.json")?;
        let files = folder.tokenizer_files().ok_or_else(|| {
            folder.error(
                "tokenizer.json is missing; a checkpoint needs it, or tokenizer.model, or both vocab.json and \
                 merges.txt, or tekken.json, spiece.model, sentencepiece.bpe.model, vocab.txt or a file of \
                 tiktoken ranks",
            )
        })?;
        let (mut tokenizer, pieces) = match &files {
            TokenizerFiles::Usual | TokenizerFiles::Versioned(_) => unigram::read_json(folder)?,
            TokenizerFiles::Unigram(name) => unigram_model::read(folder, name, &config, rows)?,
            TokenizerFiles::VocabAndMerges => (vocab_files::read(folder, &config, class)?, None),
            TokenizerFiles::Tekken => (tekken::read(folder, rows)?, None),
            TokenizerFiles::Tiktoken(names) => (tiktoken::read(folder, names, &config, rows)?, None),
            TokenizerFiles::WordList => (wordpiece::read_word_list(folder, &config, rows)?, None),
        };
        to_first_tokenizer_layout(&mut tokenizer.root);
        let (mut by_id, algorithm) = match pieces {
            Some(pieces) => (pieces, Algorithm::Unigram),
            None => model_tokens(folder, &files, &tokenizer, &config)?,
        };
        if tokenizer.root.is_null() {
            add_listed_tokens(&folder.json("added_tokens.json")?, &mut by_id)?;
        }
        add_tokens(&tokenizer, &config, &mut by_id)?;
        if algorithm == Algorithm::Gemma4 {
            gemma4::retype(&tokenizer, &mut by_id);
        }
        if algorithm == Algorithm::WordPiece {
            wordpiece::respell(&tokenizer, &config, &mut by_id)?;
        } else if algorithm != Algorithm::ByteLevel {
            // These are looked for in the text before its spaces are marked.
            for token in by_id.values_mut().filter(|token| token.kind == Kind::UserDefined && token.text != SPACE) {
                token.text = token.text.replace(SPACE, " ");
            }
        }
        by_id.retain(|&id, token| (id as usize) < rows || token.text != IMAGE_PLACEHOLDER);
        let error = |problem| if tokenizer.root.is_null() { folder.error(problem) } else { tokenizer.error(problem) };
        let mut tokens = fit(by_id, rows as u32).map_err(error)?;
        if algorithm == Algorithm::Unigram {
            let unused = tokens.iter_mut().filter(|token| token.kind == Kind::Unused);
            unused.for_each(|token| token.score = unigram::UNUSED_SCORE);
        }
        Ok(Self { tokenizer, config, algorithm, files, tokens })
    }

    pub fn id(&self, text: &str) -> Option<u32> {
        self.tokens.iter().position(|token| token.text == text).map(|id| id as u32)
    }

    pub fn text(&self, id: u32) -> Option<&str> {
        self.tokens.get(id as usize).map(|token| token.text.as_str())
    }

    pub fn kind(&self, id: u32) -> Option<Kind> {
        self.tokens.get(id as usize).map(|token| token.kind)
    }

    pub(super) fn unknown(&self) -> Option<u32> {
        self.tokens.iter().position(|token| token.kind == Kind::Unknown).map(|id| id as u32)
    }

    /// The control tokens that occur in `text`, in the order in which they first do. The longer of two comes first.
    pub fn control_tokens_in(&self, text: &str) -> Vec<u32> {
        let controls =
            self.tokens.iter().zip(0..).filter(|(token, _)| token.kind == Kind::Control && !token.text.is_empty());
        let mut found: Vec<_> =
            controls.filter_map(|(token, id)| Some((text.find(&token.text)?, Reverse(token.text.len()), id))).collect();
        found.sort_unstable();
        found.into_iter().map(|(.., id)| id).collect()
    }

    /// Sets the tokenizer's kind, its tokens, and their merges or scores.
    pub fn describe(&self, pre: Option<&str>, folder: &mut Folder, metadata: &mut Metadata) -> Result<()> {
        let (model, pre) = match (self.algorithm, pre) {
            (Algorithm::ByteLevel, None) => ("gpt2", pretokenizer::identify(&self.tokenizer, folder)?),
            (Algorithm::ByteLevel, Some(pre)) => ("gpt2", pre),
            (Algorithm::Gemma4, _) => ("gemma4", pre.unwrap_or("gemma4")),
            (Algorithm::SentencePiece { .. }, _) => ("llama", pre.unwrap_or("default")),
            (Algorithm::Unigram, _) => ("t5", pre.unwrap_or("default")),
            (Algorithm::WordPiece, _) => ("bert", pre.unwrap_or("default")),
        };
        metadata.set(keys::TOKENIZER_MODEL, model);
        metadata.set(keys::TOKENIZER_PRE, pre);
        metadata.set(keys::TOKENS, Array::of_strings(self.tokens.iter().map(|token| &token.text)));
        self.describe_types(&[], metadata);
        if !matches!(self.algorithm, Algorithm::ByteLevel | Algorithm::WordPiece) {
            let scores: Vec<_> = self.tokens.iter().map(|token| token.score).collect();
            metadata.set(keys::SCORES, Array::from(scores.as_slice()));
        }
        match self.algorithm {
            Algorithm::ByteLevel => {}
            Algorithm::Gemma4 => metadata.set(keys::ADD_SPACE_PREFIX, false),
            Algorithm::SentencePiece { adds_space } => metadata.set(keys::ADD_SPACE_PREFIX, adds_space),
            Algorithm::Unigram => unigram::describe(&self.tokenizer, folder, metadata)?,
            Algorithm::WordPiece => wordpiece::describe(&self.tokenizer, &self.config, folder, metadata)?,
        }
        if matches!(self.algorithm, Algorithm::ByteLevel | Algorithm::Gemma4) {
            // A space inside a half takes its byte-level form, so that the joint stays unambiguous.
            let join = |halves: [&str; 2]| halves.map(|half| half.replace(' ', "Ġ")).join(" ");
            metadata.set(keys::MERGES, Array::of_strings(merges(&self.tokenizer)?.into_iter().map(join)));
        }
        self.warn_of_stripping(&metadata.text(keys::NAME).unwrap_or_default(), folder);
        Ok(())
    }

    /// Sets the tokens' types, with those in `hidden` as control tokens.
    pub fn describe_types(&self, hidden: &[u32], metadata: &mut Metadata) {
        let kind = |(id, token): (u32, &Token)| if hidden.contains(&id) { Kind::Control } else { token.kind };
        let kinds: Vec<_> = (0..).zip(&self.tokens).map(|entry| kind(entry) as i32).collect();
        metadata.set(keys::TOKEN_TYPES, Array::from(kinds.as_slice()));
    }

    /// GGUF has no key for tokens that swallow whitespace. llama.cpp knows Phi-3's by the model's name.
    fn warn_of_stripping(&self, name: &str, folder: &mut Folder) {
        let is_phi3 = ["phi-3", "phi3"].iter().any(|phi3| name.to_ascii_lowercase().contains(phi3));
        let strips = |token: &&Json| token["lstrip"] == true || (token["rstrip"] == true && !is_phi3);
        if let Some(token) = self.tokenizer.list("added_tokens").iter().find(strips) {
            folder.warn(format!(
                "tokens such as {} swallow the whitespace beside them; GGUF tokenizers do that only after a token, \
                 and only if general.name contains \"phi-3\"",
                token["content"]
            ));
        }
    }
}

/// The tokens before any are added, and the kind of tokenizer that they belong to.
fn model_tokens(
    folder: &mut Folder,
    files: &TokenizerFiles,
    tokenizer: &Document,
    config: &Document,
) -> Result<(TokensById, Algorithm)> {
    let model_file = if let TokenizerFiles::Versioned(name) = files { name.as_str() } else { SENTENCEPIECE };
    // Older files leave out the type.
    let implied = if tokenizer.get("model.max_input_chars_per_word").is_some() { "WordPiece" } else { "BPE" };
    match tokenizer.text("model.type")?.unwrap_or(implied) {
        "WordPiece" => Ok((wordpiece::tokens(tokenizer)?, Algorithm::WordPiece)),
        "Unigram" => Err(tokenizer.error("model.vocab is not a list of tokens with their scores")),
        "BPE" if pretokenizer::is_byte_level(tokenizer) => Ok((ordinary_tokens(tokenizer)?, Algorithm::ByteLevel)),
        "BPE" if gemma4::recognises(tokenizer)? => {
            let mut tokens = sentencepiece::scored_by_merges(tokenizer)?;
            sentencepiece::mark_bytes(&mut tokens, folder);
            Ok((tokens, Algorithm::Gemma4))
        }
        "BPE" if folder.has(model_file) || tokenizer.flag("model.byte_fallback")? == Some(true) => {
            let (tokens, adds_space) = sentencepiece::read(folder, model_file, tokenizer, config)?;
            Ok((tokens, Algorithm::SentencePiece { adds_space }))
        }
        kind => Err(tokenizer
            .error(format!("this {kind} tokenizer is not byte-level BPE, SentencePiece BPE, Unigram or WordPiece"))),
    }
}

/// Older files join a merge's halves with a space, as GGUF does; newer ones store a pair.
pub(in crate::checkpoint) fn merges(tokenizer: &Document) -> Result<Vec<[&str; 2]>> {
    fn halves(merge: &Json) -> Option<[&str; 2]> {
        match merge.as_array().map(Vec::as_slice) {
            Some([Json::String(left), Json::String(right)]) => Some([left, right]),
            _ => merge.as_str()?.split_once(' ').map(Into::into),
        }
    }
    let merges = tokenizer.get("model.merges").and_then(Json::as_array);
    let merges = merges.ok_or_else(|| tokenizer.error("model.merges is missing"))?;
    let malformed = |merge| tokenizer.error(format!("the merge {merge} is not a pair of tokens"));
    merges.iter().map(|merge| halves(merge).ok_or_else(|| malformed(merge))).collect()
}

pub(in crate::checkpoint) fn ordinary_tokens(tokenizer: &Document) -> Result<TokensById> {
    let vocab = tokenizer.get("model.vocab").and_then(Json::as_object);
    let mut by_id = BTreeMap::new();
    for (text, id) in vocab.ok_or_else(|| tokenizer.error("model.vocab is missing"))? {
        let id = as_u32(id).ok_or_else(|| tokenizer.error(format!("token {text:?} has the invalid id {id}")))?;
        if let Some(other) = by_id.insert(id, Token::new(text, Kind::Normal)) {
            return Err(tokenizer.error(format!("tokens {:?} and {text:?} share the id {id}", other.text)));
        }
    }
    Ok(by_id)
}

/// added_tokens.json, which stands beside a lone tokenizer.model, maps texts to ids.
fn add_listed_tokens(list: &Document, by_id: &mut TokensById) -> Result<()> {
    for (text, id) in list.root.as_object().into_iter().flatten() {
        let id = as_u32(id).ok_or_else(|| list.error(format!("token {text:?} has the invalid id {id}")))?;
        add_token(id, text, false, by_id);
    }
    Ok(())
}

/// Both files list added tokens. As in transformers, the config's list has the last word.
fn add_tokens(tokenizer: &Document, config: &Document, by_id: &mut TokensById) -> Result<()> {
    let listed = tokenizer.list("added_tokens").iter().map(|token| (tokenizer, as_u32(&token["id"]), token));
    let decoder = config.get("added_tokens_decoder").and_then(Json::as_object).into_iter().flatten();
    for (document, id, token) in listed.chain(decoder.map(|(id, token)| (config, id.parse().ok(), token))) {
        let (Some(id), Some(text)) = (id, token["content"].as_str()) else {
            return Err(document.error(format!("the added token {token} lacks an id or its content")));
        };
        add_token(id, text, token["special"] == true, by_id);
    }
    Ok(())
}

fn add_token(id: u32, text: &str, special: bool, by_id: &mut TokensById) {
    let is_marker = [("<|", "|>"), ("<｜", "｜>")].iter().any(|(a, b)| text.starts_with(a) && text.ends_with(b));
    let kind = if special || is_marker { Kind::Control } else { Kind::UserDefined };
    match by_id.get_mut(&id).filter(|token| token.text == text) {
        Some(Token { kind: Kind::Unknown | Kind::Byte, .. }) => {}
        Some(token) => token.kind = kind,
        None => drop(by_id.insert(id, Token::new(text, kind))),
    }
}

/// Lists a token for each of `rows` rows, filling gaps with unused ones.
fn fit(mut by_id: TokensById, rows: u32) -> Result<Vec<Token>, String> {
    let beyond = by_id.split_off(&rows);
    if let (Some((first, Token { text, .. })), Some((last, _))) = (beyond.first_key_value(), beyond.last_key_value()) {
        return Err(format!(
            "ids {first} ({text:?}) to {last} have no row in the embedding, which has {rows}; \
             call resize_token_embeddings and save the model again, or remove those tokens"
        ));
    }
    let token = |id| by_id.remove(&id).unwrap_or_else(|| Token::new(format!("[PAD{id}]"), Kind::Unused));
    let tokens: Vec<_> = (0..rows).map(token).collect();
    let mut seen = HashSet::with_capacity(tokens.len());
    if let Some(text) = tokens.iter().map(|token| &token.text).find(|&text| !seen.insert(text)) {
        return Err(format!("token {text:?} has two ids, and llama.cpp cannot load such a vocabulary"));
    }
    Ok(tokens)
}
