//! `merge`: a shard set as one file.

use std::path::PathBuf;

use anyhow::Result;
use ggufkit_exec::job::Merge;

use super::Outcome;
use crate::model::ModelArg;
use crate::output::{Format, Terminal};

const EXAMPLE: &str = "\
Examples:
  ggufkit merge model-00001-of-00003.gguf model.gguf
  ggufkit merge model-*-of-00003.gguf model.gguf";

/// Join a set of shards into one file
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// Any shard of the set, or several of them
    #[arg(required = true, value_name = "SHARD")]
    shards: Vec<ModelArg>,

    /// The file to write
    #[arg(value_name = "OUT")]
    output: PathBuf,

    /// Replace OUT if it exists
    #[arg(long)]
    force: bool,

    /// Print the files and their sizes, and write nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    format: Format,
}

pub fn run(mut args: Args) -> Result<Outcome> {
    let mut job = Merge::new(args.shards.remove(0), args.output);
    job.others = args.shards.into_iter().map(Into::into).collect();
    job.replace = args.force;
    job.dry_run = args.dry_run;
    args.format.print(&job.run(&Terminal)?)?;
    Ok(Outcome::Done)
}
