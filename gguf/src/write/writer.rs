//! Carrying out a [`Layout`].

use std::sync::atomic::{AtomicU64, Ordering};

use super::layout::Layout;
use crate::error::{Error, Result};
use crate::file::InputFile;
use crate::files::{StagedFile, clear_leftovers, reservation};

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
        clear_leftovers(&layout.files.iter().map(|file| file.path.as_path()).collect::<Vec<_>>());
        let mut files = Vec::new();
        for planned in &layout.files {
            let file = StagedFile::output(reservation::claim(&planned.path)?)?;
            file.reserve(planned.len)?;
            file.write_at(0, &planned.header)?;
            files.push(file);
        }
        Ok(Self { layout, files, written: layout.tensors.iter().map(|_| AtomicU64::new(0)).collect() })
    }

    /// Writes `bytes` at `offset` within tensor `tensor`. Each byte must be written once.
    pub fn write(&self, tensor: usize, offset: u64, bytes: &[u8]) -> Result<()> {
        let (file, position) = self.claim(tensor, offset, bytes.len() as u64)?;
        if !self.layout.is_big_endian {
            return file.write_at(position, bytes);
        }
        let numbers = self.layout.block_numbers(tensor)?;
        if !numbers.are_whole(offset, bytes.len()) {
            let problem = format!("tensor {} got part of a block", self.layout.tensors[tensor].name());
            return Err(Error::output(&self.layout.files[0].path, problem));
        }
        let mut swapped = bytes.to_vec();
        numbers.swap(&mut swapped);
        file.write_at(position, &swapped)
    }

    /// As [`write`](Self::write), with `len` bytes that lie at `position` in `from`. They are never swapped.
    pub(crate) fn copy(&self, tensor: usize, offset: u64, from: &InputFile, position: u64, len: u64) -> Result<()> {
        let (file, destination) = self.claim(tensor, offset, len)?;
        file.copy_from(from, position, destination, len)
    }

    /// Folds a digest of all tensor data into the set id of every shard.
    pub(crate) fn refine_set_id(&self, content: u128) -> Result<()> {
        for (file, planned) in self.files.iter().zip(&self.layout.files) {
            let Some((position, id)) = planned.set_id_with(&content.to_le_bytes()) else { continue };
            file.write_at(position as u64, id.as_bytes())?;
        }
        Ok(())
    }

    /// Records in file `index` a `digest` of the data that it was made from, if its layout has room for that.
    pub fn record_source(&self, index: usize, digest: u128) -> Result<()> {
        let Some(position) = self.layout.files[index].source_id_position else { return Ok(()) };
        self.files[index].write_at(position as u64, format!("{digest:032x}").as_bytes())
    }

    /// Counts a range of a tensor as written, and returns where it lies.
    fn claim(&self, tensor: usize, offset: u64, len: u64) -> Result<(&StagedFile, u64)> {
        let number = self.layout.files.partition_point(|file| file.tensors.end <= tensor);
        let planned = &self.layout.files[number];
        let info = &self.layout.tensors[tensor];
        if offset.saturating_add(len) > info.byte_len() {
            return Err(Error::output(&planned.path, format!("data runs past the end of tensor {}", info.name())));
        }
        self.written[tensor].fetch_add(len, Ordering::Relaxed);
        Ok((&self.files[number], planned.positions[tensor - planned.tensors.start] + offset))
    }

    /// Publishes the files, provided that every tensor was written in full.
    pub fn finish(self) -> Result<()> {
        Self::finish_all(vec![self])
    }

    /// Publishes the files of all `writers`, or of none if any tensor is incomplete.
    pub fn finish_all(writers: Vec<Self>) -> Result<()> {
        let files = writers.into_iter().map(Self::into_whole_files).collect::<Result<Vec<_>>>()?;
        StagedFile::publish(files.into_iter().flatten().collect())
    }

    fn into_whole_files(self) -> Result<Vec<StagedFile>> {
        for (tensor, written) in self.layout.tensors.iter().zip(self.written) {
            let written = written.into_inner();
            let expected = tensor.byte_len();
            if written != expected {
                let problem = format!("tensor {} got {written} of its {expected} bytes", tensor.name());
                return Err(Error::output(&self.layout.files[0].path, problem));
            }
        }
        if self.layout.is_part {
            self.files.iter().try_for_each(StagedFile::sync)?;
        }
        Ok(self.files)
    }
}
