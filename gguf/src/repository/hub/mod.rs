//! One commit of a repository on the Hugging Face hub. Its files are named by their places in the cache.

mod address;
mod api;
mod blobs;
mod cache;
mod listing;
mod settings;
pub mod upload;

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use self::address::Address;
use self::api::Api;
use self::blobs::{Blob, Checked};
use self::cache::Cache;
use self::listing::{Content, Listing};
use self::settings::Settings;
use super::http::{Pieces, RangedFile, UNREACHABLE, fields};
use super::{Access, DataFile, Notice, Reach, Store, with_gguf_choices};
use crate::error::{Error, Result};
use crate::file::InputFile;
use crate::limits::HEADER_BYTES;

const DOWNLOADS_AT_ONCE: usize = 4;

#[derive(Debug)]
pub(super) struct Hub {
    address: Address,
    access: Access,
    /// The way to the hub, or why there is none.
    api: Result<Api, String>,
    cache: Cache,
    listing: Listing,
    snapshot: PathBuf,
    /// The contents of files that the listing only names, as the hub has since told them.
    described: Mutex<HashMap<String, Content>>,
    checked: Checked,
    pieces: Arc<Pieces>,
}

impl Hub {
    /// Finds the commit that `text`, the part after `hf://`, names. Also returns the path of its file or folder.
    pub fn open(text: &str, access: &Access) -> Result<(Self, PathBuf)> {
        let refuse = |problem: String| Error::model(format!("hf://{text}").as_ref(), problem);
        let form = "expected hf://owner/repo[@revision][/path], such as hf://openai-community/gpt2";
        let address = Address::parse(text).ok_or_else(|| refuse(form.into()))?;
        let settings = Settings::from_environment();
        let cache = Cache::new(&address, &settings);
        let (api, listing) = match ask(&address, &settings, access).map_err(refuse)? {
            Ok((api, listing)) => (Ok(api), listing),
            Err(why) => {
                let listing = cache.list(&address.revision);
                let listing = listing.ok_or_else(|| refuse(format!("{why}, and the model is not in the cache")))?;
                (Err(why), listing)
            }
        };
        let snapshot = cache.snapshot(&listing.commit);
        let path = if address.path.is_empty() { snapshot.clone() } else { snapshot.join(&address.path) };
        let hub = Self {
            address,
            access: access.clone(),
            api,
            cache,
            listing,
            snapshot,
            described: Mutex::default(),
            checked: Checked::default(),
            pieces: Arc::default(),
        };
        hub.check_address(&path).map_err(refuse)?;
        if hub.api.is_err() && !settings.is_offline {
            access.listener.notice(&Notice::UsingCache { repository: hub.id() });
        }
        Ok((hub, path))
    }

    pub fn id(&self) -> String {
        format!("{}/{}", self.address.owner, self.address.repo)
    }

    /// The commit, and the address with it.
    pub fn pinned(&self) -> (String, String) {
        let commit = &self.listing.commit;
        let address = format!("hf://{}@{commit}/{}", self.id(), self.address.path);
        (commit.clone(), address.trim_end_matches('/').into())
    }

    fn check_address(&self, path: &Path) -> Result<(), String> {
        if self.has(path) {
            let is_gguf = self.address.path.to_lowercase().ends_with(".gguf");
            return is_gguf.then_some(()).ok_or("this is not a GGUF file; for a checkpoint, name its folder".into());
        }
        if self.files_under(path).next().is_some() {
            return Ok(());
        }
        Err(match &self.api {
            Ok(_) => with_gguf_choices("there is no such file or folder", self.listing.files.keys()),
            Err(why) => format!("{why}, and the model is not in the cache"),
        })
    }

    /// The name in the repository of the file at `path` in the cache.
    fn name_of(&self, path: &Path) -> Option<String> {
        let parts = path.strip_prefix(&self.snapshot).ok()?.iter().map(|part| part.to_str());
        Some(parts.collect::<Option<Vec<_>>>()?.join("/"))
    }

    /// As [`name_of`](Self::name_of), for a file that the model cannot do without.
    fn needed(&self, path: &Path) -> Result<String> {
        let name = self.name_of(path).unwrap_or_else(|| path.display().to_string());
        match &self.api {
            _ if self.listing.files.contains_key(&name) => Ok(name),
            Ok(_) => Err(self.error(format!("the model needs {name}, which is not in the repository"))),
            Err(why) => Err(self.error(format!("{why}, and {name} is not in the cache"))),
        }
    }

