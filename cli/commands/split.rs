//! `split`: llama-gguf-split's flags and format.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use ggufkit_gguf::Sharding;

use super::{Outcome, merge};
use crate::model::ModelArg;
use crate::repack::RepackArgs;
use crate::sharding::ShardingArgs;

/// The limit when none is given, as in llama-gguf-split.
const DEFAULT_MAX_TENSORS: usize = 128;

const EXAMPLE: &str = "\
Without a limit, a shard holds 128 tensors.

Examples:
  ggufkit split model.gguf out/model --split-max-size 2G
  ggufkit split model-00001-of-00009.gguf out/model --split-max-size 20G";

/// Cut a model into shards
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// GGUF file, or any shard of a set to cut anew
    #[arg(value_name = "IN")]
    input: ModelArg,

    /// Shards are named OUT_PREFIX-00001-of-0000N.gguf
    #[arg(value_name = "OUT_PREFIX")]
    output: PathBuf,

    #[command(flatten)]
    limits: ShardingArgs,

    /// Put only the metadata in the first shard, so that it is cheap to change
    #[arg(long)]
    no_tensor_first_split: bool,

    /// Split; this is the default
    #[arg(long)]
    split: bool,

    /// Merge the set that IN belongs to into one file, as `ggufkit merge` does
    #[arg(long, conflicts_with_all = ["split", "no_tensor_first_split"])]
    merge: bool,

    #[command(flatten)]
    repack: RepackArgs,
}

pub fn run(args: Args) -> Result<Outcome> {
    if args.merge {
        ensure!(!args.limits.is_given(), "--merge writes one file, so it takes no limit");
        return merge::merge(&[args.input], &args.output, false, args.repack);
    }
    let ends_in_separator = args.output.to_string_lossy().ends_with(std::path::is_separator);
    ensure!(
        !ends_in_separator,
        "{} is a folder; add the name that the shards should start with",
        args.output.display()
    );
    let mut sharding = Sharding { metadata_first: args.no_tensor_first_split, always: true, ..args.limits.sharding() };
    if !args.limits.is_given() {
        sharding.max_tensors = Some(DEFAULT_MAX_TENSORS);
    }
    // A final `.gguf` is dropped from the prefix. llama-gguf-split keeps it, and scripts expect that.
    let mut prefix = args.output.into_os_string();
    if crate::links::is_acting() {
        prefix.push(".gguf");
    }
    args.repack.run(&args.input.open_gguf()?, prefix.as_ref(), &sharding)
}
