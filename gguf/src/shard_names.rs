//! The names of the files of a shard set.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// The path of shard `index` (from 0) of `count`: `PREFIX-00001-of-00003.gguf`.
pub fn shard_path(prefix: &Path, index: u64, count: u64) -> PathBuf {
    let mut path = prefix.as_os_str().to_owned();
    path.push(format!("-{:05}-of-{count:05}.gguf", index + 1));
    path.into()
}

/// What the shards of an output called `path` start with: the path without `.gguf`.
pub(crate) fn prefix_of(path: &Path) -> PathBuf {
    if path.extension().is_some_and(|extension| extension == "gguf") { path.with_extension("") } else { path.into() }
}

/// The inverse of [`shard_path`]: the prefix, the index from 0, and the count.
pub fn parse_shard_path(path: &Path) -> Option<(PathBuf, u64, u64)> {
    let name = path.file_name()?;
    let text = name.to_string_lossy();
    let (rest, count) = text.strip_suffix(".gguf")?.rsplit_once("-of-")?;
    let (stem, number) = rest.rsplit_once('-')?;
    let stem = strip_suffix(name, &text[stem.len()..])?;
    let index = number.parse::<u64>().ok()?.checked_sub(1)?;
    let count = count.parse().ok()?;
    let canonical = shard_path(Path::new(stem), index, count) == Path::new(name);
    (canonical && index < count).then(|| (path.with_file_name(stem), index, count))
}

/// `name` without `suffix`. On Unix the rest need not be UTF-8.
pub(crate) fn strip_suffix<'a>(name: &'a OsStr, suffix: &str) -> Option<&'a OsStr> {
    #[cfg(unix)]
    return name.as_encoded_bytes().strip_suffix(suffix.as_bytes()).map(std::os::unix::ffi::OsStrExt::from_bytes);
    #[cfg(not(unix))]
    return name.to_str()?.strip_suffix(suffix).map(OsStr::new);
}
