//! The checks of a projector: by itself, and beside the text model that it is to be loaded with.

use super::model::missing_key;
use super::{Finding, RECONVERT};
use crate::arch::projector::{Mismatch, Modality, PROJECTOR_ARCHITECTURE, Tower};
use crate::keys;
use crate::metadata::Metadata;
use crate::tensor::TensorInfo;
use crate::value::{Value, ValueType};

const COUNTS: &[&str] =
    &["embedding_length", "feed_forward_length", "block_count", "attention.head_count", "projection_dim"];

/// Checks each tower. `None` if the header names no tower.
pub(super) fn check(metadata: &Metadata, tensors: &[TensorInfo]) -> Option<Vec<Finding>> {
    let modalities = Modality::all_in(metadata);
    let check = |&modality: &Modality| check_tower(modality, metadata, tensors);
    (!modalities.is_empty()).then(|| modalities.iter().flat_map(check).collect())
}

fn check_tower(modality: Modality, metadata: &Metadata, tensors: &[TensorInfo]) -> Vec<Finding> {
    let Some(kind) = modality.kind(metadata) else { return vec![unchecked(modality, metadata)] };
    let mut findings = check_keys(modality, kind.required, metadata);
    if !findings.is_empty() {
        return findings;
    }
    let tower = match Tower::read(modality, metadata, tensors) {
        Ok(Some(tower)) => tower,
        Ok(None) => return findings,
        Err(error) => return vec![super::model::bad_key(error)],
    };
    for mismatch in tower.mismatches(tensors) {
        let code = if matches!(mismatch, Mismatch::Missing(_)) { "missing-tensor" } else { "tensor-shape" };
        findings.push(Finding::error(code, mismatch, RECONVERT));
    }
    let key = modality.key("projection_dim");
    let stated = metadata.get(&key).and_then(Value::as_u64).filter(|&width| width > 0);
    if let Some((stated, width)) = stated.zip(tower.output_width(tensors)).filter(|(stated, width)| stated != width) {
        let message = format!("key {key} is {stated}, but the tensors give embeddings {width} wide");
        findings.push(Finding::warning("projection-width", message, "correct it with `ggufkit edit --set`"));
    }
    findings
}

fn unchecked(modality: Modality, metadata: &Metadata) -> Finding {
    let kind = modality.projector_type(metadata).unwrap_or_else(|| "(none)".into());
    let message = format!("the projector type {kind} is not in ggufkit's table, so its tower is not checked");
    Finding::note("not-checked", message, "none is needed; llama.cpp checks it when it loads the file")
}

/// llama.cpp aborts if one of these keys is missing or of another type.
fn check_keys(modality: Modality, further: &[&str], metadata: &Metadata) -> Vec<Finding> {
    let of_images: &[&str] = if modality == Modality::Vision { &["image_size", "patch_size"] } else { &[] };
    let counts = COUNTS.iter().chain(of_images).chain(further).map(|&setting| (setting, ValueType::U32));
    let mut findings = Vec::new();
    for (setting, expected) in counts.chain([("attention.layer_norm_epsilon", ValueType::F32)]) {
        let key = modality.key(setting);
        match metadata.get(&key) {
            None => findings.push(missing_key(&key)),
            Some(value) if value.value_type() != expected => {
                let expected = expected.name();
                let message = format!("key {key} is of type {}, where {expected} is needed", value.type_name());
                let remedy = format!("set it again with `ggufkit edit --set {key}:{expected}=VALUE`");
                findings.push(Finding::error("key-type", message, remedy));
            }
            Some(_) => {}
        }
    }
    if modality == Modality::Vision {
        for key in ["image_mean", "image_std"].map(|setting| modality.key(setting)) {
            let colours = metadata.get(&key).and_then(Value::as_array);
            if !colours.is_some_and(|colours| colours.element_type() == ValueType::F32 && colours.len() >= 3) {
                findings.push(super::model::bad_key(format!("key {key} must be an array of three f32")));
            }
        }
    }
    findings
}

/// Checks that the projector with this `metadata` and these `tensors` can be loaded beside the text `model`.
pub fn check_projector_fits(metadata: &Metadata, tensors: &[TensorInfo], model: &Metadata) -> Vec<Finding> {
    let architecture = model.text(keys::ARCHITECTURE).unwrap_or_default();
    let modalities = Modality::all_in(metadata);
    if architecture == PROJECTOR_ARCHITECTURE {
        let remedy = "name the text model first, and then its projector";
        return vec![Finding::error("not-a-projector", "the model is itself a projector", remedy)];
    }
    if modalities.is_empty() {
        let message = "the file given as the projector has no encoder for images or sound";
        return vec![Finding::error("not-a-projector", message, "make one with `ggufkit convert --mmproj`")];
    }
    let mut findings = Vec::new();
    for modality in modalities {
        // Faults of the projector alone are for `check` to report.
        if let Ok(Some(tower)) = Tower::read(modality, metadata, tensors) {
            findings.extend(check_tower_fits(&tower, tensors, model, &architecture));
        }
    }
    findings
}

fn check_tower_fits(tower: &Tower, tensors: &[TensorInfo], model: &Metadata, architecture: &str) -> Vec<Finding> {
    const REMEDY: &str = "use the projector that was converted from the same checkpoint as the model, or from its base";
    let setting = |name: &str| model.get(&format!("{architecture}.{name}"));
    let count = |name| setting(name).and_then(Value::as_u64);
    let name = tower.kind.name;
    let mut findings = Vec::new();

    if let Some((given, taken)) = tower.output_width(tensors).zip(count("embedding_length"))
        && given != taken
    {
        let message = format!("the {name} projector gives embeddings {given} wide, and the model takes {taken}");
        findings.push(Finding::error("projector-width", message, REMEDY));
    }
    let given = tower.deepstack.len() as u64;
    let taken = count("n_deepstack_layers").unwrap_or(0);
    if tower.kind.modality == Modality::Vision && given != taken {
        let message = format!("the {name} projector gives {given} deepstack features, and the model takes {taken}");
        findings.push(Finding::error("projector-width", message, REMEDY));
    }
    if tower.kind.needs_rope_sections && setting("rope.dimension_sections").is_none() {
        let message =
            format!("the {name} projector is for a model whose rope has rows and columns, unlike {architecture}");
        findings.push(Finding::warning("projector-positions", message, REMEDY));
    }
    let tokens: Vec<&[u8]> = model.required(keys::TOKENS).unwrap_or_default();
    let markers = tower.kind.markers.iter().copied();
    let absent: Vec<_> = markers.filter(|marker| !tokens.contains(&marker.as_bytes())).collect();
    if !absent.is_empty() {
        let message = format!("the model lacks the tokens that go around a {name} input: {}", absent.join(", "));
        findings.push(Finding::warning("projector-tokens", message, REMEDY));
    }
    findings
}
