//! Atomic output: a file is written under a hidden sibling name and renamed when it is whole.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::{Error, Result};
use crate::file::{InputFile, hidden_sibling, write_all_at};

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
        let temporary =
            hidden_sibling(&destination, "partial").ok_or_else(|| Error::output(path, "it is not a file name"))?;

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

    /// Copies `len` bytes at `position` in `from` to `destination`, inside the kernel where it can.
    pub(crate) fn copy_from(&self, from: &InputFile, mut position: u64, mut destination: u64, len: u64) -> Result<()> {
        const WINDOW: u64 = 1 << 20;
        let end = position + len;
        // Any failure, such as two file systems, leaves the rest to the loop below, which either
        // succeeds or says which file is at fault.
        #[cfg(target_os = "linux")]
        while position < end {
            let left = (end - position) as usize;
            let copied =
                rustix::fs::copy_file_range(&from.file, Some(&mut position), &self.file, Some(&mut destination), left);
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
        self.file.sync_all().map_err(Error::io("write", &self.destination))
    }

    /// Gives `files` their final names, the first one last because loaders start from it.
    ///
    /// If any replaces an existing file, all are synced first: a power cut then leaves old or new
    /// data under each name, never neither.
    pub fn publish(files: Vec<Self>) -> Result<()> {
        Self::publish_with(files, || Ok(()))
    }

    /// As [`publish`](Self::publish), with a step just before the renames that no signal interrupts.
    pub(crate) fn publish_with(files: Vec<Self>, step: impl FnOnce() -> Result<()>) -> Result<()> {
        if files.iter().any(|staged| staged.destination.exists()) {
            for staged in &files {
                if let Ok(old) = staged.destination.metadata() {
                    // Not every file system has permissions to keep.
                    let _ = staged.file.set_permissions(old.permissions());
                }
                staged.sync()?;
            }
        }
        // Freeing a large file takes long. While the old files are open, that waits until the whole set is renamed.
        let replaced = files.iter().filter(|staged| cfg!(unix) && staged.destination.is_file());
        let _old: Vec<_> = replaced.map(|staged| File::open(&staged.destination)).collect();
        let mut pending = pending();
        step()?;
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
