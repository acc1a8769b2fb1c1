//! The `general.*` keys: a model's name and size, and the front matter of its model card.

use std::path::Path;

use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::{Yaml, YamlLoader};

use crate::checkpoint::CheckpointOptions;
use crate::checkpoint::folder::Folder;
use crate::error::Result;
use crate::keys;
use crate::metadata::Metadata;
use crate::validate::label::size_label;
use crate::validate::{PHI3_NAMES, PHI3_TOKENS};
use crate::value::{Array, Value, ValueType};

/// Card fields and the keys that they become.
const TEXTS: &[(&str, &str)] = &[
    ("license", "general.license"),
    ("license_name", "general.license.name"),
    ("license_link", "general.license.link"),
];
const SOURCES: &[(&str, &str)] = &[("base_model", "general.base_model"), ("datasets", "general.dataset")];
const LISTS: &[(&[&str], &str)] = &[(&["tags", "pipeline_tag"], TAGS), (&["language"], "general.languages")];

/// Bounds on front matter, far above real cards.
const MAX_DEPTH: usize = 32;
const MAX_SOURCES: usize = 1000;

/// Where on the hub a model came from.
const SOURCE_URL: &str = "general.source.repo_url";
const SOURCE_COMMIT: &str = "general.source.commit";
const ORGANIZATION: &str = "general.organization";
const TAGS: &str = "general.tags";

pub(super) fn describe(folder: &mut Folder, parameters: u64, metadata: &mut Metadata) -> Result<()> {
    metadata.set(keys::TYPE, "model");
    set_name(&own_name(folder), metadata);
    metadata.set(keys::SIZE_LABEL, size_label(parameters));
    let readme = folder.bytes_if_at_hand("README.md")?.unwrap_or_default();
    match front_matter(&String::from_utf8_lossy(&readme)) {
        Ok(card) => describe_card(&card, metadata),
        Err(problem) => folder.warn(format!("the front matter of README.md is ignored, licence included: {problem}")),
    }
    if let Some((id, commit)) = snapshot(&folder.path) {
        metadata.set(SOURCE_URL, format!("https://huggingface.co/{id}"));
        metadata.set(SOURCE_COMMIT, commit);
    }
    Ok(())
}

/// `id` is a name, or `owner/repo`.
fn set_name(id: &str, metadata: &mut Metadata) {
    let (owner, name) = split_id(id).map_or((None, id), |(owner, name)| (Some(owner), name));
    metadata.set(keys::NAME, name);
    if let Some(owner) = owner {
        metadata.set(ORGANIZATION, owner);
    }
}

/// Sets the name and the keys that `options` give.
pub fn apply_overrides(options: &CheckpointOptions, metadata: &mut Metadata) {
    if let Some(name) = &options.name {
        set_name(name, metadata);
    }
    for (key, value) in &options.metadata {
        match value {
            Some(value) => metadata.set(key, value.clone()),
            None => remove(metadata, |other| other == key || (key.ends_with('.') && other.starts_with(key))),
        }
    }
}

fn remove(metadata: &mut Metadata, is_chosen: impl Fn(&str) -> bool) {
    let chosen: Vec<String> =
        metadata.iter().map(|(key, _)| key).filter(|key| is_chosen(key)).map(Into::into).collect();
    for key in chosen {
        metadata.remove(&key);
    }
}

