//! The folder that keeps a calibration's results until the output is written.
//!
//! A piece ends in the SHA-256 of a key, its name and its contents. The key stands for all that
//! the piece depends on, so one that is damaged or from another job is simply made again.

use std::fs::{self, File, TryLockError};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use ggufkit_gguf::{Error, Result, StagedFile};
use sha2::{Digest, Sha256};

const LOCK: &str = "ggufkit.lock";
const SUFFIXES: [&str; 2] = [".piece", ".piece.partial"];
const WINDOW: u64 = 1 << 20;

pub(super) type Key = [u8; 32];

/// The key of `parts`.
pub(super) fn key<'p>(parts: impl IntoIterator<Item = &'p [u8]>) -> Key {
    let add = |digest: Sha256, part: &[u8]| digest.chain_update(part.len().to_le_bytes()).chain_update(part);
    parts.into_iter().fold(Sha256::new(), add).finalize().into()
}

pub(super) struct Store {
    folder: PathBuf,
    lock: Option<File>,
}

/// A piece that was found whole.
#[derive(Clone)]
pub(super) struct Saved {
    path: PathBuf,
    pub len: u64,
}

impl Saved {
    /// The file is opened each time, since a model may have more tensors than a process may have files.
    pub fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let read = |mut file: File| file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(out));
        File::open(&self.path).and_then(read).map_err(Error::io("read", &self.path))
    }
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder).map_err(Error::io("create", folder))?;
        let lock = File::create(folder.join(LOCK)).map_err(Error::io("write in", folder))?;
        if matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
            return Err(Error::Output { path: folder.into(), problem: "another process is calibrating there".into() });
        }
        Ok(Self { folder: folder.into(), lock: Some(lock) })
    }

    fn start(&self, key: &Key, name: &str) -> (PathBuf, Sha256) {
        (self.folder.join(format!("{name}{}", SUFFIXES[0])), Sha256::new_with_prefix(self::key([key, name.as_bytes()])))
    }

    pub fn save<'p>(&self, key: &Key, name: &str, parts: impl IntoIterator<Item = &'p [u8]>) -> Result<Saved> {
        let (path, mut digest) = self.start(key, name);
        let (file, mut len) = (StagedFile::create(&path)?, 0);
        for part in parts {
            digest.update(part);
            file.write_at(len, part)?;
            len += part.len() as u64;
        }
        file.write_at(len, &digest.finalize())?;
        StagedFile::publish(vec![file]).map(|()| Saved { path, len })
    }

    pub fn find(&self, key: &Key, name: &str) -> Option<Saved> {
        let (path, mut digest) = self.start(key, name);
        let len = path.metadata().ok().filter(fs::Metadata::is_file)?.len().checked_sub(size_of::<Key>() as u64)?;
        let (piece, mut bytes, mut recorded) = (Saved { path, len }, Vec::new(), Key::default());
        for offset in (0..len).step_by(WINDOW as usize) {
            bytes.resize(WINDOW.min(len - offset) as usize, 0);
            piece.read(offset, &mut bytes).ok()?;
            digest.update(&bytes);
        }
        piece.read(len, &mut recorded).ok()?;
        (recorded == Key::from(digest.finalize())).then_some(piece)
    }

    /// Deletes every piece, and no other file.
    pub fn clear(&self) -> Result<()> {
        for entry in fs::read_dir(&self.folder).map_err(Error::io("read", &self.folder))?.flatten() {
            if SUFFIXES.iter().any(|suffix| entry.file_name().to_string_lossy().ends_with(suffix)) {
                fs::remove_file(entry.path()).map_err(Error::io("remove", &entry.path()))?;
            }
        }
        Ok(())
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.folder.join(LOCK));
        self.lock = None;
        // This fails, as it should, if anything is left to resume from.
        let _ = fs::remove_dir(&self.folder);
    }
}
