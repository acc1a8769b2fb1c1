//! The MODEL argument: a GGUF file, any shard of a set, a checkpoint folder, or an `hf://` address.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use ggufkit_gguf::repository::{Access, Reach, Repository, split_address};
use ggufkit_gguf::{Checkpoint, CheckpointOptions, Gguf, TensorSource};

use crate::checks::Origin;
use crate::output::{self, Downloads};

/// A model as the user named it.
#[derive(Clone, Debug)]
pub struct ModelArg(PathBuf);

impl ModelArg {
    /// Opens the model, downloading it if need be.
    pub fn open(&self) -> Result<Box<dyn TensorSource>> {
        Ok(open_reference(&self.locate(Reach::Whole)?, &CheckpointOptions::default())?.0)
    }

    /// Opens a GGUF file, for commands that have no use for a checkpoint.
    pub fn open_gguf(&self) -> Result<Gguf> {
        Ok(Gguf::open_in(&self.locate_gguf()?)?)
    }

    /// The path of a GGUF file, downloaded if need be.
    pub fn gguf_path(&self) -> Result<PathBuf> {
        let repository = self.locate_gguf()?;
        if repository.hub_id().is_some() {
            Gguf::open_in(&repository)?;
        }
        Ok(repository.path().into())
    }

    fn locate_gguf(&self) -> Result<Repository> {
        let is_local_folder = self.address().is_none() && self.0.is_dir();
        ensure!(!is_local_folder, "{self} is a folder; give a GGUF file, or make one with `ggufkit convert`");
        self.locate(Reach::Whole)
    }

    /// Finds the model, for work that reads so much of it. Nothing is downloaded yet.
    pub fn locate(&self, reach: Reach) -> Result<Repository> {
        let mut access = Access::new(reach);
        access.observer = Arc::new(Downloads::default());
        Ok(Repository::open(&self.0, &access)?)
    }

    /// The folder that holds the model, or the current one for a remote model.
    pub fn folder(&self) -> &Path {
        self.0.parent().filter(|_| self.address().is_none()).unwrap_or(Path::new(""))
    }

    /// The scheme and the rest, if the model is remote.
    pub fn address(&self) -> Option<(&str, &str)> {
        split_address(&self.0)
    }

    pub fn as_path(&self) -> &Path {
        &self.0
    }
}

/// Opens a model and prints its warnings. For a checkpoint, `options` apply, and what `verify` needs comes with it.
pub fn open_reference(
    repository: &Repository,
    options: &CheckpointOptions,
) -> Result<(Box<dyn TensorSource>, Option<Origin>)> {
    if !repository.is_folder()? {
        return Ok((Box::new(Gguf::open_in(repository)?), None));
    }
    let checkpoint = Checkpoint::open_in(repository, options)?;
    checkpoint.warnings().iter().for_each(output::warn);
    let origin = Origin::of(&checkpoint);
    Ok((Box::new(checkpoint), Some(origin)))
}

impl From<OsString> for ModelArg {
    fn from(text: OsString) -> Self {
        Self(text.into())
    }
}

impl fmt::Display for ModelArg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}
