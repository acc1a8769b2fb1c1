//! What config.json says about the way in which weights are stored.

use serde_json::Value as Json;

use crate::checkpoint::folder::Folder;
use crate::document::{Document, as_u32};
use crate::error::Result;

#[rustfmt::skip]
const COMPRESSED_FORMATS: &[&str] = &[
    "dense", "float-quantized", "int-quantized", "naive-quantized", "pack-quantized", "nvfp4-pack-quantized",
    "mixed-precision",
];
const MODELOPT_ALGORITHMS: &[&str] = &["FP8", "NVFP4", "W4A16_NVFP4", "MIXED_PRECISION"];

/// The methods whose tensors cannot be read from their names and shapes alone.
#[derive(Default)]
pub(super) enum Method {
    #[default]
    Other,
    /// What is added to a stored zero point.
    Gptq {
        zero_addend: u8,
    },
    Awq,
    /// The config's section.
    Mlx(Json),
}

#[derive(Default)]
pub(in crate::checkpoint) struct Quantization {
    pub declared: bool,
    /// The rows and columns of FP8 weights that share a scale.
    pub block: Option<(u64, u64)>,
    pub(super) method: Method,
}

impl Quantization {
    /// Refuses the methods whose weights cannot be read.
    pub fn read(config: &Document, folder: &mut Folder) -> Result<Self> {
        // MLX writes both keys, and once wrote only the first.
        let of_mlx = config.get("quantization").filter(|section| section["bits"].is_number());
        if let Some(section) = of_mlx.or(config.get("quantization_config")) {
            return Self::of_section(section, method(section), config);
        }
        // Older releases of NVIDIA's ModelOpt and of AutoGPTQ say it only in a file of their own.
        let modelopt = folder.json("hf_quant_config.json")?;
        if let Some(section) = modelopt.get("quantization").filter(|section| section["quant_algo"].is_string()) {
            return Self::of_section(section, method(section), &modelopt);
        }
        let gptq = folder.json("quantize_config.json")?;
        match gptq.get("bits") {
            Some(_) => Self::of_section(&gptq.root, gptq.root["quant_method"].as_str().or(Some("gptq")), &gptq),
            None => Ok(Self::default()),
        }
    }

    fn of_section(section: &Json, name: Option<&str>, document: &Document) -> Result<Self> {
        let name = name.unwrap_or("an unnamed method");
        let stated = |keys: &[&str]| keys.iter().find_map(|&key| section[key].as_str());
        let refuse = |variant: Option<&str>| {
            let variant = variant.map_or(String::new(), |variant| format!(" ({variant})"));
            Err(document.error(format!(
                "the weights are already quantized with {name}{variant}; convert the F32, F16, BF16 or FP8 checkpoint \
                 that they were made from"
            )))
        };
        let method = match name {
            "fp8" | "fbgemm_fp8" | "mxfp4" | "bitsandbytes" => Method::Other,
            "gptq" => match stated(&["checkpoint_format", "format"]) {
                _ if section["is_marlin_format"] == true => return refuse(Some("marlin")),
                None | Some("gptq") => Method::Gptq { zero_addend: 1 },
                Some("gptq_v2") => Method::Gptq { zero_addend: 0 },
                format => return refuse(format),
            },
            "awq" => match stated(&["version", "format", "checkpoint_format"]) {
                Some(format) if !format.eq_ignore_ascii_case("gemm") => return refuse(Some(format)),
                _ => Method::Awq,
            },
            "compressed-tensors" => match stated(&["format"]) {
                // The stored weights then fit only inputs that are rotated at run time.
                _ if section["transform_config"].as_object().is_some_and(|keys| !keys.is_empty()) => {
                    return refuse(Some("with transforms"));
                }
                Some(format) if COMPRESSED_FORMATS.contains(&format) => Method::Other,
                format => return refuse(format),
            },
            "modelopt" => match stated(&["quant_algo"]) {
                Some(algorithm) if MODELOPT_ALGORITHMS.contains(&algorithm) => Method::Other,
                algorithm => return refuse(algorithm),
            },
            "MLX" => match stated(&["mode"]) {
                None | Some("affine") => Method::Mlx(section.clone()),
                mode => return refuse(mode),
            },
            _ => return refuse(stated(&["quant_algo"])),
        };
        let groups = section["config_groups"].as_object().into_iter().flatten();
        let mut sizes = [&section["weight_block_size"]]
            .into_iter()
            .chain(groups.map(|(_, group)| &group["weights"]["block_structure"]));
        let side = |size: &Json| as_u32(size).filter(|&size| size > 0).map(u64::from);
        Ok(Self { declared: true, block: sizes.find_map(|size| Some((side(&size[0])?, side(&size[1])?))), method })
    }
}

/// The stated method, or the one that the section's other keys give away.
fn method(section: &Json) -> Option<&str> {
    match section["quant_method"].as_str() {
        // ModelOpt leaves the method of an FP8 model in place when it requantizes the experts.
        Some("fp8") if section["quant_algo"].as_str().is_some_and(|name| name != "FP8") => Some("modelopt"),
        Some(stated) => Some(stated),
        None if section["load_in_4bit"] == true || section["load_in_8bit"] == true => Some("bitsandbytes"),
        None if section["quant_algo"].is_string() => Some("modelopt"),
        None if section["desc_act"].is_boolean() => Some("gptq"),
        None if section["bits"].is_number() && section["group_size"].is_number() => Some("MLX"),
        None => None,
    }
}
