//! Small outputs that are made in memory, and what is said of the files beside an output.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ggufkit_gguf::StagedFile;
use ggufkit_gguf::files::OldShards;

use super::{note, warn};

/// Writes each of `files`, a path and its contents. None appears until all are whole.
pub fn save(files: &[(impl AsRef<Path>, impl AsRef<[u8]>)]) -> Result<()> {
    let mut staged = Vec::new();
    for (path, contents) in files {
        let path = path.as_ref();
        ensure!(!path.is_dir(), "{} is a folder", path.display());
        let file = StagedFile::create_output(path)?;
        file.write_at(0, contents.as_ref())?;
        staged.push(file);
    }
    Ok(StagedFile::publish(staged)?)
}

/// Removes the sets that a finished output supersedes, and names those that stay. A dry run only tells.
pub fn clear_old_shards(old: &OldShards, dry_run: bool) {
    let (verb, removed) = if dry_run { ("would remove", old.removable()) } else { ("removed", old.remove()) };
    for set in &removed {
        note(format!("{verb} {}, which an earlier run wrote under this name", list_files(set)));
    }
    for set in old.remaining().iter().filter(|set| !removed.contains(set)) {
        warn(format!("not part of this output, though named like it, and left in place: {}", list_files(set)));
    }
}

/// The names of `files`, or of a long list the first and the last.
pub fn list_files(files: &[PathBuf]) -> String {
    match files {
        [first, _, _, _, .., last] => format!("{} to {} ({} files)", first.display(), last.display(), files.len()),
        _ => files.iter().map(|file| file.display().to_string()).collect::<Vec<_>>().join(", "),
    }
}
