//! Finding the matrices that are stored as codes and scales, and the format of each.

use std::collections::{BTreeMap, BTreeSet};

use safetensors::Dtype;

use super::module::Module;
use super::quantization::{Method, Quantization};
use super::weights::Weights;
use super::{affine, bitsandbytes, compressed, gptq, nvfp4};
use crate::checkpoint::view::View;
use crate::error::Result;

#[derive(Default)]
pub(super) struct Matrices<'w> {
    /// By the name of the tensor that holds the codes.
    pub views: BTreeMap<&'w str, View>,
    /// Every tensor that went into them.
    pub used: BTreeSet<&'w str>,
}

/// The quantized matrices whose codes have a `wanted` name.
pub(super) fn find<'w>(
    weights: &'w Weights,
    quantization: &Quantization,
    wanted: impl Fn(&str) -> bool,
) -> Result<Matrices<'w>> {
    let mut matrices = Matrices::default();
    for (name, stored) in weights.tensors.iter().filter(|(name, _)| wanted(name)) {
        let Some((module, part)) = name.rsplit_once('.') else { continue };
        let module = Module::new(weights, module, stored.file);
        let view = match (part, &quantization.method) {
            ("qweight", &Method::Gptq { zero_addend }) => gptq::gptq(&module, zero_addend),
            ("qweight", Method::Awq) => gptq::awq(&module),
            ("qweight", _) => Err(module.fault(part, undeclared("GPTQ or AWQ"))),
            ("weight_packed", _) if stored.dtype == Dtype::U8 => nvfp4::compressed(&module),
            ("weight_packed", _) => compressed::packed(&module),
            ("weight", _) if module.has("weight.absmax") => bitsandbytes::four_bits(&module),
            ("weight", _) if module.has("SCB") => bitsandbytes::eight_bits(&module),
            ("weight", _) if module.has("weight_scale_2") => nvfp4::modelopt(&module),
            ("weight", _) if stored.dtype == Dtype::I8 && module.has("weight_scale") => compressed::bytes(&module),
            ("weight", Method::Mlx(settings)) if module.has("scales") => affine::matrix(&module, settings),
            ("weight", _) if module.has("biases") => Err(module.fault(part, undeclared("MLX"))),
            _ => continue,
        };
        matrices.views.insert(name, view?);
        matrices.used.extend(module.into_used());
    }
    Ok(matrices)
}

fn undeclared(method: &str) -> String {
    format!("is quantized with {method}, but config.json does not say how; restore its quantization_config")
}
