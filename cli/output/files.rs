//! Small outputs that are made in memory.

use std::path::Path;

use anyhow::{Result, ensure};
use ggufkit_gguf::internal::StagedFile;

/// Writes each of `files`, a path and its contents. None appears until all are whole.
pub fn save(files: &[(impl AsRef<Path>, impl AsRef<[u8]>)]) -> Result<()> {
    let mut staged = Vec::new();
    for (path, contents) in files {
        let path = path.as_ref();
        ensure!(!path.is_dir(), "{} is a folder", path.display());
        let file = StagedFile::create_output(path)?;
        file.write_at(0, contents.as_ref())?;
        staged.push(file);
    }
    Ok(StagedFile::publish(staged)?)
}
