//! Changing a header in place, in a way that a crash cannot leave it half-written unnoticed.
//!
//! The old and new bytes are first saved, and synced, in a hidden `.NAME.journal` beside the file:
//! the magic, the u64 position, then the two runs, which are equally long. One write changes the
//! file, and it is synced. The journals are deleted when every file of the edit has changed. Readers
//! refuse a file that holds a mixture of its journal's two runs, and the next edit restores the old
//! bytes in all files of an edit that was cut short.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::file::{InputFile, write_all_at};
use crate::files::{Identity, Leftover, StagedFile, Unlocked, hidden_sibling, record_finished, sync, sync_folder_of};

const MAGIC: &[u8] = b"ggufkit journal 1\n";

fn journal_of(path: &Path) -> Option<PathBuf> {
    Some(hidden_sibling(&path.canonicalize().ok()?, "journal"))
}

/// Opens `path` for writing, as its only editor.
fn open_exclusive(path: &Path) -> Result<File> {
    let file = File::options().read(true).write(true).open(path).map_err(Error::io("write", path))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(Error::output(path, "another process is editing it")),
        _ => Ok(file),
    }
}

/// A change whose journal is on disk. Dropping it before [`keep`](Self::keep) undoes it.
pub(crate) struct Patch<'a> {
    path: &'a Path,
    file: File,
    journal: PathBuf,
    position: u64,
    old: Vec<u8>,
    new: &'a [u8],
    needs_undoing: bool,
}

impl<'a> Patch<'a> {
    /// Prepares to make `header` the start of `source`.
    pub fn prepare(source: &'a InputFile, header: &'a [u8]) -> Result<Self> {
        let path = source.path.as_path();
        let file = open_exclusive(path)?;
        if Identity::of(&file).ok() != Identity::of(&source.file).ok() {
            return Err(Error::output(path, "another process has replaced it since it was read; run the edit again"));
        }
        let differs = |(old, new): (&u8, &u8)| old != new;
        let pairs = source.bytes().iter().zip(header);
        let changed =
            pairs.clone().position(differs).unwrap_or(0)..pairs.clone().rposition(differs).map_or(0, |last| last + 1);
        let position = changed.start as u64;
        let old = source.bytes()[changed.clone()].to_vec();
        let new = &header[changed];

        let journal = journal_of(path).ok_or_else(|| Error::output(path, "it has no folder for a journal"))?;
        let staged = StagedFile::create(&journal)?;
        staged.write_at(0, &[MAGIC, &position.to_le_bytes(), &old, new].concat())?;
        staged.sync()?;
        StagedFile::publish(vec![staged])?;
        sync_folder_of(&journal);
        Ok(Self { path, file, journal, position, old, new, needs_undoing: false })
    }

    pub fn apply(&mut self) -> Result<()> {
        self.needs_undoing = true;
        write_durably(&self.file, self.position, self.new).map_err(Error::io("write", self.path))
    }

    pub fn keep(mut self) {
        self.needs_undoing = false;
        record_finished(self.path);
    }
}

impl Drop for Patch<'_> {
    fn drop(&mut self) {
        // If the old bytes cannot be put back, the journal stays to mark the damage.
        if !self.needs_undoing || write_durably(&self.file, self.position, &self.old).is_ok() {
            let _ = fs::remove_file(&self.journal);
        }
    }
}

fn write_durably(file: &File, position: u64, bytes: &[u8]) -> io::Result<()> {
    write_all_at(file, position, bytes).and_then(|()| sync(file))
}

/// A journal, and how far its file has come.
pub(crate) struct Record {
    position: u64,
    old: Vec<u8>,
    is_begun: bool,
    is_done: bool,
}

impl Record {
    /// The record of `path`, whose contents are `bytes`.
    fn read(path: &Path, bytes: &[u8]) -> Option<Self> {
        let journal = InputFile::open(&journal_of(path)?).ok()?;
        let (position, runs) = journal.bytes().strip_prefix(MAGIC)?.split_first_chunk()?;
        let position = u64::from_le_bytes(*position);
        let (old, new) = runs.split_at(runs.len() / 2);
        let current = bytes.get(position.try_into().ok()?..)?.get(..old.len())?;
        // Any byte from neither run means that the file has been replaced since.
        let is_mixture = current.iter().zip(old.iter().zip(new)).all(|(byte, (old, new))| byte == old || byte == new);
        is_mixture.then(|| Self { position, old: old.to_vec(), is_begun: current != old, is_done: current == new })
    }
}

/// The record of `path`, if `bytes`, its contents, are half-edited.
pub(crate) fn interrupted(path: &Path, bytes: &[u8]) -> Option<Record> {
    Record::read(path, bytes).filter(|record| record.is_begun && !record.is_done)
}

/// Whether `path` has a journal, whatever it holds.
pub(crate) fn exists(path: &Path) -> bool {
    journal_of(path).is_some_and(|journal| journal.exists())
}

/// Undoes an edit of `files` that did not reach them all, and deletes their journals. Returns the restored files.
///
/// `awaits_rename` tells that the edit also rewrote a file, which never got its name.
pub(crate) fn roll_back(files: &[PathBuf], awaits_rename: bool) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for (path, journal) in files.iter().filter_map(|path| Some((path, journal_of(path)?))) {
        if journal.exists() {
            found.push((path, journal, open_exclusive(path)?, Record::read(path, InputFile::open(path)?.bytes())));
        }
    }
    let is_cut_short =
        awaits_rename || found.iter().filter_map(|(.., record)| record.as_ref()).any(|record| !record.is_done);
    let mut restored = Vec::new();
    for (path, _, file, record) in &found {
        if let Some(record) = record.as_ref().filter(|record| is_cut_short && record.is_begun) {
            write_durably(file, record.position, &record.old).map_err(Error::io("repair", path))?;
            record_finished(path);
            restored.push(path.to_path_buf());
        }
    }
    for (_, journal, ..) in &found {
        match fs::remove_file(journal) {
            // An edit that was just finishing has deleted its own.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            removed => removed.map_err(Error::io("remove", journal))?,
        }
    }
    Ok(restored)
}

/// Deletes a journal of `path` that a killed edit had only begun to write.
pub(crate) fn clear_unfinished(path: &Path) {
    let Some(journal) = journal_of(path) else { return };
    if let Ok(Some(leftover)) = Leftover::seize(&journal, Unlocked::RespectRecent) {
        let _ = leftover.remove();
    }
}
