//! Unigram tokenizers, as tokenizer.json gives them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Map, Value as Json};

use super::pretokenizer::steps;
use super::sentencepiece::SPACE;
use super::vocabulary::{Kind, Token, TokensById};
use crate::charsmap::Charsmap;
use crate::checkpoint::folder::{Folder, parse_object};
use crate::checkpoint::tokenizer_files::JSON;
use crate::document::{Document, as_u32};
use crate::error::Result;
use crate::keys;
use crate::metadata::Metadata;
use crate::value::Array;

/// llama.cpp matches unused tokens too, so they need a score that never wins.
pub(super) const UNUSED_SCORE: f32 = -10_000.0;

/// A tokenizer.json whose vocabulary is a list of pieces. As JSON values, XLM-R's would take 100 MB.
#[derive(Deserialize)]
struct File {
    model: Model,
    #[serde(flatten)]
    rest: Map<String, Json>,
}

#[derive(Deserialize)]
struct Model {
    vocab: Vec<(String, f32)>,
    #[serde(flatten)]
    rest: Map<String, Json>,
}

/// Reads any tokenizer.json. The pieces of a Unigram model are returned beside it, and not in it.
pub(super) fn read_json(folder: &mut Folder) -> Result<(Document, Option<TokensById>)> {
    let path = folder.locate(JSON);
    let Some(text) = folder.text(JSON)? else { return Ok((Document::new(path, Json::Null), None)) };
    let is_unigram = |file: &File| file.model.rest.get("type").is_none_or(|kind| kind == "Unigram");
    let Some(File { model, mut rest }) = serde_json::from_str(&text).ok().filter(is_unigram) else {
        return Ok((parse_object(path, &text)?, None));
    };
    drop(text);
    rest.insert("model".into(), model.rest.into());
    let tokenizer = Document::new(path, rest.into());
    if let Some((text, _)) = model.vocab.iter().find(|(_, score)| !score.is_finite()) {
        return Err(tokenizer.error(format!("the score of token {text:?} is out of range")));
    }
    let pieces = model.vocab.into_iter().map(|(text, score)| Token { text, kind: Kind::Normal, score });
    let mut tokens: TokensById = (0..).zip(pieces).collect();
    let unknown = tokenizer.get("model.unk_id").and_then(as_u32).and_then(|id| tokens.get_mut(&id));
    unknown.ok_or_else(|| tokenizer.error("model.unk_id names no token, and GGUF's Unigram needs one"))?.kind =
        Kind::Unknown;
    Ok((tokenizer, Some(tokens)))
}

/// Sets how text is normalised, and warns of what llama.cpp does otherwise.
pub(super) fn describe(tokenizer: &Document, folder: &mut Folder, metadata: &mut Metadata) -> Result<()> {
    let mut charsmap = Vec::new();
    let mut marks_spaces = false;
    let mut adds_space = false;
    let mut collapses_spaces = false;
    let mut trims_end = false;
    let normalizers = steps(tokenizer.get("normalizer"), "normalizers");
    for step in normalizers.into_iter().chain(steps(tokenizer.get("pre_tokenizer"), "pretokenizers")) {
        let gives_space = step["content"] == " " || step["content"] == SPACE;
        match step["type"].as_str().unwrap_or_default() {
            "Precompiled" if charsmap.is_empty() => charsmap = read_charsmap(tokenizer, step)?,
            "Replace" if step["pattern"]["Regex"] == " {2,}" && gives_space => collapses_spaces = true,
            "Replace" if step["pattern"]["String"] == " " && step["content"] == SPACE => marks_spaces = true,
            "Prepend" if step["prepend"] == SPACE => adds_space = true,
            "Strip" => trims_end |= step["strip_right"] == true,
            "WhitespaceSplit" => {
                collapses_spaces = true;
                trims_end = true;
            }
            "Metaspace" if step["replacement"] == SPACE => {
                adds_space |= step["prepend_scheme"] != "never" && step["add_prefix_space"] != false;
                marks_spaces = true;
            }
            form @ ("NFC" | "NFKC") => folder.warn(format!(
                "the tokenizer normalises text to {form} and GGUF tokenizers do not: some texts get other ids"
            )),
            _ => return Err(tokenizer.error(format!("GGUF's Unigram has nothing like its step {step}"))),
        }
    }
    if !marks_spaces {
        return Err(tokenizer.error(format!("it does not write spaces as {SPACE}, as GGUF's Unigram does")));
    }
    metadata.set(keys::ADD_SPACE_PREFIX, adds_space);
    metadata.set(keys::REMOVE_EXTRA_SPACES, collapses_spaces);
    if !charsmap.is_empty() {
        metadata.set(keys::CHARSMAP, Array::from(charsmap.as_slice()));
    }

    if trims_end != collapses_spaces {
        folder.warn(
            "GGUF's Unigram treats a space at the end of a text as SentencePiece does, and not as tokenizer.json",
        );
    }
    if collapses_spaces && !adds_space {
        folder.warn("the tokenizer puts no space before a text, and GGUF's Unigram does: first words get other ids");
    }
    if tokenizer.flag("model.byte_fallback")? == Some(true) {
        folder.warn("the tokenizer spells rare characters in bytes, and GGUF's Unigram makes them the unknown token");
    }
    let is_wide = |token: &&Json| token["special"] != true && token["content"].as_str().is_some_and(|t| !t.is_ascii());
    if let Some(token) = tokenizer.list("added_tokens").iter().find(is_wide) {
        folder.warn(format!(
            "llama.cpp garbles characters that share their first bytes with an added token such as {}",
            token["content"]
        ));
    }
    Ok(())
}

fn read_charsmap(tokenizer: &Document, step: &Json) -> Result<Vec<u8>> {
    let error = |problem: &str| tokenizer.error(format!("its precompiled_charsmap {problem}"));
    let encoded = step["precompiled_charsmap"].as_str().unwrap_or_default();
    let bytes = STANDARD.decode(encoded).map_err(|_| error("is not Base64"))?;
    if !bytes.is_empty() {
        Charsmap::parse(&bytes).map_err(|problem| error(&problem))?;
    }
    Ok(bytes)
}
