//! Checks of an output's place, made before any work.

use std::collections::HashSet;
use std::path::Path;

use same_file::Handle;

use super::leftovers::leftovers;
use crate::error::{Error, Result};
use crate::shards::parse_shard_path;

/// Checks that `files`, each a path and a length, all in one folder, can be created and that none
/// of them is one of `inputs`.
pub(crate) fn check_destinations(files: &[(&Path, u64)], inputs: &[&Path]) -> Result<()> {
    let inputs: HashSet<_> = inputs.iter().filter_map(|path| Handle::from_path(path).ok()).collect();
    for (path, _) in files {
        let Ok(existing) = path.metadata() else { continue };
        if !existing.is_file() {
            return Err(Error::output(path, "it is a folder or a device; name a file"));
        }
        if Handle::from_path(path).is_ok_and(|handle| inputs.contains(&handle)) {
            return Err(Error::output(path, "the output is the same file as an input; choose another name"));
        }
    }
    let Some(&(first, _)) = files.first() else { return Ok(()) };
    let (folder, needed) = (folder_of(first), files.iter().map(|(_, len)| len).sum::<u64>());
    if !folder.is_dir() {
        let problem =
            format!("the folder {} does not exist; create it, with room for {needed} bytes", folder.display());
        return Err(Error::output(first, problem));
    }
    // What a killed run left is deleted before the write.
    let held = leftovers(files.iter().map(|&(path, _)| path)).into_iter().filter_map(|path| path.metadata().ok());
    match free_bytes(folder).map(|free| held.fold(free, |free, file| free.saturating_add(file.len()))) {
        Some(free) if free < needed => {
            Err(Error::output(first, format!("not enough disk space: {needed} bytes are needed and {free} are free")))
        }
        _ => Ok(()),
    }
}

/// A whole model under a shard's name could not be opened again.
pub(crate) fn check_whole_model_name(path: &Path) -> Result<()> {
    if parse_shard_path(path).is_some_and(|(_, _, count)| count > 1) {
        return Err(Error::output(path, "that is the name of one shard of a set; choose another for a whole model"));
    }
    Ok(())
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes the name of `path` durable, on systems where a folder can be synced.
pub(crate) fn sync_folder_of(path: &Path) {
    let _ = std::fs::File::open(folder_of(path)).and_then(|folder| folder.sync_all());
}

#[cfg(unix)]
fn free_bytes(folder: &Path) -> Option<u64> {
    // Some FUSE file systems report a size of zero, which means that they do not know.
    let volume = rustix::fs::statvfs(folder).ok().filter(|volume| volume.f_blocks > 0)?;
    Some(volume.f_bavail.saturating_mul(volume.f_frsize))
}

/// Elsewhere, setting a file's length claims its space, and so finds a full disk.
#[cfg(not(unix))]
fn free_bytes(_folder: &Path) -> Option<u64> {
    None
}
