//! config.json: which family a checkpoint belongs to, and the family's GGUF keys.

use serde_json::{Map, Value as Json};

use super::dialects::settings::{Fallback, Source};
use super::dialects::{DIALECTS, Dialect};
use super::folder::{Document, Folder};
use super::view::View;
use super::{layers, rope};
use crate::error::Result;
use crate::metadata::Metadata;
use crate::value::Value;

/// Reads the text model's config, with transformers' defaults filled in, and finds its family.
pub(super) fn read(folder: &mut Folder) -> Result<(Document, &'static Dialect)> {
    let mut config = folder.required_json("config.json")?;
    let dialect = dialect(&config)?;
    let mut keys = config.root.as_object().cloned().unwrap_or_default();
    if let Some(Json::Object(mut text)) = keys.remove("text_config") {
        folder.warn("this is a multimodal checkpoint; only its text model is converted");
        let is_shared =
            |key: &str| key.ends_with("_token_id") || ["tie_word_embeddings", "quantization_config"].contains(&key);
        text.extend(keys.into_iter().filter(|(key, value)| is_shared(key) && !value.is_null()));
        keys = text;
    }
    let defaults: Map<String, Json> = serde_json::from_str(dialect.defaults).map_err(|error| config.error(error))?;
    let states_rope = keys.get("rope_scaling").is_some_and(Json::is_object);
    for (key, value) in defaults.into_iter().filter(|(key, _)| !(states_rope && key == "rope_parameters")) {
        keys.entry(key).or_insert(value);
    }
    config.root = keys.into();
    Ok((config, dialect))
}

/// The row for the class that `config` names.
fn dialect(config: &Document) -> Result<&'static Dialect> {
    let class = config.list("architectures").first().and_then(|class| class.as_str());
    let name = class.or(config.text("model_type")?);
    let name = name.ok_or_else(|| config.error("it has neither architectures nor model_type"))?;
    let names = |dialect: &Dialect| if class.is_some() { dialect.classes } else { dialect.model_types };
    DIALECTS.iter().find(|dialect| names(dialect).contains(&name)).ok_or_else(|| {
        let known: Vec<_> = DIALECTS.iter().flat_map(names).copied().collect();
        config.error(format!("the architecture {name} is not supported; the supported ones are {}", known.join(", ")))
    })
}

/// What a config becomes.
pub(super) struct Settings {
    pub dialect: &'static Dialect,
    /// The keys under the family's prefix.
    pub metadata: Metadata,
    /// Settings that GGUF holds as tensors.
    pub tensors: Vec<(&'static str, View)>,
}

impl Settings {
    pub fn read(config: &Document, dialect: &'static Dialect, folder: &mut Folder) -> Result<Self> {
        refuse_unsupported(config, dialect)?;
        let mut settings = Self { dialect, metadata: Metadata::default(), tensors: Vec::new() };
        for (name, source) in dialect.settings.iter().copied().flatten() {
            if let Some(value) = settings.evaluate(config, source)? {
                settings.set(name, value);
            }
        }
        if !dialect.ropes.is_empty() {
            rope::describe(config, &mut settings, folder)?;
        }
        layers::describe(config, &mut settings, folder)?;
        if config.text("hidden_act")? == Some("gelu") {
            folder.warn(
                "config.json asks for the exact GELU, and GGUF runtimes use its tanh form: results differ slightly",
            );
        }
        if config.flag("norm_topk_prob")? == Some(false) {
            folder.warn(
                "norm_topk_prob is false in config.json, and GGUF runtimes always renormalise the chosen experts' weights: \
                 results differ",
            );
        }
        Ok(settings)
    }

    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.metadata.set(self.dialect.key(name), value);
    }

    /// The value of a count, or zero if it is not set.
    pub fn count(&self, name: &str) -> u64 {
        self.metadata.get(&self.dialect.key(name)).and_then(Value::as_u64).unwrap_or(0)
    }

    fn evaluate(&self, config: &Document, source: &Source) -> Result<Option<Value>> {
        let (key, count) = match *source {
            Source::Float(key, default) => return Ok(config.float(key)?.or(default).map(Value::from)),
            Source::Flag(key, default) => return Ok(Some(config.flag(key)?.unwrap_or(default).into())),
            Source::Product(key, name) => (key, config.count(key)?.map(|count| u64::from(count) * self.count(name))),
            Source::Count(keys, ref fallback) => {
                let key = config.first_of(keys);
                let fallback = match *fallback {
                    Fallback::Omitted if config.get(key).is_none_or(|count| count == 0) => return Ok(None),
                    Fallback::Required | Fallback::Omitted => None,
                    Fallback::Times(factor, name) => Some(u64::from(factor) * self.count(name)),
                    Fallback::Quotient(whole, parts) => self.count(whole).checked_div(self.count(parts)),
                };
                (key, config.count(key)?.map(u64::from).or(fallback))
            }
        };
        let count = count.ok_or_else(|| config.error(format!("{key} is missing")))?;
        let count =
            u32::try_from(count).map_err(|_| config.error(format!("{key} comes to {count}, which is too large")))?;
        Ok(Some(count.into()))
    }
}

fn refuse_unsupported(config: &Document, dialect: &Dialect) -> Result<()> {
    for (key, allowed) in dialect.fixed {
        if let Some(value) = config.get(key).filter(|value| !allowed.contains(&value.to_string().as_str())) {
            let (family, allowed) = (dialect.family, allowed.join(" or "));
            return Err(config.error(format!("{key} is {value}, but a {family} model converts only with {allowed}")));
        }
    }
    Ok(())
}

/// Warns of draft layers that config.json promises. They are not counted among the blocks.
pub(super) fn note_draft_layers(config: &Document, stored: bool, settings: &Settings, folder: &mut Folder) {
    let key = config.first_of(&["mtp_num_hidden_layers", "num_nextn_predict_layers"]);
    let blocks = settings.count(super::dialects::settings::LAYERS);
    if stored {
        folder.warn(format!(
            "the draft layers, which only speculative decoding uses, are left out; the model has {blocks} blocks"
        ));
    } else if let Some(promised) = config.get(key).and_then(Json::as_u64).filter(|&count| count > 0) {
        folder.warn(format!(
            "{key} is {promised} in config.json, but no draft layer has weights; the model has the {blocks} blocks that are present"
        ));
    }
}
