//! Getting a file's content into the cache, and trusting it there. Only what matches its hash is either.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::cache::{self, Cache};
use super::listing::{Content, Hasher};
use crate::error::{Error, Result};
use crate::file::InputFile;
use crate::files::Identity;
use crate::repository::Listener;
use crate::repository::http::{HttpFile, Stream, cancelled};

const WINDOW: usize = 1 << 20;
/// A smaller file is hashed by every run. A larger one is hashed once, until something writes to it.
const NOTED_BYTES: u64 = 16 << 20;
/// A download that fails its hash is made once more from the start, since what it resumed may have been at fault.
const DOWNLOADS: usize = 2;

/// The files that this process has checked, each as its hash and its [`state`].
#[derive(Debug, Default)]
pub struct Checked(Mutex<HashSet<String>>);

/// One file of a commit, on its way into the cache or out of it.
pub struct Blob<'a> {
    pub name: &'a str,
    pub content: &'a Content,
    pub cache: &'a Cache,
    pub checked: &'a Checked,
    pub listener: &'a dyn Listener,
}

impl Blob<'_> {
    /// Whether `file` has the content.
    pub fn is_in(&self, file: &InputFile) -> Result<bool> {
        if file.len() != self.content.len {
            return Ok(false);
        }
        let state = self.state(&file.file).map_err(Error::io("read", &file.path))?;
        let is_noted = fs::read(self.cache.note_of_check(self.content)).is_ok_and(|noted| noted == state.as_bytes());
        if is_noted || self.checked.0.lock().unwrap_or_else(PoisonError::into_inner).contains(&state) {
            return Ok(true);
        }
        let mut hasher = self.content.hasher();
        self.hash(&file.file, file.len(), &mut hasher).map_err(Error::io("read", &file.path))?;
        let is_right = hasher.finish() == self.content.hash;
        if is_right {
            self.note(state);
        }
        Ok(is_right)
    }

    /// What changes when `file` is written to or replaced.
    fn state(&self, file: &File) -> io::Result<String> {
        let metadata = file.metadata()?;
        let state = format!("{} {} {:?}", self.content.hash, metadata.len(), metadata.modified()?);
        #[cfg(unix)]
        let state = {
            use std::os::unix::fs::MetadataExt;
            format!("{state} {} {}.{}", metadata.ino(), metadata.ctime(), metadata.ctime_nsec())
        };
        Ok(state)
    }

    fn note(&self, state: String) {
        if self.content.len >= NOTED_BYTES {
            // In a cache that cannot be written, the next run hashes the file again.
            let _ = cache::replace(&self.cache.note_of_check(self.content), state.as_bytes());
        }
        self.checked.0.lock().unwrap_or_else(PoisonError::into_inner).insert(state);
    }

    fn hash(&self, file: &File, len: u64, hasher: &mut Hasher) -> io::Result<()> {
        let mut window = vec![0; WINDOW];
        for position in (0..len).step_by(WINDOW) {
            let window = &mut window[..(len - position).min(WINDOW as u64) as usize];
            crate::file::read_exact_at(file, position, window)?;
            if self.listener.is_cancelled() {
                return Err(cancelled());
            }
            hasher.update(window);
            self.listener.progress(self.name, position + window.len() as u64, self.content.len);
        }
        Ok(())
    }

    /// Downloads `remote` to the blob's place. The caller holds its lock. `shown` names the file in errors.
    pub fn download(&self, remote: &HttpFile, shown: &Path, is_stopped: &dyn Fn() -> bool) -> Result<()> {
        let blob = self.cache.blob(self.content);
        for _ in 0..DOWNLOADS {
            let (path, mut file) = self.claim_partial(&blob).map_err(Error::io("create", &blob))?;
            if self.complete(&mut file, remote, shown, &path, is_stopped)? == self.content.hash {
                return self.publish(&file, &path, &blob).map_err(Error::io("write", &blob));
            }
            drop(file);
            fs::remove_file(&path).map_err(Error::io("remove", &path))?;
        }
        let cause = "what the server sends does not match the hash that it publishes; try again later";
        Err(Error::io("download", shown)(io::Error::new(io::ErrorKind::InvalidData, cause)))
    }

    /// Opens the unfinished download under a name of this process's own, taking over one that an earlier run left.
    ///
    /// The name is not `HASH.incomplete`, which older Python clients would finish and publish without a check.
    fn claim_partial(&self, blob: &Path) -> io::Result<(PathBuf, File)> {
        let folder = cache::create_folder_of(blob)?;
        let prefix = format!("{}.ggufkit-", self.content.hash);
        let mut names = tempfile::Builder::new();
        let fresh = names.prefix(&prefix).suffix(".incomplete").make_in(folder, |path| File::create_new(path))?;
        let path = fresh.into_temp_path().keep()?;
        let is_earlier = |entry: &fs::DirEntry| {
            entry.file_name().display().to_string().starts_with(&prefix)
                && Some(&*entry.file_name()) != path.file_name()
                && File::options().write(true).open(entry.path()).is_ok()
        };
        if let Some(earlier) = folder.read_dir()?.flatten().find(is_earlier) {
            fs::rename(earlier.path(), &path)?;
        }
        let file = File::options().read(true).append(true).open(&path)?;
        Ok((path, file))
    }

    /// Appends what `file` lacks, and returns the hash of the whole.
    fn complete(
        &self,
        file: &mut File,
        remote: &HttpFile,
        shown: &Path,
        path: &Path,
        is_stopped: &dyn Fn() -> bool,
    ) -> Result<String> {
        let mut hasher = self.content.hasher();
        let mut done = file.metadata().map_err(Error::io("read", path))?.len();
        self.hash(file, done, &mut hasher).map_err(Error::io("read", path))?;

        let mut stream = Stream::download(remote, done);
        let mut window = vec![0; WINDOW];
        while done < self.content.len {
            let read =
                if is_stopped() || self.listener.is_cancelled() { Err(cancelled()) } else { stream.read(&mut window) };
            let count = read.map_err(Error::io("download", shown)).inspect_err(|_| {
                if done == 0 {
                    let _ = fs::remove_file(path);
                }
            })?;
            if count == 0 {
                break;
            }
            file.write_all(&window[..count]).map_err(Error::io("write", path))?;
            hasher.update(&window[..count]);
            done += count as u64;
            self.listener.progress(self.name, done, self.content.len);
        }
        Ok(hasher.finish())
    }

    fn publish(&self, file: &File, path: &Path, blob: &Path) -> io::Result<()> {
        // Where locks do not hold, as on some cluster file systems, another process may have taken the file over.
        if !Identity::is_named(file, path) || file.metadata()?.len() != self.content.len {
            return Err(io::Error::other("another process is downloading it, and this file system has no locks"));
        }
        file.sync_all()?;
        fs::rename(path, blob)?;
        self.note(self.state(file)?);
        Ok(())
    }
}
