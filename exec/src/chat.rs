//! Chat templates, rendered in the environment that transformers gives them.

use std::borrow::Cow;
use std::io;
use std::time::SystemTime;

use ggufkit_gguf::validate::without_generation_tags;
use ggufkit_gguf::{KeyError, Metadata, keys};
use minijinja::value::{Kwargs, Value};
use minijinja::{Environment, ErrorKind, context};
use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};

/// Instructions that one rendering may run. Published templates need a few hundred for a message.
const FUEL: u64 = 1_000_000;
const MAX_INDENT: usize = 64;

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
    /// The template was stopped.
    #[error("the chat template did not finish within {FUEL} steps")]
    Endless,
}

/// One turn of a conversation.
#[derive(Clone, Debug, Serialize)]
pub struct Message {
    /// `system`, `user` or `assistant`.
    pub role: String,
    /// What was said.
    pub content: String,
}

/// What a template is applied to.
#[derive(Clone, Debug)]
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
#[derive(Clone, Debug, Default)]
pub struct ChatTemplate {
    /// The template's text.
    pub source: String,
    /// The value of its `bos_token` variable.
    pub bos_token: Option<String>,
    /// The value of its `eos_token` variable.
    pub eos_token: Option<String>,
}

impl ChatTemplate {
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
        let token = |text: &Option<String>| text.as_deref().map_or(Value::UNDEFINED, Value::from);
        let variables = context! {
            messages => conversation.messages,
            add_generation_prompt => conversation.messages.last().is_none_or(|last| last.role != "assistant"),
            bos_token => token(&self.bos_token),
            eos_token => token(&self.eos_token),
            tools => (),
            documents => (),
        };
        // Jinja reads every line end as a newline.
        let source = without_generation_tags(&self.source.replace("\r\n", "\n"));
        environment(conversation.time).render_str(&source, variables).map_err(|error| match error.kind() {
            ErrorKind::OutOfFuel => ChatError::Endless,
            kind => {
                let place = error.line().map_or(String::new(), |line| format!(" (line {line})"));
                ChatError::Template(error.detail().map_or(kind.to_string(), str::to_owned) + &place)
            }
        })
    }
}

fn environment(time: SystemTime) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_fuel(Some(FUEL));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("tojson", to_json);
    environment.add_function("raise_exception", |message: String| Err::<Value, _>(invalid(message)));
    environment.add_function("strftime_now", move |format: String| {
        let time = jiff::Timestamp::try_from(time).map_err(invalid)?;
        jiff::fmt::strtime::format(format.as_str(), time).map_err(invalid)
    });
    environment
}

fn invalid(problem: impl ToString) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, problem.to_string())
}

/// Python's `json.dumps`, which transformers puts in place of Jinja's HTML-safe filter.
fn to_json(value: Value, options: Kwargs) -> Result<String, minijinja::Error> {
    let mut json = serde_json::to_value(&value).map_err(invalid)?;
    if options.get::<Option<bool>>("sort_keys")? == Some(true) {
        json.sort_all_objects();
    }
    let separators: Option<Vec<String>> = options.get("separators")?;
    let mut bytes = Vec::new();
    let written = match (options.get::<Option<usize>>("indent")?, separators.as_deref()) {
        (Some(indent), _) => {
            let indent = vec![b' '; indent.min(MAX_INDENT)];
            json.serialize(&mut Serializer::with_formatter(&mut bytes, PrettyFormatter::with_indent(&indent)))
        }
        (None, Some([item, key])) => json.serialize(&mut Serializer::with_formatter(&mut bytes, OneLine { item, key })),
        (None, _) => json.serialize(&mut Serializer::with_formatter(&mut bytes, OneLine { item: ", ", key: ": " })),
    };
    written.map_err(invalid)?;
    let text = String::from_utf8_lossy(&bytes).into_owned();
    if options.get::<Option<bool>>("ensure_ascii")? != Some(true) {
        return Ok(text);
    }
    let escape = |unit: u16| if unit < 0x80 { char::from(unit as u8).into() } else { format!("\\u{unit:04x}") };
    Ok(text.encode_utf16().map(escape).collect())
}

/// JSON on one line, with these separators after an item and after a key.
struct OneLine<'a> {
    item: &'a str,
    key: &'a str,
}

impl Formatter for OneLine<'_> {
    fn begin_array_value<W: ?Sized + io::Write>(&mut self, writer: &mut W, first: bool) -> io::Result<()> {
        writer.write_all(if first { &[] } else { self.item.as_bytes() })
    }

    fn begin_object_key<W: ?Sized + io::Write>(&mut self, writer: &mut W, first: bool) -> io::Result<()> {
        self.begin_array_value(writer, first)
    }

    fn begin_object_value<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        writer.write_all(self.key.as_bytes())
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
            ("\n{% if %}", "line 2"),
        ] {
            let error = render(source).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
