//! Files on this machine.

use std::io;
use std::path::Path;

use super::{DataFile, StandIns, Store};
use crate::error::{Error, Result};
use crate::file::InputFile;

#[derive(Debug)]
pub(super) struct Folder {
    pub stand_ins: StandIns,
}

impl Store for Folder {
    fn has(&self, path: &Path) -> bool {
        path.symlink_metadata().is_ok()
    }

    fn is_folder(&self, path: &Path) -> Result<bool> {
        Ok(path.metadata().map_err(Error::io("open", path))?.is_dir())
    }

    fn list(&self, folder: &Path, depth: usize) -> Result<Vec<String>> {
        files_under(folder, depth).map_err(Error::io("read", folder))
    }

    fn open_document(&self, path: &Path) -> Result<InputFile> {
        InputFile::open(path)
    }

    fn open_data(&self, path: &Path) -> Result<DataFile> {
        let file = InputFile::open(path)?;
        Ok(match self.stand_ins.get(path) {
            Some(remote) => DataFile::StandIn(file, remote.clone()),
            None => DataFile::Local(file),
        })
    }
}

/// The sorted names of the files under `folder`, down to `depth` levels. Hidden folders are passed over.
pub(super) fn files_under(folder: &Path, depth: usize) -> io::Result<Vec<String>> {
    let mut files = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().display().to_string();
        if !entry.path().is_dir() {
            files.push(name);
        } else if depth > 1 && !name.starts_with('.') {
            let inner = files_under(&entry.path(), depth - 1)?;
            files.extend(inner.into_iter().map(|file| format!("{name}/{file}")));
        }
    }
    files.sort();
    Ok(files)
}
