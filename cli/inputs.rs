//! Protecting every input of a command from its outputs.
//!
//! Any argument that is a path or a model counts as an input unless [`is_output`] says otherwise, so a new flag is
//! protected without further ado.

use std::path::{Path, PathBuf};

use clap::ArgMatches;
use ggufkit_gguf::internal::protect_input;
use ggufkit_gguf::{limits, parse_shard_path, shard_path};

use crate::model::ModelArg;

/// The files that make up a checkpoint or an adapter. Its folder may also hold outputs of earlier runs.
const CHECKPOINT_EXTENSIONS: [&str; 5] = ["jinja", "json", "model", "safetensors", "txt"];

/// Protects what the command line names. Call before the command runs.
pub fn protect(matches: &ArgMatches) {
    let Some((command, arguments)) = matches.subcommand() else { return };
    for id in arguments.ids().map(|id| id.as_str()).filter(|id| !is_output(command, id, arguments)) {
        let values = || arguments.get_raw(id).into_iter().flatten().map(Path::new);
        if arguments.try_get_many::<PathBuf>(id).is_ok() {
            values().for_each(protect_input);
        } else if arguments.try_get_many::<ModelArg>(id).is_ok() {
            values().for_each(protect_model);
        }
    }
}

fn is_output(command: &str, id: &str, arguments: &ArgMatches) -> bool {
    match (command, id) {
        (_, "output" | "report") => true,
        ("edit", "model") => !arguments.contains_id("output"),
        ("perplexity", "kl_divergence_base") => !arguments.get_flag("kl_divergence"),
        _ => false,
    }
}

/// A shard stands for its whole set, and a folder for the checkpoint in it.
fn protect_model(path: &Path) {
    protect_input(path);
    if let Some((prefix, _, count)) = parse_shard_path(path).filter(|&(.., count)| count <= limits::SHARDS) {
        (0..count).for_each(|index| protect_input(&shard_path(&prefix, index, count)));
    }
    for file in path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        if file.extension().is_some_and(|extension| CHECKPOINT_EXTENSIONS.iter().any(|known| extension == *known)) {
            protect_input(&file);
        }
    }
}
