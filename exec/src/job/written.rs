//! The files of an output, and those that earlier runs left beside them.

use ggufkit_gguf::internal::OldShards;
use ggufkit_gguf::validate::{Faults, Finding};
use ggufkit_gguf::{Layout, PlannedFile};
use serde::Serialize;

use super::Note;
use super::watch::Watch;

/// The files of one output.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Written {
    /// Whether they were only planned.
    pub dry_run: bool,
    /// Those that this job dealt with.
    pub files: Vec<WrittenFile>,
    /// How many the whole output has.
    pub file_count: usize,
    /// Of the whole output.
    pub size_bytes: u64,
    /// The errors that a validation finds in it, all of which the source has too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<Finding>,
}

/// One file of an output.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct WrittenFile {
    /// Where it is.
    pub path: String,
    /// Its length.
    pub size_bytes: u64,
    /// How many tensors it holds.
    pub tensors: usize,
    /// Whether an earlier run wrote it.
    pub kept: bool,
}

impl Written {
    pub(super) fn new(layout: &Layout, faults: &Faults, dry_run: bool) -> Self {
        let file = |file: &PlannedFile| WrittenFile {
            path: file.path.display().to_string(),
            size_bytes: file.len,
            tensors: file.tensors.len(),
            kept: false,
        };
        Self {
            dry_run,
            files: layout.files().iter().map(file).collect(),
            file_count: layout.files().len(),
            size_bytes: layout.total_bytes(),
            faults: faults.iter().cloned().collect(),
        }
    }
}

impl Watch {
    /// Removes the sets that a finished output supersedes, and names those that stay. A dry run only tells.
    pub fn clear_old_shards(&self, old: &OldShards, dry_run: bool) {
        let removed = if dry_run { old.removable() } else { old.remove() };
        for files in &removed {
            self.note(Note::OldShardsRemoved { files: files.clone(), dry_run });
        }
        for files in old.remaining().into_iter().filter(|files| !removed.contains(files)) {
            self.note(Note::OldShardsLeft(files));
        }
    }
}
