//! llama.cpp's flags about how a model runs, which scripts pass to every tool that runs one.

use anyhow::Result;
use ggufkit_exec::Device;

use crate::cache::CacheArgs;
use crate::compute::ComputeArgs;
use crate::llama_flags::{Flag, FlagTable, TableArgs, Takes, noted, refused};

pub const PLACED: &str = "caches and work follow the weights, which are placed by -ngl, -ot and --memory";
pub const FUSED_ATTENTION: &str = "attention is always fused";
pub const MAPPED: &str = "weights are always mapped";
pub const NO_LOG: &str = "there is no log, only results, notes and errors";
pub const HUB_ADDRESS: &str = "name the model as -m hf://owner/repo/file.gguf, with any token in HF_TOKEN";
/// How llama.cpp brings weights into memory: `-lm`.
pub const LOAD_MODES: Takes = Takes::OneOf(&["auto", "none", "mmap", "mlock", "mmap+mlock", "dio"]);
/// Whether llama.cpp reads the rows of large embeddings only as they are needed: `-lzm`.
pub const LAZY_MODES: Takes = Takes::OneOf(&["on", "auto", "off"]);
pub const LOAD_MODE: Flag = noted("load-mode", LOAD_MODES, MAPPED).unless(&["auto", "mmap"]);
pub const LAZY_MODE: Flag =
    noted("lazy-mode", LAZY_MODES, "embeddings are always read a row at a time").unless(&["on", "auto"]);
const BATCHES: &str = "only -ub sizes batches";
const SCHEDULING: &str = "the system places threads and memory";
const NO_SAMPLING: &str = "nothing is sampled";
const CHANGE_THE_FILE: &str = "models run as their metadata says; change it with `ggufkit edit`";

#[derive(Debug)]
struct Runtime;

impl FlagTable for Runtime {
    const FLAGS: &[Flag] = &[
        noted("kv-offload no-kv-offload", Takes::Nothing, PLACED),
        noted("op-offload no-op-offload", Takes::Nothing, PLACED),
        noted("no-host", Takes::Nothing, PLACED),
        noted("fit", Takes::Switch, PLACED),
        noted("fit-target", Takes::Text, PLACED),
        noted("fit-ctx", Takes::Number, PLACED),
        noted("flash-attn", Takes::Switch, FUSED_ATTENTION).unless(&["on", "1", "true", "auto"]),
        noted("b batch-size", Takes::Number, BATCHES),
        noted("parallel", Takes::Number, BATCHES),
        noted("kv-unified no-kv-unified", Takes::Nothing, BATCHES),
        noted("swa-full", Takes::Nothing, BATCHES),
        noted("mmap no-mmap", Takes::Nothing, MAPPED),
        noted("mlock", Takes::Nothing, MAPPED),
        noted("direct-io no-direct-io", Takes::Nothing, MAPPED),
        noted("repack no-repack", Takes::Nothing, MAPPED),
        LOAD_MODE,
        LAZY_MODE,
        noted("numa", Takes::Text, SCHEDULING),
        noted("C cpu-mask cpu-mask-batch", Takes::Text, SCHEDULING),
        noted("cpu-range cpu-range-batch", Takes::Text, SCHEDULING),
        noted("cpu-strict cpu-strict-batch", Takes::Number, SCHEDULING),
        noted("prio prio-batch", Takes::Number, SCHEDULING),
        noted("poll poll-batch", Takes::Number, SCHEDULING),
        noted("s seed", Takes::Number, NO_SAMPLING),
        noted("temp", Takes::Text, NO_SAMPLING),
        noted("warmup no-warmup", Takes::Nothing, "there is no warm-up run"),
        noted("check-tensors", Takes::Nothing, "every layer is always checked for NaN and infinity"),
        noted("log-verbose", Takes::Nothing, NO_LOG),
        noted("verbosity log-verbosity", Takes::Number, NO_LOG),
        noted("log-disable", Takes::Nothing, NO_LOG),
        noted("log-colors", Takes::Switch, NO_LOG),
        noted("log-prefix no-log-prefix", Takes::Nothing, NO_LOG),
        noted("log-timestamps no-log-timestamps", Takes::Nothing, NO_LOG),
        noted("perf no-perf", Takes::Nothing, NO_LOG),
        refused("log-file", Takes::Text, "redirect stdout and stderr instead"),
        refused("override-kv", Takes::Text, CHANGE_THE_FILE),
        refused("rope-scaling rope-scale rope-freq-base rope-freq-scale", Takes::Text, CHANGE_THE_FILE),
        refused("yarn-orig-ctx yarn-ext-factor yarn-attn-factor", Takes::Text, CHANGE_THE_FILE),
        refused("yarn-beta-slow yarn-beta-fast", Takes::Text, CHANGE_THE_FILE),
        refused("lora-scaled", Takes::Text, "use --lora, and change adapter.lora.alpha with `ggufkit edit`"),
        refused("control-vector control-vector-scaled", Takes::Text, "control vectors are not applied"),
        refused("hf-repo hf-file hf-token model-url", Takes::Text, HUB_ADDRESS),
        refused("offline", Takes::Nothing, "set HF_HUB_OFFLINE=1 instead"),
    ];
}

/// Most of the flags are left out of `--help`; docs/llama-cpp.md lists them.
#[derive(Debug, clap::Args)]
pub struct RuntimeArgs {
    #[arg(long, value_name = "N", hide = true, allow_negative_numbers = true)]
    threads_batch: Option<isize>,

    #[arg(long, value_name = "N", hide = true, allow_negative_numbers = true, overrides_with = "ubatch_size")]
    ubatch_size: Option<isize>,

    #[command(flatten)]
    cache: CacheArgs,

    #[command(flatten)]
    table: TableArgs<Runtime>,
}

impl RuntimeArgs {
    /// Refuses or notes each flag, and gives the device to run on. Call it before any other work.
    ///
    /// Scoring and collecting are all batch work, so `-tb` takes the place of `-t`.
    pub fn device(&self, compute: &ComputeArgs) -> Result<Device> {
        self.table.settle()?;
        let positive = |count: Option<isize>| usize::try_from(count?).ok()?.try_into().ok();
        let device =
            ComputeArgs { threads: positive(self.threads_batch).or(compute.threads), ..compute.clone() }.device()?;
        let device = device.with_cache(self.cache.types());
        Ok(positive(self.ubatch_size).map(|batch| device.with_batch(batch)).unwrap_or(device))
    }
}
