//! The headers of a model on the hub, without downloading its weights.

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ggufkit_gguf::limits::HEADER_BYTES;
use reqwest::Url;

use super::address::{Address, is_plain_path};
use super::cache::Cache;
use super::remote::{Remote, Unreachable};
use super::{Listing, fetch, is_offline, select};
use crate::headers::Headers;
use crate::http::Client;
use crate::model::{LocalModel, Wanted};

/// Reads the headers of the model at `text`, which is the part after `hf://`.
pub fn headers(text: &str) -> Result<Headers> {
    let (address, cached) = (Address::parse(text)?, || Headers::of_local(&fetch(text, Wanted::Model)?));
    if is_offline() {
        return cached();
    }
    let remote = Remote::new(&address)?;
    let Listing { commit, files } = match remote.list(&address.revision) {
        Err(error) if error.is::<Unreachable>() => return Headers::of_local(&super::instead_of_hub(&address, error)?),
        listing => listing?,
    };
    let needed = select::needed(&files, &address.path, |file| Ok(std::fs::read(remote.download(&commit, file)?)?))?;
    for file in &needed {
        ensure!(is_plain_path(file) && files.contains(file), "the model needs {file}, which is not in the repository");
    }
    let snapshot = Cache::of(&address).snapshot(&commit);
    if needed.iter().all(|file| snapshot.join(file).is_file()) {
        return Headers::of_local(&super::local_model(&address, snapshot));
    }

    let client = Client::new(token())?;
    let url = |file: &str| remote.url(&address, &commit, file);
    if files.contains(&address.path) {
        return Ok(Headers::of_set(client.read_set(url(&address.path)?.as_str())?));
    }
    // A checkpoint is opened from a stand-in: its small files, and its weights' headers over holes.
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    for file in &needed {
        let copy = folder.path().join(file);
        std::fs::create_dir_all(copy.parent().unwrap_or(folder.path()))?;
        if file.ends_with(".safetensors") {
            hollow_copy(&client, url(file)?, &copy).with_context(|| format!("cannot read the header of {file}"))?;
        } else {
            std::fs::copy(remote.download(&commit, file)?, copy)?;
        }
    }
    let local: LocalModel = super::local_model(&address, folder.path().into());
    let mut headers = Headers::of_local(&local)?;
    for file in &mut headers.files {
        file.path = Path::new(&file.path)
            .strip_prefix(folder.path())
            .map_or(file.path.clone(), |name| name.display().to_string());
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

/// Writes a sparse file with the length and the header of the safetensors file at `url`.
fn hollow_copy(client: &Client, url: Url, path: &Path) -> Result<()> {
    let mut remote = client.open(url)?;
    let len = remote.len().context("the server does not tell its length")?;
    let mut prefix = [0; 8];
    remote.read_exact(&mut prefix)?;
    let mut file = std::fs::File::create(path)?;
    io::copy(&mut prefix.chain(remote.take(u64::from_le_bytes(prefix).min(HEADER_BYTES))), &mut file)?;
    Ok(file.set_len(len)?)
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
