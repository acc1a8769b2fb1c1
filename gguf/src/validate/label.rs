//! Labels that sum up a model's tensors: the file type and the size.

use std::collections::BTreeMap;

use super::Finding;
use crate::file_type::FileType;
use crate::keys;
use crate::metadata::Metadata;
use crate::tensor::{TensorInfo, TensorType};

/// llama.cpp adds this to a file type that it has guessed.
const GUESSED: u32 = 1024;

pub(super) fn check(metadata: &Metadata, tensors: &[TensorInfo]) -> Option<Finding> {
    let id: u32 = metadata.optional(keys::FILE_TYPE).ok()??;
    let remedy = "it is only a label; correct or delete it with `ggufkit edit`";
    let Some(label) = FileType::from_id(id & !GUESSED) else {
        let message = format!("{} is {id}, which names no preset of llama.cpp", keys::FILE_TYPE);
        return Some(Finding::warning("unknown-file-type", message, remedy));
    };
    let truth = label_of(tensors).filter(|_| !is_true_label(label, tensors))?;
    let message = format!("{} says {label}, but the tensors are those of {truth} ({})", keys::FILE_TYPE, truth as u32);
    Some(Finding::warning("wrong-file-type", message, remedy))
}

/// The matrices that a label speaks of. Presets give the embedding and the head types of their own.
fn labelled(tensors: &[TensorInfo]) -> Vec<&TensorInfo> {
    let matrices = tensors.iter().filter(|tensor| tensor.trimmed_shape().len() > 1);
    let has_layers = matrices.clone().any(|tensor| tensor.layer().is_some());
    matrices.filter(|tensor| !has_layers || tensor.layer().is_some()).collect()
}

/// The type that holds the most weights.
fn main_type<'a>(matrices: impl Iterator<Item = &'a TensorInfo>) -> Option<TensorType> {
    let mut weights: BTreeMap<TensorType, u128> = BTreeMap::new();
    for matrix in matrices {
        *weights.entry(matrix.ty()).or_default() += u128::from(matrix.elements());
    }
    weights.into_iter().max_by_key(|&(_, count)| count).map(|(ty, _)| ty)
}

/// The plainest preset for the type that most of the layers' weights have.
pub fn label_of(tensors: &[TensorInfo]) -> Option<FileType> {
    let matrices = labelled(tensors);
    if matrices.iter().any(|matrix| matrix.ty() == TensorType::MXFP4) {
        return Some(FileType::MXFP4_MOE);
    }
    let main = main_type(matrices.into_iter())?;
    let presets = FileType::ALL.iter().copied().filter(|preset| preset.base_type() == main);
    presets.min_by_key(|preset| (preset.name() != main.to_string(), !preset.name().ends_with("_S")))
}

/// Whether `label` is a true label for a model of `tensors`.
///
/// A float type must be the main one, MXFP4 experts aside: they were trained so, and have no other
/// precision. A quantized type must occur, unless rows that it does not fit have made it fall back.
pub fn is_true_label(label: FileType, tensors: &[TensorInfo]) -> bool {
    let base = label.base_type();
    let matrices = labelled(tensors);
    if base.is_float() {
        let others = matrices.into_iter().filter(|matrix| matrix.ty() != TensorType::MXFP4);
        return main_type(others).is_none_or(|main| main == base);
    }
    let fell_back =
        |matrix: &TensorInfo| matrix.ty().is_quantized() && !matrix.row_len().is_multiple_of(base.block_len() as u64);
    matrices.is_empty() || matrices.into_iter().any(|matrix| matrix.ty() == base || fell_back(matrix))
}

/// A parameter count with at least two digits, such as `135M` or `1.7B`.
pub fn size_label(parameters: u64) -> String {
    let units = [(1e12, 'T'), (1e9, 'B'), (1e6, 'M')];
    let (unit, suffix) = units.into_iter().find(|&(unit, _)| parameters as f64 >= unit).unwrap_or((1e3, 'K'));
    let scaled = parameters as f64 / unit;
    format!("{scaled:.*}{suffix}", usize::from(scaled < 9.95))
}
