//! Models on the Hugging Face hub. Only the files that a model needs are downloaded, all from one commit.

mod address;
mod cache;
mod remote;
mod select;
mod stand_in;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::headers::Headers;
use crate::http::Client;
use crate::model::{LocalModel, Wanted};
use crate::output;
use address::{Address, is_plain_path};
use cache::Cache;
use remote::{Remote, Unreachable};

/// The files of one commit.
struct Listing {
    commit: String,
    files: BTreeSet<String>,
}

/// The files that a model needs, on a hub that answers.
struct Located {
    remote: Remote,
    commit: String,
    needed: Vec<String>,
    /// Their folder in the cache.
    snapshot: PathBuf,
}

enum Found {
    Hub(Located),
    /// The hub is off or out of reach, and this folder holds the whole model.
    Cache(PathBuf),
}

/// Brings the model at `text`, which is the part after `hf://`, into the cache.
pub fn fetch(text: &str, wanted: Wanted) -> Result<LocalModel> {
    let address = Address { wanted, ..Address::parse(text)? };
    let located = match find(&address)? {
        Found::Cache(snapshot) => return Ok(local_model(&address, snapshot)),
        Found::Hub(located) => located,
    };
    located.needed.iter().try_for_each(|file| located.remote.download(&located.commit, file).map(drop))?;
    if let Err(error) = Cache::of(&address).remember(&address.revision, &located.commit) {
        output::warn(format!("the model will not be found offline: {error}"));
    }
    Ok(local_model(&address, located.snapshot))
}

/// The model at `text`, with weights that are read from the hub on demand unless they are in the cache.
pub fn reach(text: &str) -> Result<LocalModel> {
    let address = Address::parse(text)?;
    match find(&address)?.cached() {
        Found::Cache(snapshot) => Ok(local_model(&address, snapshot)),
        Found::Hub(located) => stand_in::make(&address, &located),
    }
}

/// Reads the headers of the model at `text`.
pub fn headers(text: &str) -> Result<Headers> {
    let address = Address::parse(text)?;
    let located = match find(&address)?.cached() {
        Found::Cache(snapshot) => return Headers::of_local(&local_model(&address, snapshot)),
        Found::Hub(located) => located,
    };
    // Unlike a stand-in, this names the shards by their addresses.
    if located.needed.contains(&address.path) {
        let url = located.remote.url(&address, &located.commit, &address.path)?;
        return Ok(Headers::of_set(Client::new(token())?.read_set(url.as_str())?));
    }
    let model = stand_in::make(&address, &located)?;
    let mut headers = Headers::of_local(&model)?;
    for (file, folder) in headers.files.iter_mut().zip(model.temporary.iter().cycle()) {
        if let Ok(name) = Path::new(&file.path).strip_prefix(folder) {
            file.path = name.display().to_string();
        }
    }
    Ok(headers)
}

/// The paths of all files in the folder at `text`, relative to it. Without the hub, those that are in the cache.
pub fn files(text: &str) -> Result<Vec<String>> {
    let address = Address::parse(text)?;
    let cached = || Cache::of(&address).list(&address.revision);
    let listing = match is_offline() {
        true => cached(),
        false => match Remote::new(&address)?.list(&address.revision) {
            Err(error) if error.is::<Unreachable>() => Some(cached().ok_or(error)?),
            listing => Some(listing?),
        },
    };
    let folder = if address.path.is_empty() { String::new() } else { format!("{}/", address.path) };
    let files = listing.into_iter().flat_map(|listing| listing.files);
    Ok(files.filter_map(|file| file.strip_prefix(&folder).map(String::from)).collect())
}

fn find(address: &Address) -> Result<Found> {
    let cache = Cache::of(address);
    if is_offline() {
        let snapshot = from_cache(address, &cache).context("HF_HUB_OFFLINE is set, and the model is not in the cache");
        return snapshot.map(Found::Cache);
    }
    let remote = Remote::new(address)?;
    let Listing { commit, files } = match remote.list(&address.revision) {
        Err(error) if error.is::<Unreachable>() => {
            let snapshot = from_cache(address, &cache).ok_or(error)?;
            output::warn(format!("{Unreachable}; using the cached copy of {}/{}", address.owner, address.repo));
            return Ok(Found::Cache(snapshot));
        }
        listing => listing?,
    };
    let needed = needed(&files, address, |file| Ok(std::fs::read(remote.download(&commit, file)?)?))?;
    for file in &needed {
        ensure!(is_plain_path(file) && files.contains(file), "the model needs {file}, which is not in the repository");
    }
    Ok(Found::Hub(Located { remote, snapshot: cache.snapshot(&commit), commit, needed }))
}

impl Found {
    /// The cache, if it has every file of the commit that the hub names.
    fn cached(self) -> Self {
        match self {
            Self::Hub(Located { needed, snapshot, .. }) if needed.iter().all(|file| snapshot.join(file).is_file()) => {
                Self::Cache(snapshot)
            }
            found => found,
        }
    }
}

fn local_model(address: &Address, snapshot: PathBuf) -> LocalModel {
    let path = if address.path.is_empty() { snapshot } else { snapshot.join(&address.path) };
    LocalModel { path, name: Some(format!("{}/{}", address.owner, address.repo)), ..LocalModel::default() }
}

fn needed(files: &BTreeSet<String>, address: &Address, read: impl Fn(&str) -> Result<Vec<u8>>) -> Result<Vec<String>> {
    match address.wanted {
        Wanted::Model => select::needed(files, &address.path, read),
        Wanted::Adapter => select::adapter(files, &address.path),
    }
}

/// The snapshot folder, if it holds the whole model.
fn from_cache(address: &Address, cache: &Cache) -> Option<PathBuf> {
    let Listing { commit, files } = cache.list(&address.revision)?;
    let snapshot = cache.snapshot(&commit);
    let needed = needed(&files, address, |file| Ok(std::fs::read(snapshot.join(file))?)).ok()?;
    needed.iter().all(|file| files.contains(file)).then_some(snapshot)
}

fn is_offline() -> bool {
    std::env::var("HF_HUB_OFFLINE").is_ok_and(|value| matches!(&*value.to_lowercase(), "1" | "on" | "yes" | "true"))
}

/// The user's token, from where the hub's own clients look for it.
fn token() -> Option<String> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    if variable("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_some() {
        return None;
    }
    let saved = variable("HF_TOKEN_PATH").map_or_else(|| hf_hub::hf_home().join("token"), Into::into);
    let token = variable("HF_TOKEN").or_else(|| std::fs::read_to_string(saved).ok())?;
    Some(token.trim().to_string()).filter(|token| !token.is_empty())
}
