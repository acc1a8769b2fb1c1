//! What an edit does to each file, and doing it.

use std::path::{Path, PathBuf};

use super::{Draft, Edit};
use crate::error::{Error, Result};
use crate::file::InputFile;
use crate::files::{
    Claim, Identity, StagedFile, Unlocked, check_destinations, check_whole_model_name, clear_leftovers, defer_signals,
    link_count,
};
use crate::header::{self, Header};
use crate::journal::Patch;
use crate::shard_names::{parse_shard_path, prefix_of, shard_path};
use crate::shards::Shard;
use crate::source::TensorSource;
use crate::tensor::TensorInfo;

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
    /// The header as it was read.
    old_header: Vec<u8>,
    /// With its padding, unless the file ends before that.
    header: Vec<u8>,
    moves: Vec<Move>,
    len: u64,
}

/// An edit that has passed every check.
#[derive(Debug)]
pub struct EditPlan<'a> {
    files: Vec<FilePlan<'a>>,
    /// Whether the result goes to other files than the model's own.
    is_copy: bool,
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
        let changed = || files.iter().filter(|file| file.action != Action::Unchanged);
        let room = |file: &FilePlan| if file.action == Action::Rewritten { file.len } else { 0 };
        let inputs = if output.is_some() { self.source.files() } else { Vec::new() };
        check_destinations(&changed().map(|file| (file.path.as_path(), room(file))).collect::<Vec<_>>(), &inputs)?;
        // Even root is refused, since an edit leaves nothing from which to make the old file again.
        let is_protected = |file: &&FilePlan| file.path.metadata().is_ok_and(|status| status.permissions().readonly());
        if let Some(file) = changed().find(is_protected) {
            return Err(Error::output(&file.path, "it is read-only"));
        }
        Ok(EditPlan { files, is_copy: output.is_some() })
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
    let old_header = header::encode(old.version, &old.metadata, &old.tensors, &old.offsets);
    let is_same = keeps_data && bytes == old_header;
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
    Ok(FilePlan { source, path, action, old_header, header: bytes, moves, len })
}

/// Writing in place would change every hard link to the file, and a rewrite changes only this one.
fn has_other_names(file: &InputFile) -> bool {
    !matches!(link_count(&file.file), Ok(..=1))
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
    ///
    /// An edit of the model's own files is refused if another process has changed them since [`Edit::open`].
    pub fn write(&self, progress: &dyn Fn(u64)) -> Result<()> {
        self.try_write(&|bytes| {
            progress(bytes);
            Ok(())
        })
    }

    /// As [`write`](Self::write), and an error from `progress` ends it with nothing changed.
    pub fn try_write(&self, progress: &dyn Fn(u64) -> Result<()>) -> Result<()> {
        if self.files.iter().all(|file| file.action == Action::Unchanged) {
            return Ok(());
        }
        clear_leftovers(&self.with(Action::Rewritten).map(|plan| plan.path.as_path()).collect::<Vec<_>>());
        let (staged, held) = self.claim_files()?;
        self.check_sources()?;
        for (plan, file) in self.with(Action::Rewritten).zip(&staged) {
            plan.rewrite(file, progress)?;
        }
        StagedFile::settle(&staged)?;

        let _uninterrupted = defer_signals();
        // Other programs know nothing of claims, and copying can take long.
        self.check_sources()?;
        held.iter().try_for_each(Claim::check_held)?;
        let patches = self.with(Action::InPlace).map(|plan| Patch::prepare(plan.source, &plan.header));
        let mut patches = patches.collect::<Result<Vec<_>>>()?;
        patches.iter_mut().try_for_each(Patch::apply)?;
        StagedFile::rename(&staged)?;
        patches.into_iter().for_each(Patch::keep);
        Ok(())
    }

    /// A staged file for each rewrite, and a claim on each other file that changes.
    ///
    /// Every edit claims the first shard too, so two edits of a set never overlap.
    fn claim_files(&self) -> Result<(Vec<StagedFile>, Vec<Claim>)> {
        let unlocked = if self.is_copy { Unlocked::Replace } else { Unlocked::RespectRecent };
        let mut staged = Vec::new();
        let mut held = Vec::new();
        for (index, plan) in self.files.iter().enumerate() {
            match plan.action {
                Action::Rewritten => staged.push(StagedFile::output(Claim::take(&plan.path, unlocked)?)?),
                Action::Unchanged if index > 0 => {}
                Action::Unchanged | Action::InPlace => held.push(Claim::take(&plan.path, unlocked)?),
            }
        }
        Ok((staged, held))
    }

    fn check_sources(&self) -> Result<()> {
        if self.is_copy { Ok(()) } else { self.files.iter().try_for_each(FilePlan::check_source) }
    }
}

impl FilePlan<'_> {
    /// Checks that the path still leads to the file that was read, and that this has the same header.
    fn check_source(&self) -> Result<()> {
        // Opening makes NFS ask the server, where the old handle may be served from its cache.
        let now = InputFile::open(&self.path)?;
        let identity = |input: &InputFile| Identity::of(&input.file).map_err(Error::io("read", &self.path));
        let is_same_file = identity(&now)? == identity(self.source)? && now.bytes().len() == self.source.bytes().len();
        if is_same_file && now.bytes().starts_with(&self.old_header) {
            return Ok(());
        }
        Err(Error::output(&self.path, "another process has changed it since it was read; run the edit again"))
    }

    fn rewrite(&self, file: &StagedFile, progress: &dyn Fn(u64) -> Result<()>) -> Result<()> {
        file.reserve(self.len)?;
        file.write_at(0, &self.header)?;
        for run in &self.moves {
            for done in (0..run.len).step_by(COPY_WINDOW as usize) {
                let len = COPY_WINDOW.min(run.len - done);
                file.copy_from(self.source, run.from + done, run.to + done, len)?;
                progress(len)?;
            }
        }
        Ok(())
    }
}
