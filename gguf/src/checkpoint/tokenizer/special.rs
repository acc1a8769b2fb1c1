//! Special tokens: which id plays which role, and which are added to a text.

use serde_json::Value as Json;

use super::pretokenizer::steps;
use super::templates::{self, Templates};
use super::turn_ending::texts_after_answer;
use super::vocabulary::Vocabulary;
use crate::checkpoint::folder::Folder;
use crate::document::{Document, as_u32};
use crate::error::Result;
use crate::keys;
use crate::metadata::Metadata;

/// Each role in transformers' spelling and in GGUF's.
const ROLES: &[(&str, &str)] =
    &[("bos", "bos"), ("eos", "eos"), ("unk", "unknown"), ("sep", "seperator"), ("pad", "padding"), ("mask", "mask")];

/// Tokens with which the common chat formats end a turn. Beside `<|return|>`, `<|end|>` ends only a message.
const TERMINATORS: &[&str] = &["<|return|>", "<|im_end|>", "<|eot_id|>", "<|end|>", "<end_of_turn>", "<|end_of_turn|>"];

/// Sets the special ids. The tokenizer's files outrank config.json, which outranks the generation config.
pub(in crate::checkpoint) fn describe(
    vocabulary: &Vocabulary,
    configs: [&Document; 2],
    templates: &Templates,
    folder: &mut Folder,
    metadata: &mut Metadata,
) -> Result<()> {
    let map = folder.json("special_tokens_map.json")?;
    let mut stops = Vec::new();
    for &(role, gguf_role) in ROLES {
        let ids = candidates(role, vocabulary, [&vocabulary.config, &map], configs, folder);
        if let Some(&id) = ids.first() {
            metadata.set(keys::token_id(gguf_role), id);
        }
        if role == "eos" {
            stops = ids;
        }
    }
    describe_endings(vocabulary, &stops, templates, folder, metadata);
    describe_additions(vocabulary, folder, metadata)
}

/// Every token that some file gives the role, by text in `named` or by id in `numbered`.
fn candidates(
    role: &str,
    vocabulary: &Vocabulary,
    named: [&Document; 2],
    numbered: [&Document; 2],
    folder: &mut Folder,
) -> Vec<u32> {
    let text_key = format!("{role}_token");
    let id_key = format!("{role}_token_id");
    let named = named.into_iter().filter_map(|document| document.get(&text_key)).map(|token| {
        let text = token.get("content").unwrap_or(token);
        (text, text.as_str().and_then(|text| vocabulary.id(text)))
    });
    let numbered = numbered.into_iter().flat_map(|document| document.list(&id_key));
    let numbered = numbered.map(|id| (id, as_u32(id).filter(|&id| vocabulary.text(id).is_some())));
    let mut ids = Vec::new();
    let mut stray = None;
    for (stated, id) in named.chain(numbered) {
        ids.extend(id);
        stray = stray.or(id.is_none().then_some(stated));
    }
    if let Some(stated) = stray {
        folder.warn(format!("the {role} token {stated} is not in the vocabulary, and is ignored"));
    }
    ids
}

/// Records the token that ends a turn. GGUF has one key for it and one for the end of a message, and both stop.
fn describe_endings(
    vocabulary: &Vocabulary,
    stops: &[u32],
    templates: &Templates,
    folder: &mut Folder,
    metadata: &mut Metadata,
) {
    let customary = customary_terminator(vocabulary, templates);
    let listed = second_stop(vocabulary, stops, templates);
    let written = written_terminator(vocabulary, stops, templates).filter(|&id| Some(&id) != stops.first());
    let Some(id) = written.or(customary).or(listed) else { return };
    metadata.set(keys::token_id("eot"), id);
    if !stops.contains(&id) {
        folder.warn(format!(
            "the chat template ends a turn with {}, which no config lists as a stop token; \
             it is recorded as the end-of-turn token",
            vocabulary.text(id).unwrap_or_default()
        ));
        if let Some(displaced) = listed {
            metadata.set(keys::token_id("eom"), displaced);
        }
    }
}

/// Of the control tokens that the default template writes after an answer, a stop token, or else the first.
fn written_terminator(vocabulary: &Vocabulary, stops: &[u32], templates: &Templates) -> Option<u32> {
    /// A terminator follows the answer closely. This bounds the search in a template of any size.
    const NEAR: usize = 256;
    let eos = stops.first().and_then(|&id| vocabulary.text(id)).unwrap_or_default();
    let texts = texts_after_answer(templates.get(templates::DEFAULT)?, eos);
    texts.iter().filter(|text| !text.trim().is_empty()).take(2).find_map(|text| {
        let ids = vocabulary.control_tokens_in(&text[..text.floor_char_boundary(NEAR)]);
        ids.iter().find(|id| stops.contains(id)).or(ids.first()).copied()
    })
}

fn is_in_template(text: &str, templates: &Templates) -> bool {
    templates.values().any(|template| template.contains(text))
}

fn customary_terminator(vocabulary: &Vocabulary, templates: &Templates) -> Option<u32> {
    TERMINATORS.iter().filter(|text| is_in_template(text, templates)).find_map(|text| vocabulary.id(text))
}

/// A stop token other than EOS, by preference one that a template holds.
fn second_stop(vocabulary: &Vocabulary, stops: &[u32], templates: &Templates) -> Option<u32> {
    let others = || stops.iter().copied().filter(|&id| id != stops[0]);
    others().find(|&id| vocabulary.text(id).is_some_and(|text| is_in_template(text, templates))).or(others().next())
}

/// Sets whether BOS and EOS are added. Both are always stated, since llama.cpp's defaults vary with `pre`.
fn describe_additions(vocabulary: &Vocabulary, folder: &mut Folder, metadata: &mut Metadata) -> Result<()> {
    let processors = steps(vocabulary.tokenizer.get("post_processor"), "processors");
    let frame = processors.iter().find_map(|step| step["single"].as_array()).map_or(&[][..], Vec::as_slice);
    for (role, key, piece) in [("bos", keys::ADD_BOS, frame.first()), ("eos", keys::ADD_EOS, frame.last())] {
        let framing = piece.and_then(|piece| piece.pointer("/SpecialToken/id")).and_then(Json::as_str);
        let framing = framing.and_then(|text| vocabulary.id(text));
        // With only tokenizer.model to go by, transformers adds BOS.
        let by_default = framing.is_some() || (role == "bos" && vocabulary.tokenizer.root.is_null());
        let adds = vocabulary.config.flag(&format!("add_{role}_token"))?.unwrap_or(by_default);
        let id_key = keys::token_id(role);
        let stated = metadata.get(&id_key).and_then(|id| id.as_u64());
        if let Some(id) = framing.filter(|&id| adds && stated != Some(id.into())) {
            if let Some(stated) = stated {
                folder.warn(format!(
                    "the {role} token is {stated}, but tokenizer.json adds {id} to a text; {id} is used"
                ));
            }
            metadata.set(&id_key, id);
        }
        metadata.set(key, adds && metadata.get(&id_key).is_some());
    }
    Ok(())
}
