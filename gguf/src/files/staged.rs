//! Atomic output: a file is written under a hidden sibling name and renamed when it is whole.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::Path;

use super::claim::Claim;
use super::destination::check_output;
use super::partial::handle_budget;
use super::pending::pending;
use super::{durable, reservation};
use crate::error::{Error, Result};
use crate::file::{InputFile, write_all_at};

/// A file that appears under its name only when published. Dropping it deletes it.
#[derive(Debug)]
pub struct StagedFile {
    claim: Claim,
    /// Whether it is a result that the user asked for, and not one of the program's own files.
    is_output: bool,
}

impl StagedFile {
    /// Starts a file of the program's own, which will replace `path` or the file that `path` links to.
    pub fn create(path: &Path) -> Result<Self> {
        Ok(Self { claim: reservation::claim(path)?, is_output: false })
    }

    /// As [`create`](Self::create) for a path that the user named, which must pass [`check_output`].
    pub fn create_output(path: &Path) -> Result<Self> {
        check_output(path)?;
        Self::output(reservation::claim(path)?)
    }

    /// Starts an output whose place has been checked.
    pub(crate) fn output(claim: Claim) -> Result<Self> {
        let staged = Self { claim, is_output: true };
        // What replaces a private file is private from its first byte.
        staged.take_over_access()?;
        Ok(staged)
    }

    fn with_handle<T>(&self, work: impl FnOnce(&File) -> io::Result<T>) -> Result<T> {
        self.claim.partial.with_handle(work).map_err(Error::io("write", &self.claim.path))
    }

    /// Sets the length, reserving the space where the system can so that a full disk shows now.
    pub fn reserve(&self, len: u64) -> Result<()> {
        let reserve = |file: &File| {
            #[cfg(target_os = "linux")]
            {
                use rustix::fs::{FallocateFlags, fallocate};
                use rustix::io::Errno;
                if let Err(full @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG)) =
                    fallocate(file, FallocateFlags::empty(), 0, len)
                {
                    return Err(full.into());
                }
            }
            file.set_len(len)
        };
        let reserved = self.with_handle(|file| Ok(reserve(file)))?;
        reserved.map_err(|cause| {
            Error::output(&self.claim.path, format!("no room for its {}: {cause}", crate::size::human(len)))
        })
    }

    /// Writes `bytes` at `position`. Threads may write different ranges at once.
    pub fn write_at(&self, position: u64, bytes: &[u8]) -> Result<()> {
        self.with_handle(|file| write_all_at(file, position, bytes))
    }

    /// Copies `len` bytes at `position` in `from` to `destination`, inside the kernel where it can.
    pub(crate) fn copy_from(&self, from: &InputFile, mut position: u64, mut destination: u64, len: u64) -> Result<()> {
        const WINDOW: u64 = 1 << 20;
        let end = position + len;
        // Any failure, such as two file systems, leaves the rest to the loop below, which either
        // succeeds or says which file is at fault.
        #[cfg(target_os = "linux")]
        while position < end {
            let left = (end - position) as usize;
            let copied = self.with_handle(|file| {
                Ok(rustix::fs::copy_file_range(&from.file, Some(&mut position), file, Some(&mut destination), left)?)
            });
            if !matches!(copied, Ok(1..)) {
                break;
            }
        }
        let mut buffer = Vec::new();
        while position < end {
            buffer.resize(WINDOW.min(end - position) as usize, 0);
            from.read_at(position, &mut buffer)?;
            self.write_at(destination, &buffer)?;
            position += buffer.len() as u64;
            destination += buffer.len() as u64;
        }
        Ok(())
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.with_handle(durable::sync)
    }

    /// Gives it the owner, group and permissions of the file that it replaces.
    fn take_over_access(&self) -> Result<()> {
        let Ok(old) = self.claim.destination.metadata() else { return Ok(()) };
        self.with_handle(|file| {
            copy_access(&old, file);
            Ok(())
        })
    }

    /// Gives `files` their final names, the first one last because loaders start from it.
    ///
    /// If any replaces an existing file, all are synced first: a power cut then leaves old or new
    /// data under each name, never neither.
    pub fn publish(files: Vec<Self>) -> Result<()> {
        Self::settle(&files)?;
        Self::rename(&files)
    }

    /// The slow half of [`publish`](Self::publish), which changes no final name.
    pub(crate) fn settle(files: &[Self]) -> Result<()> {
        let replaces = files.iter().any(|staged| staged.claim.destination.exists());
        for staged in files {
            let Claim { partial, path, .. } = &staged.claim;
            partial.reopen().and_then(durable::close).map_err(Error::io("write", path))?;
            if replaces {
                staged.take_over_access()?;
                staged.sync()?;
            }
        }
        Ok(())
    }

    /// The other half.
    pub(crate) fn rename(files: &[Self]) -> Result<()> {
        // Freeing a large file takes long. While the old files are open, that waits until the whole set is renamed.
        let destinations = files.iter().map(|staged| &staged.claim.destination);
        let replaced = destinations.filter(|destination| cfg!(unix) && destination.is_file());
        let _old: Vec<_> = replaced.take(handle_budget()).map(File::open).collect();

        let mut pending = pending();
        for Self { claim, .. } in files {
            claim.partial.check_in_place().map_err(Error::io("write", &claim.path))?;
        }
        for Self { claim, is_output } in files.iter().rev() {
            let rename = |()| fs::rename(&claim.partial.path, &claim.destination);
            claim.partial.check_in_place().and_then(rename).map_err(Error::io("replace", &claim.path))?;
            pending.partials.remove(&claim.partial.path);
            if *is_output {
                pending.finished.insert(claim.path.clone());
            }
        }
        Ok(())
    }
}

/// Only root can give a file away, and not every file system has owners or permissions.
fn copy_access(old: &Metadata, file: &File) {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        let _ = fchown(file, None, Some(old.gid()));
        let _ = fchown(file, Some(old.uid()), None);
    }
    let _ = file.set_permissions(old.permissions());
}
