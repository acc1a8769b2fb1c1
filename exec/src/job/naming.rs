//! A model's name and other descriptive keys, as its publisher gives them.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use ggufkit_gguf::internal::{KeyType, apply_overrides, describe_fine_tune, describe_sources};
use ggufkit_gguf::limits;
use ggufkit_gguf::{Array, CheckpointOptions, Metadata, TensorInfo, TensorSource, Value, ValueType, keys};
use serde_json::Value as Json;

use super::Observer;
use super::source::Source;
use super::watch::Watch;

/// Keys that say what a file holds, which its writer sets.
const FIXED: [&str; 5] = [keys::ARCHITECTURE, keys::TYPE, keys::ALIGNMENT, keys::FILE_TYPE, keys::QUANTIZATION_VERSION];
/// Lists that become numbered keys, and the prefixes of those keys.
const LISTS: [(&str, &str); 2] =
    [("general.base_models", "general.base_model"), ("general.datasets", "general.dataset")];

/// Reads a JSON object of `general.*` keys, as convert_hf_to_gguf.py's `--metadata` does, for
/// [`CheckpointOptions::metadata`](ggufkit_gguf::CheckpointOptions::metadata).
pub fn read_metadata_file(
    path: &Path,
    observer: &(impl Observer + Clone + 'static),
) -> super::Result<Vec<(String, Option<Value>)>> {
    Watch::run(observer.clone(), |watch| {
        let text = watch.read_verbatim(path, limits::METADATA_FILE_BYTES)?;
        overrides(&text).with_context(|| path.display().to_string())
    })
}

fn overrides(text: &str) -> Result<Vec<(String, Option<Value>)>> {
    let Json::Object(entries) = serde_json::from_str(text).context("this is not valid JSON")? else {
        bail!(r#"expected a JSON object, such as {{"general.author": "Me"}}"#);
    };
    let mut overrides = Vec::new();
    for (key, json) in entries {
        ensure!(key.starts_with("general."), "{key} is not a descriptive key; those begin with \"general.\"");
        ensure!(!FIXED.contains(&key.as_str()), "{key} follows from the model, and cannot be given");
        if let Some((_, prefix)) = LISTS.iter().find(|(list, _)| *list == key) {
            let numbered = numbered(prefix, &json).with_context(|| key.clone())?;
            overrides.push((format!("{prefix}."), None));
            overrides.extend(numbered.iter().map(|(key, value)| (key.into(), Some(value.clone()))));
        } else {
            let value = (!json.is_null()).then(|| value(&key, &json)).transpose()?;
            overrides.push((key, value));
        }
    }
    Ok(overrides)
}

/// The keys for a list whose entries are hub ids, or objects of texts.
fn numbered(prefix: &str, list: &Json) -> Result<Metadata> {
    let mut metadata = Metadata::default();
    if list.is_null() {
        return Ok(metadata);
    }
    let entries = list.as_array().context("expected a list")?;
    if let Some(ids) = entries.iter().map(Json::as_str).collect::<Option<Vec<_>>>() {
        describe_sources(prefix, &ids, &mut metadata);
        return Ok(metadata);
    }
    metadata.set(format!("{prefix}.count"), entries.len() as u32);
    for (index, entry) in entries.iter().enumerate() {
        for (field, text) in entry.as_object().context("expected a list of objects, or one of owner/repo")? {
            let text = text.as_str().with_context(|| format!("{field} must be a text"))?;
            metadata.set(format!("{prefix}.{index}.{field}"), text);
        }
    }
    Ok(metadata)
}

/// A key whose type is not known holds a text.
fn value(key: &str, json: &Json) -> Result<Value> {
    let (element, is_array) = KeyType::of(key, "").map_or((ValueType::String, false), |ty| (ty.element, ty.is_array));
    let (value, expected) = match element {
        _ if is_array => {
            let texts = json.as_array().and_then(|list| list.iter().map(Json::as_str).collect::<Option<Vec<_>>>());
            (texts.map(|texts| Array::of_strings(texts).into()), "a list of texts")
        }
        ValueType::I32 => (json.as_i64().and_then(|it| i32::try_from(it).ok()).map(Value::from), "a whole number"),
        ValueType::F32 => (json.as_f64().map(|it| it as f32).filter(|it| it.is_finite()).map(Value::from), "a number"),
        _ => (json.as_str().map(Value::from), "a text in quotes"),
    };
    value.with_context(|| format!("{key} must be {expected}"))
}

/// A source under other metadata.
struct Relabelled(Arc<dyn TensorSource>, Metadata);

impl TensorSource for Relabelled {
    fn read(&self, tensor: usize, offset: u64, out: &mut [u8]) -> ggufkit_gguf::Result<()> {
        self.0.read(tensor, offset, out)
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn files(&self) -> Vec<&Path> {
        self.0.files()
    }

    fn metadata(&self) -> &Metadata {
        &self.1
    }

    fn tensors(&self) -> &[TensorInfo] {
        self.0.tensors()
    }

    fn mapped(&self, tensor: usize) -> Option<&[u8]> {
        self.0.mapped(tensor)
    }

    fn version(&self) -> u32 {
        self.0.version()
    }

    fn fingerprint(&self) -> Option<String> {
        self.0.fingerprint()
    }

    fn check_unchanged(&self) -> ggufkit_gguf::Result<()> {
        self.0.check_unchanged()
    }

    fn find(&self, name: &str) -> Option<usize> {
        self.0.find(name)
    }
}

impl Source {
    /// Describes it as a fine-tune by the `adapter` with this metadata, if any, and then as `options` say.
    pub fn relabel(&mut self, adapter: Option<&Metadata>, options: &CheckpointOptions) {
        let is_named = options.name.is_some() || !options.metadata.is_empty() || options.chat_template.is_some();
        if adapter.is_none() && !is_named {
            return;
        }
        let mut metadata = self.tensors.metadata().clone();
        if let Some(adapter) = adapter {
            describe_fine_tune(adapter, &mut metadata);
        }
        apply_overrides(options, &mut metadata);
        if let Some(template) = &options.chat_template {
            metadata.set(keys::CHAT_TEMPLATE, template.as_str());
        }
        self.tensors = Arc::new(Relabelled(self.tensors.clone(), metadata));
    }
}
