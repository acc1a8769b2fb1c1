//! All that is known of a model without its tensor data. A remote model is not downloaded for it.

use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use ggufkit_gguf::{CheckpointOptions, Metadata, ShardSet, TensorInfo};
use serde::Serialize;

use crate::model::{LocalModel, ModelArg};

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
        match model.address() {
            #[cfg(feature = "hub")]
            Some(("hf", address)) => crate::hub::headers(address).with_context(|| model.to_string()),
            #[cfg(feature = "hub")]
            Some(_) => Ok(Self::of_set(crate::http::Client::new(None)?.read_set(&model.to_string())?)),
            _ => Self::of_local(&model.fetch()?),
        }
    }

    pub fn of_local(local: &LocalModel) -> Result<Self> {
        if !local.path.is_dir() {
            return Ok(Self::of_set(ShardSet::open(&local.path)?));
        }
        let source = local.open(CheckpointOptions::default())?;
        let file = |path: &Path| path.metadata().map(|file| File::new(path, file.len()));
        let files = source.files().into_iter().map(file).collect::<io::Result<_>>();
        let files = files.with_context(|| format!("cannot read {}", local.path.display()))?;
        Ok(Self { metadata: source.metadata().clone(), tensors: source.tensors().into(), files, set: None })
    }

    pub fn of_set(set: ShardSet) -> Self {
        let files = set.shards().iter().map(|shard| File::new(&shard.path, shard.len)).collect();
        Self { metadata: set.metadata().clone(), tensors: set.tensors().into(), files, set: Some(set) }
    }
}
