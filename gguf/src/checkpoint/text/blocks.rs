//! Which matrices of a quantized checkpoint keep their codes, and telling the user so.

use std::collections::BTreeMap;

use crate::arch::dialect::translation::Translation;
use crate::arch::dialect::{Destination, Rearrangement};
use crate::checkpoint::folder::Folder;
use crate::checkpoint::storage::{Model, Weight};
use crate::checkpoint::view::{BlockScales, View};
use crate::tensor::{TensorInfo, TensorType};

/// The families in which llama.cpp multiplies by an NVFP4 matrix's `.scale`. Others load it, and may ignore it.
const SCALED_FAMILIES: &[&str] =
    &["llama", "qwen3", "qwen3moe", "qwen35", "qwen35moe", "gemma4", "nemotron_h", "nemotron_h_moe"];
/// The matrices of those families for which it does.
#[rustfmt::skip]
const SCALED_MATRICES: &[&str] = &[
    "attn_q", "attn_k", "attn_v", "attn_output", "attn_qkv", "attn_gate", "ffn_gate", "ffn_up", "ffn_down",
    "ffn_gate_exps", "ffn_up_exps", "ffn_down_exps", "ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp",
    "ssm_in", "ssm_out", "ssm_alpha", "ssm_beta",
];

/// Turns and expands the quantized matrices that the family cannot take as they are.
pub(super) fn prepare(model: &mut Model, translation: &Translation) {
    // In a feed-forward block, llama.cpp would multiply a bias by the factor too.
    let has_biases = model.keys().any(|path| path.ends_with("up_proj.bias") || path.ends_with("down_proj.bias"));
    let takes_factor = |place: &Destination| {
        let matrix = place.name.strip_suffix(".weight").and_then(|name| name.rsplit('.').next()).unwrap_or_default();
        SCALED_FAMILIES.contains(&translation.family.name)
            && SCALED_MATRICES.contains(&matrix)
            && !(has_biases && matrix.starts_with("ffn_"))
    };
    for (path, Weight { view, .. }) in model.iter_mut().filter(|(_, weight)| weight.view.is_from_codes()) {
        let places = translation.dialect.destinations(path);
        if view.ty == TensorType::NVFP4 && (places.is_empty() || !places.iter().all(takes_factor)) {
            *view = view.clone().expanded();
        }
        // Quantizers replace GPT-2's transposed matrices with ordinary ones.
        if view.shape.len() == 2 && places.iter().any(|it| it.rearrangements.contains(&Rearrangement::Transpose)) {
            *view = view.clone().transposed();
        }
    }
}

/// The product of a model's `own` factors for a matrix and NVFP4's. Own ones of another shape stay, to be refused.
pub(super) fn combine_factors(own: Option<View>, factors: View) -> View {
    match own {
        Some(own) if own.shape == factors.shape => {
            let count = own.shape[0];
            let [values, scales] = [own.widened(), factors].map(|view| view.reshaped(vec![1, count]));
            BlockScales { values, scales, block: (1, 1) }.view().without_axis(0)
        }
        own => own.unwrap_or(factors),
    }
}

/// Warns of the matrices that are expanded. Returns a sentence about those that are not.
pub(super) fn report(tensors: &[TensorInfo], views: &[View], folder: &mut Folder) -> Option<String> {
    let mut kept: BTreeMap<String, usize> = BTreeMap::new();
    let mut expanded: BTreeMap<(String, &str), Vec<&str>> = BTreeMap::new();
    for (tensor, view) in tensors.iter().zip(views).filter(|(_, view)| view.is_from_codes()) {
        if view.ty.is_quantized() {
            *kept.entry(view.ty.to_string()).or_default() += 1;
        } else {
            let reason = view.obstacle().unwrap_or("this model cannot use their blocks as they are");
            expanded.entry((view.ty.to_string(), reason)).or_default().push(tensor.name());
        }
    }
    for ((ty, reason), names) in expanded {
        let count = names.len();
        folder.warn(format!("quantized matrices are expanded to {ty}, since {reason}: {count}, such as {}", names[0]));
    }
    let counts: Vec<_> = kept.iter().map(|(ty, count)| format!("{count} as {ty}")).collect();
    (!counts.is_empty()).then(|| format!("quantized matrices are repacked without loss: {}", counts.join(", ")))
}
