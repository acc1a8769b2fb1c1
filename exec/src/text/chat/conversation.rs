//! What a chat template is applied to.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

/// One turn of a conversation.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// `system`, `user`, `assistant` or `tool`.
    pub role: String,
    /// What was said.
    pub content: String,
    /// Its other fields as transformers takes them, such as `tool_calls` and `reasoning_content`.
    #[serde(flatten)]
    pub fields: Map<String, Json>,
}

/// What a template is applied to.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Conversation {
    /// The turns so far. Unless the last is the assistant's, the text ends by opening its turn.
    pub messages: Vec<Message>,
    /// The JSON schemas of the tools that the model may call.
    #[serde(default)]
    pub tools: Vec<Json>,
    /// Further variables of the template, such as `enable_thinking`. They outrank the usual ones.
    #[serde(default)]
    pub variables: Map<String, Json>,
    /// The time that `strftime_now` reports, in UTC.
    #[serde(default = "SystemTime::now")]
    pub time: SystemTime,
}

impl Message {
    fn to_json(&self) -> Json {
        let mut message = Map::new();
        message.insert("role".into(), self.role.as_str().into());
        message.insert("content".into(), self.content.as_str().into());
        message.extend(self.fields.clone());
        // As in transformers, a null counts as absent, and reasoning also goes by the name that gpt-oss reads.
        message.retain(|_, value| !value.is_null());
        if let Some(reasoning) = message.get("reasoning_content").cloned()
            && !message.contains_key("thinking")
        {
            message.shift_insert(0, "thinking".into(), reasoning);
        }
        message.into()
    }
}

impl Conversation {
    /// A conversation of (role, content) pairs, held now, without tools.
    pub fn new<'a>(turns: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let message =
            |(role, content): (&str, &str)| Message { role: role.into(), content: content.into(), fields: Map::new() };
        let messages = turns.into_iter().map(message).collect();
        Self { messages, tools: Vec::new(), variables: Map::new(), time: SystemTime::now() }
    }

    /// The variables that transformers gives a template, apart from the tokenizer's.
    pub(super) fn template_variables(&self) -> Map<String, Json> {
        let awaits_answer = self.messages.last().is_none_or(|last| last.role != "assistant");
        let mut variables = Map::new();
        variables.insert("messages".into(), self.messages.iter().map(Message::to_json).collect());
        variables.insert("add_generation_prompt".into(), awaits_answer.into());
        variables.insert("tools".into(), if self.tools.is_empty() { Json::Null } else { self.tools.clone().into() });
        variables.insert("documents".into(), Json::Null);
        variables.extend(self.variables.clone());
        variables
    }
}
