//! Gemma 4's tokenizer: BPE over characters, with `▁` for a space and byte tokens for the rest.
//!
//! Its tokenizer.json is laid out like Gemma 3's. But that one was made of a SentencePiece model, and this one is
//! defined by its merges, so llama.cpp has a kind of tokenizer for it.

use super::sentencepiece::{SPACE, adds_space};
use super::vocabulary::{Kind, TokensById};
use crate::document::Document;
use crate::error::Result;

/// The tokens around a turn, which earlier Gemmas spell otherwise.
const TURN_MARKERS: [&str; 2] = ["<|turn>", "<turn|>"];
/// Servers find thoughts and tool calls by these, so they must show in generated text.
const VISIBLE: [&str; 7] =
    ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>", "<|\"|>"];

pub(super) fn recognises(tokenizer: &Document) -> Result<bool> {
    let has = |text: &str| tokenizer.list("added_tokens").iter().any(|token| token["content"] == text);
    let falls_back = tokenizer.flag("model.byte_fallback")? == Some(true);
    Ok(falls_back && TURN_MARKERS.into_iter().all(has) && !adds_space(tokenizer)?)
}

/// Gives the added tokens the types that this kind of tokenizer needs.
pub(super) fn retype(tokenizer: &Document, tokens: &mut TokensById) {
    let vocab = &tokenizer.root["model"]["vocab"];
    for token in tokens.values_mut() {
        if VISIBLE.contains(&token.text.as_str()) {
            token.kind = Kind::UserDefined;
        } else if token.kind == Kind::UserDefined && token.text.contains(SPACE) && vocab.get(&token.text).is_some() {
            // Merges make these runs of spaces, and only an ordinary token's marks are shown as spaces.
            token.kind = Kind::Normal;
        }
    }
}
