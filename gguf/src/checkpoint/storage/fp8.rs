//! FP8 weights, with a scale for the tensor, for each row or for each block.

use super::floats::{byte_format, floats};
use super::quantization::Quantization;
use super::safetensors::Weights;
use super::table::Stored;
use crate::checkpoint::view::{BlockScales, View};

/// The block of DeepSeek's FP8 format, which others adopted.
const USUAL_BLOCK: (u64, u64) = (128, 128);

/// What follows the name of a weight's module in the name of its scales. This is how DeepSeek V4 and Mistral name them.
const SCALES: [&str; 2] = [".scale", ".qscale_weight"];

/// An FP8 weight's scales, with their name. All kinds multiply.
fn scales_of<'w>(weights: &'w Weights, name: &str) -> Option<(String, &'w Stored)> {
    byte_format(weights.tensors.get(name)?.dtype)?;
    let beside = name.strip_suffix(".weight").into_iter().flat_map(|module| SCALES.map(|end| format!("{module}{end}")));
    let mut names = [format!("{name}_scale_inv"), format!("{name}_scale")].into_iter().chain(beside);
    names.find_map(|name| weights.tensors.get(&name).map(|scales| (name, scales)))
}

/// Whether the tensor called `name` holds the scales of another.
pub(super) fn is_scale(weights: &Weights, name: &str) -> bool {
    let stem = name.rsplit_once("_scale").map(|(stem, _)| stem.to_owned());
    let beside = name.rsplit_once('.').map(|(module, _)| format!("{module}.weight"));
    stem.into_iter().chain(beside).any(|weight| scales_of(weights, &weight).is_some_and(|(scales, _)| scales == name))
}

/// The values of the tensor called `name`, if it has scales.
pub(super) fn decode(
    weights: &Weights,
    name: &str,
    stored: &Stored,
    quantization: &Quantization,
) -> Result<Option<View>, String> {
    let Some((scales_name, scales)) = scales_of(weights, name) else {
        let needs_scales = quantization.declared && byte_format(stored.dtype).is_some();
        return if needs_scales { Err(format!("is FP8, but {name}_scale is missing")) } else { Ok(None) };
    };
    let values = floats(stored)?;
    let scales = floats(scales).map_err(|problem| format!("needs {scales_name}, which {problem}"))?;
    let block = block(&values, &scales.shape, quantization.block)
        .ok_or_else(|| format!("has shape {:?}, which scales of shape {:?} do not fit", values.shape, scales.shape))?;
    Ok(Some(BlockScales { values, scales, block }.view()))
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
