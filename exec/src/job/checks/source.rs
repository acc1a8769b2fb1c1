//! A checkpoint's tokenizer files, read apart from the conversion, so that its faults can show.

use std::io::ErrorKind;
use std::path::Path;

use crate::text::ChatTemplate;
use anyhow::{Context, Result};
use ggufkit_gguf::internal::strict_json;
use ggufkit_gguf::{Metadata, keys};
use serde_json::{Value as Json, json};

use super::source_tokenizer::SourceTokenizer;
use super::templates::Templates;
use super::{Origin, tokenizer_json};

const DEFAULT_TEMPLATE: &str = "default";
const TEMPLATE_FOLDER: &str = "additional_chat_templates";

pub struct Source {
    /// tokenizer_config.json, over special_tokens_map.json.
    pub config: Json,
    /// Every id that config.json or generation_config.json ends generation with.
    pub stop_ids: Vec<u32>,
    pub templates: Templates,
    /// `None` if the files make no tokenizer.json, as with a lone tokenizer.model.
    pub tokenizer: Option<SourceTokenizer>,
}

impl Source {
    /// Reads the checkpoint at `origin`, which converts to `converted`.
    pub fn read(origin: &Origin, converted: &Metadata) -> Result<Self> {
        let Origin { folder, tokenizer_folder, .. } = origin;
        let mut config = json!({});
        for name in ["special_tokens_map.json", "tokenizer_config.json"] {
            let Json::Object(entries) = read_json(tokenizer_folder, name)? else { continue };
            entries.into_iter().filter(|(_, value)| !value.is_null()).for_each(|(key, value)| config[key] = value);
        }
        // Gemma 4 needs its BOS, which its tokenizer may leave to the chat template. llama.cpp always adds it.
        if converted.text(keys::TOKENIZER_MODEL).as_deref() == Some("gemma4") {
            config["add_bos_token"] = true.into();
        }
        let model = read_json(folder, "config.json")?;
        let generation = read_json(folder, "generation_config.json")?;
        let stated =
            [&model, &model["text_config"], &generation].into_iter().flat_map(|json| listed(&json["eos_token_id"]));
        let stop_ids = stated.filter_map(|id| u32::try_from(id.as_u64()?).ok()).collect();

        let mut templates = Templates::new();
        let given = origin.template.clone().map(|text| (DEFAULT_TEMPLATE.into(), text));
        for (name, text) in template_texts(tokenizer_folder, &config)?.into_iter().chain(given) {
            let mut template = ChatTemplate::new(text);
            template.bos_token = token_text(&config, "bos").map(Into::into);
            template.eos_token = token_text(&config, "eos").map(Into::into);
            templates.insert(template_key(&name), template);
        }
        let json = tokenizer_json::read(tokenizer_folder, &config, model["model_type"].as_str().unwrap_or_default())?;
        let tokenizer = json.map(|json| SourceTokenizer::new(json, converted));
        Ok(Self { config, stop_ids, templates, tokenizer })
    }
}

/// The text that `config` gives the token for `role`.
pub fn token_text<'a>(config: &'a Json, role: &str) -> Option<&'a str> {
    content(&config[format!("{role}_token")])
}

/// The text of a token, which a config gives as a string or as an object.
pub fn content(token: &Json) -> Option<&str> {
    token.get("content").unwrap_or(token).as_str()
}

/// The elements of a list; a lone value is a list of one.
pub fn listed(value: &Json) -> &[Json] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn template_key(name: &str) -> String {
    if name == DEFAULT_TEMPLATE {
        return keys::CHAT_TEMPLATE.into();
    }
    format!("{}.{}", keys::CHAT_TEMPLATE, name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}

/// The names and texts of the templates. As in transformers, template files replace those in a config.
fn template_texts(folder: &Path, config: &Json) -> Result<Vec<(String, String)>> {
    let mut texts =
        Vec::from_iter(read_text(folder, "chat_template.jinja")?.map(|text| (DEFAULT_TEMPLATE.into(), text)));
    let entries = folder.join(TEMPLATE_FOLDER).read_dir().into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    files.sort();
    for file in files {
        if let Some(name) = file.strip_suffix(".jinja") {
            texts.extend(read_text(&folder.join(TEMPLATE_FOLDER), &file)?.map(|text| (name.to_owned(), text)));
        }
    }
    if texts.is_empty() {
        texts = embedded_templates(config);
    }
    if texts.is_empty() {
        texts = embedded_templates(&read_json(folder, "chat_template.json")?);
    }
    Ok(texts)
}

fn embedded_templates(config: &Json) -> Vec<(String, String)> {
    let named = |entry: &Json| {
        let text = entry.get("template").unwrap_or(entry).as_str()?;
        Some((entry["name"].as_str().unwrap_or(DEFAULT_TEMPLATE).to_owned(), text.to_owned()))
    };
    listed(&config["chat_template"]).iter().filter_map(named).collect()
}

/// The text of a file, or `None` if it is absent.
pub fn read_text(folder: &Path, name: &str) -> Result<Option<String>> {
    match std::fs::read_to_string(folder.join(name)) {
        Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').into())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", folder.join(name).display())),
    }
}

/// An absent file reads as null.
pub fn read_json(folder: &Path, name: &str) -> Result<Json> {
    let text = read_text(folder, name)?.map(|text| if name == "config.json" { strict_json(&text) } else { text });
    let json = text.map_or(Ok(Json::Null), |text| serde_json::from_str(&text));
    json.with_context(|| folder.join(name).display().to_string())
}
