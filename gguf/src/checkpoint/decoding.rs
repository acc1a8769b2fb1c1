//! From what safetensors files hold to the text model's weights: FP8 with its scales applied, MXFP4
//! in GGUF's blocks, and nothing that inference on text does not use.

use std::collections::BTreeMap;

use safetensors::Dtype;
use serde_json::Value as Json;

use super::dialects::without_root;
use super::folder::{Document, Folder, as_u32};
use super::view::{BlockScales, Byte, View};
use super::weights::{Stored, Weights};
use crate::error::{Error, Result};
use crate::tensor::TensorType;

/// The start of the draft layers' names.
pub(super) const DRAFT: &str = "mtp.";
const OTHER_MODELS: &[&str] = &["visual.", "vision_tower.", "multi_modal_projector.", DRAFT];
/// Buffers that follow from the config, and scales for activations, which GGUF runtimes keep in floats.
#[rustfmt::skip]
const NOT_WEIGHTS: &[&str] = &[
    "rotary_emb.inv_freq", ".attn.bias", ".attention.bias", ".masked_bias",
    ".input_scale", ".input_scale_ub", "activation_scale", ".k_scale", ".v_scale", ".kv_scale",
];
/// Tensors that give away a quantization which config.json does not declare.
const PACKED: &[(&str, &str)] = &[
    (".qweight", "GPTQ or AWQ"),
    (".absmax", "bitsandbytes"),
    (".SCB", "bitsandbytes"),
    (".weight_packed", "compressed-tensors"),
];
/// The block of DeepSeek's FP8 format, which others adopted.
const USUAL_BLOCK: (u64, u64) = (128, 128);

/// One tensor of the model as transformers sees it.
#[derive(Clone)]
pub(super) struct Weight {
    /// Its full name, and the index of its file.
    pub source: String,
    pub file: usize,
    pub view: View,
}

/// Weights by their names within the decoder.
pub(super) type Model = BTreeMap<String, Weight>;

/// What config.json says about quantized weights.
#[derive(Default)]
pub(super) struct Quantization {
    declared: bool,
    block: Option<(u64, u64)>,
}

impl Quantization {
    /// Refuses the methods whose weights cannot be read.
    pub fn read(config: &Document, folder: &mut Folder) -> Result<Self> {
        if let Some(section) = config.get("quantization_config") {
            return Self::of_section(section, config);
        }
        // Older releases of NVIDIA's ModelOpt say it only in a file of their own.
        let modelopt = folder.json("hf_quant_config.json")?;
        match modelopt.get("quantization").filter(|section| section["quant_algo"].is_string()) {
            Some(section) => Self::of_section(section, &modelopt),
            None => Ok(Self::default()),
        }
    }

    fn of_section(section: &Json, document: &Document) -> Result<Self> {
        match method(section) {
            Some("fp8" | "fbgemm_fp8" | "mxfp4") => {}
            Some("compressed-tensors")
                if section["format"] == "float-quantized" || section["format"] == "naive-quantized" => {}
            Some("modelopt") if section["quant_algo"] == "FP8" => {}
            method => {
                let algorithm = section["quant_algo"].as_str().map_or(String::new(), |name| format!(" ({name})"));
                let method = format!("{}{algorithm}", method.unwrap_or("an unnamed method"));
                return Err(document.error(already_quantized(&method)));
            }
        }
        let groups = section["config_groups"].as_object().into_iter().flatten();
        let mut sizes = [&section["weight_block_size"]]
            .into_iter()
            .chain(groups.map(|(_, group)| &group["weights"]["block_structure"]));
        let side = |size: &Json| as_u32(size).filter(|&size| size > 0).map(u64::from);
        Ok(Self { declared: true, block: sizes.find_map(|size| Some((side(&size[0])?, side(&size[1])?))) })
    }
}

/// The stated method, or the one that the section's other keys give away.
fn method(section: &Json) -> Option<&str> {
    match section["quant_method"].as_str() {
        Some(stated) => Some(stated),
        None if section["load_in_4bit"] == true || section["load_in_8bit"] == true => Some("bitsandbytes"),
        None if section["quant_algo"].is_string() => Some("modelopt"),
        None if section["bits"].is_number() && section["group_size"].is_number() => Some("MLX"),
        None => None,
    }
}

/// Whether the tensor called `path` within the decoder belongs to a vision tower or a draft model.
pub(super) fn is_outside_text_model(path: &str) -> bool {
    OTHER_MODELS.iter().any(|start| path.starts_with(start))
}

fn already_quantized(method: &str) -> String {
    format!(
        "the weights are already quantized with {method}; convert the F32, F16, BF16 or FP8 checkpoint that they were made from"
    )
}

/// The model's weights, and the names of the tensors that are left out on purpose.
pub(super) fn decode(weights: &Weights, quantization: &Quantization) -> Result<(Model, Vec<String>)> {
    for (name, stored) in &weights.tensors {
        if let Some((_, method)) = PACKED.iter().find(|(end, _)| name.ends_with(end)) {
            return Err(weights.fault(name, stored.file, format!("shows that {}", already_quantized(method))));
        }
    }
    let (mut model, mut skipped) = (Model::new(), Vec::new());
    for (name, stored) in &weights.tensors {
        let path = without_root(name);
        if is_outside_text_model(path) || NOT_WEIGHTS.iter().any(|end| path.ends_with(end)) {
            skipped.push(name.clone());
        } else if !is_scale(weights, name) {
            let fault = |problem| weights.fault(name, stored.file, problem);
            let view = view(weights, name, stored, quantization).map_err(fault)?;
            let path = path.strip_suffix("_blocks").unwrap_or(path);
            if let Some(other) = model.insert(path.into(), Weight { source: name.clone(), file: stored.file, view }) {
                return Err(fault(format!("names the same weights as {}", other.source)));
            }
        }
    }
    Ok((model, skipped))
}

