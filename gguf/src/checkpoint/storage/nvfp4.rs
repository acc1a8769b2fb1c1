//! NVFP4 weights. ModelOpt has `weight`, `weight_scale` and the factor `weight_scale_2`. compressed-tensors has
//! `weight_packed`, `weight_scale` and the factor's reciprocal, `weight_global_scale`.

use safetensors::Dtype;

use super::module::Module;
use crate::checkpoint::view::{Nvfp4, View};
use crate::error::Result;

pub(super) fn modelopt(module: &Module) -> Result<View> {
    matrix(module, "weight", module.vector("weight_scale_2", 1)?.widened())
}

pub(super) fn compressed(module: &Module) -> Result<View> {
    matrix(module, "weight_packed", module.vector("weight_global_scale", 1)?.map(f32::recip))
}

fn matrix(module: &Module, codes: &str, factor: View) -> Result<View> {
    let (rows, groups) = module.matrix_shape("weight_scale")?;
    let matrix = Nvfp4 {
        codes: module.integers(codes, Dtype::U8, &[rows, 8 * groups])?,
        scales: module.integers("weight_scale", Dtype::F8_E4M3, &[rows, groups])?,
        factor,
        origin: (module.file, module.codes.clone()),
    };
    Ok(matrix.view())
}
