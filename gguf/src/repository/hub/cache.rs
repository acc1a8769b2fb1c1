//! One repository in the cache that all Hugging Face clients share.
//!
//! | Under `models--OWNER--REPO/` | Holds |
//! |---|---|
//! | `refs/REVISION` | A commit id |
//! | `trees/COMMIT.json` | The commit's files, with their hashes |
//! | `blobs/HASH` | A file's content |
//! | `snapshots/COMMIT/NAME` | A link to a blob, or the file itself where there are no links |
//! | `.ggufkit-checked/HASH` | Our own note of the large file that was last found to have this hash |
//!
//! Whoever writes a blob holds a lock on `.locks/models--OWNER--REPO/HASH.lock`.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use super::address::Address;
use super::listing::{Content, Listing, is_commit};
use super::settings::Settings;
use crate::error::{Error, Result};
use crate::files::Identity;
use crate::repository::folder::files_under;

/// Folders inside folders of a snapshot.
const DEPTH: usize = 32;

#[derive(Debug)]
pub struct Cache {
    folder: PathBuf,
    locks: PathBuf,
    uses_links: bool,
}

impl Cache {
    pub fn new(address: &Address, settings: &Settings) -> Self {
        let name = format!("models--{}--{}", address.owner, address.repo);
        let locks = settings.cache.join(".locks").join(&name);
        Self { folder: settings.cache.join(name), locks, uses_links: settings.uses_links }
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn blob(&self, content: &Content) -> PathBuf {
        self.folder.join("blobs").join(&content.hash)
    }

    pub fn note_of_check(&self, content: &Content) -> PathBuf {
        self.folder.join(".ggufkit-checked").join(&content.hash)
    }

    fn tree(&self, commit: &str) -> PathBuf {
        self.folder.join("trees").join(format!("{commit}.json"))
    }

    /// What is known of `revision` without the hub: its saved tree, else the names of the files that are here.
    pub fn list(&self, revision: &str) -> Option<Listing> {
        let named = fs::read_to_string(self.folder.join("refs").join(revision));
        let commit = Some(named.as_deref().map_or(revision, str::trim)).filter(|commit| is_commit(commit))?;
        let present = files_under(&self.snapshot(commit), DEPTH).ok()?;
        let saved = fs::read(self.tree(commit)).ok().and_then(|json| Listing::from_saved_tree(commit, &json));
        let files = present.into_iter().map(|name| (name, None)).collect();
        Some(saved.unwrap_or(Listing { commit: commit.into(), files }))
    }

    /// Records `listing`, so that a run without the hub can tell a file that is absent from one that is not here.
    pub fn remember_files(&self, listing: &Listing) -> Result<()> {
        listing.to_saved_tree().map_or(Ok(()), |json| replace(&self.tree(&listing.commit), &json))
    }

    pub fn remember_revision(&self, revision: &str, commit: &str) -> Result<()> {
        if revision == commit {
            return Ok(());
        }
        replace(&self.folder.join("refs").join(revision), commit.as_bytes())
    }

    /// Takes the lock on a blob, calling `waiting` first if another process has it.
    pub fn lock(&self, content: &Content, waiting: impl Fn()) -> Result<File> {
        let path = self.locks.join(format!("{}.lock", content.hash));
        let lock = || -> io::Result<File> {
            fs::create_dir_all(&self.locks)?;
            loop {
                let file = open_lock(&path)?;
                // On a file system without locks, each process downloads for itself.
                if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
                    waiting();
                    file.lock()?;
                }
                // Python's filelock may delete the file as it lets go.
                if Identity::is_named(&file, &path) {
                    return Ok(file);
                }
            }
        };
        lock().map_err(Error::io("lock", &path))
    }

    /// Makes a checked blob the file `name` of `commit`.
    pub fn link(&self, content: &Content, commit: &str, name: &str) -> Result<()> {
        let path = self.snapshot(commit).join(name);
        let levels = name.split('/').count() + 1;
        let target: PathBuf = std::iter::repeat_n("..", levels).chain(["blobs", &content.hash]).collect();
        if path.read_link().is_ok_and(|present| present == target) {
            return Ok(());
        }
        let link = || -> io::Result<()> {
            let folder = create_folder_of(&path)?;
            let made = self.uses_links.then(|| tempfile::Builder::new().make_in(folder, |at| symlink(&target, at)));
            match made {
                Some(Ok(link)) => Ok(link.persist(&path)?),
                // Other commits may link to the blob, so it stays.
                _ => {
                    let copy = temporary_in(folder)?.into_temp_path();
                    fs::remove_file(&copy)?;
                    fs::hard_link(self.blob(content), &copy)
                        .or_else(|_| fs::copy(self.blob(content), &copy).map(drop))?;
                    Ok(copy.persist(&path)?)
                }
            }
        };
        link().map_err(Error::io("create", &path))
    }
}

/// What the link at `path` says that its blob holds. The length is that of the blob as it is.
pub fn linked_content(path: &Path) -> Option<Content> {
    Content::new(path.metadata().ok()?.len(), path.read_link().ok()?.file_name()?.to_str()?)
}

/// Gives the small file at `path` these `bytes` in one step. Many processes may do so at once.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|present| present == bytes) {
        return Ok(());
    }
    let write = || -> io::Result<()> {
        let mut file = temporary_in(create_folder_of(path)?)?;
        io::Write::write_all(&mut file, bytes)?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(Error::io("write", path))
}

pub fn create_folder_of(path: &Path) -> io::Result<&Path> {
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder).map(|()| folder)
}

/// A new file with the usual permissions, not a temporary file's, since a cache may have several users.
fn temporary_in(folder: &Path) -> io::Result<tempfile::NamedTempFile> {
    tempfile::Builder::new().make_in(folder, |path| File::create_new(path))
}

/// Opens for writing, which an exclusive lock needs on NFS.
fn open_lock(path: &Path) -> io::Result<File> {
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    // As Python's client does, so that a cache's other users can wait for it. Only its owner may change this.
    #[cfg(unix)]
    let _ = file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o664));
    Ok(file)
}

#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;
