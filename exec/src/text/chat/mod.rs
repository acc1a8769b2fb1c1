//! Chat templates, rendered in the environment that transformers gives them.

mod conversation;
mod isolation;
mod jinja;
mod json;
mod python;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::cell::RefCell;

use ggufkit_gguf::{KeyError, Metadata, keys, limits};
use serde::{Deserialize, Serialize};

pub use self::conversation::{Conversation, Message};
use self::isolation::Worker;
pub use self::isolation::isolate_chat_templates;

/// Why a chat template cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ChatError {
    /// A key that the template needs is unusable.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// The template does not parse, rejects the conversation, or fails while it runs.
    #[error("the chat template fails: {0}")]
    Template(String),
    /// The template goes past a limit on its size, steps, output, memory or time.
    #[error("the chat template was stopped: {0}")]
    Stopped(String),
    /// No process could be started for it. See [`isolate_chat_templates`].
    #[error("cannot start a process for the chat template: {0}")]
    Process(std::io::Error),
}

/// A Jinja template that turns a conversation into a model's prompt. It can read no file.
///
/// Its steps and its output are limited. Its memory and time are only after [`isolate_chat_templates`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChatTemplate {
    /// The template's text.
    pub source: String,
    /// The value of its `bos_token` variable.
    pub bos_token: Option<String>,
    /// The value of its `eos_token` variable.
    pub eos_token: Option<String>,
}

impl ChatTemplate {
    /// A template with this text, whose token variables are undefined.
    pub fn new(source: impl Into<String>) -> Self {
        Self { source: source.into(), bos_token: None, eos_token: None }
    }

    /// The model's default template, if it has one.
    pub fn from_metadata(metadata: &Metadata) -> Result<Option<Self>, ChatError> {
        Self::from_key(metadata, keys::CHAT_TEMPLATE)
    }

    /// The template under `key`, such as `tokenizer.chat_template.tool_use`, if the model has it.
    pub fn from_key(metadata: &Metadata, key: &str) -> Result<Option<Self>, ChatError> {
        let Some(source) = metadata.optional::<Cow<str>>(key)? else { return Ok(None) };
        let tokens: Vec<&[u8]> = metadata.required(keys::TOKENS)?;
        let text = |role| -> Result<_, KeyError> {
            let token = metadata.optional::<u32>(&keys::token_id(role))?.and_then(|id| tokens.get(id as usize));
            Ok(token.map(|token| String::from_utf8_lossy(token).into()))
        };
        Ok(Some(Self { source: source.into(), bos_token: text("bos")?, eos_token: text("eos")? }))
    }

    /// The prompt for `conversation`.
    pub fn render(&self, conversation: &Conversation) -> Result<String, ChatError> {
        ChatEngine::default().render(self, conversation)
    }
}

/// Renders one prompt after another. Isolated templates share a process, since starting one takes longer than a prompt.
#[derive(Default)]
pub(crate) struct ChatEngine {
    idle: RefCell<Option<Worker>>,
}

impl ChatEngine {
    pub fn render(&self, template: &ChatTemplate, conversation: &Conversation) -> Result<String, ChatError> {
        if template.source.len() as u64 > limits::TEMPLATE_BYTES {
            return Err(ChatError::Stopped(format!("it is above the limit of {} bytes", limits::TEMPLATE_BYTES)));
        }
        if isolation::is_enabled() {
            isolation::render(&mut self.idle.borrow_mut(), template, conversation)
        } else {
            jinja::render(template, conversation)
        }
    }
}
