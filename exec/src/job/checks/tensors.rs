//! Whether a model holds its reference's tensors.
//!
//! A model loads without its optional ones, such as biases, rope factors or an output head of its own.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use ggufkit_gguf::internal::{Description, EMBEDDING, OUTPUT};
use ggufkit_gguf::{TensorSource, TensorType};

use super::{Status, Verdict, list};

/// Matrices that may be stored as one or apart.
const FUSED: &[(&str, &[&str])] = &[
    (".attn_qkv.", &[".attn_q.", ".attn_k.", ".attn_v."]),
    (".ffn_gate_up_exps.", &[".ffn_gate_exps.", ".ffn_up_exps."]),
];
/// NVFP4's factors belong to the way a matrix is stored.
const FACTORS: &[&str] = &[".scale", ".input_scale"];
const WINDOW_BYTES: u64 = 1 << 20;

/// `skipped` names the tensors of a checkpoint that every conversion leaves out.
pub fn check(model: &dyn TensorSource, reference: &dyn TensorSource, skipped: &[String]) -> Result<Verdict> {
    let found = names(model)?;
    let expected = names(reference)?;
    let mut missing: Vec<_> = expected.difference(&found).cloned().collect();
    if missing.iter().any(|name| name == OUTPUT) && head_repeats_embedding(reference)? {
        missing.retain(|name| name != OUTPUT);
    }
    ensure!(missing.is_empty(), "it lacks the reference's {}", list(&missing));
    // A tied head may be stored a second time, in another type.
    let is_added = |name: &&String| *name != OUTPUT && !(name.ends_with("scale") && reference.find(name).is_some());
    let added: Vec<_> = found.difference(&expected).filter(is_added).cloned().collect();
    ensure!(added.is_empty(), "it has {}, and the reference does not", list(&added));
    Ok(Status::Passed.since(match skipped {
        [] => "it has every tensor of the reference".into(),
        names => format!("it has every tensor of the reference but those left out on purpose: {}", list(names)),
    }))
}

/// The tensors that inference uses, with fused ones under the names of their parts.
fn names(model: &dyn TensorSource) -> Result<BTreeSet<String>> {
    let layers = Description::read(model.metadata())?.layers.len();
    let mut names = BTreeSet::new();
    for tensor in model.tensors() {
        let name = tensor.name();
        let is_draft = tensor.layer().is_some_and(|layer| layer >= layers);
        let matrix = FACTORS.iter().find_map(|end| model.find(&format!("{}.weight", name.strip_suffix(end)?)));
        if is_draft || matrix.is_some_and(|matrix| model.tensors()[matrix].ty() == TensorType::NVFP4) {
            continue;
        }
        match FUSED.iter().find(|(whole, _)| name.contains(whole)) {
            Some((whole, parts)) => names.extend(parts.iter().map(|part| name.replace(whole, part))),
            None => names.extend([name.to_owned()]),
        }
    }
    Ok(names)
}

fn head_repeats_embedding(model: &dyn TensorSource) -> Result<bool> {
    let Some((head, embedding)) = model.find(OUTPUT).zip(model.find(EMBEDDING)) else { return Ok(false) };
    let info = &model.tensors()[head];
    if info.ty() != model.tensors()[embedding].ty() {
        return Ok(false);
    }
    for offset in (0..info.byte_len()).step_by(WINDOW_BYTES as usize) {
        let window = |tensor: usize| {
            let mut bytes = vec![0; WINDOW_BYTES.min(info.byte_len() - offset) as usize];
            model.read(tensor, offset, &mut bytes).map(|()| bytes)
        };
        if window(head)? != window(embedding)? {
            return Ok(false);
        }
    }
    Ok(true)
}
