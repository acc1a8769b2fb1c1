//! Which of a repository's files make up the model at a path.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ggufkit_gguf::{parse_shard_path, shard_path};

const CONFIG: &str = "config.json";
const INDEX: &str = "model.safetensors.index.json";
const WEIGHTS: &str = "model.safetensors";
/// The small files that a conversion reads, where they exist.
const COMPANIONS: &[&str] = &[
    CONFIG,
    "README.md",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
];
/// The most file names in a message.
const LISTED: usize = 40;

/// The files that the model at `path` needs, out of `files`. `read` fetches an index of weights.
pub fn needed(files: &BTreeSet<String>, path: &str, read: impl Fn(&str) -> Result<Vec<u8>>) -> Result<Vec<String>> {
    if files.contains(path) {
        ensure!(path.to_lowercase().ends_with(".gguf"), "this is not a GGUF file; for a checkpoint, name its folder");
        return Ok(whole_set(path));
    }
    let folder = if path.is_empty() { String::new() } else { format!("{path}/") };
    let inside: BTreeSet<&str> = files.iter().filter_map(|file| file.strip_prefix(&folder)).collect();
    let has_weights = inside.iter().any(|name| is_weights(name));
    if !inside.contains(CONFIG) || !has_weights {
        bail!(why_not(files, &folder, &inside));
    }
    let is_companion = |name: &str| COMPANIONS.contains(&name) || name.starts_with("additional_chat_templates/");
    let mut names: Vec<String> = inside.iter().filter(|name| is_companion(name)).map(|&name| name.into()).collect();
    if inside.contains(INDEX) {
        names.push(INDEX.into());
        names.extend(indexed(&read(&format!("{folder}{INDEX}"))?).with_context(|| format!("{INDEX} is not valid"))?);
    } else if inside.contains(WEIGHTS) {
        names.push(WEIGHTS.into());
    } else {
        names.extend(inside.iter().filter(|name| is_weights(name)).map(|&name| name.into()));
    }
    Ok(names.iter().map(|name| format!("{folder}{name}")).collect())
}

/// The files of the PEFT adapter at `path`.
pub fn adapter(files: &BTreeSet<String>, path: &str) -> Result<Vec<String>> {
    let inside = |name: &str| if path.is_empty() { name.into() } else { format!("{path}/{name}") };
    let find = |name: &str| {
        let file = inside(name);
        ensure!(files.contains(&file), "there is no {file}; --lora needs a PEFT adapter saved as safetensors");
        Ok(file)
    };
    // A tokenizer beside the adapter replaces the base model's.
    let companions = COMPANIONS.iter().map(|name| inside(name)).filter(|file| files.contains(file));
    ["adapter_config.json", "adapter_model.safetensors"].into_iter().map(find).chain(companions.map(Ok)).collect()
}

fn is_weights(name: &str) -> bool {
    name.ends_with(".safetensors") && !name.contains('/')
}

fn whole_set(path: &str) -> Vec<String> {
    let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    match parse_shard_path(Path::new(name)).filter(|&(_, _, count)| count <= ggufkit_gguf::limits::SHARDS) {
        Some((prefix, _, count)) => {
            (0..count).map(|index| format!("{folder}{}", shard_path(&prefix, index, count).display())).collect()
        }
        None => vec![path.into()],
    }
}

fn indexed(index: &[u8]) -> Result<BTreeSet<String>> {
    #[derive(serde::Deserialize)]
    struct Index {
        weight_map: std::collections::HashMap<String, String>,
    }
    Ok(serde_json::from_slice::<Index>(index)?.weight_map.into_values().collect())
}

/// Says why `folder` is not a checkpoint, and which GGUF models could be named instead.
fn why_not(files: &BTreeSet<String>, folder: &str, inside: &BTreeSet<&str>) -> String {
    let is_first = |file: &str| parse_shard_path(Path::new(file)).is_none_or(|(_, index, _)| index == 0);
    let in_scope = |file: &str| inside.is_empty() || file.starts_with(folder);
    let models = files.iter().map(String::as_str).filter(|f| f.ends_with(".gguf") && is_first(f) && in_scope(f));
    let models: Vec<_> = models.collect();
    let problem = if inside.is_empty() {
        "there is no such file or folder"
    } else if !models.is_empty() {
        "this holds GGUF files rather than a checkpoint"
    } else if inside.contains(CONFIG) {
        "there are no safetensors weights; load the model in transformers and write them with `save_pretrained`"
    } else {
        "there is neither a config.json nor a GGUF file"
    };
    if models.is_empty() {
        return problem.into();
    }
    let more = if models.len() > LISTED { format!(" and {} more", models.len() - LISTED) } else { String::new() };
    format!("{problem}; put one of these after the repository: {}{more}", models[..models.len().min(LISTED)].join(", "))
}
