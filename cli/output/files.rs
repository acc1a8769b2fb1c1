//! Small outputs that are made in memory, and the folders of any output.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ggufkit_gguf::internal::StagedFile;
use ggufkit_gguf::repository::split_address;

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

/// The folders that were made for some outputs. Those that stay empty are removed when this is dropped.
#[derive(Default)]
pub struct NewFolders(Vec<PathBuf>);

impl NewFolders {
    pub fn for_files<'p>(files: impl IntoIterator<Item = &'p PathBuf>) -> Result<Self> {
        let mut made = Self::default();
        // An address is no place for an output, which the job will say.
        for folder in files.into_iter().filter(|file| split_address(file).is_none()).filter_map(|file| file.parent()) {
            let is_missing = |folder: &&Path| !folder.as_os_str().is_empty() && folder.symlink_metadata().is_err();
            let missing: Vec<PathBuf> = folder.ancestors().take_while(is_missing).map(Into::into).collect();
            if !missing.is_empty() {
                made.0.extend(missing.into_iter().rev());
                std::fs::create_dir_all(folder)
                    .with_context(|| format!("cannot create the folder {}", folder.display()))?;
            }
        }
        Ok(made)
    }
}

impl Drop for NewFolders {
    fn drop(&mut self) {
        for folder in self.0.iter().rev() {
            // This fails unless the folder is empty.
            let _ = std::fs::remove_dir(folder);
        }
    }
}
