//! Type ids that forks of llama.cpp gave to other layouts before llama.cpp took them.
//!
//! The id cannot tell these apart, but the distance from a tensor to the next one can.

use super::{TensorInfo, TensorType};

/// The bytes and the weights in a block of the fork in which Q2_0 began.
const FORKED_Q2_0: (u64, u64) = (34, 128);

/// The bytes from the start of a tensor's data to the next tensor, or to the end of the file.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub bytes: u64,
    pub is_last: bool,
}

impl Extent {
    /// Whether data of `len` bytes and its padding fill this.
    fn holds(self, len: u64, alignment: u64) -> bool {
        len <= self.bytes && self.bytes <= len.next_multiple_of(alignment)
    }
}

/// The type to read an id as, until the tensor's extent is known.
pub(crate) fn provisional_type(id: u32) -> TensorType {
    if id == TensorType::Q2_0.id() { TensorType::Unknown(id) } else { TensorType::from_id(id) }
}

/// Gives the tensors with Q2_0's id that type, if all of them have its size. One file has one meaning for an id.
pub(crate) fn settle_types(tensors: &mut [TensorInfo], extents: &[Extent], alignment: u64) {
    let provisional = provisional_type(TensorType::Q2_0.id());
    let contested: Vec<_> = (0..tensors.len()).filter(|&index| tensors[index].ty() == provisional).collect();
    let as_stock = |&index: &usize| {
        let tensor = tensors[index].with_type(TensorType::Q2_0).ok()?;
        let extent = extents[index];
        let forked_len = tensor.elements() / FORKED_Q2_0.1 * FORKED_Q2_0.0;
        // The end of a file may be cut off or added to, so it counts only where no other tensor tells.
        let is_cut = extent.bytes < tensor.byte_len() && !extent.holds(forked_len, alignment);
        let is_excused = extent.is_last && (contested.len() > 1 || is_cut);
        (extent.holds(tensor.byte_len(), alignment) || is_excused).then_some(tensor)
    };
    if let Some(settled) = contested.iter().map(as_stock).collect::<Option<Vec<_>>>() {
        for (index, tensor) in contested.into_iter().zip(settled) {
            tensors[index] = tensor;
        }
    }
}
