//! From a checkpoint's weights to GGUF's tensors: names, shapes, types and order.

use std::collections::BTreeMap;

use super::config::Settings;
use super::decoding::{Model, Weight};
use super::dialects::{Destination, Dialect};
use super::folder::Folder;
use super::steps;
use super::view::View;
use super::weights::Weights;
use crate::error::Result;
use crate::tensor::TensorInfo;

pub(super) const EMBEDDING: &str = "token_embd.weight";
/// The ends of the names that llama.cpp takes only as F32, beside those of vectors.
const ALWAYS_F32: &[&str] = &[".bias", "position_embd.weight", "ffn_gate_inp.weight", "ssm_conv1d.weight"];

/// A layer and a GGUF name. Sorts as llama-quantize does: tensors outside the layers come first.
type Place = (Option<u32>, String);
/// What makes up one tensor: a whole, or the matrix of each expert.
type Parts<'a> = BTreeMap<Option<u32>, (&'a Weight, View)>;

/// The names of the embedding and the output head in `model`, or the usual ones.
pub(super) fn ends(model: &Model, dialect: &Dialect) -> [String; 2] {
    dialect.ends().map(|names| names.iter().find(|name| model.contains_key(*name)).unwrap_or(&names[0]).clone())
}

/// Gives the model both an embedding and a head. A tied checkpoint may store either or both.
pub(super) fn complete_ends(
    model: &mut Model,
    tied: bool,
    dialect: &Dialect,
    weights: &Weights,
    folder: &mut Folder,
) -> Result<()> {
    let [embedding, head] = ends(model, dialect);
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

/// GGUF ties the head to the embedding by leaving it out, in the families that allow that.
pub(super) fn drop_tied_head(model: &mut Model, dialect: &Dialect, weights: &Weights) -> Result<()> {
    let [embedding, head] = ends(model, dialect);
    let (Some(first), Some(second)) = (model.get(&embedding), model.get(&head)) else { return Ok(()) };
    if !["gpt-oss", "gptneox"].contains(&dialect.family) && first.view.equals(&second.view, &weights.files)? {
        model.remove(&head);
    }
    Ok(())
}

/// The tensors of the GGUF model, each with the way to read it.
pub(super) fn present(
    model: &Model,
    settings: &Settings,
    weights: &Weights,
    folder: &Folder,
) -> Result<(Vec<TensorInfo>, Vec<View>)> {
    let fault = |weight: &Weight, problem| weights.fault(&weight.source, weight.file, problem);
    let mut places: BTreeMap<Place, Parts> = BTreeMap::new();
    for (path, weight) in model {
        let destinations = settings.dialect.destinations(path);
        if destinations.is_empty() {
            let family = settings.dialect.family;
            return Err(fault(
                weight,
                format!("is not part of a {family} model, and leaving it out could change the results"),
            ));
        }
        for destination in destinations {
            let view =
                rearrange(weight.view.clone(), &destination, settings).map_err(|problem| fault(weight, problem))?;
            let parts = places.entry((destination.layer, destination.name)).or_default();
            if let Some((other, _)) = parts.insert(destination.expert, (weight, view)) {
                return Err(fault(weight, format!("names the same weights as {}", other.source)));
            }
        }
    }
    let mut views: BTreeMap<Place, View> =
        settings.tensors.iter().map(|(name, view)| ((None, (*name).into()), view.clone())).collect();
    for (place, parts) in places {
        views.insert(place, join(parts).map_err(|(weight, problem)| fault(weight, problem))?);
    }
    let describe = |((_, name), view): (Place, View)| {
        let shape: Vec<_> = view.shape.iter().rev().copied().collect();
        Ok((TensorInfo::new(name, &shape, view.ty).map_err(|error| folder.error(error))?, view))
    };
    views.into_iter().map(describe).collect()
}

fn rearrange(mut view: View, destination: &Destination, settings: &Settings) -> Result<View, String> {
    let name = &destination.name;
    if !(1..=3).contains(&view.shape.len()) {
        return Err(format!("has shape {:?}, where a vector or a matrix is expected", view.shape));
    }
    if !view.ty.is_float() && !name.ends_with("_exps.weight") {
        return Err(format!("is {}, which only experts may be", view.ty));
    }
    for &step in destination.steps {
        view = steps::apply(step, view, name.ends_with(".bias"), settings)?;
    }
    if settings.dialect.centred_norms && name.ends_with("norm.weight") && !name.ends_with("ssm_norm.weight") {
        return Ok(view.map(|value| value + 1.0));
    }
    let is_f32 = view.shape.len() == 1 || ALWAYS_F32.iter().any(|end| name.ends_with(end));
    Ok(if is_f32 { view.widened() } else { view })
}

/// Stacks experts that are stored one by one.
fn join(mut parts: Parts<'_>) -> Result<View, (&Weight, String)> {
    if let Some((whole, view)) = parts.remove(&None) {
        return match parts.into_values().next() {
            Some((part, _)) => Err((part, format!("names the same weights as {}", whole.source))),
            None => Ok(view),
        };
    }
    let mut stack: Vec<View> = Vec::new();
    for (expert, (weight, view)) in parts {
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
        stack.push(view);
    }
    Ok(View::stacked(stack))
}
