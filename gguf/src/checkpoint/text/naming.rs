//! From a checkpoint's weights to GGUF's tensors: names, shapes, types and order.

use std::collections::BTreeMap;

use super::{blocks, rearrange};
use crate::arch::dialect::translation::Translation;
use crate::arch::dialect::{Destination, Dialect};
use crate::arch::role::is_elementwise;
use crate::checkpoint::folder::Folder;
use crate::checkpoint::storage::{Model, Weight, Weights};
use crate::checkpoint::view::View;
use crate::error::Result;
use crate::tensor::{TensorInfo, TensorType, split_layer};

/// The ends of the names of matrices that llama.cpp's converter keeps in F32.
const ALWAYS_F32: &[&str] = &[
    "position_embd.weight",
    "token_types.weight",
    "attn_rel_b.weight",
    "ffn_gate_inp.weight",
    "ffn_gate_inp_shexp.weight",
    "indexer.proj.weight",
];

/// A layer and a GGUF name. Sorts as llama-quantize does: tensors outside the layers come first.
pub(super) type Place = (Option<u32>, String);
/// What makes up one tensor: a whole, or the matrix of each expert.
type Parts = BTreeMap<Option<u32>, Weight>;

/// Gives the model both an embedding and a head. A tied checkpoint may store either or both.
pub(super) fn complete_ends(
    model: &mut Model,
    tied: bool,
    dialect: &Dialect,
    weights: &Weights,
    folder: &mut Folder,
) -> Result<()> {
    let [embedding, head] = dialect.ends(|name| model.contains_key(name));
    match (tied, model.get(&embedding).cloned(), model.get(&head).cloned()) {
        (false, _, None) => {
            return Err(
                folder.error(format!("tensor {head} is missing, and config.json does not set tie_word_embeddings"))
            );
        }
        (true, Some(first), Some(second)) if !first.view.equals(&second.view, &weights.files)? => folder.warn(format!(
            "config.json ties {} to {}, but their values differ; both are kept",
            second.source, first.source
        )),
        (true, Some(weight), _) | (true, _, Some(weight)) => {
            model.extend([(embedding, weight.clone()), (head, weight)])
        }
        _ => {}
    }
    Ok(())
}

/// GGUF ties the head to the embedding by leaving it out.
pub(super) fn drop_tied_head(model: &mut Model, dialect: &Dialect, weights: &Weights) -> Result<()> {
    let [embedding, head] = dialect.ends(|name| model.contains_key(name));
    let (Some(first), Some(second)) = (model.get(&embedding), model.get(&head)) else { return Ok(()) };
    if first.view.equals(&second.view, &weights.files)? {
        model.remove(&head);
    }
    Ok(())
}

/// The way to read each tensor of the GGUF model. `named` are further ones that need no change.
pub(super) fn place(
    model: Model,
    named: Vec<(String, View)>,
    translation: &Translation,
    weights: &Weights,
) -> Result<BTreeMap<Place, View>> {
    let fault = |weight: &Weight, problem| weights.fault(&weight.source, weight.file, problem);
    let mut places: BTreeMap<Place, Parts> = BTreeMap::new();
    for (path, weight) in model {
        let destinations = translation.dialect.destinations(&path);
        if destinations.is_empty() {
            let family = translation.family.name;
            return Err(fault(
                &weight,
                format!("is not part of a {family} model, and leaving it out could change the results"),
            ));
        }
        for destination in destinations {
            let view = rearranged(weight.view.clone(), &destination, translation)
                .map_err(|problem| fault(&weight, problem))?;
            let parts = places.entry((destination.layer, destination.name)).or_default();
            if let Some(other) = parts.insert(destination.expert, Weight { view, ..weight.clone() }) {
                return Err(fault(&weight, format!("names the same weights as {}", other.source)));
            }
        }
    }
    let layer_of = |name: &str| split_layer(name).map(|(layer, _)| layer as u32);
    let mut views: BTreeMap<Place, View> = translation
        .tensors
        .iter()
        .map(|(name, values)| ((layer_of(name), name.clone()), View::vector(values)))
        .collect();
    views.extend(named.into_iter().map(|(name, view)| ((None, name), view)));
    for (place, parts) in places {
        let view = join(parts).map_err(|(weight, problem)| fault(&weight, problem))?;
        if let Some(factor) = view.factor() {
            // Gemma 4's experts have factors of their own under that name, which sorts before the matrix's.
            let place = (place.0, place.1.replace(".weight", ".scale"));
            let factor = blocks::combine_factors(views.remove(&place), factor);
            views.insert(place, factor);
        }
        views.insert(place, view);
    }
    Ok(views)
}

/// The tensors in order, and their views.
pub(super) fn describe(views: BTreeMap<Place, View>, folder: &Folder) -> Result<(Vec<TensorInfo>, Vec<View>)> {
    let describe = |((_, name), view): (Place, View)| {
        let shape: Vec<_> = view.shape.iter().rev().copied().collect();
        Ok((TensorInfo::new(name, &shape, view.ty).map_err(|error| folder.error(error))?, view))
    };
    views.into_iter().map(describe).collect()
}

fn rearranged(mut view: View, destination: &Destination, translation: &Translation) -> Result<View, String> {
    let name = &destination.name;
    if !(1..=3).contains(&view.shape.len()) {
        return Err(format!("has shape {:?}, where a vector or a matrix is expected", view.shape));
    }
    if view.ty == TensorType::I32 {
        return Ok(view);
    }
    if view.ty == TensorType::MXFP4 && !name.ends_with("_exps.weight") {
        return Err(format!("is {}, which only experts may be", view.ty));
    }
    for &change in destination.rearrangements {
        view = rearrange::apply(change, view, name.ends_with(".bias"), translation)?;
    }
    if translation.dialect.centred_norms && name.ends_with("norm.weight") && !name.ends_with("ssm_norm.weight") {
        return Ok(view.map(|value| value + 1.0));
    }
    let is_f32 = is_elementwise(name, view.shape.len()) || ALWAYS_F32.iter().any(|end| name.ends_with(end));
    Ok(if is_f32 { view.widened() } else { view })
}

/// Stacks experts that are stored one by one.
fn join(mut parts: Parts) -> Result<View, (Weight, String)> {
    if let Some(whole) = parts.remove(&None) {
        return match parts.into_values().next() {
            Some(part) => Err((part, format!("names the same weights as {}", whole.source))),
            None => Ok(whole.view),
        };
    }
    if parts.values().zip(parts.values().skip(1)).any(|(first, second)| first.view.ty != second.view.ty) {
        parts.values_mut().for_each(|weight| weight.view = weight.view.clone().expanded());
    }
    let mut stack: Vec<View> = Vec::with_capacity(parts.len());
    for (expert, weight) in parts {
        let view = &weight.view;
        if expert != Some(stack.len() as u32) {
            return Err((weight, format!("is present, but the same matrix of expert {} is missing", stack.len())));
        }
        if let Some(first) = stack.first().filter(|first| (first.ty, &first.shape) != (view.ty, &view.shape)) {
            let problem = format!(
                "is {} of shape {:?}, and expert 0 has {} of shape {:?}",
                view.ty, view.shape, first.ty, first.shape
            );
            return Err((weight, problem));
        }
        stack.push(weight.view);
    }
    Ok(View::stacked(stack))
}
