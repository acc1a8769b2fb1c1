//! The conversations that chat templates are compared on.

use crate::text::Conversation;
use anyhow::Result;
use serde_json::json;

pub const QUESTION: &str = " Où est\nParis ? ";
pub const ANSWER: &str = "In France, on the Seine";

/// Each with a name that follows "for".
pub fn all() -> Result<Vec<(&'static str, Conversation)>> {
    let system = json!({"role": "system", "content": "Be brief."});
    let question = json!({"role": "user", "content": QUESTION});
    let answer = json!({"role": "assistant", "content": ANSWER});
    let reasoned = json!({"role": "assistant", "content": ANSWER, "reasoning_content": "A capital, so easy."});
    let inline = json!({"role": "assistant", "content": format!("<think>\nA capital.\n</think>\n\n{ANSWER}")});

    let tools = json!([{"type": "function", "function": {
        "name": "locate",
        "description": "Finds a city's place",
        "parameters": {
            "type": "object",
            "properties": {
                "city": {"type": "string", "description": "Its name", "enum": ["Paris", "Zürich"]},
                "hints": {"type": "array", "description": "Rivers nearby", "items": {"type": "string"}},
            },
            "required": ["city"],
        },
    }}]);
    // Mistral's templates want ids of nine characters.
    let ids = ["call00001", "call00002"];
    let function = json!({"name": "locate", "arguments": {"city": "Paris", "hints": ["Seine"]}});
    let calls = ids.map(|id| json!({"id": id, "type": "function", "function": function}));
    let [result, second_result] =
        ids.map(|id| json!({"role": "tool", "content": "48.9 N, 2.4 E", "tool_call_id": id, "name": "locate"}));
    let call = json!({"role": "assistant", "content": "", "tool_calls": [calls[0]]});
    let two_calls = json!({"role": "assistant", "content": "Wait.", "tool_calls": calls});
    let mut reasoned_call = call.clone();
    reasoned_call["reasoning_content"] = "The tool knows.".into();
    let mut call_as_text = call.clone();
    call_as_text["tool_calls"][0]["function"]["arguments"] = function["arguments"].to_string().into();

    let thinking = json!({"enable_thinking": true, "thinking": true, "reasoning_effort": "high"});
    let no_thinking = json!({"enable_thinking": false, "thinking": false, "reasoning_effort": "low"});
    let conversations = [
        ("a question", json!({"messages": [question]})),
        ("a system message", json!({"messages": [system, question]})),
        ("an answer", json!({"messages": [question, answer]})),
        ("a second question", json!({"messages": [question, answer, question]})),
        ("tools", json!({"messages": [question], "tools": tools})),
        ("tools and a system message", json!({"messages": [system, question], "tools": tools})),
        ("a tool call", json!({"messages": [question, call], "tools": tools})),
        ("a tool result", json!({"messages": [question, call, result], "tools": tools})),
        ("arguments as text", json!({"messages": [question, call_as_text, result], "tools": tools})),
        ("two tool calls", json!({"messages": [question, two_calls, result, second_result, answer], "tools": tools})),
        ("thinking turned on", json!({"messages": [question], "variables": thinking})),
        ("thinking turned off", json!({"messages": [question], "variables": no_thinking})),
        ("reasoning", json!({"messages": [question, reasoned, question, reasoned]})),
        ("reasoning inside an answer", json!({"messages": [question, inline, question, inline]})),
        ("reasoning before a tool call", json!({"messages": [question, reasoned_call, result], "tools": tools})),
    ];
    conversations.into_iter().map(|(name, json)| Ok((name, serde_json::from_value(json)?))).collect()
}
