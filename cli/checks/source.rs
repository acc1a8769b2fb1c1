//! A checkpoint's tokenizer files, read apart from the conversion, so that its faults can show.

use std::cell::OnceCell;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use ggufkit_exec::ChatTemplate;
use ggufkit_gguf::{Metadata, keys, to_first_tokenizer_layout};
use serde_json::{Value as Json, json};
use tokenizers::Tokenizer;

pub struct Source {
    /// tokenizer_config.json, over special_tokens_map.json.
    pub config: Json,
    /// Every id that config.json or generation_config.json ends generation with.
    pub stop_ids: Vec<u32>,
    pub template: Option<ChatTemplate>,
    /// `None` if there is only a tokenizer.model.
    pub tokenizer: Option<SourceTokenizer>,
}

impl Source {
    /// Reads `folder`, which converts to the metadata `converted`.
    pub fn read(folder: &Path, converted: &Metadata) -> Result<Self> {
        let mut config = json!({});
        for name in ["special_tokens_map.json", "tokenizer_config.json"] {
            let Json::Object(entries) = read_json(folder, name)? else { continue };
            entries.into_iter().filter(|(_, value)| !value.is_null()).for_each(|(key, value)| config[key] = value);
        }
        let mut stop_ids = Vec::new();
        for name in ["config.json", "generation_config.json"] {
            let ids = &read_json(folder, name)?["eos_token_id"];
            stop_ids.extend(listed(ids).iter().filter_map(|id| u32::try_from(id.as_u64()?).ok()));
        }
        let template = template_text(folder, &config)?.map(|source| {
            let mut template = ChatTemplate::new(source);
            template.bos_token = token_text(&config, "bos").map(Into::into);
            template.eos_token = token_text(&config, "eos").map(Into::into);
            template
        });
        let json = Some(read_json(folder, "tokenizer.json")?).filter(|json| !json.is_null());
        let tokenizer = json.map(|json| SourceTokenizer::new(json, converted));
        Ok(Self { config, stop_ids, template, tokenizer })
    }
}

/// The text that `config` gives the token for `role`.
pub fn token_text<'a>(config: &'a Json, role: &str) -> Option<&'a str> {
    let token = &config[format!("{role}_token")];
    token.get("content").unwrap_or(token).as_str()
}

fn listed(value: &Json) -> &[Json] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn template_text(folder: &Path, config: &Json) -> Result<Option<String>> {
    if let Some(text) = read_text(folder, "chat_template.jinja")? {
        return Ok(Some(text));
    }
    let default = |config: &Json| {
        let entry =
            listed(&config["chat_template"]).iter().find(|entry| entry.is_string() || entry["name"] == "default")?;
        entry.get("template").unwrap_or(entry).as_str().map(str::to_owned)
    };
    Ok(default(config).or(default(&read_json(folder, "chat_template.json")?)))
}

fn read_text(folder: &Path, name: &str) -> Result<Option<String>> {
    match std::fs::read_to_string(folder.join(name)) {
        Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').into())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", folder.join(name).display())),
    }
}

fn read_json(folder: &Path, name: &str) -> Result<Json> {
    let json = read_text(folder, name)?.map_or(Ok(Json::Null), |text| serde_json::from_str(&text));
    json.with_context(|| folder.join(name).display().to_string())
}

/// tokenizer.json in the `tokenizers` crate: as published, and without what GGUF cannot express.
pub struct SourceTokenizer {
    published: tokenizers::Result<Tokenizer>,
    /// The features that were taken out. Ids that differ only by these are not the converter's fault.
    pub limits: Vec<&'static str>,
    limited_json: String,
    limited: OnceCell<tokenizers::Result<Tokenizer>>,
}

impl SourceTokenizer {
    fn new(mut json: Json, converted: &Metadata) -> Self {
        to_first_tokenizer_layout(&mut json);
        (json["truncation"], json["padding"]) = (Json::Null, Json::Null);
        let published = json.to_string().parse();
        let limits = LIMITS.iter().filter(|(_, apply)| apply(&mut json, converted)).map(|&(name, _)| name).collect();
        Self { published, limits, limited_json: json.to_string(), limited: OnceCell::new() }
    }

    pub fn published(&self) -> Result<&Tokenizer> {
        loaded(&self.published)
    }

