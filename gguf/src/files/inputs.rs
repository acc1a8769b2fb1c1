//! The files that no output may replace.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::identity::Identity;

/// Files, known under all of their names.
#[derive(Default)]
pub(super) struct Inputs(BTreeMap<Identity, PathBuf>);

impl Inputs {
    pub fn add(&mut self, path: &Path) {
        self.0.extend(Identity::at(path).map(|identity| (identity, path.into())));
    }

    /// The input that is the same file as `path`.
    pub fn find(&self, path: &Path) -> Option<PathBuf> {
        let identity = Identity::at(path)?;
        // An input that was deleted may have left its identity to another file.
        self.0.get(&identity).filter(|input| Identity::at(input) == Some(identity)).cloned()
    }
}

/// The inputs of the whole process.
pub(super) fn protected() -> MutexGuard<'static, Inputs> {
    static PROTECTED: Mutex<Inputs> = Mutex::new(Inputs(BTreeMap::new()));
    PROTECTED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps every later output of this process from replacing or deleting the file at `path`, if there is one.
pub fn protect_input(path: &Path) {
    protected().add(path);
}
