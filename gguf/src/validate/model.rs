//! The checks of a model, and which of them apply to it.

use super::{Finding, RECONVERT, family, label, loader, projector, template, vocabulary};
use crate::arch::Family;
use crate::keys;
use crate::metadata::Metadata;
use crate::schema::{KeyType, PER_LAYER_KEYS};
use crate::tensor::TensorInfo;
use crate::value::Value;

/// Checks a model's metadata and the names and shapes of its tensors.
pub fn check_model(metadata: &Metadata, tensors: &[TensorInfo]) -> Vec<Finding> {
    let architecture = metadata.text(keys::ARCHITECTURE).unwrap_or_default();
    let mut findings: Vec<_> =
        metadata.iter().filter_map(|(key, value)| check_type(key, value, &architecture)).collect();
    let types_hold = findings.is_empty();
    findings.extend(label::check(metadata, tensors));
    if let Some(of_towers) = projector::check(metadata, tensors) {
        return [findings, of_towers].concat();
    }
    if crate::lora::is_adapter(metadata) {
        findings.extend(super::adapter::check(metadata, tensors));
        return findings;
    }
    match why_unchecked(metadata, tensors, &architecture) {
        Some(finding) => findings.push(finding),
        None => {
            findings.extend(metadata.get(keys::TOKENIZER_MODEL).is_none().then(|| missing_key(keys::TOKENIZER_MODEL)));
            // A key of the wrong type has been reported, and would only be reported again.
            let is_new = |finding: &Finding| types_hold || finding.code != "bad-key";
            findings.extend(family::check(metadata, tensors).into_iter().filter(is_new));
        }
    }
    if types_hold && !tensors.is_empty() {
        let unreported: Vec<_> =
            loader::check(metadata, &architecture).into_iter().filter(|finding| !findings.contains(finding)).collect();
        findings.extend(unreported);
    }
    // The embedding's shape is compared with the vocabulary for every architecture.
    let rows = vocabulary::check(metadata, tensors);
    if rows.iter().any(|finding| finding.code == "vocabulary-size") {
        findings.retain(|finding| !(finding.code == "tensor-shape" && finding.message.contains("token_embd.weight")));
    }
    findings.extend(rows);
    findings.extend(template::check(metadata));
    findings.dedup();
    findings
}

/// What keeps a model from being held to the architecture table, if anything does.
fn why_unchecked(metadata: &Metadata, tensors: &[TensorInfo], architecture: &str) -> Option<Finding> {
    let kind = metadata.text(keys::TYPE).filter(|kind| ["imatrix", "mmproj"].contains(&&**kind));
    let message = if let Some(kind) = kind {
        format!("this file is of type {kind}, so its tensors are not checked against a model's")
    } else if metadata.get(keys::ARCHITECTURE).is_none() {
        return Some(missing_key(keys::ARCHITECTURE));
    } else if tensors.is_empty() {
        let message = "the file holds no tensors, so llama.cpp loads it only as a vocabulary";
        return Some(Finding::warning("no-tensors", message, format!("if it should be a model, {RECONVERT}")));
    } else if Family::named(architecture).is_none() {
        format!("the architecture {architecture} is not in ggufkit's table, so its keys and tensors are not checked")
    } else if has_unsplit_latent_attention(tensors) {
        "the model has the latent attention of before April 2025, so its tensors are not checked".into()
    } else if has_uneven_layers(metadata, architecture) {
        "the model's layers or heads differ in size, so its tensors are not checked".into()
    } else {
        return None;
    };
    Some(Finding::note("not-checked", message, "none is needed; llama.cpp checks them when it loads the file"))
}

pub(super) fn missing_key(key: &str) -> Finding {
    Finding::error(
        "missing-key",
        format!("key {key} is missing"),
        format!("add it with `ggufkit edit --set {key}=VALUE`"),
    )
}

pub(super) fn bad_key(message: impl ToString) -> Finding {
    Finding::error("bad-key", message, "correct it with `ggufkit edit --set`")
}

pub(super) fn check_type(key: &str, value: &Value, architecture: &str) -> Option<Finding> {
    let expected = KeyType::of(key, architecture).filter(|expected| !expected.accepts(value))?;
    let message = format!("key {key} is of type {}, where {expected} is needed", value.type_name());
    let remedy = format!("set it again with `ggufkit edit --set {key}:{expected}=VALUE`");
    Some(if expected.is_strict {
        Finding::error("key-type", message, remedy)
    } else {
        Finding::warning("key-type", message, remedy)
    })
}

fn has_unsplit_latent_attention(tensors: &[TensorInfo]) -> bool {
    tensors.iter().any(|tensor| tensor.name().ends_with(".attn_kv_b.weight"))
}

/// In any family llama.cpp allows sizes that change from layer to layer, and then asks less than the table does.
fn has_uneven_layers(metadata: &Metadata, architecture: &str) -> bool {
    if Family::named(architecture).is_some_and(|family| family.demands.uneven) {
        return false;
    }
    let get = |name: &str| metadata.get(&format!("{architecture}.{name}"));
    PER_LAYER_KEYS.iter().copied().filter_map(get).any(|value| value.as_array().is_some())
        || get("attention.key_length").zip(get("attention.value_length")).is_some_and(|(keys, values)| keys != values)
}
