//! The metadata of a converted model.

use ggufkit_gguf::internal::{
    KeyType, SPLIT_KEYS, UNSPLIT_ALIGNMENT, is_true_label, label_of, prune_layers, raise_alignment, size_label,
};
use ggufkit_gguf::{FileType, Metadata, TensorInfo, Totals, Value, keys};

use super::PlannedTensor;
use crate::imatrix::Imatrix;
use crate::importance::Weighting;
use crate::recipe::{Effort, Recipe, Target};

/// The version of the block formats, which llama.cpp records in every file.
const QUANTIZATION_VERSION: u32 = 2;

/// `source` with the recipe's overrides, which is what the preset's mix reads.
pub(super) fn overridden(source: &Metadata, recipe: &Recipe) -> Result<Metadata, String> {
    let mut metadata = source.clone();
    for (key, value) in &recipe.overrides {
        if key.is_empty() || SPLIT_KEYS.contains(&key.as_str()) {
            return Err(format!("the metadata key {key:?} cannot be overridden"));
        }
        let known = KeyType::of(key, &metadata.text(keys::ARCHITECTURE).unwrap_or_default());
        if let Some(ty) = known.filter(|ty| ty.is_strict && !ty.accepts(value)) {
            return Err(format!("llama.cpp loads {key} only as {ty}, and the override is {}", value.type_name()));
        }
        metadata.set(key, value.clone());
    }
    Ok(metadata)
}

/// Adds to [`overridden`] metadata what was done to the model, and returns it with any warnings. Overrides have the
/// last word.
pub(super) fn of_output(
    mut metadata: Metadata,
    recipe: &Recipe,
    source: &[TensorInfo],
    tensors: &[PlannedTensor],
) -> Result<(Metadata, Vec<String>), String> {
    let infos: Vec<_> = tensors.iter().map(|tensor| tensor.info.clone()).collect();
    let is_copied = |tensor: &PlannedTensor| tensor.info.ty() == source[tensor.source].ty();
    let is_calibrated = tensors.iter().any(PlannedTensor::is_calibrated);
    let mut warnings = Vec::new();

    metadata.set(keys::QUANTIZATION_VERSION, QUANTIZATION_VERSION);
    warnings.extend(record_file_type(&mut metadata, recipe, &infos, tensors.iter().all(is_copied)));
    let is_weighted = |tensor: &PlannedTensor| matches!(tensor.weighting, Some(Weighting::Imatrix { .. }));
    let imatrix = recipe.imatrix.as_deref().filter(|_| tensors.iter().any(is_weighted));
    // What the source says of its rounding stays true while some of its blocks do.
    let keeps_blocks = tensors.iter().any(|tensor| tensor.info.ty().is_quantized() && is_copied(tensor));
    if imatrix.is_some() || !(keeps_blocks || tensors.iter().all(is_copied)) {
        record_imatrix(&mut metadata, imatrix);
    }
    // A plain copy keeps what its source says.
    if recipe.preset.is_some() || is_calibrated {
        record_calibration(&mut metadata, recipe, is_calibrated);
    }
    if !recipe.pruned_layers.is_empty() {
        prune_layers(&mut metadata, &recipe.pruned_layers)?;
        if metadata.get(keys::SIZE_LABEL).is_some() {
            metadata.set(keys::SIZE_LABEL, size_label(Totals::of(&infos).parameters).as_str());
        }
    }
    for (key, value) in &recipe.overrides {
        metadata.set(key, value.clone());
    }
    metadata.remove(UNSPLIT_ALIGNMENT);
    if let Some((old, warning)) = raise_alignment(&mut metadata) {
        if recipe.overrides.iter().any(|(key, _)| key == keys::ALIGNMENT) {
            return Err(format!("{} cannot be overridden with {old}: llama.cpp may abort below 32", keys::ALIGNMENT));
        }
        warnings.push(warning);
    }
    Ok((metadata, warnings))
}

/// Sets the preset's label, or else keeps the source's, unless the tensors belie it. Then it returns a warning.
fn record_file_type(metadata: &mut Metadata, recipe: &Recipe, tensors: &[TensorInfo], is_copy: bool) -> Option<String> {
    let truth = label_of(tensors);
    let claimed = match (recipe.preset, metadata.get(keys::FILE_TYPE)) {
        (Some(preset), _) => preset,
        (None, Some(_)) if is_copy => return None,
        (None, Some(id)) => FileType::from_id(id.as_u64()?.try_into().ok()?)?,
        (None, None) if recipe.keep_blocks => truth?,
        // The mix of a quantized source that has no label cannot be told from its main type.
        (None, None) => truth.filter(|truth| truth.base_type().is_float() || *truth == FileType::MXFP4_MOE)?,
    };
    let label = truth.filter(|_| !is_true_label(claimed, tensors)).unwrap_or(claimed);
    metadata.set(keys::FILE_TYPE, label as u32);
    (label != claimed).then(|| format!("the file is labelled {label} and not {claimed}, after the types that it holds"))
}

/// A published file should not tell how its maker's disk is laid out.
fn base_name(path: &str) -> Value {
    path.rsplit(['/', '\\']).next().unwrap_or(path).into()
}

fn record_imatrix(metadata: &mut Metadata, imatrix: Option<&Imatrix>) {
    let values = [
        ("file", imatrix.and_then(Imatrix::path).map(|path| base_name(&path.to_string_lossy()))),
        ("dataset", imatrix.and_then(|imatrix| imatrix.datasets.first()).map(|path| base_name(path))),
        ("entries_count", imatrix.map(|imatrix| Value::from(imatrix.entries().len() as u32))),
        ("chunks_count", imatrix.map(|imatrix| imatrix.chunk_count).filter(|&count| count > 0).map(Value::from)),
    ];
    replace(metadata, "quantize.imatrix", values);
}

fn record_calibration(metadata: &mut Metadata, recipe: &Recipe, is_calibrated: bool) {
    let calibration = recipe.calibration.as_ref().filter(|_| is_calibrated);
    let method = match recipe.effort {
        Effort::Normal => concat!("ggufkit ", env!("CARGO_PKG_VERSION"), ": error feedback with drift correction"),
        Effort::High => {
            concat!("ggufkit ", env!("CARGO_PKG_VERSION"), ": two-sided error feedback with drift correction")
        }
    };
    let values = [
        ("method", calibration.map(|_| method.into())),
        ("effort", calibration.map(|_| recipe.effort.name().into())),
        ("dataset", calibration.map(|made| base_name(&made.dataset))),
        ("chunks_count", calibration.map(|made| Value::from(made.chunks as u32))),
        ("chunk_size", calibration.map(|made| Value::from(made.context as u32))),
        ("backend", calibration.map(|made| made.backend.into())),
    ];
    replace(metadata, "quantize.calibration", values);
    let (bytes, bits) = match recipe.target {
        Some(Target::Bytes(bytes)) => (Some(bytes.into()), None),
        Some(Target::BitsPerWeight(bits)) => (None, Some(Value::from(bits as f32))),
        None => (None, None),
    };
    replace(metadata, "quantize.target", [("bytes", bytes), ("bits_per_weight", bits)]);
}

/// Removes what the source had under these names, and sets those that have a value.
fn replace(metadata: &mut Metadata, prefix: &str, values: impl IntoIterator<Item = (&'static str, Option<Value>)>) {
    for (name, value) in values {
        let key = format!("{prefix}.{name}");
        metadata.remove(&key);
        if let Some(value) = value {
            metadata.set(key, value);
        }
    }
}
