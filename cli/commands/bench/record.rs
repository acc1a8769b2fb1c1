//! One test's result, with llama-bench's fields in llama-bench's order.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use ggufkit_exec::{Device, Model, Workload};
use ggufkit_gguf::{FileType, Totals, keys};
use serde::Serialize;

use crate::gpus::OffloadArgs;

/// One combination of the swept flags.
pub struct Settings {
    pub n_batch: usize,
    pub n_ubatch: usize,
    /// Zero for the default.
    pub threads: usize,
    pub workload: Workload,
}

/// Fields for llama.cpp's own switches hold the value that describes how ggufkit runs.
#[derive(Serialize)]
pub struct Record {
    pub build_commit: &'static str,
    pub build_number: u32,
    cpu_info: String,
    gpu_info: String,
    pub backends: String,
    model_filename: String,
    pub model_type: String,
    pub model_size: u64,
    pub model_n_params: u64,
    pub n_batch: usize,
    pub n_ubatch: usize,
    pub n_threads: usize,
    cpu_mask: &'static str,
    cpu_strict: bool,
    poll: u32,
    type_k: &'static str,
    type_v: &'static str,
    pub n_gpu_layers: usize,
    pub n_cpu_moe: usize,
    split_mode: &'static str,
    main_gpu: usize,
    no_kv_offload: bool,
    flash_attn: bool,
    pub devices: String,
    pub tensor_split: String,
    pub tensor_buft_overrides: String,
    use_mmap: bool,
    use_direct_io: bool,
    load_mode: &'static str,
    lazy_mode: &'static str,
    embeddings: bool,
    no_op_offload: u32,
    no_host: bool,
    repack: bool,
    fit_target: u32,
    fit_min_ctx: u32,
    n_prompt: usize,
    n_gen: usize,
    n_depth: usize,
    test_time: String,
    avg_ns: u64,
    stddev_ns: u64,
    pub avg_ts: f64,
    pub stddev_ts: f64,
    samples_ns: Vec<u64>,
    samples_ts: Vec<f64>,
}

impl Record {
    pub fn new(name: String, model: &Model, device: &Device, settings: &Settings, times: &[Duration]) -> Self {
        let source = model.source();
        let workload = &settings.workload;
        let totals = Totals::of(source.tensors());
        let preset = source.metadata().optional(keys::FILE_TYPE).ok().flatten().and_then(FileType::from_id);
        let family = model.hyperparameters().family.name;
        let samples_ts: Vec<_> = times.iter().map(|&time| workload.rate(time)).collect();
        let (avg_ts, stddev_ts) = mean_and_deviation(&samples_ts);
        let (avg_ns, stddev_ns) =
            mean_and_deviation(&times.iter().map(|time| time.as_nanos() as f64).collect::<Vec<_>>());
        let cache_type = if device.has_f32_cache() { "f32" } else { "f16" };
        Self {
            build_commit: concat!("ggufkit ", env!("CARGO_PKG_VERSION")),
            build_number: 0,
            cpu_info: format!("{} ({})", cpu_name(), device.isa()),
            gpu_info: device.gpus().iter().map(|gpu| &*gpu.info().name).collect::<Vec<_>>().join(", "),
            backends: match model.backend() {
                "vulkan" => "Vulkan".into(),
                "metal" => "Metal".into(),
                other => other.to_uppercase(),
            },
            model_filename: name,
            model_type: preset.map_or(family.into(), |preset| format!("{family} {preset}")),
            model_size: totals.bytes,
            model_n_params: totals.parameters,
            n_batch: settings.n_batch,
            n_ubatch: settings.n_ubatch,
            n_threads: device.threads(),
            cpu_mask: "0x0",
            cpu_strict: false,
            poll: 0,
            type_k: cache_type,
            type_v: cache_type,
            n_gpu_layers: 0,
            n_cpu_moe: 0,
            split_mode: "none",
            main_gpu: 0,
            no_kv_offload: false,
            flash_attn: true,
            devices: "auto".into(),
            tensor_split: "0.00".into(),
            tensor_buft_overrides: "none".into(),
            use_mmap: true,
            use_direct_io: false,
            load_mode: "mmap",
            lazy_mode: "on",
            embeddings: false,
            no_op_offload: 0,
            no_host: false,
            repack: false,
            fit_target: 0,
            fit_min_ctx: 0,
            n_prompt: workload.prompt,
            n_gen: workload.generation,
            n_depth: workload.depth,
            test_time: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            avg_ns: avg_ns as u64,
            stddev_ns: stddev_ns as u64,
            avg_ts,
            stddev_ts,
            samples_ns: times.iter().map(|time| time.as_nanos() as u64).collect(),
            samples_ts,
        }
    }

    /// Records what `flags` asked of the device's GPUs, if it has any.
    pub fn placed(self, model: &Model, device: &Device, flags: &OffloadArgs) -> Result<Self> {
        /// llama-bench's default, which means all.
        const ALL_LAYERS: usize = 99;
        if device.gpus().is_empty() {
            return Ok(self);
        }
        let offload = flags.offload()?;
        let layers = offload.cpu_feed_forward.min(model.hyperparameters().layers);
        let rules: Vec<_> =
            flags.override_tensor.first().cloned().into_iter().chain(feed_forward_rule(layers)).collect();
        Ok(Self {
            n_gpu_layers: offload.gpu_layers.unwrap_or(ALL_LAYERS),
            n_cpu_moe: offload.cpu_experts,
            split_mode: if flags.split_mode.as_deref() == Some("none") { "none" } else { "layer" },
            main_gpu: flags.main_gpu.unwrap_or(0),
            no_kv_offload: device.has_f32_cache(),
            devices: flags.device.clone().unwrap_or(self.devices),
            tensor_split: flags.tensor_split.clone().unwrap_or(self.tensor_split),
            tensor_buft_overrides: if rules.is_empty() { self.tensor_buft_overrides } else { rules.join(";") },
            ..self
        })
    }

    /// Such as `pp512`, `tg128` or `pp512+tg128 @ d1024`.
    pub fn label(&self) -> String {
        let test = match (self.n_prompt, self.n_gen) {
            (prompt, 0) => format!("pp{prompt}"),
            (0, generation) => format!("tg{generation}"),
            (prompt, generation) => format!("pp{prompt}+tg{generation}"),
        };
        if self.n_depth == 0 { test } else { format!("{test} @ d{}", self.n_depth) }
    }
}

/// The `-ot` rule that `-ncffn` stands for, which has no field of its own.
fn feed_forward_rule(layers: usize) -> Option<String> {
    let numbers: Vec<_> = (0..layers).map(|layer| layer.to_string()).collect();
    (layers > 0).then(|| format!(r"blk\.({})\.ffn_(up|down|gate)\.=CPU", numbers.join("|")))
}

fn mean_and_deviation(samples: &[f64]) -> (f64, f64) {
    let count = samples.len() as f64;
    let mean = samples.iter().sum::<f64>() / count;
    (mean, (samples.iter().map(|sample| (sample - mean).powi(2)).sum::<f64>() / (count - 1.0).max(1.0)).sqrt())
}

fn cpu_name() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let name = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    name.map_or(std::env::consts::ARCH, |(_, name)| name.trim()).into()
}
