//! A Unigram SentencePiece model without a tokenizer.json: T5's spiece.model, or XLM-R's sentencepiece.bpe.model.
//!
//! transformers adds tokens to both, and renumbers the latter.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value as Json, json};

use super::sentencepiece::{Model, SPACE, UNIGRAM};
use super::vocabulary::{Kind, Token, TokensById};
use crate::checkpoint::folder::Folder;
use crate::checkpoint::tokenizer_files::T5_MODEL;
use crate::document::{Document, as_u32};
use crate::error::{Error, Result};

/// How many sentinels T5 has, unless its config says otherwise.
const SENTINELS: u32 = 100;

/// The tokenizer.json that transformers would build, and its pieces. `config` is tokenizer_config.json.
pub(super) fn read(
    folder: &mut Folder,
    file: &str,
    config: &Document,
    rows: usize,
) -> Result<(Document, Option<TokensById>)> {
    let path = folder.locate(file);
    let model = Model::parse_whole(&folder.bytes(file)?.unwrap_or_default(), &path)?;
    if model.algorithm != UNIGRAM {
        return Err(Error::model(&path, "this SentencePiece model is not of the Unigram kind, as its name implies"));
    }
    let class = config.text("tokenizer_class")?.map(|class| class.trim_end_matches("Fast"));
    let mut pieces: Vec<Token> = model.tokens.into_values().collect();
    let starts_with = |texts: [&str; 3]| pieces.iter().take(3).map(|token| token.text.as_str()).eq(texts);
    let is_t5 = file == T5_MODEL
        && class.is_none_or(|class| class.ends_with("T5Tokenizer"))
        && starts_with(["<pad>", "</s>", "<unk>"]);
    // CamemBERT and mBART number the same kind of file otherwise, and have more rows.
    let is_xlmr = file != T5_MODEL
        && class.map_or(rows == pieces.len() + 2, |class| class == "XLMRobertaTokenizer")
        && starts_with(["<unk>", "<s>", "</s>"]);
    let control = |text: &str| Token::new(text, Kind::Control);
    let frame = if is_t5 {
        let count = config.get("extra_ids").and_then(as_u32).unwrap_or(SENTINELS).min(rows as u32);
        pieces.extend((0..count).rev().map(|number| control(&format!("<extra_id_{number}>"))));
        json!({"single": [{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "</s>"}}]})
    } else if is_xlmr {
        pieces.splice(..3, [control("<s>"), control("<pad>"), control("</s>"), Token::new("<unk>", Kind::Unknown)]);
        pieces.push(control("<mask>"));
        json!({"type": "RobertaProcessing", "cls": ["<s>"], "sep": ["</s>"]})
    } else {
        let problem = "its ids are known only for T5 and XLM-R; save the tokenizer as tokenizer.json with transformers";
        return Err(Error::model(&path, problem));
    };
    if !pieces.iter().any(|token| token.kind == Kind::Unknown) {
        return Err(Error::model(&path, "it has no unknown token, and GGUF's Unigram needs one"));
    }

    let listed = folder.json("added_tokens.json")?.root;
    let is_new = |(_, id): &(&String, &Json)| id.as_u64().is_none_or(|id| id >= pieces.len() as u64);
    let added = listed.as_object().into_iter().flatten().filter(is_new);
    let mut splits = Vec::from_iter(model.collapses_spaces.then(|| json!({"type": "WhitespaceSplit"})));
    splits.push(json!({"type": "Metaspace", "replacement": SPACE, "add_prefix_space": model.adds_space}));
    let root = json!({
        "added_tokens": added.map(|(text, id)| json!({"id": id, "content": text})).collect::<Json>(),
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": STANDARD.encode(model.charsmap)},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splits},
        "post_processor": frame,
        "model": {"type": "Unigram", "byte_fallback": pieces.iter().any(|token| token.kind == Kind::Byte)},
    });
    Ok((Document::new(path, root), Some((0..).zip(pieces).collect())))
}
