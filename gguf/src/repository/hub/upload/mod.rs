//! Writes to a model repository on the Hugging Face hub. This has been tested against a mock, never the real hub.
//!
//! ```no_run
//! use ggufkit_gguf::repository::Access;
//! use ggufkit_gguf::repository::upload::{Addition, Destination};
//!
//! # let sha256 = String::new();
//! let mut destination = Destination::open("hf://owner/model-GGUF", &Access::default())?;
//! destination.create(true)?;
//! let quant = Addition { path: "model-Q4_K_M.gguf".into(), file: "out/model-Q4_K_M.gguf".into(), sha256 };
//! destination.commit("Add Q4_K_M", &[quant], &[])?;
//! # Ok::<(), ggufkit_gguf::Error>(())
//! ```

mod answers;
mod branch;
mod change;
mod large;
mod lfs;
mod local;
mod routes;
mod server;
#[cfg(feature = "xet")]
mod xet;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use self::answers::Mode;
pub(super) use self::answers::parse_for_fuzzing;
use self::branch::{Branch, changed_by_another};
use self::change::{Change, Changes};
use self::local::LocalFile;
use self::routes::{BRANCH, Routes};
pub use self::server::Server;
use super::address::Address;
use super::api::Api;
use super::listing::Content;
use crate::error::{Error, Result};
use crate::limits::DOCUMENT_BYTES;
use crate::repository::Access;

/// The most that is held in memory of all files inside one commit.
const SMALL_BYTES: u64 = 32 << 20;

/// A file to put into a repository.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Addition {
    /// Its name in the repository, with `/` between folders.
    pub path: String,
    /// Where it is on this machine. It need not exist if the repository has it as a large file.
    pub file: PathBuf,
    /// Its SHA-256 in hexadecimal. The file is held to it before it is sent.
    pub sha256: String,
}

/// The branch `main` of one model repository.
#[derive(Debug)]
pub struct Destination {
    server: Server,
    access: Access,
    api: Api,
    routes: Routes,
    branch: Branch,
    /// What each path held when `read_small` last read it. What the caller made of that must not replace a newer file.
    read: Mutex<BTreeMap<String, Option<Content>>>,
}

impl Destination {
    /// Checks the token, and lists the files at `hf://owner/repo`, which need not exist. Nothing is changed.
    pub fn open(address: &str, access: &Access) -> Result<Self> {
        Self::open_on(Server::from_environment(), address, access)
    }

