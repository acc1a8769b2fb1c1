//! All that is known of a model without its tensor data. A remote model is not downloaded for it.

use std::path::Path;

use anyhow::Result;
use ggufkit_gguf::repository::{Reach, Repository};
use ggufkit_gguf::{Checkpoint, CheckpointOptions, Metadata, ShardSet, TensorInfo, TensorSource};
use serde::Serialize;

use crate::model::ModelArg;
use crate::output;

pub struct Headers {
    pub metadata: Metadata,
    pub tensors: Vec<TensorInfo>,
    pub files: Vec<File>,
    /// `None` for a checkpoint.
    pub set: Option<ShardSet>,
}

#[derive(Debug, Serialize)]
pub struct File {
    pub path: String,
    pub size_bytes: u64,
}

impl File {
    fn new(path: &Path, size_bytes: u64) -> Self {
        Self { path: path.display().to_string(), size_bytes }
    }
}

impl Headers {
    pub fn read(model: &ModelArg) -> Result<Self> {
        Self::read_in(&model.locate(Reach::Headers)?)
    }

    pub fn read_in(repository: &Repository) -> Result<Self> {
        if !repository.is_folder()? {
            return Ok(Self::of_set(ShardSet::open_in(repository)?));
        }
        let source = Checkpoint::open_in(repository, &CheckpointOptions::default())?;
        source.warnings().iter().for_each(output::warn);
        let files = source.file_sizes().map(|(path, len)| File::new(path, len)).collect();
        Ok(Self { metadata: source.metadata().clone(), tensors: source.tensors().into(), files, set: None })
    }

    fn of_set(set: ShardSet) -> Self {
        let files = set.shards().iter().map(|shard| File::new(&shard.path, shard.len)).collect();
        Self { metadata: set.metadata().clone(), tensors: set.tensors().into(), files, set: Some(set) }
    }
}