    pub fn limited(&self) -> Result<&Tokenizer> {
        loaded(self.limited.get_or_init(|| self.limited_json.parse()))
    }
}

fn loaded(tokenizer: &tokenizers::Result<Tokenizer>) -> Result<&Tokenizer> {
    tokenizer.as_ref().map_err(|error| anyhow!("the tokenizers crate cannot load tokenizer.json: {error}"))
}

/// Rewrites tokenizer.json to behave as llama.cpp does in one respect, and says whether it changed.
type Limit = fn(&mut Json, &Metadata) -> bool;

/// docs/tokenizers.md describes each of these.
const LIMITS: &[(&str, Limit)] = &[
    ("NFC normalisation", drop_nfc),
    ("matching rules of added tokens", match_added_tokens_plainly),
    ("conditional space prefix", always_prefix_space),
    ("letter case beyond ASCII", tell_case_in_ascii),
    ("ignore_merges", follow_pre_on_merges),
];

fn replace(slot: &mut Json, value: impl Into<Json>) -> bool {
    let value = value.into();
    let changes = *slot != value;
    *slot = value;
    changes
}

/// The steps of a stage, which may be a sequence of `members`.
fn stage_steps<'a>(json: &'a mut Json, stage: &str, members: &str) -> std::slice::IterMut<'a, Json> {
    let stage = &mut json[stage];
    if stage.get(members).is_some_and(Json::is_array) {
        return stage[members].as_array_mut().map(|steps| steps.iter_mut()).unwrap_or_default();
    }
    std::slice::from_mut(stage).iter_mut()
}

fn drop_nfc(json: &mut Json, _: &Metadata) -> bool {
    let steps = stage_steps(json, "normalizer", "normalizers").filter(|step| step["type"] == "NFC");
    steps.map(|step| *step = json!({"type": "Sequence", "normalizers": []})).count() > 0
}

fn match_added_tokens_plainly(json: &mut Json, converted: &Metadata) -> bool {
    let name = converted.text(keys::NAME).unwrap_or_default().to_ascii_lowercase();
    let (is_phi3, normalizes) = (name.contains("phi-3") || name.contains("phi3"), !json["normalizer"].is_null());
    let mut changed = false;
    for token in json["added_tokens"].as_array_mut().into_iter().flatten().filter(|token| token.is_object()) {
        let strips = is_phi3 && !["<unk>", "<s>", "<|endoftext|>"].iter().any(|text| token["content"] == *text);
        changed |= replace(&mut token["rstrip"], strips)
            | replace(&mut token["lstrip"], false)
            | replace(&mut token["single_word"], false)
            | (replace(&mut token["normalized"], false) && normalizes);
    }
    changed
}

fn always_prefix_space(json: &mut Json, converted: &Metadata) -> bool {
    if !stage_steps(json, "pre_tokenizer", "pretokenizers").any(|step| step["type"] == "Metaspace") {
        return false;
    }
    let adds = converted.get(keys::ADD_SPACE_PREFIX).and_then(|flag| flag.as_bool()) == Some(true);
    let prefix = json!({"type": "Prepend", "prepend": "▁"});
    let mark = json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"});
    json["normalizer"] = json!({"type": "Sequence", "normalizers": if adds { vec![prefix, mark] } else { vec![mark] }});
    replace(&mut json["pre_tokenizer"], Json::Null)
}

fn tell_case_in_ascii(json: &mut Json, _: &Metadata) -> bool {
    let steps = stage_steps(json, "pre_tokenizer", "pretokenizers");
    steps.filter_map(|step| step.pointer_mut("/pattern/Regex")).fold(false, |changed, pattern| {
        let ascii = (pattern.as_str().unwrap_or_default())
            .replace(r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[^\P{L}a-z]")
            .replace(r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]", r"[^\P{L}A-Z]");
        replace(pattern, ascii) | changed
    })
}

fn follow_pre_on_merges(json: &mut Json, converted: &Metadata) -> bool {
    let ignores = converted.text(keys::TOKENIZER_PRE).is_some_and(|pre| ["llama-bpe", "tekken"].contains(&&*pre));
    let model = json["model"].as_object_mut();
    model.is_some_and(|model| (model.insert("ignore_merges".into(), ignores.into()) == Some(true.into())) != ignores)
}
