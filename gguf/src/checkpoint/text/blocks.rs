//! Which matrices of a quantized checkpoint keep their codes, and telling the user so.

use std::collections::BTreeMap;

use crate::arch::Family;
use crate::arch::dialect::{Dialect, Rearrangement};
use crate::checkpoint::folder::Folder;
use crate::checkpoint::storage::Model;
use crate::checkpoint::view::View;
use crate::tensor::TensorInfo;

/// The families in which llama.cpp multiplies by an NVFP4 matrix's `.scale`. Others load it, and may ignore it.
const SCALED_FAMILIES: &[&str] = &["llama", "qwen3", "qwen3moe", "qwen35", "qwen35moe", "gemma4", "nemotron_h_moe"];
/// The matrices of those families for which it does.
#[rustfmt::skip]
const SCALED_MATRICES: &[&str] = &[
    "attn_q", "attn_k", "attn_v", "attn_output", "attn_qkv", "attn_gate", "ffn_gate", "ffn_up", "ffn_down",
    "ffn_gate_exps", "ffn_up_exps", "ffn_down_exps", "ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp",
    "ssm_in", "ssm_out", "ssm_alpha", "ssm_beta",
];

/// Whether llama.cpp applies a factor to the tensor called `name`.
pub(super) fn takes_factor(family: &Family, name: &str) -> bool {
    let matrix = name.strip_suffix(".weight").and_then(|name| name.rsplit('.').next());
    SCALED_FAMILIES.contains(&family.name) && matrix.is_some_and(|matrix| SCALED_MATRICES.contains(&matrix))
}

/// Quantizers replace GPT-2's transposed matrices with ordinary ones. This turns them back.
pub(super) fn restore_orientation(model: &mut Model, dialect: &Dialect) {
    for (path, weight) in model.iter_mut().filter(|(_, weight)| weight.view.is_from_codes()) {
        let places = dialect.destinations(path);
        if weight.view.shape.len() == 2 && places.iter().any(|it| it.rearrangements.contains(&Rearrangement::Transpose))
        {
            weight.view = weight.view.clone().transposed();
        }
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
