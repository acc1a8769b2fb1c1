//! The tokens beside EOS at which generation stops.
//!
//! GGUF has one key for the end of a turn and one for the end of a message, and both stop. llama.cpp also stops at some
//! tokens for their text alone, and those need no key.

use super::templates::{self, Templates};
use super::turn_ending::texts_after_answer;
use super::vocabulary::{Kind, Vocabulary};
use crate::checkpoint::folder::Folder;
use crate::document::{Document, as_u32};
use crate::keys;
use crate::metadata::Metadata;
use crate::stop_texts::STOP_TEXTS;

/// Tokens with which the common chat formats end a turn. Beside `<|return|>`, `<|end|>` ends only a message.
#[rustfmt::skip]
const TERMINATORS: &[&str] = &[
    "<|return|>", "<|im_end|>", "<|eot_id|>", "<|end|>", "<end_of_turn>", "<|end_of_turn|>", "<turn|>", "<|eot|>",
];
/// GLM's format has no terminator: an answer ends where the model starts the user's turn, or a tool's.
const NEXT_SPEAKERS: [&str; 2] = ["<|user|>", "<|observation|>"];

/// Sets the two keys. `stops` has every token that a file calls EOS, starting with the one that is recorded as such.
/// `config` is config.json.
pub(super) fn describe(
    vocabulary: &Vocabulary,
    mut stops: Vec<u32>,
    config: &Document,
    templates: &Templates,
    folder: &mut Folder,
    metadata: &mut Metadata,
) {
    if !stops.is_empty() {
        stops.extend(implied_stops(vocabulary, config));
    }
    let text = |id: u32| vocabulary.text(id).unwrap_or_default();
    let listed = second_stop(vocabulary, &stops, templates);
    let written = written_terminator(vocabulary, &stops, templates).filter(|&id| Some(&id) != stops.first());
    let Some(turn_end) = written.or(customary_terminator(vocabulary, templates)).or(listed) else { return };
    metadata.set(keys::token_id("eot"), turn_end);
    let is_unlisted = !stops.contains(&turn_end);
    if is_unlisted {
        folder.warn(format!(
            "the chat template ends a turn with {}, which no config lists as a stop token; \
             it is recorded as the end-of-turn token",
            text(turn_end)
        ));
    }

    let needs_key = |&id: &u32| Some(&id) != stops.first() && !STOP_TEXTS.contains(&text(id));
    let mut others = stops.iter().copied().filter(|id| *id != turn_end && needs_key(id));
    let message_end = others.next().or(listed.filter(|_| is_unlisted));
    if let Some(id) = message_end {
        metadata.set(keys::token_id("eom"), id);
    }
    if let Some(id) = others.find(|&id| Some(id) != message_end) {
        folder.warn(format!("GGUF has no key left for the stop token {}, so generation runs on past it", text(id)));
    }

    // A runtime would print a user-defined token at the end of every answer.
    let is_shown = |id: &u32| needs_key(id) && vocabulary.kind(*id) == Some(Kind::UserDefined);
    let shown: Vec<u32> = [turn_end].into_iter().chain(message_end).filter(is_shown).collect();
    if !shown.is_empty() {
        vocabulary.describe_types(&shown, metadata);
    }
}

/// The control tokens that end generation although no file need call them EOS.
fn implied_stops(vocabulary: &Vocabulary, config: &Document) -> Vec<u32> {
    let speakers: Option<Vec<u32>> = NEXT_SPEAKERS.iter().map(|text| vocabulary.id(text)).collect();
    let end_of_document = config.get("eod_token_id").and_then(as_u32);
    let ids = speakers.into_iter().flatten().chain(end_of_document);
    ids.filter(|&id| vocabulary.kind(id) == Some(Kind::Control)).collect()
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
