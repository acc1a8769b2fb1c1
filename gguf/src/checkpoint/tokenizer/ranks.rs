//! A vocabulary in tiktoken's manner: byte strings with ranks, and no merges.
//!
//! tiktoken joins the two neighbours whose joint text has the lowest rank. Wherever a token forms, no merge has crossed
//! its edges, so its bytes have merged just as they do alone. One merge for each token therefore gives the same ids.

use std::collections::HashMap;
use std::iter::repeat_n;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value as Json, json};

use crate::bpe::alphabet;
use crate::bpe::merging::merge;
use crate::checkpoint::folder::Folder;
use crate::limits;

#[derive(Default)]
pub(super) struct Ranks(HashMap<Vec<u8>, u32>);

/// The bytes of a token that is written in base64. The error continues a sentence about the token.
pub(super) fn decode(token: &str) -> Result<Vec<u8>, String> {
    let bytes = STANDARD.decode(token).map_err(|error| format!("is not base64: {error}"))?;
    match bytes.len() as u64 {
        0 => Err("is empty".into()),
        1..=limits::RANKED_TOKEN_BYTES => Ok(bytes),
        len => Err(format!("has {len} bytes, above the limit of {}", limits::RANKED_TOKEN_BYTES)),
    }
}

/// The `pre_tokenizer` of a tokenizer.json that cuts text into the matches of `pattern`.
pub(super) fn splitting_by(pattern: &str) -> Json {
    splitting_with(json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}))
}

/// The `pre_tokenizer` of a byte-level tokenizer.json whose only cuts are those of `step`.
pub(super) fn splitting_with(step: Json) -> Json {
    json!({"type": "Sequence", "pretokenizers": [step, {"type": "ByteLevel", "use_regex": false}]})
}

impl Ranks {
    pub fn rank(&self, token: &[u8]) -> Option<u32> {
        self.0.get(token).copied()
    }

    /// The error continues a sentence about the token.
    pub fn insert(&mut self, token: Vec<u8>, rank: u32) -> Result<(), String> {
        self.0.insert(token, rank).map_or(Ok(()), |earlier| Err(format!("repeats the one of rank {earlier}")))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// One more than the highest rank.
    pub fn end(&self) -> usize {
        self.0.values().max().map_or(0, |&rank| (rank as usize).saturating_add(1))
    }

    pub fn warn_of_missing_bytes(&self, folder: &mut Folder) {
        let bytes = (0..=u8::MAX).filter(|&byte| self.rank(&[byte]).is_some()).count();
        if bytes < 256 {
            folder
                .warn(format!("the vocabulary has {bytes} of the 256 byte tokens: the others are dropped from a text"));
        }
    }

    /// The `model` of a tokenizer.json, in which rank zero has the id `first_id`.
    ///
    /// tiktoken takes a known word whole. That shows only if some token has no merge, and `ignore_merges` says so.
    pub fn to_model(&self, first_id: u32) -> Json {
        let spell = |bytes: &[u8]| bytes.iter().copied().map(alphabet::letter).collect::<String>();
        let mut tokens: Vec<_> = self.0.iter().map(|(token, &rank)| (rank, token)).collect();
        tokens.sort_unstable();
        let mut merges = Vec::new();
        let mut has_unmerged = false;
        for (_, token) in tokens.iter().filter(|(_, token)| token.len() > 1) {
            match self.parts(token)[..] {
                [left, right] => merges.push(format!("{} {}", spell(left), spell(right))),
                _ => has_unmerged = true,
            }
        }
        let mut model = json!({"type": "BPE", "ignore_merges": has_unmerged});
        model["vocab"] =
            tokens.iter().map(|&(rank, token)| (spell(token), u64::from(first_id) + u64::from(rank))).collect();
        model["merges"] = merges.into();
        model
    }

    /// What the bytes of `token` merge into, short of the token itself.
    fn parts<'a>(&self, token: &'a [u8]) -> Vec<&'a [u8]> {
        let rank =
            |joined: &[u8], _| self.rank(joined).filter(|_| joined.len() < token.len()).map(|rank| rank as usize);
        merge(token, repeat_n(1, token.len()), rank).collect()
    }
}
