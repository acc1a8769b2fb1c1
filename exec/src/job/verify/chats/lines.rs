//! Conversations in JSON Lines: OpenAI's `messages`, or ShareGPT's `conversations`.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

use crate::text::{Conversation, Message};

/// The category of a conversation that names none.
const GENERAL: &str = "general";
/// The time that templates see. It is fixed, so that the figures are the same on any day.
const NOW: Duration = Duration::from_secs(1_750_000_000);

/// One line of the file.
#[derive(Debug)]
pub(super) struct Chat {
    pub line: usize,
    pub category: String,
    pub conversation: Conversation,
}

#[derive(Deserialize)]
struct Line {
    #[serde(alias = "conversations")]
    messages: Vec<Turn>,
    system: Option<String>,
    #[serde(default)]
    tools: Json,
    category: Option<String>,
    chat_template_kwargs: Option<Map<String, Json>>,
}

#[derive(Deserialize)]
struct Turn {
    #[serde(alias = "from")]
    role: String,
    #[serde(default, alias = "value")]
    content: Json,
    #[serde(flatten)]
    fields: Map<String, Json>,
}

/// The first `most` conversations. Empty lines are passed over.
pub(super) fn parse(text: &str, most: usize) -> Result<Vec<Chat>> {
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()).take(most);
    let chats = lines.map(|(number, line)| chat(number, line).with_context(|| format!("line {number}")));
    let chats = chats.collect::<Result<Vec<_>>>()?;
    ensure!(!chats.is_empty(), "it has no conversation");
    Ok(chats)
}

fn chat(number: usize, text: &str) -> Result<Chat> {
    ensure!(text.trim_start().starts_with('{'), "each line must be a JSON object with `messages`");
    // The parser's own position is within the line.
    let line: Line = serde_json::from_str(text)
        .map_err(|error| anyhow!(error.to_string().replace(" at line 1 column ", " at column ")))?;
    let system = line.system.filter(|system| !system.is_empty());
    let mut conversation = Conversation::new(system.as_deref().map(|system| ("system", system)));
    for (number, turn) in (1..).zip(line.messages) {
        conversation.messages.push(message(turn).with_context(|| format!("message {number}"))?);
    }
    conversation.tools = match unquoted(line.tools) {
        Json::Array(tools) => tools.into_iter().map(as_function).collect(),
        Json::Null => Vec::new(),
        Json::String(text) if text.is_empty() => Vec::new(),
        _ => bail!("`tools` must be a list"),
    };
    conversation.variables = line.chat_template_kwargs.unwrap_or_default();
    conversation.time = UNIX_EPOCH + NOW;
    let category = line.category.filter(|name| !name.is_empty()).unwrap_or(GENERAL.into());
    Ok(Chat { line: number, category, conversation })
}

fn message(Turn { role, content, mut fields }: Turn) -> Result<Message> {
    let mut content = text_of(content)?;
    if role == "function_call" {
        let calls = match unquoted(std::mem::take(&mut content).into()) {
            Json::Array(calls) => calls,
            call @ Json::Object(_) => vec![call],
            _ => bail!("a function call must be JSON"),
        };
        fields.insert("tool_calls".into(), calls.into());
    }
    // Templates want arguments as objects, and OpenAI's API has them as text.
    if let Some(Json::Array(calls)) = fields.get_mut("tool_calls") {
        for call in calls {
            *call = as_function(call.take());
            call.pointer_mut("/function/arguments").into_iter().for_each(|text| *text = unquoted(text.take()));
        }
    }
    // Templates ask whether the key is there, and tables of messages give it to each.
    fields.retain(|key, value| key != "tool_calls" || value.as_array().is_none_or(|calls| !calls.is_empty()));
    let role = match &*role {
        "human" => "user".into(),
        "gpt" | "function_call" => "assistant".into(),
        "observation" => "tool".into(),
        _ => role,
    };
    Ok(Message { role, content, fields })
}

fn text_of(content: Json) -> Result<String> {
    match content {
        Json::String(text) => Ok(text),
        Json::Null => Ok(String::new()),
        Json::Array(parts) => {
            let texts: Option<Vec<_>> = parts.iter().map(|part| part["text"].as_str()).collect();
            Ok(texts.context("a part of its content is not text, and only text can be scored")?.join("\n"))
        }
        _ => bail!("its content must be text, or a list of parts"),
    }
}

/// The JSON within a string; any other value as it is.
fn unquoted(value: Json) -> Json {
    value.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or(value)
}

/// ShareGPT has a tool or a call without the object around it.
fn as_function(value: Json) -> Json {
    let is_bare = value.get("function").is_none() && value.get("name").is_some();
    if is_bare { json!({"type": "function", "function": value}) } else { value }
}
