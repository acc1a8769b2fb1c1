//! Where a model's bytes come from: a folder, the Hugging Face hub, or a web address.
//!
//! Every function of this crate that opens a model by its path also takes `hf://owner/repo[@revision][/path]`, if the
//! feature `hub` is on. Open a [`Repository`] to choose how much is downloaded, or to hear of progress and waits:
//!
//! ```no_run
//! use ggufkit_gguf::repository::{Access, Reach, Repository};
//! use ggufkit_gguf::{Checkpoint, TensorSource};
//!
//! let repository = Repository::open("hf://openai-community/gpt2", &Access::new(Reach::Headers))?;
//! let checkpoint = Checkpoint::open_in(&repository, &Default::default())?;
//! println!("{} tensors", checkpoint.tensors().len());
//! # Ok::<(), ggufkit_gguf::Error>(())
//! ```

mod access;
mod file;
mod folder;
#[cfg(feature = "hub")]
mod http;
#[cfg(feature = "hub")]
pub(crate) mod hub;
mod stand_in;
#[cfg(feature = "hub")]
mod web;

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::access::{Access, Listener, Notice, Reach};
pub(crate) use self::file::DataFile;
#[cfg(feature = "hub")]
pub use self::hub::upload;
pub use self::stand_in::{RemoteFile, StandIns};
use crate::error::{Error, Result};
use crate::file::InputFile;
use crate::shard_names::parse_shard_path;

/// One kind of place that holds files.
trait Store: Debug + Send + Sync {
    fn has(&self, path: &Path) -> bool;

    /// Whether the file is there and can be had now. Without the hub, a repository's files may not be.
    fn is_at_hand(&self, path: &Path) -> bool {
        self.has(path)
    }

    fn is_folder(&self, path: &Path) -> Result<bool>;

    /// The sorted names of the files under `folder`, down to `depth` levels, with `/` between the levels.
    fn list(&self, folder: &Path, depth: usize) -> Result<Vec<String>>;

    /// The files under `folder`, as they would be named after `hf://owner/repo/`.
    fn names_from_root(&self, _folder: &Path) -> Vec<String> {
        Vec::new()
    }

    /// Opens a file that is read whole.
    fn open_document(&self, path: &Path) -> Result<InputFile>;

    /// Opens a file that holds tensors.
    fn open_data(&self, path: &Path) -> Result<DataFile>;

    /// Makes sure that a model's small files are on this machine, where they exist.
    fn fetch_documents(&self, _paths: &[PathBuf]) -> Result<()> {
        Ok(())
    }

    /// Takes note that `paths` are all of a model's files of tensors, which are about to be opened.
    fn fetch_data(&self, _paths: &[PathBuf]) -> Result<()> {
        Ok(())
    }

    /// The hash that the store publishes for a file, and that it holds every download to.
    fn published_hash(&self, _path: &Path) -> Option<String> {
        None
    }
}

/// A model's file or folder, and the files around it. On the hub, all are of one commit.
#[derive(Clone, Debug)]
pub struct Repository {
    store: Arc<dyn Store>,
    path: PathBuf,
    hub_id: Option<String>,
    /// On the hub: the commit, and the address with it.
    pinned: Option<(String, String)>,
    access: Access,
}

/// The scheme and the rest of `address`, unless it is a local path.
pub fn split_address(address: &Path) -> Option<(&str, &str)> {
    address.to_str()?.split_once("://").filter(|(scheme, _)| ["hf", "http", "https"].contains(scheme))
}

impl Repository {
    /// Finds `address`: a local path, `hf://owner/repo[@revision][/path]`, or the web address of a GGUF file.
    ///
    /// Nothing is downloaded yet. At a web address, only [headers](Reach::Headers) can be read.
    pub fn open(address: impl AsRef<Path>, access: &Access) -> Result<Self> {
        Self::open_with(address.as_ref(), access, &StandIns::new())
    }

