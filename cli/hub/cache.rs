//! One repository in the cache that all Hugging Face clients share.
//!
//! `refs/REVISION` holds a commit id, and `snapshots/COMMIT/` the files of that commit that have
//! been downloaded.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use ggufkit_gguf::StagedFile;

use super::Listing;
use super::address::Address;

pub struct Cache(PathBuf);

impl Cache {
    pub fn of(address: &Address) -> Self {
        Self(hf_hub::resolve_cache_dir().join(format!("models--{}--{}", address.owner, address.repo)))
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.0.join("snapshots").join(commit)
    }

    /// The files of `revision` that are present, if any are.
    pub fn list(&self, revision: &str) -> Option<Listing> {
        let named = fs::read_to_string(self.0.join("refs").join(revision));
        let commit = named.as_deref().map_or(revision, str::trim);
        let mut files = BTreeSet::new();
        collect(&self.snapshot(commit), "", &mut files);
        (is_commit(commit) && !files.is_empty()).then(|| Listing { commit: commit.into(), files })
    }

    /// Records what `revision` points at, so that it can be found without the hub.
    pub fn remember(&self, revision: &str, commit: &str) -> anyhow::Result<()> {
        let path = self.0.join("refs").join(revision);
        if revision == commit || fs::read_to_string(&path).is_ok_and(|known| known == commit) {
            return Ok(());
        }
        path.parent().map(fs::create_dir_all).transpose()?;
        let file = StagedFile::create(&path)?;
        file.write_at(0, commit.as_bytes())?;
        Ok(StagedFile::publish(vec![file])?)
    }
}

pub fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn collect(folder: &Path, prefix: &str, files: &mut BTreeSet<String>) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            collect(&entry.path(), &format!("{name}/"), files);
        } else if entry.path().is_file() {
            files.insert(name);
        }
    }
}
