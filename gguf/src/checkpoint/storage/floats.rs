//! Weights that are stored as floats of 8, 16 or 32 bits.

use safetensors::Dtype;

use super::table::Stored;
use crate::checkpoint::view::{Byte, View};
use crate::tensor::TensorType;

pub(super) fn byte_format(dtype: Dtype) -> Option<Byte> {
    match dtype {
        Dtype::F8_E4M3 => Some(Byte::E4M3),
        Dtype::F8_E5M2 => Some(Byte::E5M2),
        Dtype::F8_E8M0 => Some(Byte::E8M0),
        _ => None,
    }
}

/// A tensor of any float type, as it is stored.
pub(in crate::checkpoint) fn floats(stored: &Stored) -> Result<View, String> {
    if stored.shape.contains(&0) {
        return Err(format!("has shape {:?}, where a vector or a matrix is expected", stored.shape));
    }
    match (stored.dtype, byte_format(stored.dtype)) {
        (Dtype::F32, _) => Ok(stored.view(TensorType::F32)),
        (Dtype::F16, _) => Ok(stored.view(TensorType::F16)),
        (Dtype::BF16, _) => Ok(stored.view(TensorType::BF16)),
        (_, Some(format)) => Ok(View::stored_bytes(stored.shape.clone(), format, stored.file, stored.position)),
        (other, _) => Err(format!("has type {other:?}; only F32, F16, BF16, FP8 and MXFP4 weights can be converted")),
    }
}
