//! Joining the gate and up matrices of experts, so that a runtime multiplies by both at once.

use std::collections::BTreeMap;

use super::naming::Place;
use crate::checkpoint::folder::Folder;
use crate::checkpoint::view::View;

/// The families in which llama.cpp loads a joined tensor. Gemma 4 and Mistral 4 always have one.
const FAMILIES: &[&str] = &["deepseek2", "qwen3next", "qwen35moe"];

const GATE: &str = "ffn_gate_exps";
const UP: &str = "ffn_up_exps";
const FUSED: &str = "ffn_gate_up_exps";

/// Joins them in each layer of `views` that allows it, and warns of the others.
pub(super) fn fuse_experts(views: &mut BTreeMap<Place, View>, family: &str, folder: &mut Folder) {
    let place = |layer: u32, part: &str, end: &str| (Some(layer), format!("blk.{layer}.{part}.{end}"));
    let gates = views.keys().filter(|(_, name)| name.ends_with(&format!(".{GATE}.weight")));
    let layers: Vec<u32> = gates.filter_map(|(layer, _)| *layer).collect();
    if !layers.is_empty() && !FAMILIES.contains(&family) {
        return folder.warn(format!("the experts' gate and up matrices stay apart: llama.cpp needs that in {family}"));
    }

    let mut apart = 0;
    for layer in layers {
        let [gate, up] = [GATE, UP].map(|part| place(layer, part, "weight"));
        let has_factors = [GATE, UP].iter().any(|part| views.contains_key(&place(layer, part, "scale")));
        let pair = views.get(&gate).zip(views.get(&up)).filter(|_| !has_factors);
        let Some(fused) = pair.and_then(|(gate, up)| joined(gate, up)) else {
            apart += 1;
            continue;
        };
        views.remove(&gate);
        views.remove(&up);
        views.insert(place(layer, FUSED, "weight"), fused);
    }
    if apart > 0 {
        folder.warn(format!(
            "the experts' gate and up matrices stay apart in {apart} of the layers: each has its own type or factor"
        ));
    }
}

/// For each expert, the rows of `gate` and then those of `up`. `None` unless the two are stacks of one shape and type.
fn joined(gate: &View, up: &View) -> Option<View> {
    let &[experts, rows, columns] = &gate.shape[..] else { return None };
    if (gate.ty, &gate.shape) != (up.ty, &up.shape) {
        return None;
    }
    let both = View::stacked(vec![gate.clone(), up.clone()]).reshaped(vec![2 * experts, rows, columns]);
    let order = (0..experts).flat_map(|expert| [expert, experts + expert]).collect();
    Some(both.gathered(0, 1, 2 * experts, order).reshaped(vec![experts, 2 * rows, columns]))
}
