//! What config.json says about the way in which weights are stored.

use serde_json::Value as Json;

use crate::checkpoint::folder::Folder;
use crate::document::{Document, as_u32};
use crate::error::Result;

#[derive(Default)]
pub(in crate::checkpoint) struct Quantization {
    pub declared: bool,
    /// The rows and columns of FP8 weights that share a scale.
    pub block: Option<(u64, u64)>,
}

impl Quantization {
    /// Refuses the methods whose weights cannot be read.
    pub fn read(config: &Document, folder: &mut Folder) -> Result<Self> {
        if let Some(section) = config.get("quantization_config") {
            return Self::of_section(section, config);
        }
        // Older releases of NVIDIA's ModelOpt say it only in a file of their own.
        let modelopt = folder.json("hf_quant_config.json")?;
        match modelopt.get("quantization").filter(|section| section["quant_algo"].is_string()) {
            Some(section) => Self::of_section(section, &modelopt),
            None => Ok(Self::default()),
        }
    }

    fn of_section(section: &Json, document: &Document) -> Result<Self> {
        match method(section) {
            Some("fp8" | "fbgemm_fp8" | "mxfp4") => {}
            Some("compressed-tensors")
                if section["format"] == "float-quantized" || section["format"] == "naive-quantized" => {}
            Some("modelopt") if section["quant_algo"] == "FP8" => {}
            method => {
                let algorithm = section["quant_algo"].as_str().map_or(String::new(), |name| format!(" ({name})"));
                let method = format!("{}{algorithm}", method.unwrap_or("an unnamed method"));
                return Err(document.error(already_quantized(&method)));
            }
        }
        let groups = section["config_groups"].as_object().into_iter().flatten();
        let mut sizes = [&section["weight_block_size"]]
            .into_iter()
            .chain(groups.map(|(_, group)| &group["weights"]["block_structure"]));
        let side = |size: &Json| as_u32(size).filter(|&size| size > 0).map(u64::from);
        Ok(Self { declared: true, block: sizes.find_map(|size| Some((side(&size[0])?, side(&size[1])?))) })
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
        None if section["bits"].is_number() && section["group_size"].is_number() => Some("MLX"),
        None => None,
    }
}

pub(super) fn already_quantized(method: &str) -> String {
    format!(
        "the weights are already quantized with {method}; convert the F32, F16, BF16 or FP8 checkpoint that they were made from"
    )
}
