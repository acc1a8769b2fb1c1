//! Chat templates, wherever a version of transformers keeps them.

use std::collections::BTreeMap;

use crate::checkpoint::folder::Folder;
use crate::document::Document;
use crate::error::Result;
use crate::metadata::Metadata;
use crate::value::Array;
use crate::{keys, limits};

pub(in crate::checkpoint) const DEFAULT: &str = "default";
const EXTRA_FOLDER: &str = "additional_chat_templates";

/// Templates by name. Names hold only ASCII letters, digits and `_`, because they end up in keys.
pub(in crate::checkpoint) type Templates = BTreeMap<String, String>;

/// As in transformers, template files replace whatever the tokenizer's config holds. One that is `given` is the default.
pub(in crate::checkpoint) fn read(folder: &mut Folder, config: &Document, given: Option<&str>) -> Result<Templates> {
    let mut found = Vec::new();
    found.extend(folder.text("chat_template.jinja")?.map(|text| (DEFAULT.to_owned(), text)));
    for file in folder.list(EXTRA_FOLDER) {
        if let Some(name) = file.strip_suffix(".jinja") {
            found.extend(folder.text(&format!("{EXTRA_FOLDER}/{file}"))?.map(|text| (name.to_owned(), text)));
        }
    }
    if found.is_empty() {
        found = embedded(config)?;
    }
    if found.is_empty() {
        found = embedded(&folder.json("chat_template.json")?)?;
    }
    found.extend(given.map(|text| (DEFAULT.to_owned(), text.to_owned())));
    if found.is_empty() && folder.tokenizer_files().is_some_and(|files| files.are_mistrals()) {
        folder.warn(
            "Mistral's tokenizer files hold no chat template, so the model has none; \
             to chat with it, put a chat_template.jinja beside them",
        );
    }
    if found.len() as u64 > limits::CHAT_TEMPLATES {
        let count = found.len();
        let limit = limits::CHAT_TEMPLATES;
        return Err(folder.error(format!("it has {count} chat templates, above the limit of {limit}")));
    }
    let key_part = |name: String| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    Ok(found.into_iter().map(|(name, text)| (key_part(name), text)).collect())
}

fn embedded(document: &Document) -> Result<Vec<(String, String)>> {
    let entries = document.list("chat_template").iter();
    let named = entries.map(|entry| match (entry.as_str(), entry["name"].as_str(), entry["template"].as_str()) {
        (Some(text), ..) => Ok((DEFAULT.into(), text.into())),
        (_, Some(name), Some(text)) => Ok((name.into(), text.into())),
        _ => Err(document.error("chat_template must be a string, or a list of objects with a name and a template")),
    });
    named.collect()
}

pub(in crate::checkpoint) fn describe(templates: &Templates, metadata: &mut Metadata) {
    let named: Vec<_> = templates.iter().filter(|(name, _)| *name != DEFAULT).collect();
    for (name, text) in &named {
        metadata.set(format!("{}.{name}", keys::CHAT_TEMPLATE), text.as_str());
    }
    if !named.is_empty() {
        metadata.set("tokenizer.chat_templates", Array::of_strings(named.iter().map(|(name, _)| name)));
    }
    if let Some(text) = templates.get(DEFAULT) {
        metadata.set(keys::CHAT_TEMPLATE, text.as_str());
    }
}
