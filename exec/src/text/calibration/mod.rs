//! The text that models are calibrated on when the user gives none.
//!
//! A language model wrote it for this crate, so it carries the crate's licence and its news items are
//! fiction. It shares no passage with [`sample_text`](crate::sample_text).

use std::time::{Duration, UNIX_EPOCH};

use ggufkit_gguf::Metadata;

use crate::text::chat::{ChatEngine, ChatError, ChatTemplate, Conversation};
use crate::text::tokenizer::{EncodeOptions, Tokenizer, TokenizerError};

const DOCUMENTS: [&str; 3] = [include_str!("prose.txt"), include_str!("code.txt"), include_str!("languages.txt")];
const CHATS: &str = include_str!("chats.txt");
const BETWEEN_PASSAGES: &str = "\n%%\n";
/// The time that templates see. It is fixed, so that a run gives the same file on any day.
const NOW: Duration = Duration::from_secs(1_750_000_000);

/// About 120 kB of prose, code, fifteen languages and conversations, as tokens. The conversations
/// pass through the model's chat template if it has one that works. The kinds are interleaved
/// evenly, so the first chunks already hold them all.
pub fn built_in_calibration(tokenizer: &Tokenizer, metadata: &Metadata) -> Result<Vec<u32>, TokenizerError> {
    let mut template = ChatTemplate::from_metadata(metadata).ok().flatten();
    let engine = ChatEngine::default();
    let mut passages = Vec::new();
    for (text, is_chat) in DOCUMENTS.map(|text| (text, false)).into_iter().chain([(CHATS, true)]) {
        let count = text.split(BETWEEN_PASSAGES).count();
        for (index, passage) in text.split(BETWEEN_PASSAGES).enumerate() {
            let text =
                if is_chat { render(passage, &mut template, &engine) } else { format!("{}\n\n", passage.trim_end()) };
            let tokens =
                tokenizer.encode(text.as_bytes(), EncodeOptions { add_special: false, parse_special: is_chat })?;
            passages.push((index * 1000 / count, tokens));
        }
    }
    passages.sort_by_key(|(place, _)| *place);
    Ok(passages.into_iter().flat_map(|(_, tokens)| tokens).collect())
}

/// Each message of a `passage` follows a line with `@` and its role. A template that has to be
/// stopped is dropped, so that its time is lost only once.
fn render(passage: &str, template: &mut Option<ChatTemplate>, engine: &ChatEngine) -> String {
    let mut turns: Vec<(&str, String)> = Vec::new();
    for line in passage.lines() {
        match (line, turns.last_mut()) {
            ("@user" | "@assistant", _) | (_, None) => turns.push((line.trim_start_matches('@'), String::new())),
            (_, Some((_, content))) => content.extend([line, "\n"]),
        }
    }
    let turns = turns.iter().map(|(role, content)| (*role, content.trim_end()));
    let conversation = Conversation { time: UNIX_EPOCH + NOW, ..Conversation::new(turns.clone()) };
    match template.as_ref().map(|template| engine.render(template, &conversation)) {
        Some(Ok(prompt)) => return prompt,
        Some(Err(ChatError::Stopped(_))) => *template = None,
        _ => {}
    }
    turns.flat_map(|(role, content)| [role, ": ", content, "\n\n"]).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_run_of_eight_words_is_in_the_scoring_text() {
        let scored: Vec<_> = crate::sample_text().split_whitespace().collect();
        let scored: HashSet<_> = scored.windows(8).collect();
        for text in DOCUMENTS.into_iter().chain([CHATS]) {
            assert!(text.len() > 20_000 && !text.contains('\r'));
            let words: Vec<_> = text.split_whitespace().collect();
            assert_eq!(words.windows(8).find(|run| scored.contains(run)), None);
        }
    }

    #[test]
    fn conversations_pass_through_a_template_that_works() {
        let template = |source: &str| Some(ChatTemplate::new(source));
        let render = |passage, template: &mut _| render(passage, template, &ChatEngine::default());
        let passage = "@user\nHi\n@there\n@assistant\nHello\n";
        let plain = "user: Hi\n@there\n\nassistant: Hello\n\n";
        let mut tags = template("{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}");
        assert_eq!(render(passage, &mut tags), "<user>Hi\n@there<assistant>Hello");
        assert_eq!(render(passage, &mut template("{{ raise_exception('no') }}")), plain);
        let mut wordy = template("{{ 'a' * 10**6 }}");
        assert_eq!(render(passage, &mut wordy), plain);
        assert!(wordy.is_none());
        assert_eq!(render(passage, &mut None), plain);
    }
}
