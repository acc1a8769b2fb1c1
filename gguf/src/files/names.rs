//! Where an output really lies, and the names of the files that stand beside it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The most bytes in a file name, on all common file systems.
const LONGEST_NAME: usize = 255;
/// The bytes that are kept of a name that has to be shortened.
const SHORTENED_NAME: usize = 128;

/// The file that is replaced by writing to `path`: the one that it links to, or else itself.
pub(super) fn destination_of(path: &Path) -> PathBuf {
    if path.is_symlink() { path.canonicalize().unwrap_or_else(|_| path.into()) } else { path.into() }
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// `NAME.SUFFIX` beside `path`. A name that would be too long is cut, and gets a hash of the whole.
pub fn sibling(path: &Path, suffix: &str) -> PathBuf {
    beside(path, "", suffix)
}

/// As [`sibling`], for `.NAME.SUFFIX`.
pub(crate) fn hidden_sibling(path: &Path, suffix: &str) -> PathBuf {
    beside(path, ".", suffix)
}

fn beside(path: &Path, prefix: &str, suffix: &str) -> PathBuf {
    let name = path.file_name().unwrap_or_default();
    let mut whole = OsString::from(prefix);
    whole.push(name);
    whole.push(format!(".{suffix}"));
    if whole.len() <= LONGEST_NAME {
        return path.with_file_name(whole);
    }
    let text = name.to_string_lossy();
    let start = &text[..text.floor_char_boundary(SHORTENED_NAME)];
    let hash = xxhash_rust::xxh3::xxh3_64(name.as_encoded_bytes());
    path.with_file_name(format!("{prefix}{start}-{hash:016x}.{suffix}"))
}