    pub(crate) fn open_with(address: &Path, access: &Access, stand_ins: &StandIns) -> Result<Self> {
        let at = |store: Arc<dyn Store>, path: PathBuf| Self {
            store,
            path,
            hub_id: None,
            pinned: None,
            access: access.clone(),
        };
        match split_address(address) {
            None => Ok(at(Arc::new(folder::Folder { stand_ins: stand_ins.clone() }), address.into())),
            #[cfg(feature = "hub")]
            Some(("hf", rest)) => {
                let (hub, path) = hub::Hub::open(rest, access)?;
                Ok(Self { hub_id: Some(hub.id()), pinned: Some(hub.pinned()), ..at(Arc::new(hub), path) })
            }
            #[cfg(feature = "hub")]
            Some(_) => {
                let (web, path) = web::Web::open(address, access)?;
                Ok(at(Arc::new(web), path))
            }
            #[cfg(not(feature = "hub"))]
            Some(_) => {
                Err(Error::model(address, "this build lacks the `hub` feature; download the model and give its path"))
            }
        }
    }

    /// The model's file or folder. For the hub, that is its place in the cache.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// `owner/repo`, for a model on the hub.
    pub fn hub_id(&self) -> Option<&str> {
        self.hub_id.as_deref()
    }

    /// The commit that its files are of, for a model on the hub.
    pub fn commit(&self) -> Option<&str> {
        self.pinned.as_ref().map(|(commit, _)| commit.as_str())
    }

    /// An `hf://` address that will name these files whatever is committed later.
    pub fn pinned_address(&self) -> Option<&str> {
        self.pinned.as_ref().map(|(_, address)| address.as_str())
    }

    /// Whether the address names a folder. One that names nothing is an error.
    pub fn is_folder(&self) -> Result<bool> {
        self.store.is_folder(&self.path)
    }

    /// The sorted names of the files in the folder, down to `depth` levels, with `/` between the levels.
    pub fn files(&self, depth: usize) -> Result<Vec<String>> {
        self.store.list(&self.path, depth)
    }

    pub(crate) fn access(&self) -> &Access {
        &self.access
    }

    /// A broken link counts as present, so that it is reported rather than passed over.
    pub(crate) fn has(&self, path: &Path) -> bool {
        self.store.has(path)
    }

    pub(crate) fn is_at_hand(&self, path: &Path) -> bool {
        self.store.is_at_hand(path)
    }

    /// The sorted names of the files in `folder`. There are none if it cannot be read.
    pub(crate) fn list(&self, folder: &Path) -> Vec<String> {
        self.store.list(folder, 1).unwrap_or_default()
    }

    pub(crate) fn open_document(&self, path: &Path) -> Result<InputFile> {
        self.store.open_document(path)
    }

    pub(crate) fn open_data(&self, path: &Path) -> Result<DataFile> {
        self.store.open_data(path)
    }

    pub(crate) fn fetch_documents(&self, paths: &[PathBuf]) -> Result<()> {
        self.store.fetch_documents(paths)
    }

    pub(crate) fn fetch_data(&self, paths: &[PathBuf]) -> Result<()> {
        self.store.fetch_data(paths)
    }

    /// The published hashes of `paths`, joined, if each has one.
    pub(crate) fn published_hashes(&self, paths: &[PathBuf]) -> Option<String> {
        paths.iter().map(|path| self.store.published_hash(path)).collect()
    }

    /// An error about a folder on the hub, which lists the GGUF models in it.
    pub(crate) fn error_with_gguf_choices(&self, problem: &str) -> Error {
        let shown = format!("hf://{}", self.hub_id().unwrap_or_default());
        Error::model(shown.as_ref(), with_gguf_choices(problem, self.store.names_from_root(&self.path).iter()))
    }
}

/// `problem`, followed by the GGUF models among a repository's `files` that could be named instead.
fn with_gguf_choices<'a>(problem: &str, files: impl Iterator<Item = &'a String>) -> String {
    const LISTED: usize = 40;
    let is_first = |file: &str| parse_shard_path(Path::new(file)).is_none_or(|(_, index, _)| index == 0);
    let files = files.map(String::as_str);
    let mut models: Vec<_> = files.filter(|file| file.ends_with(".gguf") && is_first(file)).collect();
    if models.is_empty() {
        return problem.into();
    }
    let more = models.split_off(LISTED.min(models.len())).len();
    let more = if more > 0 { format!(" and {more} more") } else { String::new() };
    format!("{problem}; put one of these after the repository: {}{more}", models.join(", "))
}
