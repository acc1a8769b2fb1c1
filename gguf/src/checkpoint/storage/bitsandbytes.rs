//! bitsandbytes. No GGUF type has its tables or its F32 scales, so its weights are always expanded.
//!
//! With four bits, `weight` is nibbles that index `weight.quant_map`, `weight.absmax` scales each run of them, and a
//! tensor of JSON has the settings. The scales may be quantized in turn. With eight bits, `SCB` is each row's largest
//! magnitude.

use std::num::NonZeroU32;

use safetensors::Dtype;
use serde::Deserialize;

use super::module::Module;
use crate::checkpoint::view::{Codebook, View};
use crate::error::Result;
use crate::tensor::TensorType;

const STATES: [&str; 2] = ["weight.quant_state.bitsandbytes__nf4", "weight.quant_state.bitsandbytes__fp4"];

#[derive(Deserialize)]
struct State {
    shape: [NonZeroU32; 2],
    dtype: String,
    blocksize: NonZeroU32,
    nested_blocksize: Option<NonZeroU32>,
    nested_offset: Option<f64>,
}

pub(super) fn four_bits(module: &Module) -> Result<View> {
    let name = STATES.into_iter().find(|name| module.has(name)).unwrap_or(STATES[0]);
    let state: State = serde_json::from_slice(&module.bytes(name)?)
        .map_err(|error| module.fault(name, format!("does not hold the settings of a matrix: {error}")))?;
    let shape = state.shape.map(|len| u64::from(len.get()));
    let len = shape[0] * shape[1];
    // The bytes may be stored as any type, so that they can be sharded with other weights.
    let stored = module.get("weight")?;
    if stored.byte_len() != len.div_ceil(2) || stored.is_column_major {
        return Err(module.unexpected("weight", stored, format!("half a byte for each of {shape:?} weights")));
    }
    let codes = View::stored([stored.byte_len()].into(), TensorType::I8, stored.file, stored.position);
    let ty = match state.dtype.as_str() {
        "float16" => TensorType::F16,
        "bfloat16" => TensorType::BF16,
        _ => TensorType::F32,
    };
    let run = u64::from(state.blocksize.get());
    let scales = scales(module, &state, len.div_ceil(run))?;
    Ok(Codebook::new(codes, table(module, "weight.quant_map", 16)?, scales, run).view(shape.into(), ty))
}

fn scales(module: &Module, state: &State, count: u64) -> Result<View> {
    let Some((run, addend)) = state.nested_blocksize.zip(state.nested_offset) else {
        return module.vector("weight.absmax", count);
    };
    let run = u64::from(run.get());
    let codes = module.integers("weight.absmax", Dtype::U8, &[count])?;
    let scales = module.vector("weight.nested_absmax", count.div_ceil(run))?;
    let plain = Codebook::new(codes, table(module, "weight.nested_quant_map", 256)?, scales, run);
    Ok(Codebook { addend: addend as f32, ..plain }.view(vec![count], TensorType::F32))
}

fn table(module: &Module, name: &str, len: usize) -> Result<Vec<f32>> {
    let mut values = vec![0.0; len];
    module.vector(name, len as u64)?.read_floats(module.files(), 0, &mut values)?;
    Ok(values)
}

pub(super) fn eight_bits(module: &Module) -> Result<View> {
    if module.has("weight_format") && module.bytes("weight_format")?.iter().any(|&byte| byte != 0) {
        return Err(
            module.fault("weight_format", "names a GPU's tiled layout; save the model with a newer bitsandbytes")
        );
    }
    let (rows, columns) = module.matrix_shape("weight")?;
    let codes = module.integers("weight", Dtype::I8, &[rows, columns])?;
    let table = (0..=u8::MAX).map(|byte| f32::from(byte.cast_signed())).collect();
    let plain = Codebook::new(codes, table, module.vector("SCB", rows)?, columns);
    Ok(Codebook { factor: 1.0 / 127.0, ..plain }.view(vec![rows, columns], TensorType::F16))
}
