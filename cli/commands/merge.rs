//! `merge`: a shard set as one file.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ggufkit_gguf::files::{Reservation, check_output};
use ggufkit_gguf::{Sharding, TensorSource, keys};

use super::Outcome;
use crate::model::ModelArg;
use crate::repack::RepackArgs;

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

    #[command(flatten)]
    repack: RepackArgs,
}

pub fn run(args: Args) -> Result<Outcome> {
    merge(&args.shards, &args.output, args.force, args.repack)
}

/// `shards` is not empty.
pub fn merge(shards: &[ModelArg], output: &Path, force: bool, repack: RepackArgs) -> Result<Outcome> {
    let source = shards[0].open_gguf()?;
    let members: Vec<_> = source.files().into_iter().filter_map(|path| path.canonicalize().ok()).collect();
    let is_member = |path: &Path| path.canonicalize().is_ok_and(|path| members.contains(&path));
    for shard in &shards[1..] {
        ensure!(is_member(&shard.gguf_path()?), "{shard} is not a shard of the same set as {}", shards[0]);
    }
    let has_split_keys = source.set().shards()[0].header.metadata.get(keys::SPLIT_COUNT).is_some();
    ensure!(has_split_keys, "{} is a whole model, not a shard, so there is nothing to merge", shards[0]);

    // A pattern that the shell has expanded may have supplied the last argument too.
    let name = output.display();
    ensure!(!is_member(output), "{name} is a shard of the set; end the command with the name of the file to write");
    let check_absent = || {
        ensure!(force || !output.exists(), "{name} exists; delete it, or pass --force to `ggufkit merge`");
        Ok(())
    };
    check_absent()?;
    // Once the name is held, no other run can create the file. A bad place is left to the plan, which knows the size.
    let holds_name = !repack.dry_run && check_output(output).is_ok();
    let _reservation = holds_name.then(|| Reservation::new([output])).transpose()?;
    check_absent()?;
    repack.run(&source, output, &Sharding::default())
}
