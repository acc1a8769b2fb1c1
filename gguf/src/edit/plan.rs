//! What an edit does to each file, and doing it.

use std::path::{Path, PathBuf};

use super::{Draft, Edit, journal};
use crate::error::{Error, Result};
use crate::file::InputFile;
use crate::header::{self, Header};
use crate::shards::{Shard, parse_shard_path, prefix_of, shard_path};
use crate::source::TensorSource;
use crate::tensor::TensorInfo;
use crate::write::{StagedFile, check_destinations, check_whole_model_name, clear_leftovers};

/// Bytes that are copied between two reports of progress.
const COPY_WINDOW: u64 = 16 << 20;

/// What happens to one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Nothing in it changes.
    Unchanged,
    /// The data stays where it is, and only the changed bytes of the header are written.
    InPlace,
    /// A new file is written, and renamed when it is whole.
    Rewritten,
}

/// A run of bytes that moves from the old file to the new.
#[derive(Debug)]
struct Move {
    from: u64,
    to: u64,
    len: u64,
}

#[derive(Debug)]
struct FilePlan<'a> {
    source: &'a InputFile,
    path: PathBuf,
    action: Action,
    /// With its padding, unless the file ends before that.
    header: Vec<u8>,
    moves: Vec<Move>,
    len: u64,
}

/// An edit that has passed every check.
#[derive(Debug)]
pub struct EditPlan<'a> {
    files: Vec<FilePlan<'a>>,
}

impl Edit {
    /// Plans the edit: onto the model's own files, or into `output` with the originals untouched.
    /// The shards of a set take their names from `output`.
    pub fn plan(&self, output: Option<&Path>) -> Result<EditPlan<'_>> {
        let shards = self.source.set().shards();
        let mut files = Vec::new();
        for (index, (shard, draft)) in shards.iter().zip(&self.drafts).enumerate() {
            let path = match output {
                None => shard.path.clone(),
                Some(path) if shards.len() == 1 => check_whole_model_name(path).map(|()| path.into())?,
                Some(path) => {
                    let prefix = parse_shard_path(path).map_or_else(|| prefix_of(path), |(prefix, ..)| prefix);
                    shard_path(&prefix, index as u64, shards.len() as u64)
                }
            };
            let mut file = plan_file(self.source.local_file(index)?, shard, draft, path)?;
            if output.is_some() {
                file.action = Action::Rewritten;
            }
            files.push(file);
        }
        let rewritten = files.iter().filter(|file| file.action == Action::Rewritten);
        let inputs = if output.is_some() { self.source.files() } else { Vec::new() };
        check_destinations(&rewritten.map(|file| (file.path.as_path(), file.len)).collect::<Vec<_>>(), &inputs)?;
        // Renaming would replace a file that its owner has protected.
        let is_protected = |file: &&FilePlan| file.path.metadata().is_ok_and(|status| status.permissions().readonly());
        if let Some(file) = files.iter().filter(|file| file.action != Action::Unchanged).find(is_protected) {
            return Err(Error::output(&file.path, "it is read-only"));
        }
        Ok(EditPlan { files })
    }
}

fn plan_file<'a>(source: &'a InputFile, shard: &Shard, draft: &Draft, path: PathBuf) -> Result<FilePlan<'a>> {
    let old = &shard.header;
    let alignment = header::alignment(&draft.metadata).map_err(|error| Error::output(&path, error.to_string()))?;
    let tensors: Vec<_> = draft.tensors.iter().map(|(tensor, _)| tensor.clone()).collect();

    // With the same tensors and alignment, the data section moves as one piece, gaps and all.
    let keeps_data = tensors.len() == old.tensors.len() && alignment == old.alignment;
    let (offsets, data_len) = match keeps_data {
        true => (old.offsets.clone(), shard.len.saturating_sub(old.data_start)),
        false => header::pack(&tensors, alignment),
    };
    let mut bytes = header::encode(old.version, &draft.metadata, &tensors, &offsets);
    let is_same = keeps_data && source.bytes().starts_with(&bytes);
    let data_start = (bytes.len() as u64).next_multiple_of(alignment);
    bytes.resize(data_start as usize, 0);
    Header::read(bytes.as_slice(), &path, data_start + data_len).map_err(|error| match error {
        Error::Format { defect, .. } => Error::output(&path, defect.to_string()),
        other => other,
    })?;

    let moves = if keeps_data {
        vec![Move { from: old.data_start, to: data_start, len: data_len }]
    } else {
        let one = |((tensor, index), offset): (&(TensorInfo, usize), &u64)| Move {
            from: old.position(*index),
            to: data_start + offset,
            len: tensor.byte_len(),
        };
        draft.tensors.iter().zip(&offsets).map(one).collect()
    };
    let len = data_start + data_len;
    let action = match keeps_data && len == shard.len && data_len > 0 && !has_other_names(source) {
        _ if is_same => Action::Unchanged,
        true => Action::InPlace,
        false => Action::Rewritten,
    };
    Ok(FilePlan { source, path, action, header: bytes, moves, len })
}

/// Writing in place would change every hard link to the file, and a rewrite changes only this one.
fn has_other_names(file: &InputFile) -> bool {
    #[cfg(unix)]
    return file.file.metadata().is_ok_and(|status| std::os::unix::fs::MetadataExt::nlink(&status) > 1);
    #[cfg(not(unix))]
    return file.file.metadata().is_err();
}

impl EditPlan<'_> {
    /// Each file of the result, and what happens to it.
    pub fn files(&self) -> impl Iterator<Item = (&Path, Action)> {
        self.files.iter().map(|file| (file.path.as_path(), file.action))
    }

    /// Bytes of data that must be copied.
    pub fn copied_bytes(&self) -> u64 {
        self.with(Action::Rewritten).flat_map(|file| &file.moves).map(|run| run.len).sum()
    }

    fn with(&self, action: Action) -> impl Iterator<Item = &FilePlan<'_>> {
        self.files.iter().filter(move |file| file.action == action)
    }

    /// Carries out the edit, calling `progress` with each count of bytes copied. Every new file is
    /// whole before any existing one changes.
    pub fn write(&self, progress: &dyn Fn(u64)) -> Result<()> {
        clear_leftovers(self.with(Action::Rewritten).map(|plan| plan.path.as_path()));
        let mut staged = Vec::new();
        for plan in self.with(Action::Rewritten) {
            let file = StagedFile::create(&plan.path)?;
            file.reserve(plan.len)?;
            file.write_at(0, &plan.header)?;
            for run in &plan.moves {
                for done in (0..run.len).step_by(COPY_WINDOW as usize) {
                    let len = COPY_WINDOW.min(run.len - done);
                    file.copy_from(plan.source, run.from + done, run.to + done, len)?;
                    progress(len);
                }
            }
            staged.push(file);
        }
        let patches = self.with(Action::InPlace).map(|plan| journal::Patch::prepare(plan.source, &plan.header));
        let mut patches = patches.collect::<Result<Vec<_>>>()?;
        StagedFile::publish_with(staged, || patches.iter_mut().try_for_each(journal::Patch::apply))?;
        patches.into_iter().for_each(journal::Patch::keep);
        Ok(())
    }
}
