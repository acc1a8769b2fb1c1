//! Telling the format of a matrix that is stored as codes and scales.

use safetensors::Dtype;

use super::module::Module;
use super::quantization::{Method, Quantization};
use super::{affine, bitsandbytes, compressed, gptq, nvfp4};
use crate::checkpoint::view::View;
use crate::error::Result;

/// The matrix of `module`, if its tensor called `part` holds codes.
pub(super) fn decode(module: &Module, part: &str, dtype: Dtype, quantization: &Quantization) -> Result<Option<View>> {
    let undeclared = |method: &str| {
        let problem =
            format!("is quantized with {method}, but config.json does not say how; restore its quantization_config");
        Err(module.fault(part, problem))
    };
    let view = match (part, &quantization.method) {
        ("qweight", &Method::Gptq { zero_addend }) => gptq::gptq(module, zero_addend),
        ("qweight", Method::Awq) => gptq::awq(module),
        ("qweight", _) => undeclared("GPTQ or AWQ"),
        ("weight_packed", _) if dtype == Dtype::U8 => nvfp4::compressed(module),
        ("weight_packed", _) => compressed::packed(module),
        ("weight", _) if module.has("weight.absmax") => bitsandbytes::four_bits(module),
        ("weight", _) if module.has("SCB") => bitsandbytes::eight_bits(module),
        ("weight", _) if module.has("weight_scale_2") => nvfp4::modelopt(module),
        ("weight", _) if dtype == Dtype::I8 && module.has("weight_scale") => compressed::bytes(module),
        ("weight", Method::Mlx(settings)) if module.has("scales") => affine::matrix(module, settings),
        ("weight", _) if module.has("biases") => undeclared("MLX"),
        _ => return Ok(None),
    };
    view.map(Some)
}
