//! The two layouts of tokenizer.json. Release 1.0 of `tokenizers` writes `"version": "2.0"`.

use serde_json::{Map, Value as Json, json};

use super::pretokenizer::steps;

/// Rewrites a tokenizer.json of version 2.0 in the layout of version 1.0. Any other is left alone.
///
/// A step that the older layout lacks stays as it is, so that whatever reads the result refuses it.
pub fn to_first_tokenizer_layout(tokenizer: &mut Json) {
    if tokenizer["version"] != "2.0" {
        return;
    }
    let pre_tokenizer = pre_tokenizer(tokenizer);
    let post_processor = post_processor(tokenizer);
    let Some(root) = tokenizer.as_object_mut() else { return };
    root.retain(|key, _| ["added_tokens", "normalizer", "model"].contains(&key.as_str()));
    root.insert("version".into(), "1.0".into());
    root.insert("pre_tokenizer".into(), pre_tokenizer);
    root.insert("post_processor".into(), post_processor);
}

/// Version 2.0 keeps the space mark in a stage of its own, and the byte alphabet in the model.
fn pre_tokenizer(tokenizer: &Json) -> Json {
    let stage = |name| tokenizer.get(name).filter(|stage| !stage.is_null());
    let marks = stage("piece_normalizer").into_iter();
    let mut steps: Vec<_> = marks.chain(steps(stage("pre_tokenizer"), "pretokenizers")).map(splitting_step).collect();
    if tokenizer["model"]["byte_level"] == true {
        steps.push(json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": false}));
    }
    if steps.is_empty() { Json::Null } else { json!({"type": "Sequence", "pretokenizers": steps}) }
}

fn splitting_step(step: &Json) -> Json {
    let or = |key, default: Json| step.get(key).cloned().unwrap_or(default);
    let regex = step.pointer("/pattern/Regex/pattern");
    match step["type"].as_str() {
        Some("Split") => json!({
            "type": "Split",
            "pattern": regex.map_or(step["pattern"].clone(), |regex| json!({"Regex": regex})),
            "behavior": or("behavior", "Isolated".into()),
            "invert": or("invert", false.into()),
        }),
        Some("Metaspace") if step["whitespace_match"] == "only_space" => json!({
            "type": "Metaspace", "replacement": step["replacement"], "prepend_scheme": step["prepend"], "split": false,
        }),
        _ => step.clone(),
    }
}

/// Version 2.0 gives the tokens around a text by id, and version 1.0 by name.
fn post_processor(tokenizer: &Json) -> Json {
    let processors = steps(tokenizer.get("post_processor"), "processors");
    let Some(pieces) = processors.iter().find_map(|step| step["single"].as_array()) else { return Json::Null };
    let mut single = Vec::new();
    let mut special = Map::new();
    for piece in pieces {
        if piece["seq"].is_string() {
            single.push(json!({"Sequence": {"id": "A", "type_id": 0}}));
        }
        for id in piece["ids"].as_array().into_iter().flatten() {
            let text = token_text(tokenizer, id).unwrap_or_default();
            single.push(json!({"SpecialToken": {"id": text, "type_id": 0}}));
            special.insert(text.into(), json!({"id": text, "ids": [id], "tokens": [text]}));
        }
    }
    json!({"type": "TemplateProcessing", "single": single, "pair": [], "special_tokens": special})
}

fn token_text<'a>(tokenizer: &'a Json, id: &Json) -> Option<&'a str> {
    match tokenizer["added_tokens"].as_array().into_iter().flatten().find(|token| token["id"] == *id) {
        Some(token) => token["content"].as_str(),
        None => tokenizer["model"]["vocab"].as_object()?.iter().find(|entry| entry.1 == id).map(|entry| &**entry.0),
    }
}
