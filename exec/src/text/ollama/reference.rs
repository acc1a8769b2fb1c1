//! The prompts that Ollama should be given, by the Jinja template.

use std::time::SystemTime;

use serde_json::json;

use super::date::PROBE_TIMES;
use super::dialogue::{Dialogue, Role};
use crate::text::{ChatEngine, ChatError, ChatTemplate, Conversation};

/// Marks the end of an answer that the model is to continue. The space shows whether the template trims.
const CUT: &str = "Cut0Here ";

pub struct Reference {
    template: ChatTemplate,
    engine: ChatEngine,
    /// Ollama's runner adds BOS even to a prompt that has it.
    adds_bos: bool,
    /// Some templates for images see text only in a list of parts.
    takes_parts: bool,
}

impl Reference {
    pub fn new(template: ChatTemplate, adds_bos: bool) -> Result<Self, ChatError> {
        const QUESTION: &str = "Any0Question";
        let question = Dialogue { system: None, turns: vec![(Role::User, QUESTION.into())], time: PROBE_TIMES[0] };
        let is_written = |reference: &Self| reference.whole(&question).is_ok_and(|text| text.contains(QUESTION));

        let plain = Self { template: template.clone(), engine: ChatEngine::default(), adds_bos, takes_parts: false };
        let in_parts = Self { template, engine: ChatEngine::default(), adds_bos, takes_parts: true };
        if !is_written(&plain) && is_written(&in_parts) {
            return Ok(in_parts);
        }
        plain.whole(&question)?;
        Ok(plain)
    }

    pub fn source(&self) -> &str {
        &self.template.source
    }

    /// Ollama has the model continue a last turn of the assistant's, so that turn is left open, as by transformers'
    /// `continue_final_message`.
    pub fn prompt(&self, dialogue: &Dialogue) -> Result<String, ChatError> {
        let mut dialogue = dialogue.clone();
        let Some((Role::Assistant, answer)) = dialogue.turns.last_mut() else { return self.whole(&dialogue) };
        *answer += CUT;
        let text = self.whole(&dialogue)?;
        Ok(match text.rsplit_once(CUT.trim_end()) {
            Some((open, rest)) if rest.starts_with(' ') => open.into(),
            Some((open, _)) => open.trim_end().into(),
            None => text,
        })
    }

    /// The text with every turn closed.
    pub fn whole(&self, dialogue: &Dialogue) -> Result<String, ChatError> {
        let system = dialogue.system.iter().map(|text| ("system", text.as_str()));
        let turns = dialogue.turns.iter().map(|(role, text)| (role.name(), text.as_str()));
        let mut conversation = Conversation::new(system.chain(turns));
        conversation.time = SystemTime::UNIX_EPOCH + dialogue.time.as_duration().unsigned_abs();
        if self.takes_parts {
            for message in &mut conversation.messages {
                message.fields.insert("content".into(), json!([{ "type": "text", "text": message.content }]));
            }
        }
        let text = self.engine.render(&self.template, &conversation)?;
        let added = self.template.bos_token.as_deref().filter(|_| self.adds_bos);
        Ok(added.and_then(|bos| text.strip_prefix(bos)).unwrap_or(&text).into())
    }
}
