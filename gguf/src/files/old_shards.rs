//! What an earlier run wrote under a model's name, in another number of files.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::claim::Claim;
use super::destination::check_output;
use super::identity::Identity;
use super::inputs::protected;
use super::leftovers::{Unlocked, model_of};
use super::names::folder_of;
use crate::header::Header;
use crate::keys;

/// Tells a file from one that has replaced it, and from itself after an edit.
type Stamp = (Identity, SystemTime);

/// The sets that an output supersedes, as they were before it was written.
///
/// Only these are removed, so that two overlapping runs cannot remove each other's results.
#[derive(Debug)]
pub struct OldShards {
    output: PathBuf,
    removable: Vec<Vec<(PathBuf, Stamp)>>,
}

impl OldShards {
    /// Looks beside `output`, which is any file of a model. Unless `may_remove`, everything stays.
    pub fn find(output: &Path, may_remove: bool) -> Self {
        let stamped = |path: PathBuf| {
            let stamp = stamp(&path).filter(|_| may_remove && is_ours_to_remove(&path))?;
            Some((path, stamp))
        };
        let sets = other_sets(output).into_iter().filter_map(|set| set.into_iter().map(stamped).collect());
        Self { output: output.into(), removable: sets.collect() }
    }

    /// The files of each set that ggufkit wrote, and will remove.
    pub fn removable(&self) -> Vec<Vec<PathBuf>> {
        self.removable.iter().map(|set| set.iter().map(|(path, _)| path.clone()).collect()).collect()
    }

    /// Removes each set that is as it was found, and that no run is writing. Gives the files of those sets.
    pub fn remove(&self) -> Vec<Vec<PathBuf>> {
        self.removable.iter().map(|set| remove_set(set)).filter(|removed| !removed.is_empty()).collect()
    }

    /// The files of each set that is there now. Inputs are not listed.
    pub fn remaining(&self) -> Vec<Vec<PathBuf>> {
        other_sets(&self.output)
    }
}

fn other_sets(output: &Path) -> Vec<Vec<PathBuf>> {
    let (prefix, count) = model_of(output.file_name().unwrap_or_default().as_ref());
    let mut sets = BTreeMap::<_, Vec<_>>::new();
    for entry in fs::read_dir(folder_of(output)).into_iter().flatten().flatten() {
        let (its_prefix, its_count) = model_of(entry.file_name().as_ref());
        let path = output.with_file_name(entry.file_name());
        if its_prefix == prefix && its_count != count && path.is_file() && protected().find(&path).is_none() {
            sets.entry(its_count).or_default().push(path);
        }
    }
    sets.values_mut().for_each(|set| set.sort());
    sets.into_values().collect()
}

fn stamp(path: &Path) -> Option<Stamp> {
    Some((Identity::at(path)?, path.metadata().ok()?.modified().ok()?))
}

fn is_ours_to_remove(path: &Path) -> bool {
    let Ok(status) = path.symlink_metadata() else { return false };
    let is_shard = model_of(path).1.is_some();
    if !is_shard || !status.is_file() || status.permissions().readonly() || check_output(path).is_err() {
        return false;
    }
    let Ok(file) = File::open(path) else { return false };
    let Ok(Header { metadata, .. }) = Header::read(BufReader::new(file), path, status.len()) else { return false };
    // llama.cpp's tools copy our id into sets of their own, where it comes before the split keys.
    metadata.position(keys::SET_ID) > metadata.position(keys::SPLIT_COUNT)
}

fn remove_set(set: &[(PathBuf, Stamp)]) -> Vec<PathBuf> {
    let claims: Result<Vec<_>, _> = set.iter().map(|(path, _)| Claim::take(path, Unlocked::RespectRecent)).collect();
    if claims.is_err() || set.iter().any(|(path, found)| stamp(path) != Some(*found)) {
        return Vec::new();
    }
    set.iter().map(|(path, _)| path.clone()).filter(|path| fs::remove_file(path).is_ok()).collect()
}
