//! Atomic output: a file is written under a hidden sibling name and renamed when it is whole.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::{Error, Result};
use crate::file::write_all_at;

/// The temporary files of this process. Publishing holds the lock, so a signal handler sees a set
/// either not yet renamed or renamed whole.
static PENDING: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn pending() -> MutexGuard<'static, Vec<PathBuf>> {
    PENDING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Deletes every unfinished output, for a process that is about to exit on a signal.
///
/// Any thread that later tries to create or publish an output waits for ever.
pub fn abandon_outputs() {
    let pending = pending();
    for path in pending.iter() {
        let _ = fs::remove_file(path);
    }
    std::mem::forget(pending);
}

/// An output that appears under its name only when published. Dropping it deletes it.
#[derive(Debug)]
pub struct StagedFile {
    file: File,
    temporary: PathBuf,
    destination: PathBuf,
}

impl StagedFile {
    /// Starts a file that will replace `path`, or the file that `path` links to.
    pub fn create(path: &Path) -> Result<Self> {
        let destination =
            if path.is_symlink() { path.canonicalize().unwrap_or_else(|_| path.into()) } else { path.into() };
        let name = destination.file_name().ok_or_else(|| Error::output(path, "it is not a file name"))?;
        let mut hidden = OsString::from(".");
        hidden.push(name);
        hidden.push(".partial");
        let temporary = destination.with_file_name(hidden);

        let mut pending = pending();
        // A running writer holds a lock. A file without one was left by a killed process.
        if let Ok(leftover) = File::open(&temporary) {
            if matches!(leftover.try_lock(), Err(TryLockError::WouldBlock)) {
                return Err(Error::output(path, "another process is writing it"));
            }
            fs::remove_file(&temporary).map_err(Error::io("remove", &temporary))?;
        }
        let file = File::create_new(&temporary).map_err(Error::io("create", path))?;
        // Some network file systems have no locks; the write is still atomic there.
        let _ = file.try_lock();
        pending.push(temporary.clone());
        Ok(Self { file, temporary, destination })
    }

    /// Sets the length, reserving the space where the system can so that a full disk shows now.
    pub fn reserve(&self, len: u64) -> Result<()> {
        let reserve = || -> io::Result<()> {
            #[cfg(target_os = "linux")]
            {
                use rustix::fs::{FallocateFlags, fallocate};
                use rustix::io::Errno;
                if let Err(full @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG)) =
                    fallocate(&self.file, FallocateFlags::empty(), 0, len)
                {
                    return Err(full.into());
                }
            }
            self.file.set_len(len)
        };
        reserve().map_err(|cause| Error::output(&self.destination, format!("no room for its {len} bytes: {cause}")))
    }

    /// Writes `bytes` at `position`. Threads may write different ranges at once.
    pub fn write_at(&self, position: u64, bytes: &[u8]) -> Result<()> {
        write_all_at(&self.file, position, bytes).map_err(Error::io("write", &self.destination))
    }

    /// Gives `files` their final names, the first one last because loaders start from it.
    ///
    /// If any replaces an existing file, all are synced first: a power cut then leaves old or new
    /// data under each name, never neither.
    pub fn publish(files: Vec<Self>) -> Result<()> {
        if files.iter().any(|staged| staged.destination.exists()) {
            for staged in &files {
                if let Ok(old) = staged.destination.metadata() {
                    // Not every file system has permissions to keep.
                    let _ = staged.file.set_permissions(old.permissions());
                }
                staged.file.sync_all().map_err(Error::io("write", &staged.destination))?;
            }
        }
        let mut pending = pending();
        for staged in files.iter().rev() {
            fs::rename(&staged.temporary, &staged.destination).map_err(Error::io("replace", &staged.destination))?;
            pending.retain(|path| *path != staged.temporary);
        }
        Ok(())
    }
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        let mut pending = pending();
        if let Some(index) = pending.iter().position(|path| *path == self.temporary) {
            let _ = fs::remove_file(pending.swap_remove(index));
        }
    }
}
