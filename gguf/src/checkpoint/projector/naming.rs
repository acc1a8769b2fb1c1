//! From a checkpoint's weights to a projector's tensors: names, shapes and types.

use std::collections::BTreeMap;

use super::config::{StoredTower, Translation};
use super::rearrange;
use crate::arch::projector::CLAMPS;
use crate::arch::projector::kind::{Bias, Change, Module, Precision};
use crate::checkpoint::storage::{Model, Weight, Weights};
use crate::checkpoint::view::View;
use crate::error::Result;
use crate::tensor::TensorInfo;

/// The wrappers that may precede the tensors of a vision tower. Versions of transformers differ in them.
const ROOTS: &[&str] = &["vision_tower.", "vision_model.", "visual."];
/// SigLIP's pooling head, which no text model uses, and a buffer of its early versions.
const UNUSED: &[&str] = &["head.", "embeddings.position_ids"];
const DEEPSTACK: &str = "deepstack_merger_list.";

/// Where a stored tensor goes.
struct Destination {
    name: String,
    change: Change,
    precision: Precision,
    heads: u32,
}

/// The tensors of the projector, each with the way to read it.
pub(super) fn present(
    model: &Model,
    translation: &Translation,
    weights: &Weights,
) -> Result<(Vec<TensorInfo>, Vec<View>)> {
    let mut presented: BTreeMap<String, (&Weight, TensorInfo, View)> = BTreeMap::new();
    for (path, weight) in model {
        let fault = |problem| weights.fault(&weight.source, weight.file, problem);
        let path = without_root(path);
        if UNUSED.iter().any(|start| path.starts_with(start)) {
            continue;
        }
        let towers = translation.towers.iter();
        let found: Vec<_> = towers.flat_map(|tower| destinations(path, tower, &translation.deepstack)).collect();
        if found.is_empty() {
            return Err(fault(
                "is not part of the projector that config.json describes, and leaving it out could change the results"
                    .into(),
            ));
        }
        for destination in found {
            let view = rearranged(weight.view.clone(), &destination).map_err(fault)?;
            let shape: Vec<_> = view.shape.iter().rev().copied().collect();
            let info = TensorInfo::new(&destination.name, &shape, view.ty).map_err(|error| fault(error.to_string()))?;
            if let Some((other, ..)) = presented.insert(destination.name, (weight, info, view)) {
                return Err(fault(format!("names the same weights as {}", other.source)));
            }
        }
    }
    Ok(presented.into_values().map(|(_, info, view)| (info, view)).unzip())
}

fn without_root(mut path: &str) -> &str {
    while let Some(rest) = ROOTS.iter().find_map(|root| path.strip_prefix(root)) {
        path = rest;
    }
    path
}

/// The tensors of `tower` that take values from the stored one at `path`.
fn destinations(path: &str, tower: &StoredTower, deepstack: &[u32]) -> Vec<Destination> {
    let numbered = |start: &str| {
        let (number, rest) = path.strip_prefix(start)?.split_once('.')?;
        Some((number.parse::<u32>().ok()?, rest))
    };
    let kind = tower.kind;
    let in_layer = numbered(kind.stored_layers).filter(|&(layer, _)| layer < tower.layers);
    let in_deepstack = numbered(DEEPSTACK).and_then(|(index, rest)| Some((deepstack.get(index as usize)?, rest)));
    let (prefix, path, groups) = match (in_layer, in_deepstack) {
        (Some((layer, rest)), _) => (kind.modality.layer_prefix(layer), rest, kind.layer),
        (_, Some((layer, rest))) => (format!("v.deepstack.{layer}."), rest, std::slice::from_ref(&kind.deepstack)),
        _ => (String::new(), path, kind.ends),
    };
    let destination = |module: &Module| {
        let (name, change) = match path.strip_prefix(module.stored)? {
            // Gemma 4 wraps its matrices, to clamp them.
            "" | ".weight" | ".linear.weight" => (module.weight_name(), module.change),
            ".bias" if module.bias != Bias::Absent => {
                let is_split = matches!(module.change, Change::Third(_));
                (format!("{}.bias", module.name), if is_split { module.change } else { Change::None })
            }
            clamp if CLAMPS.contains(&clamp) => (format!("{}{clamp}", module.name), Change::None),
            _ => return None,
        };
        Some(Destination { name: format!("{prefix}{name}"), change, precision: module.precision, heads: tower.heads })
    };
    groups.iter().copied().flatten().filter_map(destination).collect()
}

fn rearranged(mut view: View, destination: &Destination) -> Result<View, String> {
    if !view.ty.is_float() {
        return Err(format!("is {}, and a projector converts only from floats", view.ty));
    }
    if view.shape.is_empty() {
        view = view.reshaped(vec![1]);
    }
    let view = rearrange::apply(destination.change, view, destination.heads.into())?;
    if view.shape.len() > 4 {
        return Err(format!("has shape {:?}, and GGUF allows four dimensions", view.shape));
    }
    let is_free = view.shape.len() > 1 && destination.precision == Precision::Any;
    Ok(if is_free { view } else { view.widened() })
}
