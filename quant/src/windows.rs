//! Cutting a tensor into the runs that are read, and written, in one call.

use ggufkit_gguf::{TensorInfo, TensorType};

/// The most values in a run.
const WINDOW: u64 = 1 << 18;

/// The start and length of each window: whole rows where they fit, since a checkpoint may have to rearrange them.
pub(crate) fn windows(info: &TensorInfo) -> impl Iterator<Item = (u64, usize)> + Send + use<> {
    // A tensor of unknown type is just its bytes.
    let is_opaque = matches!(info.ty(), TensorType::Unknown(_));
    let total = if is_opaque { info.byte_len() } else { info.elements() };
    let row = info.row_len().max(1);
    let step = if row <= WINDOW { WINDOW / row * row } else { WINDOW };
    (0..total).step_by(step as usize).map(move |start| (start, step.min(total - start) as usize))
}
