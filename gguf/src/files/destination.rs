//! Checks of an output's place, made before any work.

use std::io::{self, ErrorKind};
use std::path::Path;

use super::inputs::{Inputs, protected};
use super::leftovers::leftovers;
use super::names::{destination_of, folder_of};
use crate::error::{Error, Result};
use crate::shard_names::parse_shard_path;
use crate::size;

/// Checks that `files`, each a path and a length, all of one model, can be written and that none of them is one of
/// `inputs`.
pub(crate) fn check_destinations(files: &[(&Path, u64)], inputs: &[&Path]) -> Result<()> {
    let Some(&(first, _)) = files.first() else { return Ok(()) };
    let needed: u64 = files.iter().map(|(_, len)| len).sum();
    if !folder_of(first).is_dir() {
        let problem = format!("the folder {} does not exist; create it first", folder_of(first).display());
        return Err(Error::output(first, problem));
    }
    let mut known = Inputs::default();
    inputs.iter().for_each(|input| _ = known.add(input));
    let paths: Vec<_> = files.iter().map(|&(path, _)| path).collect();
    for path in &paths {
        check_apart(path, &known)?;
        check_output(path)?;
    }
    check_space(&paths, needed)
}

/// Checks, without writing, that a file may be written at `path`.
///
/// What `cp` would refuse is refused, and so are an input of this process and a file of a download cache.
pub fn check_output(path: &Path) -> Result<()> {
    let refuse = |problem: &str| Err(Error::output(path, problem));
    let names_folder = path.as_os_str().to_string_lossy().ends_with(std::path::is_separator);
    let existing = match path.metadata() {
        Ok(existing) => Some(existing),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => return Err(Error::io("create", path)(error)),
    };
    if names_folder || existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return refuse("it is a folder or a device; name a file");
    }
    if existing.is_none() && path.is_symlink() {
        return refuse("it is a link to a file that does not exist; delete the link, or choose another name");
    }
    let destination = destination_of(path);
    if existing.is_some() {
        check_apart(path, &protected())?;
        if is_blob(path, &destination) {
            return refuse(
                "it belongs to a download cache, which names each file by its hash; write a copy elsewhere \
                 (for `edit`, with -o)",
            );
        }
        if let Err(cause) = system::check_writable(&destination) {
            return refuse(&format!("it is read-only: {cause}"));
        }
        if system::is_held_by_sticky_folder(&destination) {
            return refuse("it is another user's, in a folder where only its owner may replace it");
        }
    }
    check_output_folder(&destination)
}

/// Checks that files can be created beside `path`.
pub fn check_output_folder(path: &Path) -> Result<()> {
    let folder = folder_of(path);
    system::check_folder_writable(folder).map_err(|cause| {
        Error::output(path, format!("cannot create files in the folder {}: {cause}", folder.display()))
    })
}

/// The bytes that can still be written in `folder`, if the system tells.
pub fn free_bytes(folder: &Path) -> Option<u64> {
    system::free_bytes(folder)
}

fn check_apart(path: &Path, inputs: &Inputs) -> Result<()> {
    let Some(input) = inputs.find(path) else { return Ok(()) };
    let input = input.display();
    let problem = format!("it is the same file as an input; choose a name that does not replace the input {input}");
    Err(Error::output(path, problem))
}

/// The hub's cache keeps a file as `blobs/HASH`, with links to it. Ollama's is `blobs/sha256-HASH`.
fn is_blob(path: &Path, destination: &Path) -> bool {
    let name = destination.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let hash = name.strip_prefix("sha256-").unwrap_or(name);
    let is_hash = [40, 64].contains(&hash.len()) && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_in_blobs = || folder_of(destination).canonicalize().is_ok_and(|folder| folder.ends_with("blobs"));
    is_hash && (path.is_symlink() || is_in_blobs())
}

fn check_space(paths: &[&Path], needed: u64) -> Result<()> {
    let free = system::free_bytes(folder_of(&destination_of(paths[0])));
    let Some(free) = free.filter(|&free| free < needed) else { return Ok(()) };
    // What a killed run left is deleted before the write.
    let free = leftovers(paths).fold(free, |free, leftover| free.saturating_add(leftover.len()));
    if free < needed {
        let [lacking, needed, free] = [needed - free, needed, free].map(size::human);
        let problem = format!("not enough disk space: {needed} are needed and {free} are free, {lacking} too little");
        return Err(Error::output(paths[0], problem));
    }
    Ok(())
}

/// A whole model under a shard's name could not be opened again.
pub(crate) fn check_whole_model_name(path: &Path) -> Result<()> {
    if parse_shard_path(path).is_some_and(|(_, _, count)| count > 1) {
        return Err(Error::output(path, "that is the name of one shard of a set; choose another for a whole model"));
    }
    Ok(())
}

#[cfg(unix)]
mod system {
    use std::os::unix::fs::MetadataExt;

    use rustix::fs::{Access, access};

    use super::{Path, folder_of, io};

    const STICKY: u32 = 0o1000;

    pub fn check_writable(file: &Path) -> io::Result<()> {
        Ok(access(file, Access::WRITE_OK)?)
    }

    pub fn check_folder_writable(folder: &Path) -> io::Result<()> {
        Ok(access(folder, Access::WRITE_OK | Access::EXEC_OK)?)
    }

    /// In a folder such as `/tmp`, a file that anyone may write can still not be renamed over.
    pub fn is_held_by_sticky_folder(file: &Path) -> bool {
        let Ok(folder) = folder_of(file).metadata() else { return false };
        let Ok(file) = file.metadata() else { return false };
        let entitled = [0, folder.uid(), file.uid()];
        folder.mode() & STICKY != 0 && !entitled.contains(&rustix::process::geteuid().as_raw())
    }

    pub fn free_bytes(folder: &Path) -> Option<u64> {
        // Some FUSE file systems report a size of zero, which means that they do not know.
        let volume = rustix::fs::statvfs(folder).ok().filter(|volume| volume.f_blocks > 0)?;
        Some(volume.f_bavail.saturating_mul(volume.f_frsize))
    }
}

#[cfg(not(unix))]
mod system {
    use super::{Path, io};

    pub fn check_writable(file: &Path) -> io::Result<()> {
        if file.metadata()?.permissions().readonly() { Err(io::ErrorKind::PermissionDenied.into()) } else { Ok(()) }
    }

    /// A folder's permissions show when the partial file is created.
    pub fn check_folder_writable(folder: &Path) -> io::Result<()> {
        folder.metadata().map(drop)
    }

    pub fn is_held_by_sticky_folder(_file: &Path) -> bool {
        false
    }

    /// Setting a file's length claims its space, and so finds a full disk.
    pub fn free_bytes(_folder: &Path) -> Option<u64> {
        None
    }
}
