//! Importance matrices: how strongly a text drives each column of each matrix of a model.

mod entry;
mod gguf;
mod legacy;
mod statistics;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ggufkit_gguf::internal::split_layer;
use ggufkit_gguf::{Error, Result};

pub use self::entry::{Entry, EntryError};
pub use self::statistics::EntryStatistics;

/// The two file formats of llama-imatrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ImatrixFormat {
    /// Sums and counts, as the tensors of a GGUF file.
    Gguf,
    /// The older `.dat` file, which keeps neither the chunk size nor a count for each expert.
    Legacy,
}

/// The summed squares of the inputs to a model's matrices, under the matrices' names.
#[derive(Clone, Debug, PartialEq)]
pub struct Imatrix {
    /// The texts that it was collected on.
    pub datasets: Vec<String>,
    /// How many chunks of text were run.
    pub chunk_count: u32,
    /// Tokens in a chunk.
    pub chunk_size: u32,
    entries: BTreeMap<String, Arc<Entry>>,
    path: Option<PathBuf>,
}

impl Imatrix {
    /// llama-imatrix's default chunk size.
    pub const DEFAULT_CHUNK_SIZE: u32 = 512;

    /// A matrix without entries.
    pub fn new(chunk_size: u32) -> Self {
        Self { datasets: Vec::new(), chunk_count: 0, chunk_size, entries: BTreeMap::new(), path: None }
    }

    /// Reads a file of either format.
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_assuming(path, Self::DEFAULT_CHUNK_SIZE)
    }

    /// As [`read`](Self::read), taking a legacy file to have chunks of `chunk_size` tokens. That
    /// changes only its weight in a [merge](Self::merge).
    pub fn read_assuming(path: &Path, chunk_size: u32) -> Result<Self> {
        // Opening a pipe would wait for a writer.
        let about = path.metadata().map_err(Error::io("open", path))?;
        if !about.is_file() {
            return Err(Error::model(path, "this is a folder, pipe or device, not an importance matrix"));
        }
        let file = File::open(path).map_err(Error::io("open", path))?;
        let mut magic = Vec::new();
        (&file).take(4).read_to_end(&mut magic).map_err(Error::io("read", path))?;
        let imatrix = match &magic[..] {
            b"GGUF" => gguf::read(path)?,
            _ => legacy::read(magic.chain(file), about.len(), chunk_size.max(1), path)?,
        };
        if imatrix.entries.is_empty() {
            return Err(Error::model(path, "the importance matrix has no entries; collect it again"));
        }
        Ok(Self { path: Some(path.into()), ..imatrix })
    }

    /// Writes the matrix to `path`. On any error an existing file is untouched.
    pub fn write(&self, path: &Path, format: ImatrixFormat) -> Result<()> {
        match format {
            ImatrixFormat::Gguf => gguf::write(self, path),
            ImatrixFormat::Legacy => legacy::write(self, path),
        }
    }

    /// The file that it was read from.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The entries, by layer and then by name.
    pub fn entries(&self) -> Vec<(&str, &Entry)> {
        let mut entries: Vec<_> = self.entries.iter().map(|(name, entry)| (name.as_str(), &**entry)).collect();
        entries.sort_by_key(|(name, _)| split_layer(name).map(|(layer, _)| layer));
        entries
    }

    /// The entry of the tensor called `name`.
    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.shared(name).map(|entry| &**entry)
    }

    pub(crate) fn shared(&self, name: &str) -> Option<&Arc<Entry>> {
        self.entries.get(name)
    }

    /// Keeps only the entries whose names satisfy `keep`.
    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.entries.retain(|name, _| keep(name));
    }

    /// Adds `entry` to what is known of the tensor called `name`.
    pub fn add(&mut self, name: &str, entry: Entry) -> Result<(), EntryError> {
        let sum = match self.get(name) {
            Some(known) => known.plus(name, &entry)?,
            None => entry,
        };
        self.entries.insert(name.into(), Arc::new(sum));
        Ok(())
    }

    /// The matrix that both texts together would have given. It keeps this one's chunk size.
    pub fn merge(mut self, other: &Self) -> Result<Self, EntryError> {
        for (name, entry) in &other.entries {
            self.add(name, Entry::clone(entry))?;
        }
        let chunks = match (u64::from(self.chunk_size), u64::from(other.chunk_size)) {
            (0, _) | (_, 0) => other.chunk_count.into(),
            (ours, theirs) => (u64::from(other.chunk_count) * theirs).div_ceil(ours),
        };
        self.chunk_count = self.chunk_count.saturating_add(chunks.try_into().unwrap_or(u32::MAX));
        self.datasets.extend(other.datasets.iter().cloned());
        Ok(Self { path: None, ..self })
    }
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}
