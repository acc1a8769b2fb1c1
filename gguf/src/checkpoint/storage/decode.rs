//! From stored tensors to the weights of one part of a checkpoint, however each is stored.

use std::collections::BTreeMap;

use super::floats::floats;
use super::integers::integers;
use super::quantization::Quantization;
use super::weights::{Stored, Weights};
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
    pub source: String,
    pub file: usize,
    pub view: View,
}

/// Weights by their names within the decoder.
pub(in crate::checkpoint) type Model = BTreeMap<String, Weight>;

/// The weights that are `wanted`, by their names within the decoder; and the names of the other tensors.
pub(in crate::checkpoint) fn decode(
    weights: &Weights,
    quantization: &Quantization,
    wanted: impl Fn(&str) -> bool,
) -> Result<(Model, Vec<String>)> {
    let mut matrices = quantized::find(weights, quantization, |name| wanted(without_root(name)))?;
    let mut model = Model::new();
    let mut skipped = Vec::new();
    for (name, stored) in &weights.tensors {
        let path = without_root(name);
        if !wanted(path) || NOT_WEIGHTS.iter().any(|end| path.ends_with(end)) {
            skipped.push(name.clone());
            continue;
        }
        let fault = |problem| weights.fault(name, stored.file, problem);
        let is_accessory =
            matrices.used.contains(&**name) || fp8::is_scale(weights, name) || mxfp4::is_scale(weights, name);
        let (path, view) = match matrices.views.remove(&**name) {
            Some(view) => (format!("{}.weight", path.rsplit_once('.').map_or(path, |(module, _)| module)), view),
            None if is_accessory => continue,
            None => {
                let view = view(weights, name, stored, quantization).map_err(fault)?;
                (path.strip_suffix(mxfp4::CODES).unwrap_or(path).into(), view)
            }
        };
        if let Some(other) = model.insert(path, Weight { source: name.clone(), file: stored.file, view }) {
            return Err(fault(format!("names the same weights as {}", other.source)));
        }
    }
    Ok((model, skipped))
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
