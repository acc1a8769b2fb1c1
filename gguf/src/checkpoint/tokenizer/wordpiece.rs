//! WordPiece, from tokenizer.json or vocab.txt.
//!
//! The published files mark the pieces that continue a word, with `##`. GGUF marks those that start one, with `▁`.

use std::collections::HashSet;

use serde_json::{Value as Json, json};

use super::pretokenizer::steps;
use super::sentencepiece::SPACE;
use super::vocab_files;
use super::vocabulary::{Kind, TokensById, ordinary_tokens};
use crate::checkpoint::folder::Folder;
use crate::checkpoint::tokenizer_files::WORD_LIST;
use crate::document::Document;
use crate::error::Result;
use crate::keys;
use crate::metadata::Metadata;

/// The classes that read vocab.txt as BERT's does. Others first split a text with a dictionary.
#[rustfmt::skip]
const CLASSES: &[&str] = &[
    "BertTokenizer", "ConvBertTokenizer", "DistilBertTokenizer", "ElectraTokenizer", "MobileBertTokenizer",
    "MPNetTokenizer", "SqueezeBertTokenizer",
];
/// Special in those classes, unless a config says otherwise.
const SPECIAL: &[&str] = &["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"];

/// The tokenizer.json that transformers would build of vocab.txt. `config` is tokenizer_config.json.
pub(super) fn read_word_list(folder: &mut Folder, config: &Document, rows: usize) -> Result<Document> {
    let class = config.text("tokenizer_class")?.map(|class| class.trim_end_matches("Fast"));
    if let Some(class) = class.filter(|class| !CLASSES.contains(class)) {
        return Err(config.error(format!("{class} does not split text as BERT does, so GGUF cannot hold it")));
    }
    if config.flag("do_basic_tokenize")? == Some(false) {
        return Err(config.error("do_basic_tokenize is false, and GGUF's WordPiece always splits at punctuation"));
    }
    let text = folder.text(WORD_LIST)?.unwrap_or_default();
    // One line more than the rows is enough for the error that names them.
    let vocab: Json = text.lines().take(rows + 1).zip(0u32..).collect();
    let named =
        |key, usual| config.get(key).map_or(json!(usual), |token| token.get("content").unwrap_or(token).clone());
    let mut root = json!({
        "added_tokens": vocab_files::added_tokens(folder, config, &vocab, SPECIAL)?,
        "normalizer": {"type": "BertNormalizer"},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": if class == Some("MPNetTokenizer") { "RobertaProcessing" } else { "BertProcessing" },
            "cls": [named("cls_token", "[CLS]")],
            "sep": [named("sep_token", "[SEP]")],
        },
        "model": {"type": "WordPiece", "unk_token": named("unk_token", "[UNK]")},
    });
    root["model"]["vocab"] = vocab;
    Ok(Document::new(folder.locate(WORD_LIST), root))
}

/// The tokens as published.
pub(super) fn tokens(tokenizer: &Document) -> Result<TokensById> {
    let mut tokens = ordinary_tokens(tokenizer)?;
    let unknown = tokenizer.text("model.unk_token")?.unwrap_or("[UNK]");
    let token = tokens.values_mut().find(|token| token.text == unknown);
    token.ok_or_else(|| tokenizer.error(format!("the unknown token {unknown:?} is not in the vocabulary")))?.kind =
        Kind::Unknown;
    Ok(tokens)
}

