//! Settings as flags to paste.

use ggufkit_gguf::TensorType;

use crate::fit::{Override, Settings};

/// llama.cpp's `-b`, which caps `-ub`.
const DEFAULT_LOGICAL_BATCH: u64 = 2048;
const ALL_LAYERS: usize = 999;

/// The arguments that give `settings`, to llama.cpp or to `fit`. Those that llama.cpp would otherwise choose for
/// itself are always there.
pub fn arguments(settings: &Settings, has_gpu: bool) -> Vec<String> {
    let Settings { batch, offload, .. } = settings;
    let cache = |ty: TensorType| (ty != TensorType::F16).then(|| ty.to_string().to_lowercase());
    let rules: Vec<_> = offload.overrides.iter().map(Override::to_string).collect();
    let all_experts = offload.cpu_experts == usize::MAX;
    let valued = [
        ("-c", Some(settings.context.to_string())),
        ("-b", (*batch > DEFAULT_LOGICAL_BATCH).then(|| batch.to_string())),
        ("-ub", (*batch != Settings::DEFAULT_BATCH).then(|| batch.to_string())),
        ("-fa", Some(if settings.flash_attention { "on" } else { "off" }.into())),
        ("-ctk", cache(settings.key_type)),
        ("-ctv", cache(settings.value_type)),
        ("-np", (settings.sequences > 1).then(|| settings.sequences.to_string())),
        ("-ngl", has_gpu.then(|| offload.gpu_layers.unwrap_or(ALL_LAYERS).to_string())),
        ("-ot", (!rules.is_empty()).then(|| rules.join(","))),
        ("-ncmoe", (offload.cpu_experts > 0 && !all_experts).then(|| offload.cpu_experts.to_string())),
        ("-ncffn", (offload.cpu_feed_forward > 0).then(|| offload.cpu_feed_forward.to_string())),
    ];
    let switches = [("-cmoe", all_experts), ("--swa-full", settings.full_window), ("-kvu", settings.unified_cache)];
    let valued = valued.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?])).flatten();
    valued.chain(switches.into_iter().filter(|switch| switch.1).map(|switch| switch.0.into())).collect()
}

/// `arguments` as one line for a POSIX shell.
pub fn quoted(arguments: &[String]) -> String {
    let is_plain = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "-_=.,".contains(c));
    let quote =
        |word: &String| if is_plain(word) { word.clone() } else { format!("'{}'", word.replace('\'', r"'\''")) };
    arguments.iter().map(quote).collect::<Vec<_>>().join(" ")
}
