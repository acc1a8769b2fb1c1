//! SentencePiece vocabularies, from tokenizer.model or from the tokenizer.json made of one.
//!
//! Field numbers are those of SentencePiece's `sentencepiece_model.proto`.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use serde_json::Value as Json;

use super::pretokenizer::steps;
use super::protobuf::{self, Field};
use super::vocabulary::{Kind, Token, TokensById, merges, ordinary_tokens};
use crate::checkpoint::folder::Folder;
use crate::document::Document;
use crate::error::{Error, Result};

/// What stands for a space in tokens.
pub(in crate::checkpoint) const SPACE: &str = "▁";
/// The trainer's numbers for its algorithms.
pub(super) const UNIGRAM: u64 = 1;
const BPE: u64 = 2;
/// The score of a token that no merge makes.
const NEVER_MERGED: f32 = -1e9;

/// The tokens, and whether a space goes before each text. `file` is the SentencePiece model, which may be absent.
pub(in crate::checkpoint) fn read(
    folder: &mut Folder,
    file: &str,
    tokenizer: &Document,
    config: &Document,
) -> Result<(TokensById, bool)> {
    let model = folder.bytes(file)?.map(|bytes| Model::read(&bytes, file, folder)).transpose()?;
    let (mut tokens, adds_space) = match model {
        Some(model) if tokenizer.root.is_null() => {
            (model.tokens, config.flag("add_prefix_space")?.unwrap_or(model.adds_space))
        }
        // Only tokenizer.model has the true scores, but it is left behind when a vocabulary is extended.
        Some(model) if model.covers(tokenizer) => (model.tokens, adds_space(tokenizer)?),
        _ => (scored_by_merges(tokenizer)?, adds_space(tokenizer)?),
    };
    mark_bytes(&mut tokens, folder);
    Ok((tokens, adds_space))
}

/// Every GGUF runtime finds byte tokens by their text.
pub(super) fn mark_bytes(tokens: &mut TokensById, folder: &mut Folder) {
    let mut bytes = 0;
    for token in tokens.values_mut().filter(|token| is_byte(&token.text)) {
        token.kind = Kind::Byte;
        bytes += 1;
    }
    if bytes < 256 {
        folder.warn(format!("the vocabulary has {bytes} of the 256 byte tokens: some texts cannot be tokenized"));
    }
}

