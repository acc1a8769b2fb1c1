//! The partial files that killed writers left.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::destination::folder_of;
use crate::shards::{parse_shard_path, prefix_of};

/// The name that the shards of a model share, and their number if it has shards.
fn model_of(name: &Path) -> (PathBuf, Option<u64>) {
    parse_shard_path(name).map_or_else(|| (prefix_of(name), None), |(prefix, _, count)| (prefix, Some(count)))
}

/// The partial files of `outputs`, which are of one model, and of that model cut into another number of shards.
///
/// Other shards of the same set are left out: a writer on another machine, whose lock may not show, can own them.
pub(super) fn leftovers<'a>(outputs: impl IntoIterator<Item = &'a Path>) -> Vec<PathBuf> {
    let mut outputs = outputs.into_iter().peekable();
    let Some(&first) = outputs.peek() else { return Vec::new() };
    let names: HashSet<_> = outputs.filter_map(Path::file_name).map(Path::new).collect();
    let (prefix, count) = model_of(first.file_name().unwrap_or_default().as_ref());
    let is_superseded = |partial: &PathBuf| {
        let name = partial.file_name().and_then(|name| name.to_str()?.strip_prefix('.')?.strip_suffix(".partial"));
        name.map(Path::new).is_some_and(|name| {
            let (its_prefix, its_count) = model_of(name);
            names.contains(name) || (its_prefix == prefix && its_count != count)
        })
    };
    let entries = fs::read_dir(folder_of(first)).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(is_superseded).filter(|partial| is_abandoned(partial)).collect()
}

/// A running writer holds a lock.
fn is_abandoned(partial: &Path) -> bool {
    partial.is_file() && File::open(partial).is_ok_and(|file| file.try_lock().is_ok())
}

/// Deletes `partial` if no writer has it, and that is permitted.
pub(crate) fn remove_if_abandoned(partial: &Path) {
    if is_abandoned(partial) {
        let _ = fs::remove_file(partial);
    }
}

/// Deletes the [`leftovers`] of `outputs`.
pub(crate) fn clear_leftovers<'a>(outputs: impl IntoIterator<Item = &'a Path>) {
    leftovers(outputs).iter().for_each(|partial| remove_if_abandoned(partial));
}
