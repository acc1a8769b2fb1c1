//! A model held in memory.

use std::path::Path;

use crate::error::{Error, Result};
use crate::metadata::Metadata;
use crate::source::TensorSource;
use crate::tensor::TensorInfo;
use crate::write::{Layout, Sharding, Writer};

/// A [`TensorSource`] built by hand, for small files and generated models.
#[derive(Clone, Debug, Default)]
pub struct MemoryModel {
    /// The model's metadata.
    pub metadata: Metadata,
    tensors: Vec<TensorInfo>,
    data: Vec<Vec<u8>>,
}

impl MemoryModel {
    /// Appends a tensor. `data` must have the length that `info` gives.
    pub fn push(&mut self, info: TensorInfo, data: Vec<u8>) -> Result<()> {
        if data.len() as u64 != info.byte_len() {
            let problem = format!("tensor {} needs {} bytes, not {}", info.name(), info.byte_len(), data.len());
            return Err(Error::model(self.path(), problem));
        }
        self.tensors.push(info);
        self.data.push(data);
        Ok(())
    }

    /// Writes the model to `path`, and returns the layout that was used.
    pub fn save(&self, path: &Path, sharding: &Sharding) -> Result<Layout> {
        let layout = Layout::plan(path, &self.metadata, self.tensors.clone(), sharding, self)?;
        let writer = Writer::create(&layout)?;
        self.data.iter().enumerate().try_for_each(|(tensor, data)| writer.write(tensor, 0, data))?;
        writer.finish()?;
        Ok(layout)
    }
}

impl TensorSource for MemoryModel {
    fn path(&self) -> &Path {
        Path::new("(model in memory)")
    }

    fn files(&self) -> Vec<&Path> {
        Vec::new()
    }

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn tensors(&self) -> &[TensorInfo] {
        &self.tensors
    }

    fn read(&self, tensor: usize, offset: u64, out: &mut [u8]) -> Result<()> {
        out.copy_from_slice(&self.data[tensor][offset as usize..][..out.len()]);
        Ok(())
    }

    fn mapped(&self, tensor: usize) -> Option<&[u8]> {
        Some(&self.data[tensor])
    }
}