fn is_byte(text: &str) -> bool {
    let digits = text.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>'));
    digits.is_some_and(|digits| digits.len() == 2 && digits.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

/// The contents of a SentencePiece model.
pub(super) struct Model {
    pub tokens: TokensById,
    pub algorithm: u64,
    pub adds_space: bool,
    pub charsmap: Vec<u8>,
    pub collapses_spaces: bool,
}

impl Model {
    fn read(bytes: &[u8], file: &str, folder: &mut Folder) -> Result<Self> {
        let path = folder.locate(file);
        let model = Self::parse_whole(bytes, &path)?;
        if model.algorithm != BPE {
            let problem = "this SentencePiece model is not of the BPE kind; a Unigram one needs its tokenizer.json";
            return Err(Error::model(&path, problem));
        }
        if !model.charsmap.is_empty() || model.collapses_spaces {
            folder.warn(format!("{file} normalises text and GGUF tokenizers do not: some texts get other ids"));
        }
        Ok(model)
    }

    pub fn parse_whole(bytes: &[u8], path: &Path) -> Result<Self> {
        let model = Self::parse(bytes).filter(|model| !model.tokens.is_empty());
        model.ok_or_else(|| Error::model(path, "this is not a whole SentencePiece model; download it again"))
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let tokens = TokensById::new();
        let mut model =
            Self { tokens, algorithm: UNIGRAM, adds_space: true, charsmap: Vec::new(), collapses_spaces: true };
        protobuf::read(bytes, |section, field| match (section, field) {
            (1, Field::Bytes(piece)) => {
                model.tokens.insert(model.tokens.len().try_into().ok()?, parse_piece(piece)?);
                Some(())
            }
            // The trainer's settings, and the normaliser's.
            (2 | 3, Field::Bytes(settings)) => protobuf::read(settings, |number, field| {
                match (section, number, field) {
                    (2, 3, Field::Integer(algorithm)) => model.algorithm = algorithm,
                    (3, 2, Field::Bytes(map)) => model.charsmap = map.into(),
                    (3, 3, Field::Integer(flag)) => model.adds_space = flag != 0,
                    (3, 4, Field::Integer(flag)) => model.collapses_spaces = flag != 0,
                    _ => {}
                }
                Some(())
            }),
            _ => Some(()),
        })?;
        Some(model)
    }

    /// Whether every token of `tokenizer` is here under the same id, or is an added one.
    fn covers(&self, tokenizer: &Document) -> bool {
        let added: HashSet<_> = tokenizer.list("added_tokens").iter().map(|token| &token["id"]).collect();
        let mut vocab = tokenizer.get("model.vocab").and_then(Json::as_object).into_iter().flatten();
        vocab.all(|(text, id)| {
            let ours = id.as_u64().and_then(|id| self.tokens.get(&id.try_into().ok()?));
            ours.is_some_and(|token| token.text == *text) || added.contains(id)
        })
    }
}

fn parse_piece(message: &[u8]) -> Option<Token> {
    // GGUF took its token types, and their numbers, from SentencePiece.
    const KINDS: [Kind; 6] = [Kind::Normal, Kind::Unknown, Kind::Control, Kind::UserDefined, Kind::Unused, Kind::Byte];
    let mut token = Token::new("", Kind::Normal);
    protobuf::read(message, |number, field| {
        match (number, field) {
            (1, Field::Bytes(text)) => token.text = str::from_utf8(text).ok()?.into(),
            (2, Field::Float(score)) => token.score = score,
            (3, Field::Integer(kind)) => token.kind = KINDS.into_iter().find(|&known| known as u64 == kind)?,
            _ => {}
        }
        Some(())
    })?;
    Some(token).filter(|token| !token.text.is_empty() && !token.score.is_nan())
}

/// tokenizer.json has merges in place of scores. A token scores by the first merge that makes it.
pub(super) fn scored_by_merges(tokenizer: &Document) -> Result<TokensById> {
    let merges = merges(tokenizer)?.into_iter().enumerate().rev();
    let ranks: HashMap<_, _> = merges.map(|(rank, halves)| (halves.concat(), rank)).collect();
    let mut tokens = ordinary_tokens(tokenizer)?;
    let unknown = tokenizer.text("model.unk_token")?;
    for token in tokens.values_mut() {
        token.score = ranks.get(&token.text).map_or(NEVER_MERGED, |&rank| -(rank as f32));
        if Some(token.text.as_str()) == unknown {
            token.kind = Kind::Unknown;
        }
    }
    Ok(tokens)
}

/// Whether `tokenizer` puts a space before a text. Steps that do more than mark spaces are an error.
pub(super) fn adds_space(tokenizer: &Document) -> Result<bool> {
    let mut adds = false;
    let mut marks = false;
    let normalizers = steps(tokenizer.get("normalizer"), "normalizers");
    for step in normalizers.into_iter().chain(steps(tokenizer.get("pre_tokenizer"), "pretokenizers")) {
        let on_spaces = step["pattern"]["String"] == " ";
        match step["type"].as_str().unwrap_or_default() {
            "Prepend" if step["prepend"] == SPACE => adds = true,
            "Replace" if on_spaces && step["content"] == SPACE => marks = true,
            "Metaspace" if step["replacement"] == SPACE => {
                adds |= step["prepend_scheme"] != "never" && step["add_prefix_space"] != false;
                marks = true;
            }
            // Gemma splits at spaces when none is left.
            "Split" if on_spaces && marks => {}
            _ => {
                return Err(tokenizer.error(format!("GGUF's SentencePiece tokenizer has nothing like its step {step}")));
            }
        }
    }
    if !marks {
        return Err(tokenizer.error(format!("it has byte fallback, but does not write spaces as {SPACE}")));
    }
    Ok(adds)
}
