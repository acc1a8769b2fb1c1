//! The token list, with llama.cpp's corrections to it.
//!
//! Many files mark their end-of-turn and fill-in-the-middle tokens wrongly or not at all, so
//! llama.cpp recognises them by their text. The lists of such texts below are its own.

use std::collections::HashMap;

use ggufkit_gguf::internal::STOP_TEXTS;
use ggufkit_gguf::{Array, KeyError, Metadata, keys};

/// A role, whether it ends generation, and the texts that fill it when no key does.
#[rustfmt::skip]
const ROLES: &[(&str, bool, &[&str])] = &[
    ("eot", true, &[]),
    ("eom", true, &[]),
    ("fim_pre", false, &[
        "<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<｜fim▁begin｜>", "<PRE>", "▁<PRE>", "<|code_prefix|>",
        "<|prefix|>",
    ]),
    ("fim_suf", false, &[
        "<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<｜fim▁hole｜>", "<SUF>", "▁<SUF>", "<|code_suffix|>",
        "<|suffix|>",
    ]),
    ("fim_mid", false, &[
        "<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<｜fim▁end｜>", "<MID>", "▁<MID>", "<|code_middle|>",
        "<|middle|>",
    ]),
    ("fim_pad", true, &["<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"]),
    ("fim_rep", true, &["<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"]),
    ("fim_sep", true, &["<|file_sep|>"]),
];

/// gpt-oss's message markers, which stay visible in generated text.
const VISIBLE_MARKERS: &[&str] = &["<|channel|>", "<|message|>", "<|start|>", "<|constrain|>"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Normal,
    /// Matched in text only on request, and invisible in output. The unknown token is one.
    Control,
    /// Always matched in text, and stored without the byte alphabet.
    UserDefined,
    /// One byte, written as `<0x0A>`.
    Byte,
    Unused,
}

#[derive(Debug)]
pub struct Token {
    pub text: Vec<u8>,
    pub kind: Kind,
    pub stops: bool,
}

#[derive(Debug)]
pub struct Vocabulary {
    pub tokens: Vec<Token>,
    ids: HashMap<Vec<u8>, u32>,
}

impl Vocabulary {
    pub fn read(metadata: &Metadata, default_eos: Option<u32>) -> Result<Self, KeyError> {
        let texts: Vec<&[u8]> = metadata.required(keys::TOKENS)?;
        if texts.is_empty() {
            return Err(KeyError::new(keys::TOKENS, "is empty"));
        }
        let kinds = read_kinds(metadata, texts.len())?;
        let mut vocabulary = Self {
            tokens: texts
                .iter()
                .zip(kinds)
                .map(|(text, kind)| Token { text: text.to_vec(), kind, stops: false })
                .collect(),
            ids: texts.iter().map(|text| text.to_vec()).zip(0..).collect(),
        };
        vocabulary.mark_roles(metadata)?;
        vocabulary.mark_known_texts();
        if let Some(eos) = vocabulary.role(metadata, "eos", default_eos)? {
            vocabulary.tokens[eos as usize].stops = true;
        }
        Ok(vocabulary)
    }

    pub fn id(&self, text: &[u8]) -> Option<u32> {
        self.ids.get(text).copied()
    }

    /// The token that the metadata names for `role`, else `default`. Ids out of range do not count.
    pub fn role(&self, metadata: &Metadata, role: &str, default: Option<u32>) -> Result<Option<u32>, KeyError> {
        let named = metadata.optional::<u32>(&keys::token_id(role))?;
        Ok(named.into_iter().chain(default).find(|&id| (id as usize) < self.tokens.len()))
    }

    /// The token for what cannot be spelled.
    pub fn unknown(&self, metadata: &Metadata, default: u32) -> Result<u32, KeyError> {
        let missing = || KeyError::new(&keys::token_id("unknown"), "names no token, and this tokenizer needs one");
        self.role(metadata, "unknown", Some(default))?.ok_or_else(missing)
    }

    fn mark_roles(&mut self, metadata: &Metadata) -> Result<(), KeyError> {
        for &(role, stops, texts) in ROLES {
            if let Some(id) = self.role(metadata, role, None)? {
                self.tokens[id as usize].stops |= stops;
            } else if let Some(text) = texts.iter().find(|text| self.has(text)) {
                self.mark(text, Kind::Control, stops);
            }
        }
        Ok(())
    }

    fn mark_known_texts(&mut self) {
        STOP_TEXTS.iter().for_each(|text| self.mark(text, Kind::Control, true));
        VISIBLE_MARKERS.iter().for_each(|text| self.mark(text, Kind::UserDefined, false));
        // Where a turn has several messages, `<|end|>` closes only one of them.
        if (self.has("<|call|>") || self.has("<|calls|>")) && (self.has("<|return|>") || self.has("<|flush|>")) {
            self.mark("<|end|>", Kind::UserDefined, false);
        }
        // Beside this token, `</s>` is the HTML tag.
        if self.has("<|tool_response>") {
            self.mark("</s>", Kind::Normal, false);
        }
    }

    fn has(&self, text: &str) -> bool {
        self.id(text.as_bytes()).is_some()
    }

    fn mark(&mut self, text: &str, kind: Kind, stops: bool) {
        if let Some(id) = self.id(text.as_bytes()) {
            let token = &mut self.tokens[id as usize];
            token.kind = kind;
            token.stops = stops;
        }
    }
}

fn read_kinds(metadata: &Metadata, count: usize) -> Result<Vec<Kind>, KeyError> {
    let Some(types) = metadata.optional::<&Array>(keys::TOKEN_TYPES)? else { return Ok(vec![Kind::Normal; count]) };
    if types.len() < count {
        return Err(KeyError::new(keys::TOKEN_TYPES, format!("has {} entries for {count} tokens", types.len())));
    }
    let kinds = types.iter().map(|value| match value.as_integer() {
        Some(1) => Ok(Kind::Normal),
        Some(2 | 3) => Ok(Kind::Control),
        Some(4) => Ok(Kind::UserDefined),
        Some(6) => Ok(Kind::Byte),
        Some(_) => Ok(Kind::Unused),
        None => Err(KeyError::new(keys::TOKEN_TYPES, "must be an array of integers")),
    });
    kinds.collect()
}
