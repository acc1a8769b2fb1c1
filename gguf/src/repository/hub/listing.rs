//! The files of one commit, with their lengths and hashes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sha2::Digest;

use super::address::is_plain_path;
use crate::hash::hexadecimal;

#[derive(Clone, Debug, PartialEq)]
pub struct Listing {
    pub commit: String,
    /// A file has no entry if only its name is known.
    pub files: BTreeMap<String, Option<Entry>>,
}

/// A file, as Python's client describes it in the cache's `trees/COMMIT.json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub size: u64,
    /// Git's id of the file, or of its LFS pointer.
    blob_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    lfs_sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lfs_size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    xet_hash: Option<String>,
}

/// The length and the hash of a file's content. The hash is also its name in the cache.
#[derive(Clone, Debug, PartialEq)]
pub struct Content {
    pub len: u64,
    /// SHA-256 for a large file, else Git's SHA-1.
    pub hash: String,
}

impl Content {
    /// `None` unless `hash` is one that can be checked. A gated repository hides its hashes behind asterisks.
    pub fn new(len: u64, hash: &str) -> Option<Self> {
        (is_hexadecimal(hash, 64) || is_hexadecimal(hash, 40)).then(|| Self { len, hash: hash.into() })
    }

    /// Whether it is stored in LFS or Xet, and not in Git itself.
    pub fn is_large(&self) -> bool {
        self.hash.len() == 64
    }

    pub fn hasher(&self) -> Hasher {
        match self.is_large() {
            true => Hasher::Large(sha2::Sha256::new()),
            false => Hasher::Git(sha1::Sha1::new_with_prefix(format!("blob {}\0", self.len))),
        }
    }
}

pub enum Hasher {
    Large(sha2::Sha256),
    Git(sha1::Sha1),
}

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Large(state) => state.update(bytes),
            Self::Git(state) => state.update(bytes),
        }
    }

    pub fn finish(self) -> String {
        match self {
            Self::Large(state) => hexadecimal(&state.finalize()),
            Self::Git(state) => hexadecimal(&state.finalize()),
        }
    }
}

impl Entry {
    pub fn content(&self) -> Option<Content> {
        Content::new(self.lfs_size.unwrap_or(self.size), self.lfs_sha256.as_ref().unwrap_or(&self.blob_id))
    }
}

pub fn is_commit(text: &str) -> bool {
    is_hexadecimal(text, 40)
}

pub fn is_hexadecimal(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

#[derive(Serialize, Deserialize)]
struct SavedTree {
    format_version: u32,
    files: BTreeMap<String, Entry>,
}

const TREE_VERSION: u32 = 1;

impl Listing {
    /// Reads the answer of `api/models/OWNER/REPO/revision/REVISION`, which has only names.
    pub fn from_revision(json: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Revision {
            sha: String,
            #[serde(default)]
            siblings: Vec<Sibling>,
        }
        #[derive(Deserialize)]
        struct Sibling {
            rfilename: String,
        }
        let Revision { sha, siblings } = serde_json::from_slice(json).ok()?;
        let names = siblings.into_iter().map(|sibling| sibling.rfilename).filter(|name| is_plain_path(name));
        is_commit(&sha).then(|| Self { commit: sha, files: names.map(|name| (name, None)).collect() })
    }

    /// Adds a page of the answer of `api/models/OWNER/REPO/tree/COMMIT`.
    pub fn add_tree_page(&mut self, json: &[u8]) -> Option<()> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Item {
            r#type: String,
            path: String,
            oid: String,
            #[serde(default)]
            size: u64,
            lfs: Option<Lfs>,
            xet_hash: Option<String>,
        }
        #[derive(Deserialize)]
        struct Lfs {
            oid: String,
            size: u64,
        }
        let items: Vec<Item> = serde_json::from_slice(json).ok()?;
        for item in items.into_iter().filter(|item| item.r#type == "file" && is_plain_path(&item.path)) {
            let (lfs_sha256, lfs_size) = item.lfs.map(|lfs| (lfs.oid, lfs.size)).unzip();
            let entry = Entry { size: item.size, blob_id: item.oid, lfs_sha256, lfs_size, xet_hash: item.xet_hash };
            self.files.insert(item.path, Some(entry));
        }
        Some(())
    }

    pub fn from_saved_tree(commit: &str, json: &[u8]) -> Option<Self> {
        let tree: SavedTree = serde_json::from_slice(json).ok()?;
        let files = tree.files.into_iter().filter(|(name, _)| is_plain_path(name));
        let files = files.map(|(name, entry)| (name, Some(entry))).collect();
        (tree.format_version == TREE_VERSION).then(|| Self { commit: commit.into(), files })
    }

    /// `None` unless every file's hash is known, since Python's client trusts a saved tree for good.
    pub fn to_saved_tree(&self) -> Option<Vec<u8>> {
        let known = |(name, entry): (&String, &Option<Entry>)| {
            Some((name.clone(), entry.clone().filter(|entry| entry.content().is_some())?))
        };
        let files = self.files.iter().map(known).collect::<Option<_>>()?;
        serde_json::to_vec(&SavedTree { format_version: TREE_VERSION, files }).ok()
    }
}
