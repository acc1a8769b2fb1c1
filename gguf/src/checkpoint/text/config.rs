//! config.json: which family a checkpoint belongs to, and the family's GGUF keys.

use std::collections::BTreeSet;

use serde_json::{Map, Value as Json};

use super::{layers, mistral, rope};
use crate::arch::dialect::Dialect;
use crate::arch::dialect::translation::Translation;
use crate::arch::keys::{EXPERTS, RENORMALISES};
use crate::arch::{FAMILIES, Family, NATIVE_CLASS};
use crate::checkpoint::folder::Folder;
use crate::checkpoint::projector;
use crate::document::Document;
use crate::error::Result;

/// The start of the warning for a checkpoint that has towers.
pub const TEXT_ONLY: &str = "this is a multimodal checkpoint; only its text model is converted";

/// Reads the text model's config, with transformers' defaults filled in, and finds its family.
pub(in crate::checkpoint) fn read(folder: &mut Folder) -> Result<(Document, &'static Family, &'static Dialect)> {
    let mut config = if folder.has_mistral_format() { mistral::read(folder)? } else { folder.config()? };
    let class = config.list("architectures").first().and_then(Json::as_str).map(String::from);
    let name = class.clone().or(config.text("model_type")?.map(String::from));
    let name = name.ok_or_else(|| config.error("it has neither architectures nor model_type"))?;

    let mut keys = config.root.as_object().cloned().unwrap_or_default();
    let is_multimodal = ["text_config", "vision_config"].iter().any(|key| keys.get(*key).is_some_and(Json::is_object));
    if let Some(Json::Object(mut text)) = keys.remove("text_config") {
        const SHARED: [&str; 3] = ["tie_word_embeddings", "quantization_config", "vision_config"];
        let is_shared = |key: &str| key.ends_with("_token_id") || SHARED.contains(&key);
        text.extend(keys.into_iter().filter(|(key, value)| is_shared(key) && !value.is_null()));
        keys = text;
    }
    let advice = projector::advice(&config);
    config.root = keys.clone().into();
    let (family, dialect) = identify(&config, &name, class.is_some())?;
    if is_multimodal {
        folder.warn(format!("{TEXT_ONLY}: {advice}"));
    }

    let defaults: Map<String, Json> = serde_json::from_str(dialect.defaults).map_err(|error| config.error(error))?;
    let states_rope = keys.get("rope_scaling").is_some_and(Json::is_object);
    for (key, value) in defaults.into_iter().filter(|(key, _)| !(states_rope && key == "rope_parameters")) {
        config.ignore(&[&key]);
        keys.entry(key).or_insert(value);
    }
    config.root = keys.into();
    Ok((config, family, dialect))
}

/// The rows for a class, or for a model type, with this text `config`.
fn identify(config: &Document, name: &str, is_class: bool) -> Result<(&'static Family, &'static Dialect)> {
    let names = |dialect: &Dialect| if is_class { dialect.classes } else { dialect.model_types };
    let rows = || FAMILIES.iter().flat_map(|family| family.dialects.iter().map(move |dialect| (family, dialect)));
    rows().find(|(_, dialect)| names(dialect).contains(&name) && (dialect.applies)(config)).ok_or_else(|| {
        let known: BTreeSet<_> = rows().flat_map(|(_, dialect)| names(dialect)).copied().collect();
        let known: Vec<_> = known.into_iter().filter(|&known| known != NATIVE_CLASS).collect();
        config.error(format!(
            "the architecture {name} is not supported. Convert it with llama.cpp's convert_hf_to_gguf.py, then \
             quantize that file here: a preset needs no support for the architecture. The supported ones are {}",
            known.join(", ")
        ))
    })
}

/// The family's keys, and the tensors that hold settings.
pub(in crate::checkpoint) fn translate<'a>(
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
    check_renormalising(&mut translation)?;
    Ok(translation)
}

/// Most families have no key for whether the chosen experts' weights are divided by their sum.
fn check_renormalising(translation: &mut Translation) -> Result<()> {
    let family = translation.family;
    let Some(stated) = translation.config.flag("norm_topk_prob")? else { return Ok(()) };
    let is_stated = family.router_keys.contains(&RENORMALISES);
    if translation.count(EXPERTS) > 0 && !is_stated && stated != family.router.renormalises {
        let when = if stated { "never" } else { "always" };
        translation.warn(format!(
            "norm_topk_prob is {stated} in config.json, and GGUF runtimes {when} renormalise the chosen experts' \
             weights: results differ"
        ));
    }
    Ok(())
}
