//! llama.cpp's flags as settings.

use ggufkit_exec::fit::{Override, Settings};
use ggufkit_gguf::TensorType;

use crate::cache::cache_type;
use crate::llama_flags::{Flag, FlagTable, TableArgs, Takes, noted};
use crate::runtime::{LAZY_MODES, LOAD_MODES};

const ALL_COUNTED: &str = "every weight is counted once, however it is loaded";

/// The flags about how weights are loaded.
#[derive(Debug)]
pub struct Loading;

impl FlagTable for Loading {
    const FLAGS: &[Flag] = &[
        noted("load-mode", LOAD_MODES, ALL_COUNTED),
        noted("lazy-mode", LAZY_MODES, ALL_COUNTED).unless(&["off"]),
        noted("repack no-repack", Takes::Nothing, ALL_COUNTED),
    ];
}

#[derive(Debug, clap::Args)]
pub struct RunFlags {
    /// Tokens of context; 0 is the trained context
    #[arg(short, long, value_name = "N", default_value_t = 0)]
    ctx_size: u32,

    /// Tokens that go through a layer at once (-ub)
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = clap::value_parser!(u32).range(1..))]
    ubatch_size: u32,

    /// A cap on -ub [default: none]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    batch_size: Option<u32>,

    /// Flash attention (-fa): on, off, or auto, which is on
    #[arg(long, value_name = "MODE", num_args = 0..=1, default_value = "auto", default_missing_value = "on")]
    #[arg(value_parser = ["on", "off", "auto", "1", "0", "true", "false"], hide_possible_values = true)]
    flash_attn: String,

    /// Type of the cached keys (-ctk)
    #[arg(long, value_name = "TYPE", default_value = "f16", value_parser = cache_type)]
    cache_type_k: TensorType,

    /// Type of the cached values (-ctv)
    #[arg(long, value_name = "TYPE", default_value = "f16", value_parser = cache_type)]
    cache_type_v: TensorType,

    /// Keep the whole context in sliding-window layers too
    #[arg(long)]
    swa_full: bool,

    /// Sequences that run at once (-np). They divide the context, and each has its own recurrent state
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=256))]
    parallel: u32,

    /// Let those sequences share one cache (-kvu)
    #[arg(long)]
    kv_unified: bool,

    /// Layers on the GPUs, with the output head as the first of them (-ngl)
    #[arg(long, alias = "gpu-layers", value_name = "N", default_value = "all", value_parser = layer_count)]
    #[arg(allow_negative_numbers = true)]
    n_gpu_layers: usize,

    /// Place the tensors that match REGEX on CPU, Vulkan0, CUDA1 and so on (-ot)
    #[arg(long, value_name = "REGEX=DEVICE", value_delimiter = ',')]
    override_tensor: Vec<Override>,

    /// Keep the experts of the first N layers on the host (-ncmoe)
    #[arg(long, value_name = "N", default_value_t = 0)]
    n_cpu_moe: usize,

    /// Keep all experts on the host (-cmoe)
    #[arg(long)]
    cpu_moe: bool,

    /// Keep the dense feed-forward matrices of the first N layers on the host (-ncffn)
    #[arg(long, value_name = "N", default_value_t = 0)]
    n_cpu_ffn: usize,

    #[command(flatten)]
    pub loading: TableArgs<Loading>,
}

fn layer_count(text: &str) -> Result<usize, String> {
    match text {
        "all" | "auto" | "-1" | "-2" => Ok(usize::MAX),
        _ => text.parse().map_err(|_| "expected a number of layers, or `all`".into()),
    }
}

impl RunFlags {
    pub fn settings(&self) -> Settings {
        let mut settings = Settings::new(self.ctx_size.into());
        settings.batch = self.ubatch_size.min(self.batch_size.unwrap_or(u32::MAX)).into();
        settings.flash_attention = !matches!(&*self.flash_attn, "off" | "0" | "false");
        settings.key_type = self.cache_type_k;
        settings.value_type = self.cache_type_v;
        settings.full_window = self.swa_full;
        settings.sequences = self.parallel.into();
        settings.unified_cache = self.kv_unified;
        settings.offload.gpu_layers = Some(self.n_gpu_layers).filter(|&layers| layers != usize::MAX);
        settings.offload.overrides = self.override_tensor.clone();
        settings.offload.cpu_experts = if self.cpu_moe { usize::MAX } else { self.n_cpu_moe };
        settings.offload.cpu_feed_forward = self.n_cpu_ffn;
        settings
    }
}
