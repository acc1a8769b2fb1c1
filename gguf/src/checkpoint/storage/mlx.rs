//! Undoing what MLX changes in Qwen3.5's weights when it saves them.
//!
//! mlx-lm stores a convolution kernel as `[channels, length, 1]` in place of `[channels, 1, length]`, and in the
//! same step adds to each norm the 1 that transformers adds when it runs. The kernels' shape is how mlx-lm itself
//! tells that this was done. The `format` in a file's metadata cannot tell: other tools save MLX's weights too.

use std::sync::Arc;

use super::decode::{Model, Weight};
use crate::checkpoint::folder::Folder;
use crate::error::Result;

const KERNEL: &str = "linear_attn.conv1d.weight";

fn has_channels_last(kernel: &Weight) -> bool {
    matches!(kernel.view.shape[..], [_, length, 1] if length > 1)
}

/// Gives a model that MLX saved the values that transformers would store. Any other is left alone.
pub(in crate::checkpoint) fn undo(model: &mut Model, folder: &mut Folder) -> Result<()> {
    let kernels = model.iter().filter(|(path, _)| path.ends_with(KERNEL)).map(|(_, kernel)| kernel);
    let (changed, unchanged): (Vec<_>, Vec<_>) = kernels.partition(|kernel| has_channels_last(kernel));
    let Some(example) = changed.first() else { return Ok(()) };
    if let Some(other) = unchanged.first() {
        return Err(folder.error(format!(
            "tensor {} has MLX's layout and {} does not, so it is unknown whether the norms already hold their +1",
            example.source, other.source
        )));
    }
    for (path, weight) in model {
        if path.ends_with(KERNEL) {
            // Moving an axis of length one moves no value.
            Arc::make_mut(&mut weight.view.shape).swap(1, 2);
        } else if path.ends_with("norm.weight") && !path.ends_with("linear_attn.norm.weight") {
            weight.view = weight.view.clone().map(|value| value - 1.0);
        }
    }
    folder.warn("the convolution kernels have MLX's layout, so the norms are taken to hold their +1 already");
    Ok(())
}
