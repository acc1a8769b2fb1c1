//! The sole right to write or edit a file.
//!
//! It belongs to whoever has created the file's hidden `.NAME.partial` and holds the lock on that. Some network file
//! systems have no locks, or none that other machines see, so the holder also knows its partial file by identity.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::identity::Identity;
use super::leftovers::{Leftover, Unlocked};
use super::names::destination_of;
use super::partial::{Partial, handle_budget, partial_of};
use super::pending::pending;
use crate::error::{Error, Result};

/// Between its creation and its lock, a partial file looks like a leftover, and another run may take it for one.
const ATTEMPTS: usize = 8;
const PAUSE: Duration = Duration::from_millis(10);

/// Dropping it deletes the partial file, unless that was published.
#[derive(Debug)]
pub(crate) struct Claim {
    /// The output as it was named.
    pub(super) path: PathBuf,
    /// The same, or the file that it links to.
    pub(super) destination: PathBuf,
    pub(super) partial: Arc<Partial>,
}

impl Claim {
    /// Claims `path` with an empty partial file, in place of any that a killed run left.
    pub fn take(path: &Path, unlocked: Unlocked) -> Result<Self> {
        if path.file_name().is_none() {
            return Err(Error::output(path, "it is not a file name"));
        }
        let temporary = partial_of(path);
        let mut pending = pending();
        if pending.partials.contains_key(&temporary) {
            return Err(Error::output(path, "another process is writing it, or this one has two outputs of that name"));
        }
        let file = create_locked(path, &temporary, unlocked)?;
        let keep_handle = pending.partials.len() < handle_budget();
        let partial = Arc::new(Partial::new(temporary.clone(), file, keep_handle));
        pending.partials.insert(temporary, partial.clone());
        Ok(Self { path: path.into(), destination: destination_of(path), partial })
    }

    /// Checks that no other process has taken the claim over.
    pub fn check_held(&self) -> Result<()> {
        self.partial.reopen().map(drop).map_err(Error::io("write", &self.path))
    }
}

fn create_locked(path: &Path, temporary: &Path, unlocked: Unlocked) -> Result<File> {
    for _ in 0..ATTEMPTS {
        match File::options().read(true).write(true).create_new(true).open(temporary) {
            Ok(file) => {
                let is_contested = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
                if !is_contested && Identity::is_named(&file, temporary) {
                    return Ok(file);
                }
                std::thread::sleep(PAUSE);
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                Leftover::seize(path, unlocked)?.map_or(Ok(()), Leftover::remove)?;
            }
            Err(error) => return Err(Error::io("create", path)(error)),
        }
    }
    Err(busy(path))
}

pub(super) fn busy(path: &Path) -> Error {
    Error::output(path, "another process is writing it; try again when that has finished")
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut pending = pending();
        if pending.partials.get(&self.partial.path).is_some_and(|listed| Arc::ptr_eq(listed, &self.partial)) {
            pending.partials.remove(&self.partial.path);
            self.partial.remove();
        }
    }
}
