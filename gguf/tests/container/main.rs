//! GGUF files and shard sets: what is written is read back, and what is damaged is refused.

mod limits;
mod malformed;
mod output;
mod properties;
mod sample;
mod shards;
