//! From a checkpoint's tensors to GGUF's: names, shapes, types and order.

use std::collections::BTreeMap;

use safetensors::Dtype;

use super::dialects::{Dialect, Reorder};
use super::folder::{Document, Folder};
use super::view::{Order, View};
use super::weights::{Stored, Weights};
use crate::error::{Error, Result};
use crate::metadata::Metadata;
use crate::tensor::{TensorInfo, TensorType};

pub(super) const EMBEDDING: &str = "token_embd.weight";
const OUTPUT: &str = "output.weight";
/// Matrices that llama.cpp takes only as F32.
const ALWAYS_F32: &[&str] = &["position_embd.weight"];

/// A stored tensor that has a place in the model.
struct Placed<'a> {
    source: &'a str,
    stored: &'a Stored,
    reorder: Reorder,
}

/// A layer and a GGUF name. Sorts as llama-quantize does: tensors outside the layers come first.
type Place = (Option<u32>, String);

/// The tensors of the GGUF model, each with the way to read it.
pub(super) fn present(
    weights: &Weights,
    config: &Document,
    dialect: &Dialect,
    settings: &Metadata,
    folder: &mut Folder,
) -> Result<(Vec<TensorInfo>, Vec<View>)> {
    let fault = |source: &str, stored: &Stored, problem: String| {
        Error::model(&weights.files[stored.file].path, format!("tensor {source} {problem}"))
    };
    let mut model = BTreeMap::new();
    for (source, stored) in &weights.tensors {
        let Some((place, reorder)) = place(dialect, source).map_err(|problem| fault(source, stored, problem))? else {
            continue;
        };
        if let Some(other) = model.insert(place, Placed { source, stored, reorder }) {
            return Err(fault(source, stored, format!("names the same weights as {}", other.source)));
        }
    }
    settle_output(&mut model, config.flag("tie_word_embeddings")?.unwrap_or(dialect.tied), weights, folder)?;
    let describe = |((_, name), placed): (Place, Placed)| {
        describe(name, &placed, |key| dialect.count(settings, key))
            .map_err(|problem| fault(placed.source, placed.stored, problem))
    };
    model.into_iter().map(describe).collect()
}

/// Where the tensor called `source` belongs, or `None` for a buffer.
fn place(dialect: &Dialect, source: &str) -> Result<Option<(Place, Reorder)>, String> {
    let unknown = || format!("is not part of a {} model, and leaving it out could change the results", dialect.family);
    let path = source.strip_prefix(dialect.root).unwrap_or(source);
    let (layer, path, names) = match path.strip_prefix(dialect.layers).and_then(|rest| rest.split_once('.')) {
        Some((number, rest)) => (Some(number.parse().map_err(|_| unknown())?), rest, dialect.layer_names),
        None => (None, path, dialect.global_names),
    };
    if dialect.buffers.contains(&path) {
        return Ok(None);
    }
    let (module, kind) =
        path.rsplit_once('.').filter(|(_, kind)| ["weight", "bias"].contains(kind)).ok_or_else(unknown)?;
    let &(_, name, reorder) = names.iter().find(|(known, ..)| *known == module).ok_or_else(unknown)?;
    let prefix = layer.map_or(String::new(), |layer| format!("blk.{layer}."));
    Ok(Some(((layer, format!("{prefix}{name}.{kind}")), reorder)))
}

/// GGUF ties the output head to the embedding by leaving it out. A tied checkpoint may store either or both.
fn settle_output(
    model: &mut BTreeMap<Place, Placed>,
    tied: bool,
    weights: &Weights,
    folder: &mut Folder,
) -> Result<()> {
    let (embedding, output) = ((None, EMBEDDING.to_owned()), (None, OUTPUT.to_owned()));
    match (tied, model.get(&embedding), model.get(&output)) {
        (false, _, None) => {
            return Err(
                folder.error("tensor lm_head.weight is missing, and config.json does not set tie_word_embeddings")
            );
        }
        (true, Some(first), Some(second)) if !weights.equal(first.stored, second.stored)? => folder.warn(format!(
            "config.json ties {} to {}, but their values differ; both are kept",
            second.source, first.source
        )),
        (true, ..) => {
            if let Some(head) = model.remove(&output) {
                model.entry(embedding).or_insert(head);
            }
        }
        (false, ..) => {}
    }
    Ok(())
}

fn describe(name: String, placed: &Placed, count: impl Fn(&str) -> u64) -> Result<(TensorInfo, View), String> {
    let stored = placed.stored;
    let stored_type = match stored.dtype {
        Dtype::F32 => TensorType::F32,
        Dtype::F16 => TensorType::F16,
        Dtype::BF16 => TensorType::BF16,
        other => return Err(format!("has type {other:?}; only F32, F16 and BF16 weights can be converted")),
    };
    let (rows, columns, is_matrix) = match stored.shape[..] {
        [len] if len > 0 => (len, 1, false),
        [rows, columns] if rows > 0 && columns > 0 => (rows, columns, true),
        _ => return Err(format!("has shape {:?}, where a vector or a matrix is expected", stored.shape)),
    };
    let order = match placed.reorder {
        Reorder::Transpose if is_matrix => Order::Transposed,
        Reorder::Keep | Reorder::Transpose => Order::Stored,
        Reorder::RopePairs(heads) if rows.is_multiple_of(2 * count(heads)) => {
            Order::RopePairs { head_size: rows / count(heads) }
        }
        Reorder::RopePairs(heads) => {
            return Err(format!("has {rows} rows, which do not make {} heads of even size", count(heads)));
        }
    };
    let shape: &[u64] = match order {
        _ if !is_matrix => &[rows],
        Order::Transposed => &[rows, columns],
        _ => &[columns, rows],
    };
    let ty = if is_matrix && !ALWAYS_F32.contains(&name.as_str()) { stored_type } else { TensorType::F32 };
    let info = TensorInfo::new(name, shape, ty).map_err(|error| format!("cannot be converted: {error}"))?;
    Ok((info, View { file: stored.file, position: stored.position, rows, columns, stored_type, ty, order }))
}
