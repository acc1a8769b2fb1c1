//! The integer formats of compressed-tensors.
//!
//! `pack-quantized` has a stream of bits for each row in `weight_packed`, and the true size in `weight_shape`.
//! `int-quantized` has signed bytes in `weight`. Both have `weight_scale`, and may have `weight_zero_point` and
//! `weight_g_idx`.

use safetensors::Dtype;

use super::module::Module;
use crate::checkpoint::view::{Grouped, Integers, Offset, Packing, View};
use crate::error::Result;

const SCALES: &str = "weight_scale";
const ZEROS: &str = "weight_zero_point";

pub(super) fn packed(module: &Module) -> Result<View> {
    let (rows, words) = module.matrix_shape("weight_packed")?;
    let columns = stated_columns(module)?;
    module.check_columns("weight_shape", columns)?;
    let fitting: Vec<u32> = (1..=8).filter(|&bits| (columns * u64::from(bits)).div_ceil(32) == words).collect();
    let [bits] = fitting[..] else {
        return Err(module.fault("weight_packed", format!("does not tell the bits of the {columns} codes in a row")));
    };
    matrix(module, module.integers("weight_packed", Dtype::I32, &[rows, words])?, Packing::Rows, bits, columns)
}

pub(super) fn bytes(module: &Module) -> Result<View> {
    let (rows, columns) = module.matrix_shape("weight")?;
    module.check_columns("weight", columns)?;
    matrix(module, module.integers("weight", Dtype::I8, &[rows, columns])?, Packing::SignedBytes, 8, columns)
}

fn stated_columns(module: &Module) -> Result<u64> {
    let stored = module.get("weight_shape")?;
    let bytes = module.bytes("weight_shape")?;
    match (stored.dtype, bytes.len()) {
        (Dtype::I32, 8) | (Dtype::I64, 16) => {
            Ok(bytes[bytes.len() / 2..].iter().rev().fold(0, |size, &byte| size << 8 | u64::from(byte)))
        }
        _ => Err(module.unexpected("weight_shape", stored, "a pair of integers")),
    }
}

fn matrix(module: &Module, codes: View, packing: Packing, bits: u32, columns: u64) -> Result<View> {
    let (rows, _) = codes.matrix_shape();
    let scales = module.floats(SCALES)?;
    let scales = match scales.shape[..] {
        [height, groups] if height == rows && groups <= columns => scales,
        [] | [1] | [1, 1] => scales.reshaped(vec![1, 1]).repeated(rows),
        _ => {
            return Err(module.unexpected(
                SCALES,
                module.get(SCALES)?,
                "a scale for the matrix, each row or each group",
            ));
        }
    };
    let (_, count) = scales.matrix_shape();
    let middle = 1 << (bits - 1);
    let offset = if module.has(ZEROS) { offset(module, bits, rows, count)? } else { Offset::Zero(middle) };
    let groups = module.groups("weight_g_idx", columns, count)?;
    Grouped { codes, packing, bits, columns, scales, offset, groups }.view(module.files())
}

/// Zero points are packed down the columns, or are signed bytes.
fn offset(module: &Module, bits: u32, rows: u64, groups: u64) -> Result<Offset> {
    let stored = module.get(ZEROS)?;
    if stored.dtype != Dtype::I8 {
        let words = (rows * u64::from(bits)).div_ceil(32);
        let streams = module.integers(ZEROS, Dtype::I32, &[words, groups])?.transposed();
        return module.offset(Integers { streams, bits, columns: rows, is_interleaved: false, addend: 0 }.view(), bits);
    }
    let is_single = stored.byte_len() == 1 && groups == 1;
    let streams = match is_single {
        true => module.integers(ZEROS, Dtype::I8, &stored.shape)?.reshaped(vec![1, 1]).repeated(rows),
        false => module.integers(ZEROS, Dtype::I8, &[rows, groups])?,
    };
    let addend = 1 << (bits - 1);
    let zeros = Integers { streams, bits: 8, columns: groups, is_interleaved: false, addend }.view();
    if !zeros.all(module.files(), |zero| zero < 2.0 * f32::from(addend))? {
        return Err(module.fault(ZEROS, format!("holds a zero point that {bits} bits cannot")));
    }
    module.offset(zeros.transposed(), bits)
}