    /// As [`open`](Self::open), with a hub and a token that the program chooses.
    pub fn open_on(server: Server, address: &str, access: &Access) -> Result<Self> {
        let refuse = |problem: &str| Error::output(address.as_ref(), problem);
        let parsed = address.strip_prefix("hf://").and_then(Address::parse);
        let parsed = parsed.filter(|parsed| parsed.revision == BRANCH && parsed.path.is_empty());
        let parsed = parsed.ok_or_else(|| refuse("expected hf://owner/repo, without a revision or a path"))?;
        if server.settings.is_offline {
            return Err(refuse("HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set, and an upload needs the network"));
        }
        let Some(token) = &server.settings.token else {
            return Err(refuse("an upload needs a token with write access: set HF_TOKEN or run `hf auth login`"));
        };
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(refuse("the token holds a space or a character that no token has; copy it again"));
        }
        let api = Api::new(&parsed, &server.settings, &access.listener);
        let routes = Routes::new(&parsed, &server.settings, &access.listener);
        let mut destination = Self {
            api: api.map_err(|error| refuse(&error.to_string()))?,
            routes: routes.map_err(|error| refuse(&error.to_string()))?,
            server,
            access: access.clone(),
            branch: Branch::default(),
            read: Mutex::default(),
        };
        destination.routes.check_token().map_err(destination.failed("upload to", ""))?;
        destination.list()?;
        Ok(destination)
    }

    /// Makes the repository, and says whether it did. One that exists stays as private or public as it is.
    pub fn create(&mut self, private: bool) -> Result<bool> {
        // A token for one repository may not ask for another to be made.
        if self.branch.is_listed {
            return Ok(false);
        }
        let is_new = self.routes.create(private).map_err(self.failed("create", ""))?;
        self.list()?;
        Ok(is_new)
    }

    /// The sorted paths of the repository's files, as of the last commit that was seen or made.
    pub fn paths(&self) -> Vec<String> {
        self.branch.files.keys().cloned().collect()
    }

    /// Whether `path` is a large file, in LFS or Xet, with this size and hash.
    pub fn has(&self, path: &str, size: u64, sha256: &str) -> bool {
        self.large_file(path, sha256).is_some_and(|content| content.len == size)
    }

    /// The file at `path`, of at most 32 MiB, if there is one.
    ///
    /// If someone else changes it afterwards, [`commit`](Self::commit) refuses to touch it until it is read again.
    pub fn read_small(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let content = self.branch.files.get(path);
        let bytes = match self.branch.head.as_ref().zip(content) {
            None => Ok(None),
            Some((_, content)) if content.len > DOCUMENT_BYTES => {
                Err(io::Error::other(format!("it is larger than {} MiB", DOCUMENT_BYTES >> 20)))
            }
            Some((head, content)) => match self.api.read(head, path, content) {
                Err(error) if error.kind() == ErrorKind::NotFound && !self.branch.is_listed => Ok(None),
                bytes => bytes.map(Some),
            },
        };
        let bytes = bytes.map_err(self.failed("download", path))?;
        self.read().insert(path.into(), content.cloned());
        Ok(bytes)
    }

    /// Adds and deletes files in one commit, and returns its id, or `None` if the repository needs no change.
    ///
    /// A file that is there with the same hash is not sent. A path that is both added and deleted is added.
    /// If others have committed meanwhile, this commit follows theirs, unless they have changed one of its paths.
    /// After any error the repository has all of the commit or none of it, and the call can be repeated.
    pub fn commit(&mut self, message: &str, additions: &[Addition], deletions: &[String]) -> Result<Option<String>> {
        change::check(message, additions).map_err(|problem| Error::output(&self.shown(""), problem))?;
        let mut changes: Changes = deletions.iter().map(|path| (path.clone(), Change::Delete)).collect();
        let mut new_files = Vec::new();
        for addition in additions {
            match self.equal_file(addition)? {
                Some(content) => drop(changes.insert(addition.path.clone(), Change::Keep(content))),
                None => new_files.push(LocalFile::open(addition)?),
            }
        }
        changes.extend(self.send(&new_files)?);
        self.check_reads(&changes).map_err(self.failed("commit to", ""))?;

        let id = self.branch.commit(&self.api, &self.routes, message, &changes);
        let id = id.map_err(self.failed("commit to", ""))?;
        self.read().retain(|path, _| !changes.contains_key(path));
        Ok(id)
    }

    fn list(&mut self) -> Result<()> {
        if let Some(branch) = Branch::fetch(&self.api).map_err(self.failed("list", ""))? {
            self.branch = branch;
        }
        Ok(())
    }

    fn large_file(&self, path: &str, sha256: &str) -> Option<&Content> {
        self.branch.files.get(path).filter(|content| content.is_large() && content.hash.eq_ignore_ascii_case(sha256))
    }

    /// What the repository has at the addition's path, if that is the same file.
    fn equal_file(&self, addition: &Addition) -> Result<Option<Content>> {
        match self.branch.files.get(&addition.path) {
            Some(content) if !content.is_large() => {
                let is_equal = LocalFile::open(addition)?.holds(content, &*self.access.listener)?;
                Ok(is_equal.then(|| content.clone()))
            }
            _ => Ok(self.large_file(&addition.path, &addition.sha256).cloned()),
        }
    }

    /// Stores the large files and reads the small ones.
    fn send(&self, files: &[LocalFile]) -> Result<Changes> {
        let listener = &*self.access.listener;
        let modes = self.routes.modes(files).map_err(self.failed("upload to", ""))?;
        let mut changes = Changes::new();
        let mut room = SMALL_BYTES;
        for file in files {
            let refuse = |problem| Error::output(&self.shown(&file.path), problem);
            let answer = modes.iter().find(|answer| answer.path == file.path);
            let answer = answer.ok_or_else(|| refuse("the hub does not say how to send it"))?;
            if answer.should_ignore {
                return Err(refuse("the repository's .gitignore excludes it"));
            }
            // The hub stores no empty file as a large one.
            let is_small = file.len() == 0 || (answer.upload_mode == Mode::Regular && file.len() <= room);
            let change = if is_small {
                room -= file.len();
                file.check_hash(listener)?;
                Change::small(file.read_whole()?)
            } else {
                listener.upload_progress(&file.path, 0, file.len());
                file.check_hash(listener)?;
                large::store(&self.routes, &self.server, file, listener).map_err(self.failed("upload", &file.path))?;
                file.input.check_unchanged()?;
                Change::Large(file.large_content())
            };
            changes.insert(file.path.clone(), change);
        }
        Ok(changes)
    }

    /// Refuses to replace a file that has changed since the caller read it, which an earlier commit may have learnt.
    fn check_reads(&self, changes: &Changes) -> io::Result<()> {
        for (path, read) in self.read().iter() {
            let now = self.branch.files.get(path);
            if now != read.as_ref() && changes.get(path).is_some_and(|change| change.outcome() != now) {
                return Err(changed_by_another(path));
            }
        }
        Ok(())
    }

    fn read(&self) -> MutexGuard<'_, BTreeMap<String, Option<Content>>> {
        self.read.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How errors name `path`, which is empty for the repository itself.
    fn shown(&self, path: &str) -> PathBuf {
        format!("hf://{}/{path}", self.routes.id()).trim_end_matches('/').into()
    }

    /// For `map_err`: a failure to `action` the file at `path`.
    fn failed(&self, action: &'static str, path: &str) -> impl FnOnce(io::Error) -> Error {
        move |cause| match self.access.listener.is_cancelled() {
            true => Error::Cancelled,
            false => Error::Io { action, path: self.shown(path), cause },
        }
    }
}
