//! The folder that keeps a calibration's results until the output is written.
//!
//! A piece ends in the SHA-256 of a key, its name and its contents. The key stands for all that
//! the piece depends on, so one that is damaged or from another job is simply made again.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use ggufkit_gguf::internal::StagedFile;
use ggufkit_gguf::{Error, Result, TensorSource};
use rayon::prelude::*;
use sha2::{Digest, Sha256};

const LOCK: &str = "ggufkit.lock";
const PIECE: &str = ".piece";
/// How the names of the folder's own files end. Earlier versions left the lock under its plain name.
const ENDINGS: [&str; 3] = [PIECE, ".piece.partial", LOCK];
const WINDOW: u64 = 1 << 20;

pub(super) type Key = [u8; 32];

/// The key of `parts`.
pub(super) fn key<'p>(parts: impl IntoIterator<Item = &'p [u8]>) -> Key {
    let add = |digest: Sha256, part: &[u8]| digest.chain_update(part.len().to_le_bytes()).chain_update(part);
    parts.into_iter().fold(Sha256::new(), add).finalize().into()
}

/// The key of all the bytes of a model's tensors.
pub(super) fn key_of_tensors(source: &dyn TensorSource) -> Result<Key> {
    // A checkpoint that is stored transposed decodes as much at once.
    const WINDOW: u64 = 8 << 20;
    let of_tensor = |tensor: usize| {
        let len = source.tensors()[tensor].byte_len();
        let mut digest = Sha256::new();
        let mut bytes = Vec::new();
        for offset in (0..len).step_by(WINDOW as usize) {
            bytes.resize(WINDOW.min(len - offset) as usize, 0);
            source.read(tensor, offset, &mut bytes)?;
            digest.update(&bytes);
        }
        Ok(Key::from(digest.finalize()))
    };
    let keys: Vec<_> =
        (0..source.tensors().len()).into_par_iter().with_max_len(1).map(of_tensor).collect::<Result<_>>()?;
    source.check_unchanged()?;
    Ok(key(keys.iter().map(Key::as_slice)))
}

pub(super) struct Store {
    folder: PathBuf,
    /// Never published: while it is staged, no other process can stage it.
    lock: Option<StagedFile>,
}

/// A piece that was found whole.
#[derive(Clone)]
pub(super) struct Saved {
    path: PathBuf,
    pub len: u64,
    digest: Key,
}

/// A piece that is being written.
pub(super) struct Unfinished {
    file: StagedFile,
    path: PathBuf,
    len: u64,
    digest: Sha256,
}

impl Unfinished {
    pub fn write(&mut self, part: &[u8]) -> Result<()> {
        self.digest.update(part);
        self.file.write_at(self.len, part)?;
        self.len += part.len() as u64;
        Ok(())
    }

    pub fn finish(self) -> Result<Saved> {
        let Self { file, path, len, digest } = self;
        let digest = Key::from(digest.finalize());
        file.write_at(len, &digest)?;
        StagedFile::publish(vec![file]).map(|()| Saved { path, len, digest })
    }
}

impl Saved {
    /// All of it from byte `offset` on.
    pub fn rest<T: bytemuck::Pod>(&self, offset: u64) -> Result<Vec<T>> {
        let mut values = bytemuck::zeroed_vec((self.len - offset) as usize / size_of::<T>());
        self.read(offset, bytemuck::cast_slice_mut(&mut values)).map(|()| values)
    }

    /// The file is opened each time, since a model may have more tensors than a process may have files.
    /// Its digest shows that it is still the same piece.
    pub fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let read = |file: File| {
            if recorded_digest(&file)? != self.digest {
                return Err(io::Error::other("another process has replaced it; run the command again"));
            }
            read_at(&file, SeekFrom::Start(offset), out)
        };
        File::open(&self.path).and_then(read).map_err(Error::io("read", &self.path))
    }
}

fn read_at(mut file: &File, place: SeekFrom, out: &mut [u8]) -> io::Result<()> {
    file.seek(place)?;
    file.read_exact(out)
}

fn recorded_digest(file: &File) -> io::Result<Key> {
    let mut digest = Key::default();
    read_at(file, SeekFrom::End(-(size_of::<Key>() as i64)), &mut digest)?;
    Ok(digest)
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder).map_err(Error::io("create", folder))?;
        let mut store = Self { folder: folder.into(), lock: None };
        store.lock = Some(StagedFile::create(&folder.join(LOCK)).map_err(|error| match error {
            Error::Output { .. } => Error::output(folder, "another process is calibrating there"),
            other => other,
        })?);
        Ok(store)
    }

    fn start(&self, key: &Key, name: &str) -> (PathBuf, Sha256) {
        (self.folder.join(format!("{name}{PIECE}")), Sha256::new_with_prefix(self::key([key, name.as_bytes()])))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Starts a piece, which replaces any of that name once it is finished.
    pub fn begin(&self, key: &Key, name: &str) -> Result<Unfinished> {
        let (path, digest) = self.start(key, name);
        Ok(Unfinished { file: StagedFile::create(&path)?, path, len: 0, digest })
    }

    pub fn save<'p>(&self, key: &Key, name: &str, parts: impl IntoIterator<Item = &'p [u8]>) -> Result<Saved> {
        let mut piece = self.begin(key, name)?;
        parts.into_iter().try_for_each(|part| piece.write(part))?;
        piece.finish()
    }

    pub fn find(&self, key: &Key, name: &str) -> Option<Saved> {
        let (path, mut digest) = self.start(key, name);
        let len = path.metadata().ok().filter(fs::Metadata::is_file)?.len().checked_sub(size_of::<Key>() as u64)?;
        let recorded = recorded_digest(&File::open(&path).ok()?).ok()?;
        let piece = Saved { path, len, digest: recorded };
        let mut bytes = Vec::new();
        for offset in (0..len).step_by(WINDOW as usize) {
            bytes.resize(WINDOW.min(len - offset) as usize, 0);
            piece.read(offset, &mut bytes).ok()?;
            digest.update(&bytes);
        }
        (recorded == Key::from(digest.finalize())).then_some(piece)
    }

    /// Deletes every piece, and no other file.
    pub fn clear(&self) -> Result<()> {
        for entry in fs::read_dir(&self.folder).map_err(Error::io("read", &self.folder))?.flatten() {
            if ENDINGS.iter().any(|ending| entry.file_name().to_string_lossy().ends_with(ending)) {
                fs::remove_file(entry.path()).map_err(Error::io("remove", &entry.path()))?;
            }
        }
        Ok(())
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.lock = None;
        // This fails, as it should, if anything is left to resume from.
        let _ = fs::remove_dir(&self.folder);
    }
}

#[cfg(test)]
mod tests {
    use super::Store;

    #[test]
    fn a_folder_has_one_user_and_a_replaced_piece_is_not_read() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("calibration");
        let store = Store::open(&folder).unwrap();
        assert!(Store::open(&folder).is_err_and(|error| error.to_string().contains("is calibrating there")));

        let piece = store.save(&[1; 32], "tensor", [&b"ours"[..]]).unwrap();
        let mut bytes = [0; 4];
        piece.read(0, &mut bytes).unwrap();
        assert_eq!(&bytes, b"ours");
        store.save(&[2; 32], "tensor", [&b"else"[..]]).unwrap();
        assert!(piece.read(0, &mut bytes).unwrap_err().to_string().contains("has replaced it"));
    }
}
