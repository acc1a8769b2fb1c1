//! Finding the tokens that the assistant writes in a rendered conversation.
//!
//! Each answer is rendered as the end of the conversation so far, which is how the model would have written it. Answers
//! share a sequence unless the template rewrites earlier turns, as those do that drop old reasoning.

use anyhow::Result;
use serde_json::{Map, Value as Json};

use crate::eval::Sequence;
use crate::text::{ChatEngine, ChatError, ChatTemplate, Conversation, Message, Tokenizer};

/// An answer that begins as no real one does: a character for private use.
const PROBE: &str = "\u{f8ff}";

pub(super) struct Renderer<'r> {
    pub engine: &'r ChatEngine,
    pub template: &'r ChatTemplate,
    pub tokenizer: &'r Tokenizer,
    /// The most tokens in a sequence.
    pub context: usize,
}

#[derive(Default)]
pub(super) struct Rendered {
    pub sequences: Vec<Sequence>,
    /// Whether an answer went beyond the context.
    pub is_cut: bool,
    /// Whether an answer was left out since the template does not write its tool calls.
    pub lost_calls: bool,
}

impl Renderer<'_> {
    pub fn render(&self, conversation: &Conversation) -> Result<Rendered> {
        let mut rendered = Rendered::default();
        for (index, message) in conversation.messages.iter().enumerate().filter(|(_, message)| is_scored(message)) {
            let earlier = &conversation.messages[..index];
            let text = self.text(conversation, earlier, Some(message))?;
            let opening = self.opening(conversation, earlier, &text)?;
            if !writes_calls(message, &text.as_bytes()[shared(text.as_bytes(), opening.as_bytes())..]) {
                rendered.lost_calls = true;
                continue;
            }
            let mut tokens = self.tokenizer.encode_prompt(&text)?;
            let start = shared(&tokens, &self.tokenizer.encode_prompt(&opening)?).max(1).min(tokens.len());
            let end = start + self.answer_len(&tokens[start..]);
            rendered.is_cut = end > self.context;
            tokens.truncate(end.min(self.context));
            if start < tokens.len() {
                rendered.add(tokens, start);
            }
            if rendered.is_cut {
                break;
            }
        }
        Ok(rendered)
    }

    /// The `earlier` messages, and then an `answer` or the prompt for one.
    fn text(&self, whole: &Conversation, earlier: &[Message], answer: Option<&Message>) -> Result<String, ChatError> {
        let mut variables = whole.variables.clone();
        variables.insert("add_generation_prompt".into(), answer.is_none().into());
        let messages = earlier.iter().chain(answer).cloned().collect();
        let conversation = Conversation { messages, tools: whole.tools.clone(), variables, time: whole.time };
        self.engine.render(self.template, &conversation)
    }

    /// A text that agrees with `text` up to the answer. That is the prompt, unless the template writes something else
    /// once the answer is there; then it is the conversation with another answer.
    fn opening(&self, whole: &Conversation, earlier: &[Message], text: &str) -> Result<String, ChatError> {
        match self.text(whole, earlier, None) {
            Ok(prompt) if text.starts_with(&prompt) && !earlier.is_empty() => Ok(prompt),
            Ok(_) | Err(ChatError::Template(_)) => {
                let probe = Message { role: "assistant".into(), content: PROBE.into(), fields: Map::new() };
                self.text(whole, earlier, Some(&probe))
            }
            Err(error) => Err(error),
        }
    }

    /// How many of the `rest` of the tokens a model would write: those up to the one that stops it.
    fn answer_len(&self, rest: &[u32]) -> usize {
        let stops = |place: &usize| self.tokenizer.is_stop(rest[*place]);
        let is_blank = |place: &usize| self.tokenizer.spelling(rest[*place]).trim_ascii().is_empty();
        let from_last_stop = (0..rest.len()).rev().skip_while(|place| !stops(place));
        // A template may end the whole text with a second one.
        let closing = from_last_stop.take_while(|place| stops(place) || is_blank(place));
        closing.filter(stops).last().map_or(rest.len(), |place| place + 1)
    }
}

impl Rendered {
    /// Adds an answer, which is `tokens` from `start` on.
    fn add(&mut self, tokens: Vec<u32>, start: usize) {
        let continued = self.sequences.pop_if(|last| tokens[..start].starts_with(&last.tokens));
        let mut predicted = continued.map_or(Vec::new(), |last| last.predicted);
        predicted.push(start..tokens.len());
        self.sequences.push(Sequence { tokens, predicted });
    }
}

/// In OpenAI's files for fine-tuning, a weight of zero marks an answer that is only context.
fn is_scored(message: &Message) -> bool {
    message.role == "assistant" && message.fields.get("weight").and_then(Json::as_f64) != Some(0.0)
}

/// Whether the rendered `answer` names each tool that `message` calls.
fn writes_calls(message: &Message, answer: &[u8]) -> bool {
    let answer = String::from_utf8_lossy(answer);
    let calls = message.fields.get("tool_calls").and_then(Json::as_array).into_iter().flatten();
    calls.filter_map(|call| call["function"]["name"].as_str()).all(|name| answer.contains(name))
}

/// The length of the start that both have.
fn shared<T: PartialEq>(first: &[T], second: &[T]) -> usize {
    first.iter().zip(second).take_while(|(a, b)| a == b).count()
}
