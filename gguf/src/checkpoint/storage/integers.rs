//! Tables of indices, which GGUF holds as I32.

use safetensors::Dtype;

use super::table::Stored;
use crate::checkpoint::view::View;
use crate::tensor::TensorType;

pub(super) fn integers(stored: &Stored) -> Result<View, String> {
    let view = stored.view(TensorType::I32);
    match (stored.dtype, &stored.shape[..]) {
        (Dtype::I32, &[rows, columns]) if rows * columns > 0 => Ok(view),
        // An index is the first half of its eight bytes.
        (Dtype::I64, &[rows, columns]) if rows * columns > 0 => {
            Ok(view.reshaped(vec![rows, 2 * columns]).gathered(1, columns, 2, vec![0]))
        }
        (dtype, shape) => Err(format!("is {dtype:?} of shape {shape:?}, where a table of integers is expected")),
    }
}
