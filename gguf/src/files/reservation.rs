//! Holding the names of outputs through the long work that comes before they are written.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::claim::Claim;
use super::leftovers::Unlocked;
use crate::error::Result;

fn reserved() -> MutexGuard<'static, BTreeMap<PathBuf, Claim>> {
    static RESERVED: Mutex<BTreeMap<PathBuf, Claim>> = Mutex::new(BTreeMap::new());
    RESERVED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Outputs that no other process can write or edit. The next writer of each in this process takes it over.
#[derive(Debug)]
pub struct Reservation(Vec<PathBuf>);

impl Reservation {
    /// Reserves all of `paths`, or none.
    pub fn new<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Result<Self> {
        let mut reservation = Self(Vec::new());
        for path in paths {
            reserve(path)?;
            reservation.0.push(path.into());
        }
        Ok(reservation)
    }

    /// Reserves again what has been written since, for an output that is saved many times.
    pub fn renew(&self) -> Result<()> {
        self.0.iter().filter(|&path| !reserved().contains_key(path)).try_for_each(|path| reserve(path))
    }
}

fn reserve(path: &Path) -> Result<()> {
    let claim = Claim::take(path, Unlocked::Replace)?;
    reserved().insert(path.into(), claim);
    Ok(())
}

/// The claim that was reserved for `path`, or else a new one.
pub(crate) fn claim(path: &Path) -> Result<Claim> {
    let claim = reserved().remove(path);
    claim.map_or_else(|| Claim::take(path, Unlocked::Replace), Ok)
}

impl Drop for Reservation {
    fn drop(&mut self) {
        for path in self.0.iter().rev() {
            reserved().remove(path);
        }
    }
}
