//! From stored tensors to the weights of one part of a checkpoint, however each is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::floats::floats;
use super::integers::integers;
use super::module::Module;
use super::quantization::Quantization;
use super::table::Stored;
use super::weights::Weights;
use super::{fp8, mxfp4, quantized};
use crate::arch::dialect::without_root;
use crate::checkpoint::view::View;
use crate::error::{Error, Result};

/// Buffers that follow from the config, and scales for activations, which GGUF runtimes keep in floats.
#[rustfmt::skip]
const NOT_WEIGHTS: &[&str] = &[
    "rotary_emb.inv_freq", ".attn.bias", ".attention.bias", ".masked_bias",
    ".input_scale", ".input_scale_ub", "activation_scale", ".k_scale", ".v_scale", ".kv_scale",
    ".qscale_act", ".input_global_scale", ".input_zero_point",
];

/// One tensor of the model as transformers sees it.
#[derive(Clone)]
pub(in crate::checkpoint) struct Weight {
    /// Its full name, and the index of its file.
    pub source: Arc<str>,
    pub file: usize,
    pub view: View,
}

/// Weights by their names within the decoder.
pub(in crate::checkpoint) type Model = BTreeMap<String, Weight>;

/// The weights that are `wanted`, by their names within the decoder.
pub(in crate::checkpoint) fn decode(
    weights: &Weights,
    quantization: &Quantization,
    wanted: impl Fn(&str) -> bool,
) -> Result<Model> {
    let mut all = Vec::new();
    // One copy of each shape, which thousands of experts may have.
    let mut shapes = BTreeSet::new();
    let mut add = |path: &str, source: Arc<str>, file: usize, mut view: View| {
        match shapes.get(&view.shape) {
            Some(shape) => view.shape = Arc::clone(shape),
            None => drop(shapes.insert(view.shape.clone())),
        }
        all.push((path.to_owned(), Weight { source, file, view }));
    };
    let candidates =
        || weights.tensors.iter().filter(|(name, _)| wanted(without_root(name)) && is_weight(without_root(name)));
    let mut used = Vec::new();
    for (name, stored) in candidates() {
        let Some((module, part)) = name.rsplit_once('.') else { continue };
        let module = Module::new(weights, module, name.into(), stored.file);
        if let Some(view) = quantized::decode(&module, part, stored.dtype, quantization)? {
            add(&format!("{}.weight", without_root(module.name)), module.codes.clone(), stored.file, view);
            used.extend(module.into_used());
        }
    }
    used.sort_unstable();
    for (name, stored) in candidates().filter(|(name, _)| used.binary_search(name).is_err()) {
        if !fp8::is_scale(weights, name) && !mxfp4::is_scale(weights, name) {
            let view = view(weights, name, stored, quantization);
            let view = view.map_err(|problem| weights.fault(name, stored.file, problem))?;
            let path = without_root(name);
            add(path.strip_suffix(mxfp4::CODES).unwrap_or(path), name.into(), stored.file, view);
        }
    }
    drop(used);
    all.sort_by(|first, second| first.0.cmp(&second.0));
    if let Some([(_, other), (_, twin)]) = all.array_windows().find(|[first, second]| first.0 == second.0) {
        return Err(weights.fault(&twin.source, twin.file, format!("names the same weights as {}", other.source)));
    }
    // A map that is made at once has full nodes, and so half the size of one that grew.
    Ok(all.into_iter().collect())
}

/// The full names of the tensors that [`decode`] passes over.
pub(in crate::checkpoint) fn skipped(weights: &Weights, wanted: impl Fn(&str) -> bool) -> Vec<String> {
    let is_used = |path: &str| wanted(path) && is_weight(path);
    weights
        .tensors
        .iter()
        .map(|(name, _)| name)
        .filter(|name| !is_used(without_root(name)))
        .map(ToString::to_string)
        .collect()
}

fn is_weight(path: &str) -> bool {
    !NOT_WEIGHTS.iter().any(|end| path.ends_with(end))
}

impl Weights {
    pub fn fault(&self, name: &str, file: usize, problem: String) -> Error {
        Error::model(self.files[file].path(), format!("tensor {name} {problem}"))
    }
}

/// Tries each way of storing weights in turn.
fn view(weights: &Weights, name: &str, stored: &Stored, quantization: &Quantization) -> Result<View, String> {
    if let Some(view) = mxfp4::decode(weights, name, stored)? {
        return Ok(view);
    }
    if name.ends_with("tid2eid") {
        return integers(stored);
    }
    fp8::decode(weights, name, stored, quantization)?.map_or_else(|| floats(stored), Ok)
}
