//! Chat templates, rendered in the environment that transformers gives them.

mod isolation;
mod jinja;

use std::borrow::Cow;
use std::time::SystemTime;

use ggufkit_gguf::{KeyError, Metadata, keys, limits};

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

/// One turn of a conversation.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Message {
    /// `system`, `user` or `assistant`.
    pub role: String,
    /// What was said.
    pub content: String,
}

/// What a template is applied to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Conversation {
    /// The turns so far. Unless the last is the assistant's, the text ends by opening its turn.
    pub messages: Vec<Message>,
    /// The time that `strftime_now` reports, in UTC.
    pub time: SystemTime,
}

impl Conversation {
    /// A conversation of (role, content) pairs, held now.
    pub fn new<'a>(turns: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let message = |(role, content): (&str, &str)| Message { role: role.into(), content: content.into() };
        Self { messages: turns.into_iter().map(message).collect(), time: SystemTime::now() }
    }
}

/// A Jinja template that turns a conversation into a model's prompt. It can read no file.
///
/// Its steps and its output are limited. Its memory and time are only after [`isolate_chat_templates`].
#[derive(Clone, Debug)]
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
        let Some(source) = metadata.optional::<Cow<str>>(keys::CHAT_TEMPLATE)? else { return Ok(None) };
        let tokens: Vec<&[u8]> = metadata.required(keys::TOKENS)?;
        let text = |role| -> Result<_, KeyError> {
            let token = metadata.optional::<u32>(&keys::token_id(role))?.and_then(|id| tokens.get(id as usize));
            Ok(token.map(|token| String::from_utf8_lossy(token).into()))
        };
        Ok(Some(Self { source: source.into(), bos_token: text("bos")?, eos_token: text("eos")? }))
    }

    /// The prompt for `conversation`.
    pub fn render(&self, conversation: &Conversation) -> Result<String, ChatError> {
        if self.source.len() as u64 > limits::TEMPLATE_BYTES {
            return Err(ChatError::Stopped(format!("it is above the limit of {} bytes", limits::TEMPLATE_BYTES)));
        }
        if isolation::is_enabled() { isolation::render(self, conversation) } else { jinja::render(self, conversation) }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn render(source: &str) -> Result<String, ChatError> {
        let mut conversation = Conversation::new([("system", " Be brief. "), ("user", "é<")]);
        conversation.time = SystemTime::UNIX_EPOCH + Duration::from_secs(86_400);
        ChatTemplate { source: source.into(), bos_token: Some("<s>".into()), eos_token: None }.render(&conversation)
    }

    #[test]
    fn templates_render_as_in_transformers() {
        for (source, expected) in [
            ("{{ bos_token }}{{ eos_token }}{% if add_generation_prompt %}A{% endif %}\n", "<s>A"),
            ("  {% for m in messages %}\r\n{{ m.role }}\r\n  {% endfor %}\r\n", "system\nuser\n"),
            ("{{ messages[0]['content'].strip().split(' ')[-1].upper() }}", "BRIEF."),
            ("{% generation %}a{%- endgeneration %}", "a"),
            ("{{ strftime_now('%d %b %Y') }}", "02 Jan 1970"),
            ("{{ messages[1] | tojson }}", r#"{"role": "user", "content": "é<"}"#),
            ("{{ {'b': 'é', 'a': 1} | tojson(sort_keys=true, ensure_ascii=true) }}", r#"{"a": 1, "b": "\u00e9"}"#),
            ("{{ [1, 2] | tojson(indent=1) }}{{ [1, 2] | tojson(separators=(',', ':')) }}", "[\n 1,\n 2\n][1,2]"),
            ("{% if tools is none and 'a' not in controls %}plain{% endif %}", "plain"),
        ] {
            assert_eq!(render(source).unwrap(), expected, "{source}");
        }
    }

    #[test]
    fn a_template_that_objects_loops_or_reads_a_file_is_an_error() {
        for (source, expected) in [
            ("{{ raise_exception('No system role') }}", "No system role"),
            ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "did not finish"),
            ("{% include 'Cargo.toml' %}", "Cargo.toml"),
            ("{{ 'a' * 10**6 }}", "writes more than"),
            ("\n{% if %}", "line 2"),
        ] {
            let error = render(source).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
