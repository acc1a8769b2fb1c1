//! Ollama's parameters.

use ggufkit_gguf::Metadata;
use serde_json::{Map, Value as Json};

use crate::text::{EncodeOptions, Tokenizer};

/// Keys under `general.sampling.`, with Ollama's names. It has neither Mirostat nor XTC.
const INTEGERS: [(&str, &str); 2] = [("top_k", "top_k"), ("penalty_last_n", "repeat_last_n")];
const FRACTIONS: [(&str, &str); 4] =
    [("temp", "temperature"), ("top_p", "top_p"), ("min_p", "min_p"), ("penalty_repeat", "repeat_penalty")];

/// The hub's `params` file. A setting that is no number is left out.
pub fn json(metadata: &Metadata, stop: Option<&str>) -> String {
    let key = |setting| format!("general.sampling.{setting}");
    let mut params = Map::new();
    params.extend(stop.map(|stop| ("stop".into(), [stop].into())));
    for (setting, name) in FRACTIONS {
        let value = metadata.optional::<f32>(&key(setting)).ok().flatten().filter(|value| value.is_finite());
        // By way of its text, so that 0.6 does not become 0.6000000238418579.
        let value = value.and_then(|value| value.to_string().parse::<f64>().ok());
        params.extend(value.map(|value| (name.into(), value.into())));
    }
    for (setting, name) in INTEGERS {
        let value = metadata.get(&key(setting)).and_then(|value| i32::try_from(value.as_integer()?).ok());
        params.extend(value.map(|value| (name.into(), value.into())));
    }
    format!("{:#}\n", Json::from(params))
}

/// The text that ends an answer, given what follows one at the end of a conversation and up to the next question.
///
/// It is the first control token there. A format of plain text has none, and stops at its words, such as `### User:`.
pub fn stop(tokenizer: &Tokenizer, after_answer: &[String; 2]) -> Option<String> {
    after_answer.iter().find_map(|text| {
        let ids = tokenizer.encode(text.as_bytes(), EncodeOptions { add_special: false, parse_special: true });
        let controls = ids.unwrap_or_default().into_iter().filter(|&id| tokenizer.piece(id).is_empty());
        let mut spellings = controls.map(|id| String::from_utf8_lossy(tokenizer.spelling(id)).into_owned());
        // The unknown token is a control token too, but stands for other text.
        spellings.find(|spelling| !spelling.is_empty() && text.contains(spelling)).or_else(|| words(text))
    })
}

/// `text` without whitespace around it, except a newline before it: in the middle of a line, `User:` ends nothing.
/// Nor does mere punctuation.
fn words(text: &str) -> Option<String> {
    let indent = &text[..text.len() - text.trim_start().len()];
    let start = indent.rfind('\n').unwrap_or(indent.len());
    text.contains(char::is_alphanumeric).then(|| text[start..].trim_end().into())
}
