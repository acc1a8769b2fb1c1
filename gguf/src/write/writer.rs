//! Carrying out a [`Layout`].

use std::collections::HashSet;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use same_file::Handle;

use super::layout::Layout;
use super::staged::StagedFile;
use crate::error::{Error, Result};

impl Layout {
    /// Checks, without writing, that the files can be created and harm no input.
    pub fn check_destination(&self) -> Result<()> {
        let inputs: HashSet<_> = self.inputs.iter().filter_map(|path| Handle::from_path(path).ok()).collect();
        for file in &self.files {
            let Ok(existing) = file.path.metadata() else { continue };
            if !existing.is_file() {
                return Err(Error::output(&file.path, "it is a folder or a device; name a file"));
            }
            if Handle::from_path(&file.path).is_ok_and(|handle| inputs.contains(&handle)) {
                return Err(Error::output(&file.path, "the output is the same file as an input; choose another name"));
            }
        }
        let (first, needed) = (&self.files[0].path, self.total_bytes());
        let folder = first.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        if !folder.is_dir() {
            let problem =
                format!("the folder {} does not exist; create it, with room for {needed} bytes", folder.display());
            return Err(Error::output(first, problem));
        }
        match free_bytes(folder) {
            Some(free) if free < needed => Err(Error::output(
                first,
                format!("not enough disk space: {needed} bytes are needed and {free} are free"),
            )),
            _ => Ok(()),
        }
    }
}

#[cfg(unix)]
fn free_bytes(folder: &Path) -> Option<u64> {
    // Some FUSE file systems report a size of zero, which means that they do not know.
    let volume = rustix::fs::statvfs(folder).ok().filter(|volume| volume.f_blocks > 0)?;
    Some(volume.f_bavail.saturating_mul(volume.f_frsize))
}

/// Elsewhere, setting a file's length claims its space, so [`Writer::create`] finds a full disk.
#[cfg(not(unix))]
fn free_bytes(_folder: &Path) -> Option<u64> {
    None
}

/// The files of a [`Layout`] while their tensor data is filled in, in any order, by any thread.
///
/// Nothing appears under a final name until [`finish`](Self::finish); dropping the writer deletes
/// what it wrote.
#[derive(Debug)]
pub struct Writer<'a> {
    layout: &'a Layout,
    files: Vec<StagedFile>,
    written: Vec<AtomicU64>,
}

impl<'a> Writer<'a> {
    /// Checks the destination, reserves the space and writes the headers.
    pub fn create(layout: &'a Layout) -> Result<Self> {
        layout.check_destination()?;
        let mut files = Vec::new();
        for planned in &layout.files {
            let file = StagedFile::create(&planned.path)?;
            file.reserve(planned.len)?;
            file.write_at(0, &planned.header)?;
            files.push(file);
        }
        Ok(Self { layout, files, written: layout.tensors.iter().map(|_| AtomicU64::new(0)).collect() })
    }

    /// Writes `bytes` at `offset` within tensor `tensor`. Each byte must be written once.
    pub fn write(&self, tensor: usize, offset: u64, bytes: &[u8]) -> Result<()> {
        let (file, position) = self.claim(tensor, offset, bytes.len() as u64)?;
        file.write_at(position, bytes)
    }

    /// Counts a range of a tensor as written, and returns where it lies.
    fn claim(&self, tensor: usize, offset: u64, len: u64) -> Result<(&StagedFile, u64)> {
        let number = self.layout.files.partition_point(|file| file.tensors.end <= tensor);
        let (planned, info) = (&self.layout.files[number], &self.layout.tensors[tensor]);
        if offset.saturating_add(len) > info.byte_len() {
            return Err(Error::output(&planned.path, format!("data runs past the end of tensor {}", info.name())));
        }
        self.written[tensor].fetch_add(len, Ordering::Relaxed);
        Ok((&self.files[number], planned.positions[tensor - planned.tensors.start] + offset))
    }

    /// Publishes the files, provided that every tensor was written in full.
    pub fn finish(self) -> Result<()> {
        for (tensor, written) in self.layout.tensors.iter().zip(self.written) {
            let (written, expected) = (written.into_inner(), tensor.byte_len());
            if written != expected {
                let problem = format!("tensor {} got {written} of its {expected} bytes", tensor.name());
                return Err(Error::output(&self.layout.files[0].path, problem));
            }
        }
        StagedFile::publish(self.files)
    }
}
