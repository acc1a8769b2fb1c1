//! config.json: which family a checkpoint belongs to, and the family's GGUF keys.

use serde_json::{Map, Value as Json};

use super::{layers, rope};
use crate::arch::dialect::Dialect;
use crate::arch::dialect::translation::Translation;
use crate::arch::keys::LAYERS;
use crate::arch::{FAMILIES, Family};
use crate::checkpoint::folder::Folder;
use crate::document::Document;
use crate::error::Result;

/// Reads the text model's config, with transformers' defaults filled in, and finds its family.
pub(super) fn read(folder: &mut Folder) -> Result<(Document, &'static Family, &'static Dialect)> {
    let mut config = folder.required_json("config.json")?;
    let (family, dialect) = identify(&config)?;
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
    Ok((config, family, dialect))
}

/// The rows for the class that `config` names.
fn identify(config: &Document) -> Result<(&'static Family, &'static Dialect)> {
    let class = config.list("architectures").first().and_then(|class| class.as_str());
    let name = class.or(config.text("model_type")?);
    let name = name.ok_or_else(|| config.error("it has neither architectures nor model_type"))?;
    let names = |dialect: &Dialect| if class.is_some() { dialect.classes } else { dialect.model_types };
    let rows = || FAMILIES.iter().flat_map(|family| family.dialects.iter().map(move |dialect| (family, dialect)));
    rows().find(|(_, dialect)| names(dialect).contains(&name)).ok_or_else(|| {
        let known: Vec<_> = rows().flat_map(|(_, dialect)| names(dialect)).copied().collect();
        config.error(format!("the architecture {name} is not supported; the supported ones are {}", known.join(", ")))
    })
}

/// The family's keys, and the tensors that hold settings.
pub(super) fn translate<'a>(
    config: &'a Document,
    family: &'static Family,
    dialect: &'static Dialect,
) -> Result<Translation<'a>> {
    let mut translation = Translation::start(config, family, dialect)?;
    if !dialect.ropes.is_empty() {
        rope::translate(&mut translation)?;
    }
    layers::translate(&mut translation)?;
    (dialect.finish)(&mut translation)?;
    if config.text("hidden_act")? == Some("gelu") {
        translation
            .warn("config.json asks for the exact GELU, and GGUF runtimes use its tanh form: results differ slightly");
    }
    if config.flag("norm_topk_prob")? == Some(false) {
        translation.warn(
            "norm_topk_prob is false in config.json, and GGUF runtimes always renormalise the chosen experts' weights: \
             results differ",
        );
    }
    Ok(translation)
}

/// Tells of draft layers that are `stored`, or that config.json promises. They are not counted among the blocks.
pub(super) fn draft_warning(translation: &Translation, stored: bool) -> Option<String> {
    let config = translation.config;
    let key = config.first_of(&["mtp_num_hidden_layers", "num_nextn_predict_layers"]);
    let blocks = translation.count(LAYERS);
    if stored {
        return Some(format!(
            "the draft layers, which only speculative decoding uses, are left out; the model has {blocks} blocks"
        ));
    }
    let promised = config.get(key).and_then(Json::as_u64).filter(|&count| count > 0)?;
    Some(format!(
        "{key} is {promised} in config.json, but no draft layer has weights; the model has the {blocks} blocks that are present"
    ))
}
