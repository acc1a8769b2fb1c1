//! The partial files that killed writers left.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::claim::busy;
use super::identity::Identity;
use super::inputs::protected;
use super::names::{destination_of, folder_of};
use super::partial::partial_of;
use super::pending::pending;
use crate::error::{Error, Result};
use crate::shard_names::{parse_shard_path, prefix_of, strip_suffix};

/// How long after its last write a partial file that cannot be locked is taken to have a writer.
const QUIET: Duration = Duration::from_secs(60);

/// What to make of a partial file on a file system without locks, where its writer may be running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unlocked {
    /// A running writer then fails before it renames anything.
    Replace,
    /// Leave it, unless it has been [`QUIET`].
    RespectRecent,
}

/// A partial file without a writer. No other run can take it while this is held.
pub(crate) struct Leftover {
    partial: PathBuf,
    file: File,
}

impl Leftover {
    /// The partial file of `output`, if there is one. It is an error if its writer is running.
    pub fn seize(output: &Path, unlocked: Unlocked) -> Result<Option<Self>> {
        Self::seize_at(partial_of(output), output, unlocked)
    }

    fn seize_at(partial: PathBuf, output: &Path, unlocked: Unlocked) -> Result<Option<Self>> {
        let Ok(status) = partial.symlink_metadata() else { return Ok(None) };
        let name = partial.display();
        if !status.is_file() || protected().find(&partial).is_some() {
            return Err(Error::output(output, format!("it is first written as {name}; move that out of the way")));
        }
        let (file, lock) = match open_and_lock(&partial) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(Error::io("open", &partial))?,
        };
        let is_quiet = || status.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age > QUIET));
        match lock {
            Err(TryLockError::WouldBlock) => Err(busy(output)),
            Err(TryLockError::Error(_)) if unlocked == Unlocked::RespectRecent && !is_quiet() => {
                let problem = format!(
                    "another process is writing it, or was a moment ago, as {name} shows on this file system \
                     without locks; try again in a minute"
                );
                Err(Error::output(output, problem))
            }
            // Its writer may have renamed or deleted it just before letting go of the lock.
            _ => Ok(Identity::is_named(&file, &partial).then_some(Self { partial, file })),
        }
    }

    pub fn len(&self) -> u64 {
        self.file.metadata().map_or(0, |status| status.len())
    }

    pub fn remove(self) -> Result<()> {
        match fs::remove_file(&self.partial) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::io("remove", &self.partial)(error)),
            _ => Ok(()),
        }
    }
}

/// On NFS an exclusive lock needs a writable handle. Of another user's file, a shared lock still shows a writer.
fn open_and_lock(partial: &Path) -> io::Result<(File, Result<(), TryLockError>)> {
    match File::options().read(true).write(true).open(partial) {
        Ok(file) => {
            let lock = file.try_lock();
            Ok((file, lock))
        }
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            let file = File::open(partial)?;
            let lock = file.try_lock_shared();
            Ok((file, lock))
        }
        Err(error) => Err(error),
    }
}

/// The name that the shards of a model share, and their number if it has shards.
pub(super) fn model_of(name: &Path) -> (PathBuf, Option<u64>) {
    parse_shard_path(name).map_or_else(|| (prefix_of(name), None), |(prefix, _, count)| (prefix, Some(count)))
}

/// The leftovers of `outputs`, which are of one model, and of that model cut into another number of shards.
///
/// Other shards of the same set are left out: a writer on another machine, whose lock may not show, can own them.
pub(super) fn leftovers(outputs: &[&Path]) -> impl Iterator<Item = Leftover> + use<> {
    let mut partials: HashSet<_> = outputs.iter().map(|output| partial_of(output)).collect();
    if let Some(first) = outputs.first() {
        partials.extend(partials_of_other_counts(&destination_of(first)));
    }
    // Where there are no locks, this process's own look like any others.
    partials.retain(|partial| !pending().partials.contains_key(partial));
    let seize = |partial: PathBuf| Leftover::seize_at(partial.clone(), &partial, Unlocked::RespectRecent).ok()?;
    partials.into_iter().filter_map(seize)
}

fn partials_of_other_counts(output: &Path) -> Vec<PathBuf> {
    let mut hidden = std::ffi::OsString::from(".");
    hidden.push(output.file_name().unwrap_or_default());
    let (prefix, count) = model_of(hidden.as_ref());
    let is_other = |partial: &PathBuf| {
        let name = partial.file_name().and_then(|name| strip_suffix(name, ".partial"));
        let model = name.map(|name| model_of(name.as_ref()));
        model.is_some_and(|(its_prefix, its_count)| its_prefix == prefix && its_count != count)
    };
    let entries = fs::read_dir(folder_of(output)).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(is_other).collect()
}

/// Deletes the [`leftovers`] of `outputs`, as far as that is permitted.
pub(crate) fn clear_leftovers(outputs: &[&Path]) {
    for leftover in leftovers(outputs) {
        let _ = leftover.remove();
    }
}
