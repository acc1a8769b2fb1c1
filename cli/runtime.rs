//! llama.cpp's flags about how a model runs, which scripts pass to every tool that runs one.

use anyhow::Result;
use ggufkit_exec::Device;

use crate::compute::ComputeArgs;
use crate::llama_flags::{Flag, FlagTable, TableArgs, Takes, noted, refused};

pub const ON_THE_CPU: &str = "models run on the CPU";
pub const FUSED_ATTENTION: &str = "attention is always fused";
pub const MAPPED: &str = "weights are always mapped";
pub const NO_LOG: &str = "there is no log, only results, notes and errors";
pub const HUB_ADDRESS: &str = "name the model as -m hf://owner/repo/file.gguf, with any token in HF_TOKEN";
const BATCHES: &str = "batches are sized automatically, and do not change the result";
const SCHEDULING: &str = "the system places threads and memory";
const NO_SAMPLING: &str = "nothing is sampled";

#[derive(Debug)]
struct Runtime;

impl FlagTable for Runtime {
    const FLAGS: &[Flag] = &[
        noted("n-gpu-layers gpu-layers", Takes::Text, ON_THE_CPU).unless(&["0"]),
        noted("device", Takes::Text, ON_THE_CPU).unless(&["none"]),
        noted("override-tensor", Takes::Text, ON_THE_CPU),
        noted("split-mode", Takes::Text, ON_THE_CPU),
        noted("tensor-split", Takes::Text, ON_THE_CPU),
        noted("main-gpu", Takes::Number, ON_THE_CPU),
        noted("n-cpu-moe", Takes::Number, ON_THE_CPU),
        noted("cpu-moe", Takes::Nothing, ON_THE_CPU),
        noted("kv-offload no-kv-offload", Takes::Nothing, ON_THE_CPU),
        noted("op-offload no-op-offload", Takes::Nothing, ON_THE_CPU),
        noted("no-host", Takes::Nothing, ON_THE_CPU),
        noted("fit", Takes::Switch, ON_THE_CPU),
        noted("fit-target", Takes::Text, ON_THE_CPU),
        noted("fit-ctx", Takes::Number, ON_THE_CPU),
        noted("flash-attn", Takes::Switch, FUSED_ATTENTION).unless(&["on", "1", "true", "auto"]),
        noted("b batch-size", Takes::Number, BATCHES),
        noted("ubatch-size", Takes::Number, BATCHES),
        noted("parallel", Takes::Number, BATCHES),
        noted("kv-unified no-kv-unified", Takes::Nothing, BATCHES),
        noted("swa-full", Takes::Nothing, BATCHES),
        noted("mmap no-mmap", Takes::Nothing, MAPPED),
        noted("mlock", Takes::Nothing, MAPPED),
        noted("direct-io no-direct-io", Takes::Nothing, MAPPED),
        noted("repack no-repack", Takes::Nothing, MAPPED),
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
        noted("v verbose log-verbose", Takes::Nothing, NO_LOG),
        noted("verbosity log-verbosity", Takes::Number, NO_LOG),
        noted("log-disable", Takes::Nothing, NO_LOG),
        noted("log-colors", Takes::Switch, NO_LOG),
        noted("log-prefix no-log-prefix", Takes::Nothing, NO_LOG),
        noted("log-timestamps no-log-timestamps", Takes::Nothing, NO_LOG),
        noted("perf no-perf", Takes::Nothing, NO_LOG),
        refused("log-file", Takes::Text, "redirect stdout and stderr instead"),
        refused("cache-type-k", Takes::Text, UNQUANTIZED_CACHE).unless(&["f16", "f32"]),
        refused("cache-type-v", Takes::Text, UNQUANTIZED_CACHE).unless(&["f16", "f32"]),
        refused("override-kv", Takes::Text, CHANGE_THE_FILE),
        refused("rope-scaling rope-scale rope-freq-base rope-freq-scale", Takes::Text, CHANGE_THE_FILE),
        refused("yarn-orig-ctx yarn-ext-factor yarn-attn-factor", Takes::Text, CHANGE_THE_FILE),
        refused("yarn-beta-slow yarn-beta-fast", Takes::Text, CHANGE_THE_FILE),
        refused("lora lora-scaled", Takes::Text, "merge the adapter into the model first"),
        refused("control-vector control-vector-scaled", Takes::Text, "control vectors are not applied"),
        refused("hf-repo hf-file hf-token model-url", Takes::Text, HUB_ADDRESS),
        refused("offline", Takes::Nothing, "set HF_HUB_OFFLINE=1 instead"),
    ];
}

const UNQUANTIZED_CACHE: &str = "the cache is kept in f16 or better";
const CHANGE_THE_FILE: &str = "models run as their metadata says; change it with `ggufkit edit`";

/// The flags are left out of `--help`; docs/llama-cpp.md lists them.
#[derive(Debug, clap::Args)]
pub struct RuntimeArgs {
    #[arg(long, value_name = "N", hide = true, allow_negative_numbers = true)]
    threads_batch: Option<isize>,

    #[command(flatten)]
    table: TableArgs<Runtime>,
}

impl RuntimeArgs {
    /// Refuses or notes each flag, and gives the device to run on. Call it before any other work.
    ///
    /// Scoring and collecting are all batch work, so `-tb` takes the place of `-t`.
    pub fn device(&self, compute: ComputeArgs) -> Result<Device> {
        self.table.settle()?;
        let batch_threads = self.threads_batch.and_then(|count| usize::try_from(count).ok()?.try_into().ok());
        ComputeArgs { threads: batch_threads.or(compute.threads), ..compute }.device()
    }
}
