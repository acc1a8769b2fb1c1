//! The sampling settings that a model's author recommends. llama.cpp uses them unless a flag says otherwise.

use serde_json::Value as Json;

use crate::checkpoint::folder::Folder;
use crate::document::Document;
use crate::metadata::Metadata;
use crate::schema::KeyType;
use crate::value::{Value, ValueType};

/// A key under `general.sampling.`, and its names in generation_config.json: llama.cpp's own, or transformers'.
const SETTINGS: &[(&str, &[&str])] = &[
    ("sequence", &["sequence"]),
    ("top_k", &["top_k"]),
    ("top_p", &["top_p"]),
    ("min_p", &["min_p"]),
    ("xtc_probability", &["xtc_probability"]),
    ("xtc_threshold", &["xtc_threshold"]),
    ("temp", &["temperature"]),
    ("penalty_last_n", &["penalty_last_n"]),
    ("penalty_repeat", &["penalty_repeat", "repetition_penalty"]),
    ("mirostat", &["mirostat"]),
    ("mirostat_tau", &["mirostat_tau"]),
    ("mirostat_eta", &["mirostat_eta"]),
];

pub(super) fn describe(generation: &Document, folder: &mut Folder, metadata: &mut Metadata) {
    for (setting, names) in SETTINGS {
        let name = generation.first_of(names);
        let Some(stated) = generation.get(name) else { continue };
        let key = format!("general.sampling.{setting}");
        match KeyType::of(&key, "").and_then(|ty| convert(stated, ty.element)) {
            Some(value) => metadata.set(key, value),
            None => folder.warn(format!("{name} in generation_config.json cannot be {stated}, and is ignored")),
        }
    }
}

fn convert(stated: &Json, ty: ValueType) -> Option<Value> {
    match ty {
        ValueType::String => stated.as_str().map(Value::from),
        ValueType::I32 => {
            let number = stated.as_f64()?;
            (f64::from(number as i32) == number).then(|| Value::from(number as i32))
        }
        _ => Some(stated.as_f64()? as f32).filter(|number| number.is_finite() && *number >= 0.0).map(Value::from),
    }
}