/// Makes the description of a base model, in `metadata`, that of the fine-tune which merging `adapter` gives.
///
/// The licence and the languages stay, unless the adapter states its own.
pub fn describe_fine_tune(adapter: &Metadata, metadata: &mut Metadata) {
    const OF_BASE: [&str; 6] =
        [ORGANIZATION, TAGS, "general.author", "general.source.", "general.base_model.", "general.dataset."];
    const OF_ADAPTER: [&str; 6] =
        [ORGANIZATION, "general.author", "general.source.", "general.dataset.", "general.license", "general.languages"];
    const BASE_FIELDS: [(&str, &str); 4] =
        [(keys::NAME, "name"), (ORGANIZATION, "organization"), (SOURCE_URL, "repo_url"), (SOURCE_COMMIT, "version")];
    let is_among = |starts: &[&str], key: &str| starts.iter().any(|start| key.starts_with(start));

    let base_name = metadata.text(keys::NAME).unwrap_or_default().into_owned();
    let base = BASE_FIELDS.map(|(key, field)| (field, metadata.get(key).cloned()));
    let is_relicensed = adapter.get("general.license").is_some();
    remove(metadata, |key| is_among(&OF_BASE, key) || (is_relicensed && key.starts_with("general.license")));

    let own = adapter.text(keys::NAME).unwrap_or("lora".into());
    let names_base = own.to_lowercase().contains(&base_name.to_lowercase());
    metadata.set(keys::NAME, if names_base { own.to_string() } else { format!("{base_name}-{own}") });
    metadata.set("general.finetune", &*own);
    for (key, value) in adapter.iter().filter(|(key, _)| is_among(&OF_ADAPTER, key)) {
        metadata.set(key, value.clone());
    }
    let mut tags: Vec<_> = adapter.get(TAGS).and_then(Value::as_array).into_iter().flat_map(Array::iter).collect();
    tags.retain(|tag| matches!(tag, Value::String(tag) if !marks_adapter(tag)));
    if let Some(tags) = Array::new(ValueType::String, &tags).filter(|tags| !tags.is_empty()) {
        metadata.set(TAGS, tags);
    }
    metadata.set("general.base_model.count", 1u32);
    for (field, value) in base {
        value.into_iter().for_each(|value| metadata.set(format!("general.base_model.0.{field}"), value));
    }
}

/// Whether PEFT puts this tag on a card to say that it is an adapter's.
fn marks_adapter(tag: &[u8]) -> bool {
    tag == b"lora" || tag == b"peft" || tag.starts_with(b"base_model:")
}

/// In lower case: the model's own name and any that it is given, and the task and title on its card.
pub(super) fn hints(folder: &mut Folder, name: Option<&str>) -> Result<String> {
    let own = own_name(folder);
    let names = [own.as_str(), name.unwrap_or_default()].map(|id| split_id(id).map_or(id, |(_, name)| name));
    let name = names.join(" ");
    // Faults of the card are reported when it is read for its keys.
    let readme = Folder::open(&folder.repository)?.bytes_if_at_hand("README.md")?.unwrap_or_default();
    let readme = String::from_utf8_lossy(&readme);
    let card = front_matter(&readme).unwrap_or(Yaml::Null);
    let task = card["pipeline_tag"].as_str().unwrap_or_default();
    let title = readme.lines().find(|line| line.starts_with("# ")).unwrap_or_default();
    Ok(format!("{name} {task} {title}").to_lowercase())
}

fn own_name(folder: &Folder) -> String {
    folder.repository.hub_id().map_or_else(|| name_of_folder(&folder.path), Into::into)
}

/// The repository and the commit of a folder in the hub's cache, which is where a model on the hub is read.
fn snapshot(path: &Path) -> Option<(String, String)> {
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    let parts: Vec<_> = path.iter().map(|part| part.to_string_lossy()).collect();
    parts.windows(3).rev().find_map(|parts| {
        let id = parts[0].strip_prefix("models--")?.replacen("--", "/", 1);
        let is_commit = parts[2].len() == 40 && parts[2].bytes().all(|byte| byte.is_ascii_hexdigit());
        (parts[1] == "snapshots" && is_commit).then(|| (id, parts[2].to_string()))
    })
}

/// The hub's cache keeps a model in `models--OWNER--REPO/snapshots/COMMIT`.
fn name_of_folder(path: &Path) -> String {
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    let name = |path: &Path| Some(path.file_name()?.to_string_lossy().into_owned());
    let cached = || Some(name(path.ancestors().nth(2)?)?.strip_prefix("models--")?.replacen("--", "/", 1));
    cached().or(name(&path)).unwrap_or_else(|| "model".into())
}

