//! Validation of tensor data.

use ggufkit_gguf::internal::{CLAMPS, RECONVERT};
use ggufkit_gguf::validate::Finding;
use ggufkit_gguf::{Result, TensorSource, TensorType};

use super::Statistics;
use crate::simd::Isa;

/// Checks the data of `tensor` for NaN, infinity, bad scales and emptiness.
pub fn check_data(source: &dyn TensorSource, tensor: usize, isa: Isa) -> Result<Option<Finding>> {
    let info = &source.tensors()[tensor];
    let name = info.name();
    let ty = info.ty();
    let Some(statistics) = Statistics::of(source, tensor, isa)? else {
        let has_floats = ty.is_quantized() || ty == TensorType::F64;
        let message = format!("the values of tensor {name} are not checked, since {ty} cannot be decoded");
        return Ok(has_floats.then(|| Finding::note("not-checked", message, "none is needed")));
    };
    let is_clamp = CLAMPS.iter().any(|end| name.ends_with(end));
    if let Some(first) = statistics.first_not_finite.filter(|_| !is_clamp) {
        let place = format!("the first at row {}, column {}", first / info.row_len(), first % info.row_len());
        return Ok(Some(if ty.is_quantized() {
            let blocks = statistics.not_finite.div_ceil(ty.block_len() as u64);
            Finding::error(
                "bad-scale",
                format!("tensor {name} has a NaN or infinite scale in {blocks} blocks, {place}"),
                RECONVERT,
            )
        } else {
            let message = format!("tensor {name} has {} NaN or infinite values, {place}", statistics.not_finite);
            Finding::error("not-finite", message, RECONVERT)
        }));
    }
    let is_blank = info.trimmed_shape().len() > 1 && info.elements() > 0 && statistics.zeros == info.elements();
    let remedy = "an unfinished download or conversion leaves zeros; compare `ggufkit hash` with the source's";
    Ok(is_blank.then(|| Finding::warning("all-zero", format!("matrix {name} holds only zeros"), remedy)))
}
