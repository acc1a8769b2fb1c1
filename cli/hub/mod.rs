//! Models on the Hugging Face hub. Only the files that a model needs are downloaded, all from one commit.

mod address;
mod cache;
mod preview;
mod remote;
mod select;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::model::{LocalModel, Wanted};
use crate::output;
use address::{Address, is_plain_path};
use cache::Cache;
pub use preview::{files, headers};
use remote::{Remote, Unreachable};

/// The files of one commit.
struct Listing {
    commit: String,
    files: BTreeSet<String>,
}

/// Brings the model at `address`, which is the part after `hf://`, into the cache.
pub fn fetch(address: &str, wanted: Wanted) -> Result<LocalModel> {
    let address = Address { wanted, ..Address::parse(address)? };
    let cache = Cache::of(&address);
    if is_offline() {
        let snapshot =
            from_cache(&address, &cache).context("HF_HUB_OFFLINE is set, and the model is not in the cache")?;
        return Ok(local_model(&address, snapshot));
    }
    from_hub_or_cache(&address, &cache)
}

fn local_model(address: &Address, snapshot: PathBuf) -> LocalModel {
    let path = if address.path.is_empty() { snapshot } else { snapshot.join(&address.path) };
    LocalModel { path, name: Some(format!("{}/{}", address.owner, address.repo)) }
}

/// The cached copy of a model, or else `error`, which says why the hub could not be reached.
fn instead_of_hub(address: &Address, error: anyhow::Error) -> Result<LocalModel> {
    let snapshot = from_cache(address, &Cache::of(address)).ok_or(error)?;
    output::warn(format!("{Unreachable}; using the cached copy of {}/{}", address.owner, address.repo));
    Ok(local_model(address, snapshot))
}

fn needed(files: &BTreeSet<String>, address: &Address, read: impl Fn(&str) -> Result<Vec<u8>>) -> Result<Vec<String>> {
    match address.wanted {
        Wanted::Model => select::needed(files, &address.path, read),
        Wanted::Adapter => select::adapter(files, &address.path),
    }
}

fn is_offline() -> bool {
    std::env::var("HF_HUB_OFFLINE").is_ok_and(|value| matches!(&*value.to_lowercase(), "1" | "on" | "yes" | "true"))
}

fn from_hub_or_cache(address: &Address, cache: &Cache) -> Result<LocalModel> {
    let remote = Remote::new(address)?;
    let Listing { commit, files } = match remote.list(&address.revision) {
        Err(error) if error.is::<Unreachable>() => return instead_of_hub(address, error),
        listing => listing?,
    };
    let download = |file: &str| {
        ensure!(is_plain_path(file) && files.contains(file), "the model needs {file}, which is not in the repository");
        remote.download(&commit, file)
    };
    for file in needed(&files, address, |file| Ok(std::fs::read(download(file)?)?))? {
        download(&file)?;
    }
    if let Err(error) = cache.remember(&address.revision, &commit) {
        output::warn(format!("the model will not be found offline: {error}"));
    }
    Ok(local_model(address, cache.snapshot(&commit)))
}

/// The snapshot folder, if it holds the whole model.
fn from_cache(address: &Address, cache: &Cache) -> Option<PathBuf> {
    let Listing { commit, files } = cache.list(&address.revision)?;
    let snapshot = cache.snapshot(&commit);
    let needed = needed(&files, address, |file| Ok(std::fs::read(snapshot.join(file))?)).ok()?;
    needed.iter().all(|file| files.contains(file)).then_some(snapshot)
}
