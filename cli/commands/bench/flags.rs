//! llama-bench's flags that set nothing here. A time is the result, so a flag that asks for other
//! work is refused.

use crate::llama_flags::{Flag, FlagTable, Takes, noted, refused};
use crate::runtime::{FUSED_ATTENTION, HUB_ADDRESS, LAZY_MODE, LOAD_MODE, MAPPED, PLACED};

const F16_CACHE: &str = "the cache is f16, or f32 with --f32-cache";
const PLACEMENT: &str = "start the program under taskset, numactl or nice instead";

#[derive(Debug)]
pub struct Unswept;

impl FlagTable for Unswept {
    const FLAGS: &[Flag] = &[
        noted("no-kv-offload no-op-offload no-host", Takes::Text, PLACED).unless(&["0"]),
        noted("fit-target fit-ctx", Takes::Text, PLACED),
        noted("flash-attn", Takes::Text, FUSED_ATTENTION).unless(&["1", "on", "auto"]),
        noted("mmap", Takes::Text, MAPPED).unless(&["1"]),
        noted("direct-io", Takes::Text, MAPPED).unless(&["0"]),
        noted("repack", Takes::OneOf(&["0", "1"]), MAPPED).unless(&["0"]),
        LOAD_MODE,
        LAZY_MODE,
        noted("poll", Takes::Text, "threads do not poll").unless(&["0"]),
        refused("cache-type-k cache-type-v", Takes::Text, F16_CACHE).unless(&["f16"]),
        refused("embeddings", Takes::Text, "only text generation is timed").unless(&["0"]),
        refused("C cpu-mask", Takes::Text, PLACEMENT).unless(&["0x0", "0"]),
        refused("cpu-strict prio", Takes::Text, PLACEMENT).unless(&["0"]),
        refused("numa", Takes::Text, PLACEMENT),
        refused("hf-repo hf-file hf-token", Takes::Text, HUB_ADDRESS),
        refused("offline", Takes::Nothing, "set HF_HUB_OFFLINE=1 instead"),
    ];
}
