//! Conversations in JSON Lines.

use anyhow::Result;
use ggufkit_exec::internal::count_conversations;
use serde_json::json;

pub fn run(input: &[u8]) -> Result<()> {
    let text = str::from_utf8(input)?;
    let count = count_conversations(text)?;
    assert_eq!(count, text.lines().filter(|line| !line.trim().is_empty()).count());
    Ok(())
}

pub fn seeds() -> Result<Vec<Vec<u8>>> {
    let call = json!({"function": {"name": "f", "arguments": "{}"}});
    let open_ai = json!({"category": "c", "tools": [{"name": "f"}], "chat_template_kwargs": {}, "messages": [
        {"role": "user", "content": [{"text": "a"}]},
        {"role": "assistant", "content": null, "tool_calls": [call]},
    ]});
    let share_gpt = json!({"system": "s", "tools": "[]", "conversations": [
        {"from": "human", "value": "a"},
        {"from": "function_call", "value": call["function"].to_string()},
    ]});
    Ok(vec![open_ai.to_string().into(), format!("{share_gpt}\n\n{share_gpt}\n").into()])
}