    /// As [`needed`](Self::needed), for a file that is read whole. One that is too long for that is not downloaded.
    fn needed_document(&self, path: &Path) -> Result<String> {
        let name = self.needed(path)?;
        match self.content(&name)? {
            Some(Content { len, .. }) if len > HEADER_BYTES => {
                Err(self.error(format!("{name} has {len} bytes, above the limit of {HEADER_BYTES}")))
            }
            _ => Ok(name),
        }
    }

    fn files_under(&self, folder: &Path) -> impl Iterator<Item = &str> {
        let prefix = self.name_of(folder).map(|name| if name.is_empty() { name } else { name + "/" });
        self.listing.files.keys().filter_map(move |name| name.strip_prefix(prefix.as_deref()?))
    }

    fn error(&self, problem: String) -> Error {
        Error::model(format!("hf://{}", self.id()).as_ref(), problem)
    }

    /// How errors name a file that is not here yet.
    fn shown(&self, name: &str) -> PathBuf {
        format!("hf://{}/{name}", self.id()).into()
    }

    fn described(&self) -> MutexGuard<'_, HashMap<String, Content>> {
        self.described.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What the file `name` should hold. Only an offline cache that has neither links nor a tree leaves that unknown.
    fn content(&self, name: &str) -> Result<Option<Content>> {
        let listed = self.listing.files.get(name).and_then(|entry| entry.as_ref()?.content());
        if let Some(content) = listed.or_else(|| self.described().get(name).cloned()) {
            return Ok(Some(content));
        }
        let Ok(api) = &self.api else { return Ok(cache::linked_content(&self.snapshot.join(name))) };
        let content = api.describe(&self.listing.commit, name).map_err(Error::io("download", &self.shown(name)))?;
        self.described().insert(name.into(), content.clone());
        Ok(Some(content))
    }

