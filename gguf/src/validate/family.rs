//! A model of a known family: its settings and tensors against the architecture table.

use super::model::{bad_key, missing_key};
use super::{Finding, NEEDS_NEWER, RECONVERT};
use crate::arch::description::Description;
use crate::arch::family::Drafts;
use crate::arch::keys::WINDOW;
use crate::arch::role::{EXPERT_TABLE, is_elementwise};
use crate::arch::tensors::TensorMismatch;
use crate::keys;
use crate::metadata::{KeyError, Metadata};
use crate::tensor::{TensorInfo, TensorType};
use crate::value::Value;

pub(super) fn check(metadata: &Metadata, tensors: &[TensorInfo]) -> Vec<Finding> {
    let key_finding = |error: KeyError| match metadata.get(&error.key) {
        None => missing_key(&error.key),
        Some(_) => bad_key(error),
    };
    let model = match Description::read(metadata) {
        Ok(model) => model,
        Err(error) => return vec![key_finding(error)],
    };
    let mut findings: Vec<_> = model.mismatches(tensors).into_iter().map(mismatch_finding).collect();
    findings.extend(model.unmet_demands(metadata).into_iter().map(key_finding));
    findings.extend(check_layer_pattern(metadata, &model));
    findings.extend(check_build(&model));
    findings.extend(tensors.iter().filter_map(check_tensor_type));
    findings.extend(check_added_eos(metadata, &model));
    findings
}

fn mismatch_finding(mismatch: TensorMismatch) -> Finding {
    match mismatch {
        TensorMismatch::Missing(_) => Finding::error("missing-tensor", mismatch, RECONVERT),
        TensorMismatch::Shape { .. } => {
            Finding::error("tensor-shape", mismatch, format!("correct the setting with `ggufkit edit`, or {RECONVERT}"))
        }
        TensorMismatch::Unexpected(_) => Finding::error(
            "unexpected-tensor",
            mismatch,
            "rename or remove it with `ggufkit edit`, or correct the block count",
        ),
    }
}

/// llama.cpp 9222 sets up a cache for each of the two kinds of layer, and aborts if no layer uses one of them.
fn check_layer_pattern(metadata: &Metadata, model: &Description) -> Option<Finding> {
    let family = model.family?;
    let pattern = family.pattern;
    let sliding = pattern.sliding.filter(|it| it.period > 0 && it.only_at_depth.is_none_or(|it| it == model.blocks()));
    let window = metadata.get(&family.key(WINDOW)).and_then(Value::as_u64);
    let other = match sliding {
        _ if family.demands.is_newer => return None,
        _ if pattern.recurrent_period.is_some() => "recurrent",
        Some(sliding) if window.unwrap_or(sliding.default_window as u64) > 0 => "sliding-window",
        _ => return None,
    };
    let lacking = match model.attentions().filter(|attention| attention.window.is_none()).count() {
        0 => "full attention",
        full if full == model.layers.len() => other,
        _ => return None,
    };
    let message = format!("this {} model has no {lacking} layer, on which llama.cpp 9222 aborts", family.name);
    Some(Finding::error("layer-pattern", message, "keep at least one layer of each kind"))
}

/// What only a later llama.cpp loads. The file is right, so this is no error.
fn check_build(model: &Description) -> Option<Finding> {
    let family = model.family?;
    let unknown = if family.demands.is_newer {
        format!("the architecture {}", family.name)
    } else if family.drafts == Drafts::Later && !model.drafts.is_empty() {
        format!("draft blocks in a {} model", family.name)
    } else {
        return None;
    };
    let message = format!("llama.cpp 9222 does not know {unknown}");
    Some(Finding::note(NEEDS_NEWER, message, "use a build of August 2026 or later"))
}

fn check_tensor_type(tensor: &TensorInfo) -> Option<Finding> {
    let name = tensor.name();
    let ty = tensor.ty();
    let is_elementwise = is_elementwise(name, tensor.trimmed_shape().len());
    let is_for_activations = matches!(ty, TensorType::Q8_1 | TensorType::Q8_K);
    let problem = match ty {
        // Reported with the container.
        TensorType::Unknown(_) => return None,
        TensorType::I32 if name.ends_with(EXPERT_TABLE) => return None,
        _ if name.ends_with(EXPERT_TABLE) => "and llama.cpp aborts unless it is I32",
        _ if is_elementwise && ty != TensorType::F32 => "and llama.cpp aborts unless it is F32",
        _ if is_for_activations || !(ty.is_float() || ty.is_quantized()) => "which llama.cpp cannot multiply by",
        _ => return None,
    };
    Some(Finding::error("tensor-type", format!("tensor {name} is {ty}, {problem}"), RECONVERT))
}

/// An embedding model adds EOS on purpose.
fn check_added_eos(metadata: &Metadata, model: &Description) -> Option<Finding> {
    let adds_eos = metadata.get(keys::ADD_EOS).and_then(Value::as_bool) == Some(true);
    (adds_eos && !model.embeds()).then(|| {
        let message = "EOS is added to every prompt, on which llama-perplexity and llama-imatrix abort";
        Finding::warning("adds-eos", message, format!("run `ggufkit edit --set {}=false`", keys::ADD_EOS))
    })
}
