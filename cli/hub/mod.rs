//! Models on the Hugging Face hub. Only the files that a model needs are downloaded, all from one commit.

mod address;
mod cache;
mod remote;
mod select;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::model::LocalModel;
use crate::output;
use address::{Address, is_plain_path};
use cache::Cache;
use remote::{Remote, Unreachable};

/// The files of one commit.
struct Listing {
    commit: String,
    files: BTreeSet<String>,
}

/// Brings the model at `address`, which is the part after `hf://`, into the cache.
pub fn fetch(address: &str) -> Result<LocalModel> {
    let address = Address::parse(address)?;
    let cache = Cache::of(&address);
    let snapshot = if is_offline() {
        from_cache(&address, &cache).context("HF_HUB_OFFLINE is set, and the model is not in the cache")?
    } else {
        from_hub_or_cache(&address, &cache)?
    };
    let path = if address.path.is_empty() { snapshot } else { snapshot.join(&address.path) };
    Ok(LocalModel { path, name: Some(format!("{}/{}", address.owner, address.repo)) })
}

fn is_offline() -> bool {
    std::env::var("HF_HUB_OFFLINE").is_ok_and(|value| matches!(&*value.to_lowercase(), "1" | "on" | "yes" | "true"))
}

fn from_hub_or_cache(address: &Address, cache: &Cache) -> Result<PathBuf> {
    let remote = Remote::new(address)?;
    let Listing { commit, files } = match remote.list(&address.revision) {
        Err(error) if error.is::<Unreachable>() => {
            let snapshot = from_cache(address, cache).ok_or(error)?;
            output::warn(format!("{Unreachable}; using the cached copy of {}/{}", address.owner, address.repo));
            return Ok(snapshot);
        }
        listing => listing?,
    };
    let download = |file: &str| {
        ensure!(is_plain_path(file) && files.contains(file), "the model needs {file}, which is not in the repository");
        remote.download(&commit, file)
    };
    for file in select::needed(&files, &address.path, |file| Ok(std::fs::read(download(file)?)?))? {
        download(&file)?;
    }
    if let Err(error) = cache.remember(&address.revision, &commit) {
        output::warn(format!("the model will not be found offline: {error}"));
    }
    Ok(cache.snapshot(&commit))
}

/// The snapshot folder, if it holds the whole model.
fn from_cache(address: &Address, cache: &Cache) -> Option<PathBuf> {
    let Listing { commit, files } = cache.list(&address.revision)?;
    let snapshot = cache.snapshot(&commit);
    let needed = select::needed(&files, &address.path, |file| Ok(std::fs::read(snapshot.join(file))?)).ok()?;
    needed.iter().all(|file| files.contains(file)).then_some(snapshot)
}
