//! Byte-level BPE vocabularies, from tokenizer.json.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value as Json;

use super::folder::{Document, Folder, as_u32};
use super::pretokenizer;
use crate::error::Result;
use crate::keys;
use crate::metadata::Metadata;
use crate::value::Array;

/// llama.cpp's token types.
#[derive(Clone, Copy)]
enum Kind {
    Normal = 1,
    Control = 3,
    UserDefined = 4,
    Unused = 5,
}

/// One token for each row of the embedding. No two have the same text.
pub(super) struct Vocabulary {
    /// tokenizer.json.
    pub tokenizer: Document,
    /// tokenizer_config.json.
    pub config: Document,
    tokens: Vec<(String, Kind)>,
}

impl Vocabulary {
    pub fn read(folder: &mut Folder, rows: usize) -> Result<Self> {
        const SENTENCEPIECE: &str = "this is a SentencePiece tokenizer; only byte-level BPE is supported";
        if !folder.has("tokenizer.json") && folder.has("tokenizer.model") {
            return Err(folder.error(format!("tokenizer.model: {SENTENCEPIECE}")));
        }
        let tokenizer = folder.required_json("tokenizer.json")?;
        let config = folder.json("tokenizer_config.json")?;
        match tokenizer.text("model.type")?.unwrap_or("BPE") {
            "BPE" if pretokenizer::is_byte_level(&tokenizer) => {}
            "BPE" if tokenizer.flag("model.byte_fallback")? == Some(true) => return Err(tokenizer.error(SENTENCEPIECE)),
            "Unigram" => return Err(tokenizer.error(SENTENCEPIECE)),
            kind => {
                return Err(tokenizer.error(format!("this {kind} tokenizer is not byte-level BPE, the supported kind")));
            }
        }
        let mut by_id = ordinary_tokens(&tokenizer)?;
        add_tokens(&tokenizer, &config, &mut by_id)?;
        let tokens = fit(by_id, rows).map_err(|problem| tokenizer.error(problem))?;
        Ok(Self { tokenizer, config, tokens })
    }

    pub fn id(&self, text: &str) -> Option<u32> {
        self.tokens.iter().position(|(token, _)| token == text).map(|id| id as u32)
    }

    pub fn text(&self, id: u32) -> Option<&str> {
        self.tokens.get(id as usize).map(|(text, _)| text.as_str())
    }

    /// Sets the tokenizer's kind, tokens and merges.
    pub fn describe(&self, pre: Option<&str>, folder: &mut Folder, metadata: &mut Metadata) -> Result<()> {
        let pre = pre.map_or_else(|| pretokenizer::identify(&self.tokenizer, folder), Ok)?;
        let kinds: Vec<_> = self.tokens.iter().map(|&(_, kind)| kind as i32).collect();
        metadata.set(keys::TOKENIZER_MODEL, "gpt2");
        metadata.set(keys::TOKENIZER_PRE, pre);
        metadata.set(keys::TOKENS, Array::of_strings(self.tokens.iter().map(|(text, _)| text)));
        metadata.set(keys::TOKEN_TYPES, Array::from(kinds.as_slice()));
        metadata.set(keys::MERGES, Array::of_strings(self.merges()?));
        Ok(())
    }

    /// Older files join a merge's halves with a space, as GGUF does; newer ones store a pair.
    fn merges(&self) -> Result<Vec<String>> {
        let join = |merge: &Json| match (merge.as_str(), merge.as_array().map(Vec::as_slice)) {
            (Some(joined), _) if joined.contains(' ') => Some(joined.to_owned()),
            // A space inside a half takes its byte-level form, so that the joint stays unambiguous.
            (_, Some([Json::String(left), Json::String(right)])) => {
                Some(format!("{} {}", left.replace(' ', "Ġ"), right.replace(' ', "Ġ")))
            }
            _ => None,
        };
        let merges = self.tokenizer.get("model.merges").and_then(Json::as_array);
        let merges = merges.ok_or_else(|| self.tokenizer.error("model.merges is missing"))?;
        let malformed = |merge| self.tokenizer.error(format!("the merge {merge} is not a pair of tokens"));
        merges.iter().map(|merge| join(merge).ok_or_else(|| malformed(merge))).collect()
    }
}

type TokensById = BTreeMap<u32, (String, Kind)>;

fn ordinary_tokens(tokenizer: &Document) -> Result<TokensById> {
    let vocab = tokenizer.get("model.vocab").and_then(Json::as_object);
    let mut by_id = BTreeMap::new();
    for (text, id) in vocab.ok_or_else(|| tokenizer.error("model.vocab is missing"))? {
        let id = as_u32(id).ok_or_else(|| tokenizer.error(format!("token {text:?} has the invalid id {id}")))?;
        if let Some((other, _)) = by_id.insert(id, (text.clone(), Kind::Normal)) {
            return Err(tokenizer.error(format!("tokens {other:?} and {text:?} share the id {id}")));
        }
    }
    Ok(by_id)
}

/// Both files list added tokens. As in transformers, the config's list has the last word.
fn add_tokens(tokenizer: &Document, config: &Document, by_id: &mut TokensById) -> Result<()> {
    let listed = tokenizer.list("added_tokens").iter().map(|token| (tokenizer, as_u32(&token["id"]), token));
    let decoder = config.get("added_tokens_decoder").and_then(Json::as_object).into_iter().flatten();
    for (document, id, token) in listed.chain(decoder.map(|(id, token)| (config, id.parse().ok(), token))) {
        let (Some(id), Some(text)) = (id, token["content"].as_str()) else {
            return Err(document.error(format!("the added token {token} lacks an id or its content")));
        };
        let is_marker = [("<|", "|>"), ("<｜", "｜>")].iter().any(|(a, b)| text.starts_with(a) && text.ends_with(b));
        let kind = if token["special"] == true || is_marker { Kind::Control } else { Kind::UserDefined };
        by_id.insert(id, (text.into(), kind));
    }
    Ok(())
}

/// Lists a token for each of `rows` rows, filling gaps with unused ones.
fn fit(mut by_id: TokensById, rows: usize) -> Result<Vec<(String, Kind)>, String> {
    let rows = u32::try_from(rows).map_err(|_| format!("the embedding's {rows} rows are more than ids can number"))?;
    let beyond = by_id.split_off(&rows);
    if let (Some((first, (text, _))), Some((last, _))) = (beyond.first_key_value(), beyond.last_key_value()) {
        return Err(format!(
            "ids {first} ({text:?}) to {last} have no row in the embedding, which has {rows}; \
             call resize_token_embeddings and save the model again, or remove those tokens"
        ));
    }
    let token = |id| by_id.remove(&id).unwrap_or_else(|| (format!("[PAD{id}]"), Kind::Unused));
    let tokens: Vec<_> = (0..rows).map(token).collect();
    let mut seen = HashSet::new();
    if let Some((text, _)) = tokens.iter().find(|(text, _)| !seen.insert(text)) {
        return Err(format!("token {text:?} has two ids, and llama.cpp cannot load such a vocabulary"));
    }
    Ok(tokens)
}
