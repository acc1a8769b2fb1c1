//! What a commit does to each path, and how the hub is told.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sha1::{Digest, Sha1};

use super::Addition;
use crate::hash::hexadecimal;
use crate::repository::hub::address::is_plain_path;
use crate::repository::hub::listing::{Content, is_hexadecimal};

/// Folders that the hub keeps for itself.
const RESERVED_FOLDERS: [&str; 2] = [".git", ".cache"];

pub enum Change {
    Delete,
    /// A file that travels inside the commit.
    Small(Content, Vec<u8>),
    /// A file that the hub's storage already has.
    Large(Content),
    /// A file that is there as it should be.
    Keep(Content),
}

/// By path.
pub type Changes = BTreeMap<String, Change>;

impl Change {
    pub fn small(bytes: Vec<u8>) -> Self {
        let blob_id = Sha1::new_with_prefix(format!("blob {}\0", bytes.len())).chain_update(&bytes).finalize();
        Self::Small(Content { len: bytes.len() as u64, hash: hexadecimal(&blob_id) }, bytes)
    }

    /// What the path holds afterwards.
    pub fn outcome(&self) -> Option<&Content> {
        match self {
            Self::Delete => None,
            Self::Small(content, _) | Self::Large(content) | Self::Keep(content) => Some(content),
        }
    }

    fn line(&self, path: &str) -> Option<Value> {
        let (key, value) = match self {
            Self::Delete => ("deletedFile", json!({"path": path})),
            Self::Small(_, bytes) => {
                ("file", json!({"path": path, "encoding": "base64", "content": BASE64_STANDARD.encode(bytes)}))
            }
            Self::Large(Content { len, hash }) => {
                ("lfsFile", json!({"path": path, "algo": "sha256", "oid": hash, "size": len}))
            }
            Self::Keep(_) => return None,
        };
        Some(json!({"key": key, "value": value}))
    }
}

/// A commit as JSON Lines. The message's first line is its summary.
pub fn to_lines(message: &str, parent: Option<&str>, changes: &[(&String, &Change)]) -> Vec<u8> {
    let message = message.trim();
    let (summary, description) = message.split_once('\n').unwrap_or((message, ""));
    let mut header = json!({"summary": summary.trim(), "description": description.trim()});
    if let Some(parent) = parent {
        header["parentCommit"] = parent.into();
    }
    let header = json!({"key": "header", "value": header});
    let mut lines = Vec::new();
    for line in [header].into_iter().chain(changes.iter().filter_map(|(path, change)| change.line(path))) {
        lines.extend_from_slice(line.to_string().as_bytes());
        lines.push(b'\n');
    }
    lines
}

/// Finds what is wrong with a commit before anything is sent.
pub fn check(message: &str, additions: &[Addition]) -> Result<(), String> {
    if message.trim().is_empty() {
        return Err("a commit needs a message".into());
    }
    let mut seen = BTreeSet::new();
    for Addition { path, sha256, .. } in additions {
        let is_reserved = path.split('/').any(|part| RESERVED_FOLDERS.contains(&part));
        if !is_plain_path(path) || is_reserved || path.contains(char::is_control) {
            return Err(format!("{path:?} cannot be a file's path in a repository"));
        }
        if !is_hexadecimal(&sha256.to_ascii_lowercase(), 64) {
            return Err(format!("{sha256:?}, given for {path}, is not a SHA-256"));
        }
        if !seen.insert(path) {
            return Err(format!("{path} is added twice in one commit"));
        }
    }
    Ok(())
}
