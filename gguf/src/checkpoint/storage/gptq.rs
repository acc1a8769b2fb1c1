//! GPTQ and AWQ. Both store a matrix with its inputs first, as `qweight`, `qzeros` and `scales`.
//!
//! | Tensor | GPTQ | AWQ |
//! |---|---|---|
//! | `qweight` | `[inputs · bits / 32, outputs]` | `[inputs, outputs / 8]`, nibbles interleaved |
//! | `qzeros` | `[groups, outputs · bits / 32]`; less one, except in `gptq_v2` | `[groups, outputs / 8]`, interleaved |
//! | `scales` | `[groups, outputs]` | The same |
//! | `g_idx` | The group of each input | None |

use safetensors::Dtype;

use super::module::Module;
use crate::checkpoint::view::{Grouped, Integers, Packing, View};
use crate::error::Result;

/// The shapes give the bits and the groups, which may differ from module to module.
pub(super) fn gptq(module: &Module, zero_addend: u8) -> Result<View> {
    let (groups, rows) = module.matrix_shape("scales")?;
    let (_, zero_words) = module.matrix_shape("qzeros")?;
    let (words, _) = module.matrix_shape("qweight")?;
    let bits =
        [2, 3, 4, 8].into_iter().find(|bits| rows * bits == zero_words * 32 && (words * 32).is_multiple_of(*bits));
    let bits =
        bits.ok_or_else(|| module.fault("qzeros", format!("does not hold 2, 3, 4 or 8 bits for {rows} outputs")))?;
    let columns = words * 32 / bits;
    module.check_columns("qweight", columns)?;

    let bits = bits as u32;
    let streams = module.integers("qzeros", Dtype::I32, &[groups, zero_words])?;
    let zeros = Integers { streams, bits, columns: rows, is_interleaved: false, addend: zero_addend };
    let matrix = Grouped {
        codes: module.integers("qweight", Dtype::I32, &[words, rows])?.transposed(),
        packing: Packing::Rows,
        bits,
        columns,
        scales: module.floats("scales")?.transposed(),
        offset: module.offset(zeros.view(), bits)?,
        groups: module.groups("g_idx", columns, groups)?,
    };
    matrix.view(module.files())
}

pub(super) fn awq(module: &Module) -> Result<View> {
    let (groups, rows) = module.matrix_shape("scales")?;
    let (columns, words) = module.matrix_shape("qweight")?;
    if words * 8 != rows {
        return Err(module.fault("qweight", format!("does not hold 4 bits for {rows} outputs")));
    }
    module.check_columns("qweight", columns)?;

    let streams = module.integers("qzeros", Dtype::I32, &[groups, words])?;
    let zeros = Integers { streams, bits: 4, columns: rows, is_interleaved: true, addend: 0 };
    let matrix = Grouped {
        codes: module.integers("qweight", Dtype::I32, &[columns, words])?.transposed(),
        packing: Packing::EightRows,
        bits: 4,
        columns,
        scales: module.floats("scales")?.transposed(),
        offset: module.offset(zeros.view(), 4)?,
        groups: module.groups("g_idx", columns, groups)?,
    };
    matrix.view(module.files())
}
