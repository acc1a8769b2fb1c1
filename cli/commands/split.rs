//! `split`: llama-gguf-split's flags and format.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use ggufkit_exec::job::{Merge, Split};
use ggufkit_gguf::Sharding;

use super::Outcome;
use crate::model::ModelArg;
use crate::output::{Format, Terminal, usage};
use crate::sharding::ShardingArgs;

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

    /// Print the files and their sizes, and write nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Result<Outcome> {
    if args.merge {
        ensure!(!args.limits.is_given(), usage!("--merge writes one file, so it takes no limit"));
        let mut job = Merge::new(args.input, args.output);
        job.dry_run = args.dry_run;
        args.format.print(&job.run(&Terminal)?)?;
        return Ok(Outcome::Done);
    }
    let ends_in_separator = args.output.to_string_lossy().ends_with(std::path::is_separator);
    ensure!(
        !ends_in_separator,
        usage!("{} is a folder; add the name that the shards should start with", args.output.display())
    );
    // A final `.gguf` is dropped from the prefix. llama-gguf-split keeps it, and scripts expect that.
    let mut prefix = args.output.into_os_string();
    if crate::links::is_acting() {
        prefix.push(".gguf");
    }
    let mut job = Split::new(args.input, prefix);
    job.sharding = Sharding { metadata_first: args.no_tensor_first_split, ..args.limits.sharding() };
    job.dry_run = args.dry_run;
    args.format.print(&job.run(&Terminal)?)?;
    Ok(Outcome::Done)
}
