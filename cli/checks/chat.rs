//! Whether a model is prompted, and stops, as its checkpoint would.

use anyhow::{Result, bail, ensure};
use ggufkit_exec::{ChatTemplate, Conversation, Tokenizer};
use ggufkit_gguf::Metadata;

use super::ids::{MARKERS, is_control};
use super::source::{Source, token_text};
use super::{Status, Verdict};

const QUESTION: (&str, &str) = ("user", " Où est\nParis ? ");
const ANSWER: (&str, &str) = ("assistant", "In France, on the Seine");
const CONVERSATIONS: &[&[(&str, &str)]] =
    &[&[QUESTION], &[("system", "Be brief."), QUESTION], &[QUESTION, ANSWER], &[QUESTION, ANSWER, QUESTION]];

pub fn template(model: &Metadata, source: &Source) -> Result<Verdict> {
    let (found, expected) = match (ChatTemplate::from_metadata(model)?, &source.template) {
        (Some(found), Some(expected)) => (found, expected),
        (None, None) => return Ok(Status::Passed.since("neither it nor the checkpoint has a template")),
        (Some(_), None) => return Ok(Status::Warning.since("it has a template, and the checkpoint has none")),
        (None, Some(_)) => bail!("the checkpoint has a template, and it has none"),
    };
    let (mut rendered, mut refusal) = (0, String::new());
    for turns in CONVERSATIONS {
        let conversation = Conversation::new(turns.iter().copied());
        match (found.render(&conversation), expected.render(&conversation)) {
            (found, Ok(expected)) => {
                let found = found?;
                let same = found.chars().zip(expected.chars()).take_while(|(a, b)| a == b).count();
                let rest = |text: &str| text.chars().skip(same).take(40).collect::<String>();
                let (ours, theirs) = (rest(&found), rest(&expected));
                ensure!(found == expected, "from character {same} it writes {ours:?}, and the checkpoint {theirs:?}");
                rendered += 1;
            }
            // Some templates refuse a system message.
            (_, Err(error)) => refusal = error.to_string(),
        }
    }
    if rendered == 0 {
        ensure!(found.source == expected.source, "its text is not the checkpoint's, and {refusal}");
        return Ok(Status::Warning.since(format!("the checkpoint's text, but not rendered: {refusal}")));
    }
    Ok(Status::Passed.since(format!("the checkpoint's prompts for {rendered} conversations")))
}

/// `converted` is the checkpoint's own tokenizer as GGUF holds it.
pub fn stop_tokens(metadata: &Metadata, model: &Tokenizer, converted: &Tokenizer, source: &Source) -> Result<Verdict> {
    let name = |id: u32| format!("{:?} ({id})", String::from_utf8_lossy(model.spelling(id)));
    let eos = token_text(&source.config, "eos").map(|text| converted.encode(text.as_bytes(), MARKERS)).transpose()?;
    let mut stated: Vec<u32> = eos.filter(|ids| ids.len() == 1).unwrap_or_default();
    stated.extend(source.stop_ids.iter().filter(|&&id| (id as usize) < model.len()));
    stated.sort_unstable();
    stated.dedup();
    let (kept, lost): (Vec<u32>, Vec<u32>) = stated.iter().partition(|&&id| model.is_stop(id));
    if let Some(&id) = lost.iter().find(|&&id| converted.is_stop(id)) {
        bail!("the checkpoint stops at {}, and it does not", name(id));
    }
    if let Some(id) = (0..model.len() as u32).find(|&id| model.is_stop(id) && !converted.is_stop(id)) {
        bail!("it stops at {}, and the checkpoint does not", name(id));
    }
    let ending = turn_ending(metadata, model).unwrap_or_default();
    if !ending.iter().any(|&id| model.is_stop(id))
        && let Some(&id) = ending.iter().find(|&&id| is_control(model, id))
    {
        bail!(
            "the template ends a turn with {}, which is not a stop token; \
             make it one with `ggufkit edit --set tokenizer.ggml.eot_token_id={id}`",
            name(id)
        );
    }
    let names = |ids: Vec<u32>| ids.into_iter().map(name).collect::<Vec<_>>().join(", ");
    Ok(match (kept.is_empty(), lost.is_empty()) {
        (_, false) => Status::Warning.since(format!("GGUF has no key left for the stop token {}", names(lost))),
        (true, true) => Status::Passed.since("the checkpoint names no stop token"),
        (false, true) => Status::Passed.since(format!("stops at {}", names(kept))),
    })
}

/// The ids that the model's template writes after an answer. The template's own check reports its faults.
fn turn_ending(metadata: &Metadata, tokenizer: &Tokenizer) -> Option<Vec<u32>> {
    let text = ChatTemplate::from_metadata(metadata).ok()??.render(&Conversation::new([QUESTION, ANSWER])).ok()?;
    tokenizer.encode(text.rsplit_once(ANSWER.1)?.1.as_bytes(), MARKERS).ok()
}
