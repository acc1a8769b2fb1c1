//! The hidden file that becomes an output, held so that it is never mistaken for another of the same name.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use memmap2::{MmapOptions, MmapRaw};

use super::identity::Identity;
use super::names::{destination_of, hidden_sibling};

/// The name of the partial file of the output `path`.
pub(super) fn partial_of(path: &Path) -> PathBuf {
    hidden_sibling(&destination_of(path), "partial")
}

/// How many files this process may have open, if there is a limit.
pub fn open_file_limit() -> Option<u64> {
    #[cfg(unix)]
    return rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    #[cfg(not(unix))]
    return None;
}

/// How many handles outputs may keep. The rest are for inputs.
pub(super) fn handle_budget() -> usize {
    open_file_limit().map_or(usize::MAX, |limit| (limit / 4) as usize)
}

#[derive(Debug)]
pub(super) struct Partial {
    pub path: PathBuf,
    hold: Hold,
}

#[derive(Debug)]
enum Hold {
    Handle(File),
    /// For a set with more shards than [`handle_budget`]. A mapping takes no handle, yet keeps the file's identity
    /// from being reused, and on Linux keeps its lock.
    Mapping {
        _mapping: MmapRaw,
        identity: Identity,
    },
}

impl Partial {
    pub fn new(path: PathBuf, file: File, keep_handle: bool) -> Self {
        let mapping = if keep_handle { None } else { map(&file).ok() };
        Self { path, hold: mapping.unwrap_or(Hold::Handle(file)) }
    }

    fn identity(&self) -> io::Result<Identity> {
        match &self.hold {
            Hold::Handle(file) => Identity::of(file),
            Hold::Mapping { identity, .. } => Ok(*identity),
        }
    }

    /// Checks that its name still leads to it.
    pub fn check_in_place(&self) -> io::Result<()> {
        if Identity::at(&self.path) == Some(self.identity()?) { Ok(()) } else { Err(taken()) }
    }

    /// A new handle. Opening makes NFS ask the server about the name, where a status may come from its cache.
    pub fn reopen(&self) -> io::Result<File> {
        match File::options().write(true).open(&self.path) {
            Ok(file) if Identity::of(&file)? == self.identity()? => Ok(file),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Err(taken()),
        }
    }

    pub fn with_handle<T>(&self, work: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        match &self.hold {
            Hold::Handle(file) => work(file),
            Hold::Mapping { .. } => work(&self.reopen()?),
        }
    }

    /// Deletes it, and never another file that has taken its name.
    pub fn remove(&self) {
        let _ = self.check_in_place().and_then(|()| fs::remove_file(&self.path));
    }
}

fn map(file: &File) -> io::Result<Hold> {
    let mapping = MmapOptions::new().len(1).map_raw_read_only(file)?;
    Ok(Hold::Mapping { _mapping: mapping, identity: Identity::of(file)? })
}

fn taken() -> io::Error {
    io::Error::other("another process has deleted or replaced its partial file; run the command again")
}
