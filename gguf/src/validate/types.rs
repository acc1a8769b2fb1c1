//! Tensors of a type that ggufkit does not know.

use super::Finding;
use crate::tensor::{TensorInfo, TensorType};

/// The id of `F8_E4M3`, one byte for each value, in the builds of llama.cpp that have it.
const F8_E4M3: u32 = 43;
const CODE: &str = "unknown-type";

/// The finding for `tensor`, if its type is unknown. Its length is then the distance to the next tensor.
pub(super) fn check_known(tensor: &TensorInfo, alignment: u64) -> Option<Finding> {
    let TensorType::Unknown(id) = tensor.ty() else { return None };
    let subject = format!("tensor {} has type id {id}", tensor.name());
    let from_fork = |problem: &str| {
        let remedy = "use the fork that wrote it, or quantize again from the source";
        Finding::error(CODE, format!("{subject}, {problem}"), remedy)
    };
    let has_byte_values = tensor.byte_len().checked_sub(tensor.elements()).is_some_and(|padding| padding < alignment);
    Some(match id {
        4 | 5 | 31..=33 | 36..=38 => Finding::error(
            CODE,
            format!("{subject}, which llama.cpp has removed"),
            "quantize the model again from its source",
        ),
        F8_E4M3 if has_byte_values => Finding::warning(
            "recent-type",
            format!("{subject} and the size of F8_E4M3, which llama.cpp 9222 and ggufkit cannot run"),
            "use a build of llama.cpp that has F8_E4M3",
        ),
        F8_E4M3 => from_fork("but not the size of F8_E4M3, so it has a fork's layout"),
        _ if id == TensorType::Q2_0.id() => {
            from_fork("but the file's offsets do not fit Q2_0's 18 bytes for 64 weights, so it has a fork's layout")
        }
        _ => from_fork("which stock llama.cpp does not define"),
    })
}
