//! How the matrices of the layers are stored.

use safetensors::Dtype;

use super::{Layout, Values};
use crate::configs::published::Published;

const FP8_BLOCK: usize = 128;

#[derive(Clone, Copy)]
pub(super) enum Storage {
    Bf16,
    /// With a scale for each block, in the module's tensor of this name.
    Fp8Blocks(&'static str, Values),
    /// With a scale for each tensor, as ModelOpt writes it.
    Fp8Tensors,
}

impl Storage {
    pub fn of(Published { config, modelopt }: &Published) -> Self {
        let is_fp8 = config["quantization_config"]["quant_method"] == "fp8";
        match config["model_type"].as_str().unwrap() {
            _ if modelopt.is_some() => Self::Fp8Tensors,
            _ if !is_fp8 => Self::Bf16,
            "deepseek_v4" => Self::Fp8Blocks("scale", Values::Exponents(Dtype::F8_E8M0)),
            "deepseek_ref" => Self::Fp8Blocks("scale", Values::Scales),
            _ => Self::Fp8Blocks("weight_scale_inv", Values::Scales),
        }
    }
}

impl Layout {
    pub(super) fn matrix(&mut self, module: &str, rows: usize, columns: usize) {
        match self.storage {
            Storage::Bf16 => return self.plain(module, &[rows, columns]),
            Storage::Fp8Blocks(name, scales) => {
                self.add(format!("{module}.{name}"), scales, &[rows.div_ceil(FP8_BLOCK), columns.div_ceil(FP8_BLOCK)]);
            }
            Storage::Fp8Tensors => {
                let for_cache = [("k_proj", "k_scale"), ("v_proj", "v_scale")].into_iter();
                let for_cache = for_cache.filter(|(end, _)| module.ends_with(end)).map(|(_, name)| name);
                for name in ["weight_scale", "input_scale"].into_iter().chain(for_cache) {
                    self.add(format!("{module}.{name}"), Values::Scales, &[]);
                }
            }
        }
        self.add(format!("{module}.weight"), Values::Fp8, &[rows, columns]);
    }
}
