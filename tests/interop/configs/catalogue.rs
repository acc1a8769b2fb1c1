//! What becomes of each published config.

use std::collections::BTreeSet;

use super::published::Published;
use crate::tools::shared;

/// A config's name, and a phrase from each warning that its conversion must give, in order.
type Row = (&'static str, &'static [&'static str]);

const MULTIMODAL: &str = "only its text model is converted";
const DRAFTS_LEFT_OUT: &str = "only speculative decoding uses, are left out";
const YARN_RAMP: &str = "sets YaRN's beta_fast to 1,";
const YARN_ROUNDING: &str = "turns YaRN's truncate off";
const INDEXER: &str = "results differ beyond 2048 tokens";

/// These convert as they are published.
const SUPPORTED: &[Row] = &[
    ("Gemma3", &[MULTIMODAL]),
    ("Gemma4", &[MULTIMODAL]),
    ("MiniMaxAI--MiniMax-M2.5", &[]),
    ("Qwen--Qwen3-0.6B", &[]),
    ("Qwen--Qwen3-1.7B", &[]),
    ("Qwen--Qwen3-235B-A22B-FP8", &[]),
    ("Qwen--Qwen3-235B-A22B", &[]),
    ("Qwen--Qwen3-30B-A3B-FP8", &[]),
    ("Qwen--Qwen3-30B-A3B", &[]),
    ("Qwen--Qwen3-32B-FP8-Static-PerTensor", &[]),
    ("Qwen--Qwen3-32B-FP8", &[]),
    ("Qwen--Qwen3-32B", &[]),
    ("Qwen--Qwen3-8B", &[]),
    ("Qwen--Qwen3-Coder-480B-A35B-Instruct", &[]),
    ("Qwen--Qwen3-VL-235B-A22B-Instruct", &[MULTIMODAL]),
    ("Qwen--Qwen3-VL-2B-Instruct", &[MULTIMODAL]),
    ("Qwen--Qwen3-VL-30B-A3B-Instruct", &[MULTIMODAL]),
    ("Qwen--Qwen3-VL-8B-Instruct", &[MULTIMODAL]),
    ("Qwen--Qwen3.5-27B", &[MULTIMODAL]),
    ("Qwen--Qwen3.5-35B-A3B", &[MULTIMODAL]),
    ("Qwen--Qwen3.5-397B-A17B", &[MULTIMODAL]),
    ("Qwen2_5_VL", &[MULTIMODAL]),
    ("Qwen3_5", &[MULTIMODAL]),
    ("deepseek-ai--DeepSeek-R1", &[DRAFTS_LEFT_OUT]),
    ("deepseek-ai--DeepSeek-V3", &[DRAFTS_LEFT_OUT]),
    ("deepseek-ai--DeepSeek-V4-Flash", &[DRAFTS_LEFT_OUT]),
    ("google--gemma-4-26B-A4B", &[MULTIMODAL]),
    ("meta-llama--Llama-4-Scout-17B-16E-Instruct", &[MULTIMODAL]),
    ("meta-llama--Meta-Llama-3.1-405B", &[]),
    ("meta-llama--Meta-Llama-3.1-70B", &[]),
    ("meta-llama--Meta-Llama-3.1-8B", &[]),
    ("mistralai--Mixtral-8x22B-v0.1", &[]),
    ("mistralai--Mixtral-8x7B-v0.1", &[]),
    ("moonshotai--Kimi-K2-Instruct", &[YARN_RAMP]),
    ("nvidia--Llama-3.1-70B-Instruct-FP8", &[]),
    ("nvidia--NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", &[]),
    ("nvidia--NVIDIA-Nemotron-3-Ultra-550B-A55B-BF16", &[DRAFTS_LEFT_OUT]),
    ("nvidia--Nemotron-H-56B-Base-8K", &[]),
    ("openai--gpt-oss-120b", &[YARN_ROUNDING]),
    ("openai--gpt-oss-20b", &[YARN_ROUNDING]),
    ("sgl-project--DeepSeek-V4-Flash-FP8", &[DRAFTS_LEFT_OUT]),
    ("zai-org--GLM-5-FP8", &[INDEXER]),
    ("zai-org--GLM-5", &[INDEXER]),
];

/// These are refused for their format, and no other row has their model. They convert from the weights that they were
/// made from.
const SUPPORTED_UNQUANTIZED: &[Row] = &[
    ("Qwen2_VL", &[MULTIMODAL]),
    ("moonshotai--Kimi-K2.5", &[MULTIMODAL]),
    ("nvidia--DeepSeek-V3.1-NVFP4", &[DRAFTS_LEFT_OUT]),
    ("nvidia--Gemma-4-31B-IT-NVFP4", &[MULTIMODAL]),
    ("nvidia--NVIDIA-Nemotron-3.5-Lightning-30B-A3B-NVFP4", &[DRAFTS_LEFT_OUT]),
    ("nvidia--Qwen3.6-27B-NVFP4", &[MULTIMODAL]),
    ("nvidia--Qwen3.6-35B-A3B-NVFP4", &[MULTIMODAL]),
];

/// Each is refused for this method.
pub const ALREADY_QUANTIZED: &[(&str, &str)] = &[
    ("Qwen2_VL", "awq"),
    ("moonshotai--Kimi-K2.5", "compressed-tensors"),
    ("nvidia--DeepSeek-V3.1-NVFP4", "modelopt (NVFP4)"),
    ("nvidia--DeepSeek-V4-Flash-NVFP4", "modelopt (MIXED_PRECISION)"),
    ("nvidia--GLM-5-NVFP4", "modelopt (NVFP4)"),
    ("nvidia--Gemma-4-26B-A4B-NVFP4", "modelopt (NVFP4)"),
    ("nvidia--Gemma-4-31B-IT-NVFP4", "modelopt (NVFP4)"),
    ("nvidia--Kimi-K2.5-NVFP4", "modelopt (NVFP4)"),
    ("nvidia--MiniMax-M2.5-NVFP4", "modelopt (NVFP4)"),
    ("nvidia--NVIDIA-Nemotron-3-Nano-30B-A3B-NVFP4", "modelopt (NVFP4)"),
    ("nvidia--NVIDIA-Nemotron-3.5-Lightning-30B-A3B-NVFP4", "modelopt (MIXED_PRECISION)"),
    ("nvidia--Qwen3-235B-A22B-NVFP4", "modelopt (NVFP4)"),
    ("nvidia--Qwen3.5-397B-A17B-NVFP4", "modelopt (NVFP4)"),
    ("nvidia--Qwen3.6-27B-NVFP4", "modelopt (MIXED_PRECISION)"),
    ("nvidia--Qwen3.6-35B-A3B-NVFP4", "modelopt (MIXED_PRECISION)"),
];

/// Each is refused for this class.
pub const UNSUPPORTED: &[(&str, &str)] = &[
    ("XiaomiMiMo--MiMo-7B-Base", "MiMoForCausalLM"),
    ("XiaomiMiMo--MiMo-V2-Flash", "MiMoV2FlashForCausalLM"),
    ("deepseek-ai--DeepSeek-V3.2", "DeepseekV32ForCausalLM"),
    ("nvidia--DeepSeek-V3.2-NVFP4", "DeepseekV32ForCausalLM"),
    ("stepfun-ai--Step-3.7-Flash-FP8", "Step3p7FlashForCausalLM"),
    ("stepfun-ai--Step-3.7-Flash", "Step3p7FlashForCausalLM"),
];

/// Each checkpoint that converts, with its name and its warnings.
pub fn convertible() -> impl Iterator<Item = (Row, Published)> {
    let as_published = SUPPORTED.iter().map(|&row| (row, Published::read(row.0)));
    as_published.chain(SUPPORTED_UNQUANTIZED.iter().map(|&row| (row, Published::read(row.0).unquantized())))
}

#[test]
fn every_published_config_is_listed_once() {
    const OTHER_FILES: [&str; 4] = ["_generation", "_hf_quant", "_preprocessor", "_processor"];
    let files = shared("configs").read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let names = files.filter_map(|file| Some(file.strip_suffix("_config.json")?.to_owned()));
    let published: BTreeSet<_> = names.filter(|name| !OTHER_FILES.iter().any(|end| name.ends_with(end))).collect();

    let refused = ALREADY_QUANTIZED.iter().chain(UNSUPPORTED).map(|row| row.0);
    let mut listed: Vec<_> = SUPPORTED.iter().map(|row| row.0).chain(refused).collect();
    listed.sort_unstable();
    assert_eq!(listed, Vec::from_iter(&published));
}
