//! The files that no output may replace.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::identity::Identity;

/// Files, known under all of their names.
#[derive(Default)]
pub(super) struct Inputs(BTreeMap<Identity, Vec<PathBuf>>);

impl Inputs {
    pub fn add(&mut self, path: &Path) -> Option<Identity> {
        let identity = Identity::at(path)?;
        self.0.entry(identity).or_default().push(path.into());
        Some(identity)
    }

    /// Undoes one [`Self::add`].
    fn remove(&mut self, identity: Identity, path: &Path) {
        let Some(names) = self.0.get_mut(&identity) else { return };
        if let Some(index) = names.iter().position(|name| name == path) {
            names.remove(index);
        }
        if names.is_empty() {
            self.0.remove(&identity);
        }
    }

    /// The input that is the same file as `path`.
    pub fn find(&self, path: &Path) -> Option<PathBuf> {
        let identity = Identity::at(path)?;
        // An input that was deleted may have left its identity to another file.
        self.0.get(&identity)?.iter().find(|input| Identity::at(input) == Some(identity)).cloned()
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

/// As [`protect_input`], until it is dropped.
#[derive(Default)]
pub struct Protection(Vec<(Identity, PathBuf)>);

impl Protection {
    /// Protects the file at `path` too, if there is one.
    pub fn add(&mut self, path: &Path) {
        self.0.extend(protected().add(path).map(|identity| (identity, path.into())));
    }
}

impl Drop for Protection {
    fn drop(&mut self) {
        let mut inputs = protected();
        self.0.iter().for_each(|(identity, path)| inputs.remove(*identity, path));
    }
}
