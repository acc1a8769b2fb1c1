//! From stored tensors to the weights of one part of a checkpoint, however each is stored.

use std::collections::BTreeMap;

use super::floats::floats;
use super::integers::integers;
use super::quantization::{Quantization, already_quantized};
use super::safetensors::Weights;
use super::table::Stored;
use super::{fp8, mxfp4};
use crate::arch::dialect::without_root;
use crate::checkpoint::view::View;
use crate::error::{Error, Result};

/// Buffers that follow from the config, and scales for activations, which GGUF runtimes keep in floats.
#[rustfmt::skip]
const NOT_WEIGHTS: &[&str] = &[
    "rotary_emb.inv_freq", ".attn.bias", ".attention.bias", ".masked_bias",
    ".input_scale", ".input_scale_ub", "activation_scale", ".k_scale", ".v_scale", ".kv_scale",
    ".qscale_act",
];
/// Tensors that give away a quantization which config.json does not declare.
const PACKED: &[(&str, &str)] = &[
    (".qweight", "GPTQ or AWQ"),
    (".absmax", "bitsandbytes"),
    (".SCB", "bitsandbytes"),
    (".weight_packed", "compressed-tensors"),
];

/// One tensor of the model as transformers sees it.
#[derive(Clone)]
pub(in crate::checkpoint) struct Weight {
    /// Its full name, and the index of its file.
    pub source: String,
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
    for (name, stored) in weights.tensors.iter() {
        if let Some((_, method)) = PACKED.iter().find(|(end, _)| name.ends_with(end)) {
            return Err(weights.fault(name, stored.file, format!("shows that {}", already_quantized(method))));
        }
    }
    let mut model = Model::new();
    for (name, stored) in weights.tensors.iter() {
        let path = without_root(name);
        if wanted(path) && is_weight(path) && !fp8::is_scale(weights, name) && !mxfp4::is_scale(weights, name) {
            let fault = |problem| weights.fault(name, stored.file, problem);
            let view = view(weights, name, stored, quantization).map_err(fault)?;
            let path = path.strip_suffix(mxfp4::CODES).unwrap_or(path);
            if let Some(other) = model.insert(path.into(), Weight { source: name.into(), file: stored.file, view }) {
                return Err(fault(format!("names the same weights as {}", other.source)));
            }
        }
    }
    Ok(model)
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
