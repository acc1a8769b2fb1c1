//! How the matrices of the layers are stored.

use safetensors::Dtype;

use super::{Layout, Values};
use crate::configs::published::Published;

const FP8_BLOCK: usize = 128;
const GROUP: usize = 32;

#[derive(Clone, Copy)]
pub(super) enum Storage {
    Bf16,
    /// With a scale for each block, in the module's tensor of this name.
    Fp8Blocks(&'static str, Values),
    /// With a scale for each tensor, as ModelOpt writes it.
    Fp8Tensors,
    /// As ModelOpt writes it.
    Nvfp4,
    Awq,
    /// Symmetric integers of four bits, as compressed-tensors writes them.
    Packed,
}

impl Storage {
    pub fn of(Published { config, modelopt }: &Published) -> Self {
        let method = &config["quantization_config"]["quant_method"];
        let is_fp8 = method == "fp8";
        match config["model_type"].as_str().unwrap() {
            _ if modelopt.as_ref().is_some_and(|it| it["quantization"]["quant_algo"] == "FP8") => Self::Fp8Tensors,
            _ if modelopt.is_some() || method == "modelopt" => Self::Nvfp4,
            _ if method == "awq" => Self::Awq,
            _ if config["text_config"]["quantization_config"]["format"] == "pack-quantized" => Self::Packed,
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
            Storage::Nvfp4 | Storage::Awq | Storage::Packed => return self.codes(module, rows, columns),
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

    fn codes(&mut self, module: &str, rows: usize, columns: usize) {
        let parts = match self.storage {
            _ if !columns.is_multiple_of(GROUP) => return self.plain(module, &[rows, columns]),
            Storage::Awq => vec![
                ("qweight", Values::Nibbles, vec![columns, rows / 8]),
                ("qzeros", Values::Nibbles, vec![columns / GROUP, rows / 8]),
                ("scales", Values::Steps, vec![columns / GROUP, rows]),
            ],
            Storage::Packed => vec![
                ("weight_packed", Values::Nibbles, vec![rows, columns / 8]),
                ("weight_scale", Values::Steps, vec![rows, columns / GROUP]),
                ("weight_shape", Values::Shape([rows, columns]), vec![2]),
            ],
            _ => vec![
                ("weight", Values::Fp4Pairs(Dtype::U8), vec![rows, columns / 2]),
                ("weight_scale", Values::Fp8Scales, vec![rows, columns / 16]),
                ("weight_scale_2", Values::Scales, vec![]),
                ("input_scale", Values::Scales, vec![]),
            ],
        };
        parts.into_iter().for_each(|(part, values, shape)| self.add(format!("{module}.{part}"), values, &shape));
    }
}