    fn blob<'a>(&'a self, name: &'a str, content: &'a Content) -> Blob<'a> {
        Blob { name, content, cache: &self.cache, checked: &self.checked, listener: &*self.access.listener }
    }

    /// The file at `path`, if it is there and has the blob's content.
    fn open_checked(&self, path: &Path, blob: &Blob) -> Result<Option<InputFile>> {
        let Ok(file) = InputFile::open(path) else { return Ok(None) };
        Ok(blob.is_in(&file)?.then_some(file))
    }

    /// Opens the file `name` in the cache, downloading it unless a sound copy is there.
    fn fetch(&self, name: &str, is_stopped: &dyn Fn() -> bool) -> Result<InputFile> {
        let path = self.snapshot.join(name);
        let Some(content) = self.content(name)? else { return InputFile::open(&path) };
        let blob = self.blob(name, &content);
        let was_present = path.exists();
        if let Some(file) = self.open_checked(&path, &blob)? {
            return Ok(file);
        }
        let fault = if was_present { "does not match its hash in the cache" } else { "is not in the cache" };
        let api = self.api.as_ref().map_err(|why| self.error(format!("{why}, and {name} {fault}")))?;
        if was_present {
            self.access.listener.notice(&Notice::SpoiledCache { file: name.into() });
        }

        let waiting = || self.access.listener.notice(&Notice::WaitingForLock { file: name.into() });
        let _lock = self.cache.lock(&content, waiting)?;
        if self.open_checked(&self.cache.blob(&content), &blob)?.is_none() {
            blob.download(&api.file(&self.listing.commit, name, &content), &self.shown(name), is_stopped)?;
        }
        self.cache.link(&content, &self.listing.commit, name)?;
        self.open_checked(&path, &blob)?.ok_or_else(|| Error::model(&path, "it changed just after its download"))
    }

    /// Fetches several files at once, and stops at the first failure.
    fn fetch_all(&self, names: &[String]) -> Result<()> {
        let queue = Mutex::new(names.iter());
        let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        let failure = OnceLock::new();
        let is_stopped = || failure.get().is_some();
        std::thread::scope(|scope| {
            for _ in 0..DOWNLOADS_AT_ONCE.min(names.len()) {
                scope.spawn(|| {
                    while let Some(name) = next().filter(|_| !is_stopped()) {
                        if let Err(error) = self.fetch(name, &is_stopped) {
                            failure.get_or_init(|| error);
                        }
                    }
                });
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Lets a later run find the model without the hub.
    fn remember(&self) -> Result<()> {
        self.cache.remember_files(&self.listing)?;
        self.cache.remember_revision(&self.address.revision, &self.listing.commit)
    }
}

/// The hub's listing, or the reason to do without the hub. An error is one that the cache must not hide.
fn ask(address: &Address, settings: &Settings, access: &Access) -> Result<Result<(Api, Listing), String>, String> {
    if settings.is_offline {
        return Ok(Err("HF_HUB_OFFLINE is set".into()));
    }
    let ask = || -> io::Result<_> {
        let api = Api::new(address, settings, &access.listener)?;
        let listing = api.list(&address.revision)?;
        Ok((api, listing))
    };
    match ask() {
        Ok(found) => Ok(Ok(found)),
        Err(error) if error.kind() == UNREACHABLE => Ok(Err(format!("the hub cannot be reached ({error})"))),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err("there is no such repository or revision: check the name, and if it is private, set HF_TOKEN or run \
             `hf auth login`"
                .into())
        }
        Err(error) => Err(error.to_string()),
    }
}

impl Store for Hub {
    fn has(&self, path: &Path) -> bool {
        self.name_of(path).is_some_and(|name| self.listing.files.contains_key(&name))
    }

    fn is_folder(&self, path: &Path) -> Result<bool> {
        Ok(!self.has(path))
    }

    fn list(&self, folder: &Path, depth: usize) -> Result<Vec<String>> {
        Ok(self.files_under(folder).filter(|name| name.split('/').count() <= depth).map(String::from).collect())
    }

    fn names_from_root(&self, folder: &Path) -> Vec<String> {
        self.files_under(folder).filter_map(|name| self.name_of(&folder.join(name))).collect()
    }

    fn is_at_hand(&self, path: &Path) -> bool {
        self.has(path) && (self.api.is_ok() || path.exists())
    }

    fn open_document(&self, path: &Path) -> Result<InputFile> {
        self.fetch(&self.needed_document(path)?, &|| false)
    }

    fn open_data(&self, path: &Path) -> Result<DataFile> {
        let name = self.needed(path)?;
        let fetch = || self.fetch(&name, &|| false).map(DataFile::Local);
        let Some(content) = self.content(&name)?.filter(|_| self.access.reach != Reach::Whole) else { return fetch() };
        let cached = match self.access.reach {
            Reach::Headers => InputFile::open(path).ok().filter(|file| file.len() == content.len),
            _ => self.open_checked(path, &self.blob(&name, &content))?,
        };
        match (cached, &self.api) {
            (Some(file), _) => Ok(DataFile::Local(file)),
            (None, Ok(api)) => {
                let remote = api.file(&self.listing.commit, &name, &content);
                Ok(DataFile::Ranged(RangedFile::new(remote, self.pieces.clone())))
            }
            (None, Err(_)) => fetch(),
        }
    }

    fn fetch_documents(&self, paths: &[PathBuf]) -> Result<()> {
        let names = paths.iter().filter(|path| self.is_at_hand(path)).map(|path| self.needed_document(path));
        self.fetch_all(&names.collect::<Result<Vec<_>>>()?)
    }

    fn fetch_data(&self, paths: &[PathBuf]) -> Result<()> {
        let names = paths.iter().map(|path| self.needed(path)).collect::<Result<Vec<_>>>()?;
        if self.access.reach != Reach::Whole {
            return Ok(());
        }
        self.fetch_all(&names)?;
        // Only now, so that an update that fails leaves the revision at the last commit that is whole.
        if self.api.is_ok()
            && let Err(error) = self.remember()
        {
            self.access.listener.notice(&Notice::NotRemembered { cause: error.to_string() });
        }
        Ok(())
    }

    fn published_hash(&self, path: &Path) -> Option<String> {
        Some(self.content(&self.name_of(path)?).ok()??.hash)
    }
}

/// Runs every parser of addresses and of the hub's answers on `input`. It is accepted if any of them accepts it.
pub fn parse_for_fuzzing(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let mut from_tree = Listing { commit: "0".repeat(40), files: Default::default() };
    let listings = [
        Listing::from_revision(input),
        Listing::from_saved_tree(&from_tree.commit, input),
        from_tree.add_tree_page(input).map(|()| from_tree),
    ];
    let address = Address::parse(&text);
    let files = listings.iter().flatten().flat_map(|listing| listing.files.keys());
    for name in files.chain(address.iter().flat_map(|address| [&address.path, &address.revision])) {
        let stays_inside = Path::new(name).components().all(|part| matches!(part, std::path::Component::Normal(_)));
        assert!(stays_inside, "{name} leads out of the cache");
    }
    let is_field = [
        fields::content_range(&text).is_some(),
        fields::rate_limit_reset(&text).is_some(),
        fields::next_page(&text).is_some(),
    ];
    let is_about_upload = upload::parse_for_fuzzing(input);
    is_field.contains(&true) || is_about_upload || address.is_some() || listings.iter().any(Option::is_some)
}