/// The parts of a hub id, `owner/repo`.
pub(super) fn split_id(id: &str) -> Option<(&str, &str)> {
    let valid = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    id.split_once('/').filter(|(owner, name)| valid(owner) && valid(name))
}

/// The YAML between the `---` lines that open a card; null if there is none.
fn front_matter(readme: &str) -> Result<Yaml, String> {
    let mut lines = readme.trim_start().lines();
    if lines.next().map(str::trim_end) != Some("---") {
        return Ok(Yaml::Null);
    }
    let yaml = lines.take_while(|line| line.trim_end() != "---").collect::<Vec<_>>().join("\n");
    check_bounded(&yaml)?;
    Ok(YamlLoader::load_from_str(&yaml).map_err(|error| error.to_string())?.pop().unwrap_or(Yaml::Null))
}

/// The loader recurses, and copies what an alias names, so a few lines could exhaust stack or memory.
fn check_bounded(yaml: &str) -> Result<(), String> {
    let mut parser = Parser::new_from_str(yaml);
    let mut depth = 0;
    loop {
        match parser.next_token().map_err(|error| error.to_string())?.0 {
            Event::StreamEnd => return Ok(()),
            Event::Alias(_) => return Err("it uses YAML aliases".into()),
            Event::SequenceStart(..) | Event::MappingStart(..) => depth += 1,
            Event::SequenceEnd | Event::MappingEnd => depth -= 1,
            _ => {}
        }
        if depth > MAX_DEPTH {
            return Err(format!("it nests more than {MAX_DEPTH} levels deep"));
        }
    }
}

fn describe_card(card: &Yaml, metadata: &mut Metadata) {
    for &(field, key) in TEXTS {
        let texts = strings(&card[field]);
        if !texts.is_empty() {
            metadata.set(key, texts.join(","));
        }
    }
    for &(field, prefix) in SOURCES {
        describe_sources(prefix, &strings(&card[field]), metadata);
    }
    for &(fields, key) in LISTS {
        let texts: Vec<_> = fields.iter().flat_map(|&field| strings(&card[field])).collect();
        if !texts.is_empty() {
            metadata.set(key, Array::of_strings(texts));
        }
    }
}

/// Sets the keys under `prefix`, such as `general.base_model`, for these names, hub ids or addresses.
pub fn describe_sources(prefix: &str, ids: &[&str], metadata: &mut Metadata) {
    let ids = &ids[..ids.len().min(MAX_SOURCES)];
    if !ids.is_empty() {
        metadata.set(format!("{prefix}.count"), ids.len() as u32);
    }
    let site = if prefix.ends_with("dataset") { "https://huggingface.co/datasets" } else { "https://huggingface.co" };
    for (index, &id) in ids.iter().enumerate() {
        let mut set = |field: &str, value: &str| metadata.set(format!("{prefix}.{index}.{field}"), value);
        if let Some((owner, name)) = split_id(id) {
            set("name", name);
            set("organization", owner);
            set("repo_url", &format!("{site}/{id}"));
        } else {
            set(if id.contains("://") { "repo_url" } else { "name" }, id);
        }
    }
}

/// The strings of a field that holds one, or a list.
fn strings(field: &Yaml) -> Vec<&str> {
    field.as_vec().map_or(std::slice::from_ref(field), Vec::as_slice).iter().filter_map(Yaml::as_str).collect()
}

/// llama.cpp takes a model whose name holds `phi3` or `phi-3` to have Phi-3's special tokens, and fails
/// to load it without them. A space before the digit avoids that.
pub(super) fn respell_name(metadata: &mut Metadata, has_token: impl Fn(&str) -> bool) {
    let Some(mut name) = metadata.text(keys::NAME).map(|name| name.into_owned()) else { return };
    if PHI3_TOKENS.into_iter().all(has_token) {
        return;
    }
    for spelling in PHI3_NAMES {
        while let Some(start) = name.to_ascii_lowercase().find(spelling) {
            name.replace_range(start + "phi".len()..start + spelling.len(), " 3");
        }
    }
    metadata.set(keys::NAME, name);
}
