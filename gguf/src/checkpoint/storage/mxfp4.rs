//! MXFP4 weights, as `NAME_blocks` and `NAME_scales`. DeepSeek V4 has bytes in `NAME.weight` and
//! exponents in `NAME.scale`. They keep their codes, in GGUF's blocks.

use safetensors::Dtype;

use super::safetensors::Weights;
use super::table::Stored;
use crate::checkpoint::view::View;
use crate::tensor::TensorType;

pub(super) const CODES: &str = "_blocks";
const SCALES: &str = "_scales";

/// Whether the tensor called `name` holds the scales of another.
pub(super) fn is_scale(weights: &Weights, name: &str) -> bool {
    let has_codes = name.strip_suffix(SCALES).is_some_and(|stem| weights.tensors.contains(&format!("{stem}{CODES}")));
    has_codes || name.strip_suffix(".scale").is_some_and(|module| exponents(weights, module).is_some())
}

/// The scales of a `module` whose weight is a matrix of bytes.
fn exponents<'w>(weights: &'w Weights, module: &str) -> Option<&'w Stored> {
    let codes = weights.tensors.get(&format!("{module}.weight"))?;
    weights.tensors.get(&format!("{module}.scale")).filter(|_| matches!(codes.dtype, Dtype::I8 | Dtype::U8))
}

fn decode_matrix(codes: &Stored, scales: &Stored) -> Result<View, String> {
    let are_bytes = matches!(scales.dtype, Dtype::U8 | Dtype::F8_E8M0);
    match scales.shape[..] {
        [rows, blocks] if rows * blocks > 0 && are_bytes && *codes.shape == [rows, 16 * blocks] => {
            Ok(View::mxfp4(codes.view(TensorType::I8), scales.view(TensorType::I8)))
        }
        _ => Err(format!(
            "has shape {:?}, where 16 bytes for each of its {:?} one-byte scales are expected",
            codes.shape, scales.shape
        )),
    }
}

/// The blocks of the tensor called `name`, if it holds codes.
pub(super) fn decode(weights: &Weights, name: &str, codes: &Stored) -> Result<Option<View>, String> {
    if let Some(scales) = name.strip_suffix(".weight").and_then(|module| exponents(weights, module)) {
        return decode_matrix(codes, scales).map(Some);
    }
    let Some(stem) = name.strip_suffix(CODES) else { return Ok(None) };
    let scales = weights.tensors.get(&format!("{stem}{SCALES}"));
    let scales = scales.ok_or("holds MXFP4 blocks, but their scales are missing")?;
    let are_bytes = codes.dtype == Dtype::U8 && matches!(scales.dtype, Dtype::U8 | Dtype::F8_E8M0);
    if !are_bytes
        || scales.shape.len() != 3
        || scales.shape.contains(&0)
        || *codes.shape != [&scales.shape[..], &[16]].concat()
    {
        return Err(format!(
            "has shape {:?}, where 16 bytes for each of its {:?} scales are expected",
            codes.shape, scales.shape
        ));
    }
    Ok(Some(View::mxfp4(codes.view(TensorType::I8), scales.view(TensorType::I8))))
}
