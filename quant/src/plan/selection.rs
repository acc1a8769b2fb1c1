//! Which of the source's tensors are written, and under which names.

use std::collections::BTreeSet;

use ggufkit_gguf::TensorInfo;
use ggufkit_gguf::internal::split_layer;

/// A tensor of the source, under its name in the output.
pub(super) struct Selected {
    pub source: usize,
    pub info: TensorInfo,
}

/// The tensors outside the `pruned` layers, in llama-quantize's order, on which its mix depends.
pub(super) fn select(all: &[TensorInfo], pruned: &BTreeSet<usize>) -> Result<Vec<Selected>, String> {
    if all.is_empty() {
        return Err("it holds no tensors, so there is nothing to convert".into());
    }
    let layers: BTreeSet<_> = all.iter().filter_map(TensorInfo::layer).collect();
    if let Some(layer) = pruned.difference(&layers).next() {
        return Err(format!("there is no layer {layer} to prune; it has {} layers, counted from 0", layers.len()));
    }
    if !pruned.is_empty() && *pruned == layers {
        return Err("pruning every layer would leave no model".into());
    }
    let renamed = |tensor: &TensorInfo| match split_layer(tensor.name()) {
        Some((layer, _)) if pruned.contains(&layer) => None,
        Some((layer, rest)) if !pruned.is_empty() => {
            Some(tensor.with_name(format!("blk.{}.{rest}", layer - pruned.range(..layer).count())))
        }
        _ => Some(tensor.clone()),
    };
    let mut selected: Vec<_> =
        all.iter().zip(0..).filter_map(|(tensor, source)| Some(Selected { source, info: renamed(tensor)? })).collect();
    selected.sort_by_cached_key(|selected| (selected.info.layer(), all[selected.source].name()));
    Ok(selected)
}