/// Gives the tokens GGUF's spelling.
pub(super) fn respell(tokenizer: &Document, config: &Document, tokens: &mut TokensById) -> Result<()> {
    let prefix = tokenizer.text("model.continuing_subword_prefix")?.unwrap_or("##");
    if prefix.is_empty() {
        return Err(tokenizer.error("its continuing_subword_prefix is empty, which GGUF's WordPiece cannot express"));
    }
    let lowercase = Normalizer::read(tokenizer, config)?.lowercase;
    let mut continuing = Vec::new();
    for (&id, token) in tokens.iter_mut() {
        // An added word is found in any letter case only if it is an ordinary token.
        let is_word = || token.text.chars().all(|c| c.is_ascii_alphanumeric() && !c.is_ascii_uppercase());
        if token.kind == Kind::UserDefined && lowercase && is_word() {
            token.kind = Kind::Normal;
        }
        if token.kind != Kind::Normal {
            continue;
        }
        match token.text.strip_prefix(prefix).filter(|rest| !rest.is_empty()) {
            Some(rest) => continuing.push((id, rest.to_owned())),
            None => token.text.insert_str(0, SPACE),
        }
    }
    // A piece such as `##▁a` would be spelled as another is. It keeps its prefix, which no word can hold.
    let taken: HashSet<String> = tokens.values().map(|token| token.text.clone()).collect();
    for (id, text) in continuing {
        if text.starts_with(prefix) || !taken.contains(&text) {
            tokens.entry(id).and_modify(|token| token.text = text);
        }
    }
    Ok(())
}

/// Sets how text is normalised, and warns of what llama.cpp does otherwise.
pub(super) fn describe(
    tokenizer: &Document,
    config: &Document,
    folder: &mut Folder,
    metadata: &mut Metadata,
) -> Result<()> {
    let splits = steps(tokenizer.get("pre_tokenizer"), "pretokenizers");
    if !matches!(splits[..], [step] if step["type"] == "BertPreTokenizer") {
        let stated = tokenizer.get("pre_tokenizer").unwrap_or(&Json::Null);
        return Err(tokenizer.error(format!("GGUF's WordPiece splits as BertPreTokenizer does, and not as {stated}")));
    }
    let normalizer = Normalizer::read(tokenizer, config)?;
    if !(normalizer.lowercase && normalizer.strips_accents) {
        metadata.set(keys::LOWERCASE, normalizer.lowercase);
        metadata.set(keys::STRIP_ACCENTS, normalizer.strips_accents);
        folder.warn(
            "the tokenizer keeps capitals or accents, and llama.cpp up to build 9222 removes both, \
             which changes most results; use a later one",
        );
    }
    if normalizer.strips_accents {
        folder.warn(
            "GGUF's WordPiece strips accents only roughly: Korean, and text with combining marks, \
             such as Hindi and Thai, get other ids",
        );
    }
    if !normalizer.splits_han {
        folder
            .warn("the tokenizer keeps Chinese characters together and GGUF's WordPiece does not: they get other ids");
    }
    Ok(())
}

struct Normalizer {
    lowercase: bool,
    strips_accents: bool,
    splits_han: bool,
}

impl Normalizer {
    /// As in transformers, the config outranks the settings of a `BertNormalizer`.
    fn read(tokenizer: &Document, config: &Document) -> Result<Self> {
        let mut normalizer = Self { lowercase: false, strips_accents: false, splits_han: false };
        let steps = steps(tokenizer.get("normalizer"), "normalizers");
        for step in &steps {
            match step["type"].as_str().unwrap_or_default() {
                "BertNormalizer" => {
                    let setting = |key, name: &str| config.flag(key).map(|flag| flag.or(step[name].as_bool()));
                    let lowercase = setting("do_lower_case", "lowercase")?.unwrap_or(true);
                    normalizer.lowercase |= lowercase;
                    normalizer.strips_accents |= setting("strip_accents", "strip_accents")?.unwrap_or(lowercase);
                    normalizer.splits_han |= setting("tokenize_chinese_chars", "handle_chinese_chars")?.unwrap_or(true);
                }
                "Lowercase" => normalizer.lowercase = true,
                "StripAccents" => normalizer.strips_accents = true,
                "NFD" if steps.iter().any(|step| step["type"] == "StripAccents") => {}
                _ => return Err(tokenizer.error(format!("GGUF's WordPiece has nothing like its step {step}"))),
            }
        }
        Ok(normalizer)
    }
}
