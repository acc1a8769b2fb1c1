//! The flags that cut an output into shards.

use std::num::NonZeroUsize;

use ggufkit_gguf::Sharding;

use crate::size;

#[derive(Debug, clap::Args)]
pub struct ShardingArgs {
    /// Write shards of at most this size, such as 500M, 2G or 1.5GiB
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    split_max_size: Option<u64>,

    /// Write shards of at most this many tensors
    #[arg(long, value_name = "N")]
    split_max_tensors: Option<NonZeroUsize>,
}

impl ShardingArgs {
    /// Whether a limit was given.
    pub fn is_given(&self) -> bool {
        self.split_max_size.is_some() || self.split_max_tensors.is_some()
    }

    pub fn sharding(&self) -> Sharding {
        let max_tensors = self.split_max_tensors.map(NonZeroUsize::get);
        Sharding { max_bytes: self.split_max_size, max_tensors, ..Sharding::default() }
    }
}
