//! Splitting and merging: the same tensors in other files.

use std::path::Path;

use xxhash_rust::xxh3::Xxh3;

use super::layout::{Layout, Sharding};
use super::writer::Writer;
use crate::error::Result;
use crate::reader::Gguf;
use crate::source::TensorSource;

/// Bytes in one call. Progress is reported, and the set id is fed, this often.
const COPY_WINDOW: u64 = 16 << 20;
const HASH_WINDOW: u64 = 256 << 10;

/// A model to be written with its metadata and tensors unchanged.
#[derive(Debug)]
pub struct Repack<'a> {
    source: &'a Gguf,
    layout: Layout,
}

impl<'a> Repack<'a> {
    /// Plans `source` at `path`. Nothing is created yet.
    pub fn new(source: &'a Gguf, path: &Path, sharding: &Sharding) -> Result<Self> {
        Ok(Self { source, layout: Layout::plan(path, source.metadata(), source.tensors().into(), sharding, source)? })
    }

    /// The files that will be written.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Writes the files, calling `progress` with each count of bytes done.
    ///
    /// The kernel copies the data where it can. For a set, a second thread hashes the same data
    /// meanwhile, so that the set id tells apart models that differ in a single weight.
    pub fn write(&self, progress: &(dyn Fn(u64) + Sync)) -> Result<()> {
        let writer = Writer::create(&self.layout)?;
        let is_set = self.layout.files().len() > 1;
        let mut content = Xxh3::new();
        for (tensor, info) in self.source.tensors().iter().enumerate() {
            let (file, position) = self.source.extent(tensor);
            for offset in (0..info.byte_len()).step_by(COPY_WINDOW as usize) {
                let len = COPY_WINDOW.min(info.byte_len() - offset);
                let hash = || -> Result<()> {
                    let mut buffer = Vec::new();
                    for start in (0..if is_set { len } else { 0 }).step_by(HASH_WINDOW as usize) {
                        buffer.resize(HASH_WINDOW.min(len - start) as usize, 0);
                        file.read_at(position + offset + start, &mut buffer)?;
                        content.update(&buffer);
                    }
                    Ok(())
                };
                let (copied, hashed) = rayon::join(|| writer.copy(tensor, offset, file, position + offset, len), hash);
                copied.and(hashed)?;
                progress(len);
            }
        }
        if is_set {
            writer.refine_set_id(content.digest128())?;
        }
        writer.finish()
    }
}
