//! Changing a header in place, in a way that a crash cannot leave it half-written unnoticed.
//!
//! The old and new bytes are first saved, and synced, in a hidden `.NAME.journal` beside the file:
//! the magic, the u64 position, then the two runs, which are equally long. One write changes the
//! file, it is synced, and the journal is deleted. A file that has a journal and holds a mixture of
//! its two runs was cut short: readers refuse it, and the next edit restores the old bytes.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::file::{InputFile, hidden_sibling, write_all_at};
use crate::write::{StagedFile, sync_folder_of};

const MAGIC: &[u8] = b"ggufkit journal 1\n";

fn journal_of(path: &Path) -> Option<PathBuf> {
    hidden_sibling(&path.canonicalize().ok()?, "journal")
}

/// Opens `path` for writing, as its only editor.
fn open_exclusive(path: &Path) -> Result<File> {
    let file = File::options().read(true).write(true).open(path).map_err(Error::io("write", path))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(Error::output(path, "another process is editing it")),
        _ => Ok(file),
    }
}

/// A change whose journal is on disk.
pub(super) struct Patch<'a> {
    path: &'a Path,
    file: File,
    journal: PathBuf,
    position: u64,
    old: Vec<u8>,
    new: &'a [u8],
}

impl<'a> Patch<'a> {
    /// Prepares to make `header` the start of `source`.
    pub fn prepare(source: &'a InputFile, header: &'a [u8]) -> Result<Self> {
        let (path, file) = (source.path.as_path(), open_exclusive(&source.path)?);
        let differs = |(old, new): (&u8, &u8)| old != new;
        let pairs = source.bytes().iter().zip(header);
        let changed =
            pairs.clone().position(differs).unwrap_or(0)..pairs.clone().rposition(differs).map_or(0, |last| last + 1);
        let (position, old, new) = (changed.start as u64, source.bytes()[changed.clone()].to_vec(), &header[changed]);

        let journal = journal_of(path).ok_or_else(|| Error::output(path, "it has no folder for a journal"))?;
        let staged = StagedFile::create(&journal)?;
        staged.write_at(0, &[MAGIC, &position.to_le_bytes(), &old, new].concat())?;
        staged.sync()?;
        StagedFile::publish(vec![staged])?;
        sync_folder_of(&journal);
        Ok(Self { path, file, journal, position, old, new })
    }

    pub fn apply(&self) -> Result<()> {
        let write = |bytes| write_all_at(&self.file, self.position, bytes).and_then(|()| self.file.sync_data());
        let result = write(self.new);
        // If even the old bytes cannot be put back, the journal stays to mark the damage.
        if result.is_ok() || write(&self.old).is_ok() {
            let _ = fs::remove_file(&self.journal);
        }
        result.map_err(Error::io("write", self.path))
    }
}

/// The position and the old bytes, if `bytes`, the contents of `path`, are half-edited.
pub(crate) fn interrupted(path: &Path, bytes: &[u8]) -> Option<(u64, Vec<u8>)> {
    let journal = InputFile::open(&journal_of(path)?).ok()?;
    let (position, runs) = journal.bytes().strip_prefix(MAGIC)?.split_first_chunk()?;
    let (position, (old, new)) = (u64::from_le_bytes(*position), runs.split_at(runs.len() / 2));
    let current = bytes.get(position.try_into().ok()?..)?.get(..old.len())?;
    // Any byte from neither run means that the file has been replaced since.
    let is_mixture = current.iter().zip(old.iter().zip(new)).all(|(byte, (old, new))| byte == old || byte == new);
    (is_mixture && current != old && current != new).then(|| (position, old.to_vec()))
}

/// Restores the bytes that an interrupted edit of `path` had begun to replace.
pub(super) fn roll_back(path: &Path) -> Result<()> {
    let file = open_exclusive(path)?;
    if let Some((position, old)) = interrupted(path, InputFile::open(path)?.bytes()) {
        write_all_at(&file, position, &old).and_then(|()| file.sync_data()).map_err(Error::io("repair", path))?;
    }
    journal_of(path).map_or(Ok(()), |journal| fs::remove_file(&journal).map_err(Error::io("remove", &journal)))
}
