//! The checks of a LoRA file, as far as they need no base model.

use super::Finding;
use super::model::{bad_key, missing_key};
use crate::metadata::Metadata;
use crate::tensor::TensorInfo;
use crate::value::Value;
use crate::{keys, lora};

const RECONVERT: &str = "convert the adapter again from its PEFT folder, or get a fresh copy";
const MERGE: &str = "merge the PEFT adapter into its base with `ggufkit convert BASE --lora ADAPTER`";

pub(super) fn check(metadata: &Metadata, tensors: &[TensorInfo]) -> Vec<Finding> {
    let mut findings = Vec::new();
    let architecture = metadata.text(keys::ARCHITECTURE);
    findings.extend(architecture.is_none().then(|| missing_key(keys::ARCHITECTURE)));
    match metadata.text(lora::KIND).as_deref() {
        Some("lora") => {}
        Some(kind) => findings.push(bad_key(format!("{} is {kind}, and llama.cpp loads only lora", lora::KIND))),
        None => findings.push(missing_key(lora::KIND)),
    }
    findings.extend(check_alpha(metadata));

    match lora::pairs(tensors) {
        Err(problem) => findings.push(Finding::error("lora-pair", problem, RECONVERT)),
        Ok(pairs) if pairs.is_empty() => {
            findings.push(Finding::warning("no-tensors", "the adapter changes no tensor", RECONVERT));
        }
        Ok(pairs) => {
            let architecture = architecture.unwrap_or_default();
            let ignored = pairs.iter().map(|pair| &*pair.target).filter(|name| lora::is_ignored(&architecture, name));
            let skipped = tensors.iter().map(TensorInfo::name).filter(|name| lora::is_skipped(name));
            let warn = |name| Finding::warning("lora-ignored", format!("llama.cpp does not adapt {name}"), MERGE);
            findings.extend(ignored.chain(skipped).map(warn));
        }
    }
    findings
}

fn check_alpha(metadata: &Metadata) -> Option<Finding> {
    const KEY: &str = lora::ALPHA;
    let remedy = format!("set it with `ggufkit edit --set {KEY}:f32=VALUE`");
    match metadata.get(KEY) {
        Some(Value::F32(alpha)) if alpha.is_finite() => None,
        Some(Value::F32(alpha)) => Some(Finding::error("bad-key", format!("key {KEY} is {alpha}"), remedy)),
        Some(other) => {
            let message = format!("key {KEY} is of type {}, where f32 is needed", other.type_name());
            Some(Finding::error("key-type", message, remedy))
        }
        None => Some(Finding::warning("missing-key", format!("key {KEY} is missing, so nothing is scaled"), remedy)),
    }
}
