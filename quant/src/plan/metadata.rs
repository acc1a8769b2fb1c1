//! The metadata of a converted model.

use std::collections::BTreeSet;

use ggufkit_gguf::{Array, FileType, KeyType, Metadata, TensorInfo, TensorType, Value, keys};

use crate::budget::Target;
use crate::imatrix::Imatrix;
use crate::recipe::{Calibration, Recipe};

/// The version of the block formats, which llama.cpp records in every file.
const QUANTIZATION_VERSION: u32 = 2;

/// `source` with the recipe's overrides, which is what the preset's mix reads.
pub(super) fn overridden(source: &Metadata, recipe: &Recipe) -> Result<Metadata, String> {
    let mut metadata = source.clone();
    for (key, value) in &recipe.overrides {
        if key.is_empty() || keys::SPLIT_KEYS.contains(&key.as_str()) {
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

/// Adds to [`overridden`] metadata what was done to the model. Overrides have the last word.
pub(super) fn of_output(
    mut metadata: Metadata,
    recipe: &Recipe,
    tensors: &[TensorInfo],
    is_calibrated: bool,
) -> Metadata {
    metadata.set(keys::QUANTIZATION_VERSION, QUANTIZATION_VERSION);
    let of_source = || {
        let main = tensors.iter().max_by_key(|tensor| (tensor.ty() == TensorType::MXFP4, tensor.elements()))?.ty();
        let unlabelled = metadata.get(keys::FILE_TYPE).is_none() && (main.is_float() || main == TensorType::MXFP4);
        FileType::ALL.iter().copied().find(|preset| unlabelled && preset.base_type() == main)
    };
    if let Some(preset) = recipe.preset.or_else(of_source) {
        metadata.set(keys::FILE_TYPE, preset as u32);
    }
    if let Some(imatrix) = &recipe.imatrix {
        record_imatrix(&mut metadata, imatrix);
    }
    // A plain copy keeps what its source says.
    if recipe.preset.is_some() || is_calibrated {
        record_calibration(&mut metadata, recipe.calibration.as_ref().filter(|_| is_calibrated), recipe.target);
    }
    if !recipe.pruned_layers.is_empty() {
        prune(&mut metadata, &recipe.pruned_layers);
    }
    for (key, value) in &recipe.overrides {
        metadata.set(key, value.clone());
    }
    metadata
}

/// A published file should not tell how its maker's disk is laid out.
fn base_name(path: &str) -> Value {
    path.rsplit(['/', '\\']).next().unwrap_or(path).into()
}

fn record_imatrix(metadata: &mut Metadata, imatrix: &Imatrix) {
    let values = [
        ("file", imatrix.path().map(|path| base_name(&path.to_string_lossy()))),
        ("dataset", imatrix.datasets.first().map(|path| base_name(path))),
        ("entries_count", Some(Value::from(imatrix.entries().len() as u32))),
        ("chunks_count", (imatrix.chunk_count > 0).then(|| imatrix.chunk_count.into())),
    ];
    replace(metadata, "quantize.imatrix", values);
}

fn record_calibration(metadata: &mut Metadata, calibration: Option<&Calibration>, target: Option<Target>) {
    let method = concat!("ggufkit ", env!("CARGO_PKG_VERSION"), ": error feedback with drift correction");
    let values = [
        ("method", calibration.map(|_| method.into())),
        ("dataset", calibration.map(|made| base_name(&made.dataset))),
        ("chunks_count", calibration.map(|made| Value::from(made.chunks as u32))),
        ("chunk_size", calibration.map(|made| Value::from(made.context as u32))),
        ("backend", calibration.map(|made| made.backend.into())),
    ];
    replace(metadata, "quantize.calibration", values);
    let (bytes, bits) = match target {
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

/// Lowers the layer count, and shortens the architecture's lists that have an element for each layer.
fn prune(metadata: &mut Metadata, pruned: &BTreeSet<usize>) {
    let prefix = format!("{}.", metadata.text(keys::ARCHITECTURE).unwrap_or_default());
    let count_key = format!("{prefix}block_count");
    let Ok(layers) = metadata.required::<u32>(&count_key) else { return };
    let mut shortened = Vec::new();
    for (key, value) in metadata.iter().filter(|(key, _)| key.starts_with(&prefix) && !key.contains(".rope.")) {
        let Some(array) = value.as_array().filter(|array| array.len() == layers as usize) else { continue };
        let kept = array.iter().enumerate().filter(|(layer, _)| !pruned.contains(layer)).map(|(_, element)| element);
        shortened
            .extend(Array::new(array.element_type(), &kept.collect::<Vec<_>>()).map(|kept| (key.to_owned(), kept)));
    }
    shortened.into_iter().for_each(|(key, array)| metadata.set(key, array));
    metadata.set(count_key, layers.saturating_sub(pruned.len() as u32));
}
