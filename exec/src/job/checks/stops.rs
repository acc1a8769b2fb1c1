//! Whether a model stops generating where its reference would.

use crate::text::{ChatTemplate, Conversation, Tokenizer};
use anyhow::{Result, bail};
use ggufkit_gguf::{Metadata, keys};

use super::conversations::{ANSWER, QUESTION};
use super::ids::{MARKERS, is_control, named};
use super::source::{Source, token_text};
use super::{Status, Verdict};

/// A model's metadata, and the tokenizer that it describes.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub metadata: &'a Metadata,
    pub tokenizer: &'a Tokenizer,
}

impl Side<'_> {
    fn stop_ids(self) -> Vec<u32> {
        (0..self.tokenizer.len() as u32).filter(|&id| self.tokenizer.is_stop(id)).collect()
    }

    /// The ids that its template writes after an answer. The template's own check reports its faults.
    fn turn_ending(self) -> Option<Vec<u32>> {
        let template = ChatTemplate::from_metadata(self.metadata).ok()??;
        let text = template.render(&Conversation::new([("user", QUESTION), ("assistant", ANSWER)])).ok()?;
        self.tokenizer.encode(text.rsplit_once(ANSWER)?.1.as_bytes(), MARKERS).ok()
    }

    /// The control token with which its template ends a turn, and whether generation stops by the turn's end.
    fn terminator(self) -> Option<(u32, bool)> {
        let ending = self.turn_ending()?;
        let terminator = *ending.iter().find(|&&id| is_control(self.tokenizer, id))?;
        Some((terminator, ending.iter().any(|&id| self.tokenizer.is_stop(id))))
    }

    /// The key that can record one more stop token without dropping another.
    fn free_key(self) -> String {
        let id = |role| self.metadata.get(&keys::token_id(role));
        keys::token_id(if id("eot").is_none() || id("eot") == id("eos") { "eot" } else { "eom" })
    }
}

/// A reference that is a checkpoint has a `source`, and is its own tokenizer as GGUF holds it.
pub fn check(model: Side, reference: Side, source: Option<&Source>) -> Result<Verdict> {
    let name = |id: u32| named(model.tokenizer, &[id]);
    let stated = match source {
        Some(source) => stated_ids(source, reference.tokenizer)?,
        None => reference.stop_ids(),
    };
    let (kept, lost): (Vec<u32>, Vec<u32>) = stated.iter().partition(|&&id| model.tokenizer.is_stop(id));
    if let Some(&id) = lost.iter().find(|&&id| reference.tokenizer.is_stop(id)) {
        bail!("the reference stops at {}, and it does not", name(id));
    }

    let terminator = model.terminator();
    let ends_turns = |id: u32| terminator.is_some_and(|(terminator, _)| terminator == id);
    let may_stop = |id: u32| reference.tokenizer.is_stop(id) || stated.contains(&id) || ends_turns(id);
    if let Some(id) = model.stop_ids().into_iter().find(|&id| !may_stop(id)) {
        bail!("it stops at {}, and the reference does not", name(id));
    }
    if let Some((id, false)) = terminator {
        let problem = format!(
            "the template ends a turn with {}, which is not a stop token; make it one with `ggufkit edit --set {}={id}`",
            name(id),
            model.free_key()
        );
        let is_inherited = source.is_none() && reference.terminator() == terminator;
        return Ok(if is_inherited {
            Status::Warning.since(format!("as in the reference, {problem}"))
        } else {
            Status::Failed.since(problem)
        });
    }

    let names = |ids: Vec<u32>| named(model.tokenizer, &ids);
    Ok(match (kept.is_empty(), lost.is_empty()) {
        (_, false) => Status::Warning.since(format!("GGUF has no key left for the stop token {}", names(lost))),
        (true, true) => Status::Passed.since("the reference names no stop token"),
        (false, true) => Status::Passed.since(format!("stops at {}", names(kept))),
    })
}

/// The stop tokens that a checkpoint's files name.
fn stated_ids(source: &Source, converted: &Tokenizer) -> Result<Vec<u32>> {
    let eos = token_text(&source.config, "eos").map(|text| converted.encode(text.as_bytes(), MARKERS)).transpose()?;
    let mut stated = eos.filter(|ids| ids.len() == 1).unwrap_or_default();
    stated.extend(source.stop_ids.iter().filter(|&&id| (id as usize) < converted.len()));
    stated.sort_unstable();
    stated.dedup();
    Ok(stated)
}
