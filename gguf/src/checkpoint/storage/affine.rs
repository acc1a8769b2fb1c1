//! MLX's affine quants: a stream of bits for each row in `weight`, with `scales` and `biases` for each group.

use safetensors::Dtype;
use serde_json::Value as Json;

use super::module::Module;
use crate::checkpoint::view::{Grouped, Groups, Offset, Packing, View};
use crate::error::Result;

/// `settings` is the config's section, in which a module may have an entry of its own.
pub(super) fn matrix(module: &Module, settings: &Json) -> Result<View> {
    let own = &settings[module.name];
    let setting = |key: &str| own[key].as_u64().or(settings[key].as_u64());
    let bits = setting("bits").filter(|bits| (1..=8).contains(bits));
    let bits = bits.ok_or_else(|| module.fault("weight", "needs from 1 to 8 bits in config.json's quantization"))?;
    let scales = module.floats("scales")?;
    let biases = module.floats("biases")?;
    if scales.shape.len() < 2 || biases.shape != scales.shape {
        return Err(module.unexpected("biases", module.get("biases")?, "a matrix with the shape of the scales"));
    }
    let group = setting("group_size").unwrap_or(0);
    let columns = group.saturating_mul(scales.matrix_shape().1);
    module.check_columns("scales", columns)?;
    let shape = [&scales.shape[..scales.shape.len() - 1], &[(columns * bits).div_ceil(32)]].concat();
    let matrix = Grouped {
        codes: module.integers("weight", Dtype::U32, &shape)?,
        packing: Packing::Rows,
        bits: bits as u32,
        columns,
        scales,
        offset: Offset::Biases(biases),
        groups: Groups::Runs(group),
    };
    matrix.view(module.files())
}
