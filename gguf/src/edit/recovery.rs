//! Clearing up after an edit that was killed.

use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::files::{Claim, Leftover, Unlocked};
use crate::journal;
use crate::limits;
use crate::shard_names::{parse_shard_path, shard_path};
use crate::shards::ShardSet;

pub(super) fn recover(path: &Path) -> Result<Vec<PathBuf>> {
    let mut files = match parse_shard_path(path).filter(|&(.., count)| count <= limits::SHARDS) {
        Some((prefix, _, count)) => (0..count).map(|index| shard_path(&prefix, index, count)).collect(),
        None => vec![path.to_owned()],
    };
    let is_set = files.len() > 1;
    files.retain(|file| file.is_file());
    let Some(first) = files.first() else { return Ok(Vec::new()) };

    // Holding the first shard's partial file, old or new, keeps other edits out.
    let seize = |file: &PathBuf| Leftover::seize(file, Unlocked::RespectRecent);
    let leftovers = files.iter().map(seize).collect::<Result<Vec<_>>>()?;
    let mut restored = Vec::new();
    if files.iter().any(|file| journal::exists(file)) {
        let _claim = leftovers[0].is_none().then(|| Claim::take(first, Unlocked::RespectRecent)).transpose()?;
        // An empty partial file was only a claim on a file that changed in place, or not at all.
        let awaits_rename = leftovers.iter().flatten().any(|leftover| leftover.len() > 0);
        restored = journal::roll_back(&files, awaits_rename)?;
    }

    // If the set is broken, its partial files may be the shards that it lacks.
    if !is_set || ShardSet::open(path).is_ok() {
        files.iter().for_each(|file| journal::clear_unfinished(file));
        for leftover in leftovers.into_iter().flatten() {
            let _ = leftover.remove();
        }
    }
    Ok(restored)
}
