//! The variables, filters and functions that transformers gives a template.

use std::io;
use std::time::SystemTime;

use ggufkit_gguf::validate::without_generation_tags;
use minijinja::value::{Kwargs, Value};
use minijinja::{Environment, ErrorKind, context};
use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};

use super::{ChatError, ChatTemplate, Conversation, Message};

/// Instructions that one rendering may run. Published templates need a few hundred for a message.
const FUEL: u64 = 1_000_000;
/// A prompt may be this much longer than twice its messages.
const ADDED_BYTES: usize = 256 << 10;
/// Characters that are kept of an error, whose text the template may choose.
const ERROR_LEN: usize = 1000;
const MAX_INDENT: usize = 64;

/// Renders on the calling thread.
pub(super) fn render(template: &ChatTemplate, conversation: &Conversation) -> Result<String, ChatError> {
    let messages = &conversation.messages;
    let token = |text: &Option<String>| text.as_deref().map_or(Value::UNDEFINED, Value::from);
    let turn = |Message { role, content }: &Message| context! { role, content };
    let variables = context! {
        messages => Vec::from_iter(messages.iter().map(turn)),
        add_generation_prompt => messages.last().is_none_or(|last| last.role != "assistant"),
        bos_token => token(&template.bos_token),
        eos_token => token(&template.eos_token),
        tools => (),
        documents => (),
    };
    // Jinja reads every line end as a newline.
    let source = without_generation_tags(&template.source.replace("\r\n", "\n"));
    let prompt = environment(conversation.time).render_str(&source, variables).map_err(explain)?;
    let most = ADDED_BYTES + 2 * messages.iter().map(|turn| turn.role.len() + turn.content.len()).sum::<usize>();
    if prompt.len() > most {
        return Err(ChatError::Stopped(format!("it writes more than {most} bytes")));
    }
    Ok(prompt)
}

fn explain(error: minijinja::Error) -> ChatError {
    if error.kind() == ErrorKind::OutOfFuel {
        return ChatError::Stopped(format!("it did not finish within {FUEL} steps"));
    }
    let problem = error.detail().map_or(error.kind().to_string(), |detail| detail.chars().take(ERROR_LEN).collect());
    let place = error.line().map_or(String::new(), |line| format!(" (line {line})"));
    ChatError::Template(problem + &place)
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
