//! The MODEL argument: a GGUF file, any shard of a set, a checkpoint folder, or an `hf://` address.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use ggufkit_gguf::{Checkpoint, CheckpointOptions, Gguf, StandIns, TensorSource};

use crate::checks::Origin;
use crate::output;

/// A model as the user named it.
#[derive(Clone, Debug)]
pub struct ModelArg(PathBuf);

/// What to take from a repository, which may hold both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    Model,
    Adapter,
}

/// A model that is on this machine.
#[derive(Debug, Default)]
pub struct LocalModel {
    /// A GGUF file or a checkpoint folder.
    pub path: PathBuf,
    /// `owner/repo`, for a model from the hub, whose folder is named after a commit.
    pub name: Option<String>,
    /// Its files whose data stays on the hub, and the folder that lasts as long as they are needed.
    pub stand_ins: StandIns,
    #[cfg(feature = "hub")]
    pub temporary: Option<tempfile::TempDir>,
}

impl ModelArg {
    /// Opens the model, downloading it if need be.
    pub fn open(&self) -> Result<Box<dyn TensorSource>> {
        self.fetch()?.open(CheckpointOptions::default())
    }

    /// The folder that holds the model, or the current one for a remote model.
    pub fn folder(&self) -> &Path {
        self.0.parent().filter(|_| self.address().is_none()).unwrap_or(Path::new(""))
    }

    /// The scheme and the rest, if the model is remote.
    pub fn address(&self) -> Option<(&str, &str)> {
        self.0.to_str()?.split_once("://").filter(|(scheme, _)| ["hf", "http", "https"].contains(scheme))
    }

    /// The path of a GGUF file, for commands that have no use for a checkpoint.
    pub fn gguf_path(&self) -> Result<PathBuf> {
        let path = self.fetch()?.path;
        ensure!(!path.is_dir(), "{self} is a folder; give a GGUF file, or make one with `ggufkit convert`");
        Ok(path)
    }

    /// Finds the model's files, downloading them if need be.
    pub fn fetch(&self) -> Result<LocalModel> {
        self.fetch_as(Wanted::Model)
    }

    /// As [`fetch`](Self::fetch), for work that reads only some of the weights. They are downloaded as they are read.
    pub fn reach(&self) -> Result<LocalModel> {
        match self.address() {
            #[cfg(feature = "hub")]
            Some(("hf", address)) => anyhow::Context::with_context(crate::hub::reach(address), || self.to_string()),
            _ => self.fetch(),
        }
    }

    /// The folder of a PEFT adapter, downloaded if need be.
    pub fn adapter_folder(&self) -> Result<PathBuf> {
        Ok(self.fetch_as(Wanted::Adapter)?.path)
    }

    #[cfg_attr(not(feature = "hub"), allow(unused_variables))]
    fn fetch_as(&self, wanted: Wanted) -> Result<LocalModel> {
        match self.address() {
            #[cfg(feature = "hub")]
            Some(("hf", address)) => {
                anyhow::Context::with_context(crate::hub::fetch(address, wanted), || self.to_string())
            }
            #[cfg(not(feature = "hub"))]
            Some(("hf", _)) => {
                bail!("{self}: this build lacks the `hub` feature; download the model and give its path")
            }
            Some(("http" | "https", _)) => {
                bail!("{self}: download the file and give its path, or write hf://owner/repo[@revision][/path]")
            }
            _ => Ok(LocalModel { path: self.0.clone(), ..LocalModel::default() }),
        }
    }
}

impl LocalModel {
    /// Opens the model and prints its warnings. `options` apply if it is a checkpoint.
    pub fn open(&self, options: CheckpointOptions) -> Result<Box<dyn TensorSource>> {
        Ok(self.open_reference(options)?.0)
    }

    /// As [`open`](Self::open), with what `verify` needs to know of a checkpoint.
    pub fn open_reference(&self, mut options: CheckpointOptions) -> Result<(Box<dyn TensorSource>, Option<Origin>)> {
        if !self.path.is_dir() {
            return Ok((Box::new(Gguf::open_with(&self.path, &self.stand_ins)?), None));
        }
        options.name = options.name.or_else(|| self.name.clone());
        options.stand_ins = self.stand_ins.clone();
        let checkpoint = Checkpoint::open(&self.path, &options)?;
        checkpoint.warnings().iter().for_each(output::warn);
        let origin = Origin::of(&checkpoint);
        Ok((Box::new(checkpoint), Some(origin)))
    }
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
