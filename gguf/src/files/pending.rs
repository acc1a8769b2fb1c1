//! The outputs of this process, for the moment when a signal ends it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::partial::Partial;

pub(super) struct Pending {
    /// Each under its path.
    pub partials: BTreeMap<PathBuf, Arc<Partial>>,
    pub finished: BTreeSet<PathBuf>,
}

/// Publishing holds this lock, so a signal handler sees a set either not yet renamed or renamed whole.
pub(super) fn pending() -> MutexGuard<'static, Pending> {
    static PENDING: Mutex<Pending> = Mutex::new(Pending { partials: BTreeMap::new(), finished: BTreeSet::new() });
    PENDING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes [`abandon_outputs`] wait until the guard is dropped.
pub(crate) fn defer_signals() -> MutexGuard<'static, ()> {
    static DEFERRED: Mutex<()> = Mutex::new(());
    DEFERRED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Counts `path`, which was changed in place, among the finished outputs.
pub(crate) fn record_finished(path: &Path) {
    pending().finished.insert(path.into());
}

/// Deletes every unfinished output, for a process that is about to exit on a signal.
///
/// Any thread that later tries to create or publish an output waits for ever.
pub fn abandon_outputs() {
    abandon_and_list_finished();
}

/// As [`abandon_outputs`], and gives the outputs that were finished, which stay.
pub fn abandon_and_list_finished() -> Vec<PathBuf> {
    std::mem::forget(defer_signals());
    let pending = pending();
    pending.partials.values().for_each(|partial| partial.remove());
    let finished = pending.finished.iter().cloned().collect();
    std::mem::forget(pending);
    finished
}