impl Weights {
    pub fn fault(&self, name: &str, file: usize, problem: String) -> Error {
        Error::model(self.files[file].path(), format!("tensor {name} {problem}"))
    }
}

fn byte_format(dtype: Dtype) -> Option<Byte> {
    match dtype {
        Dtype::F8_E4M3 => Some(Byte::E4M3),
        Dtype::F8_E5M2 => Some(Byte::E5M2),
        Dtype::F8_E8M0 => Some(Byte::E8M0),
        _ => None,
    }
}

/// The name of an FP8 weight's scales. Both kinds multiply.
fn scales_of(weights: &Weights, name: &str) -> Option<String> {
    byte_format(weights.tensors.get(name)?.dtype)?;
    ["_scale_inv", "_scale"].iter().map(|end| format!("{name}{end}")).find(|name| weights.tensors.contains_key(name))
}

/// Whether the tensor is read as a part of another.
fn is_scale(weights: &Weights, name: &str) -> bool {
    match name.rsplit_once("_scale") {
        Some((stem, "s")) => weights.tensors.contains_key(&format!("{stem}_blocks")),
        Some((stem, _)) => scales_of(weights, stem).is_some_and(|scales| scales == name),
        None => false,
    }
}

fn view(weights: &Weights, name: &str, stored: &Stored, quantization: &Quantization) -> Result<View, String> {
    if let Some(stem) = name.strip_suffix("_blocks") {
        return mxfp4(stored, weights.tensors.get(&format!("{stem}_scales")));
    }
    let values = floats(stored)?;
    match scales_of(weights, name) {
        Some(scales) => {
            let scales =
                floats(&weights.tensors[&scales]).map_err(|problem| format!("needs {scales}, which {problem}"))?;
            let block = block(&values, &scales.shape, quantization.block);
            let block = block.ok_or_else(|| {
                format!("has shape {:?}, which scales of shape {:?} do not fit", values.shape, scales.shape)
            })?;
            Ok(BlockScales { values, scales, block }.view())
        }
        None if quantization.declared && byte_format(stored.dtype).is_some() => {
            Err(format!("is FP8, but {name}_scale is missing"))
        }
        None => Ok(values),
    }
}

/// A tensor of any float type, as it is stored.
pub(super) fn floats(stored: &Stored) -> Result<View, String> {
    if stored.shape.contains(&0) {
        return Err(format!("has shape {:?}, where a vector or a matrix is expected", stored.shape));
    }
    match (stored.dtype, byte_format(stored.dtype)) {
        (Dtype::F32, _) => Ok(stored.view(TensorType::F32)),
        (Dtype::F16, _) => Ok(stored.view(TensorType::F16)),
        (Dtype::BF16, _) => Ok(stored.view(TensorType::BF16)),
        (_, Some(format)) => Ok(stored.view(TensorType::I8).decoded(format)),
        (other, _) => Err(format!("has type {other:?}; only F32, F16, BF16, FP8 and MXFP4 weights can be converted")),
    }
}

/// The rows and columns that share a scale.
fn block(values: &View, scales: &[u64], stated: Option<(u64, u64)>) -> Option<(u64, u64)> {
    let (stack, &[rows, columns]) = values.shape.split_last_chunk()?;
    let (down, across) = match *scales.strip_prefix(stack)? {
        [] | [1] | [1, 1] => return Some((rows, columns)),
        [down] => (down, 1),
        [down, across] => (down, across),
        _ => return None,
    };
    let even = (rows.is_multiple_of(down) && columns.is_multiple_of(across)).then(|| (rows / down, columns / across));
    // Blocks that divide the matrix evenly are a guess, unless they are rows or nothing else is stated.
    let even = even.filter(|_| stated.is_none() || (down, across) == (rows, 1));
    let fits = |&(height, width): &(u64, u64)| (rows.div_ceil(height), columns.div_ceil(width)) == (down, across);
    Some(stated.unwrap_or(USUAL_BLOCK)).filter(fits).or(even)
}

fn mxfp4(codes: &Stored, scales: Option<&Stored>) -> Result<View, String> {
    let scales = scales.ok_or("holds MXFP4 blocks, but their scales are missing")?;
    let are_bytes = codes.dtype == Dtype::U8 && matches!(scales.dtype, Dtype::U8 | Dtype::F8_E8M0);
    if !are_bytes
        || scales.shape.len() != 3
        || scales.shape.contains(&0)
        || codes.shape != [&scales.shape[..], &[16]].concat()
    {
        return Err(format!(
            "has shape {:?}, where 16 bytes for each of its {:?} scales are expected",
            codes.shape, scales.shape
        ));
    }
    Ok(View::mxfp4(codes.view(TensorType::I8), scales.view(TensorType::I8)))
}
