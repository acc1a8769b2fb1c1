//! Lossless changes to a model's metadata and tensor list.
//!
//! An [`Edit`] changes copies of the headers, and an [`EditPlan`] then treats each file as gently
//! as it can: leaves it, patches its header in place, or rewrites it.

mod faults;
mod plan;
mod recovery;

use std::path::{Path, PathBuf};

pub use self::plan::{Action, EditPlan};
use crate::error::{Error, Result};
use crate::keys;
use crate::metadata::Metadata;
use crate::reader::Gguf;
use crate::shards::Shard;
use crate::source::TensorSource;
use crate::tensor::TensorInfo;
use crate::value::Value;

/// One file's header as it will be.
#[derive(Debug)]
struct Draft {
    metadata: Metadata,
    /// Each tensor, and its index in the file as it is.
    tensors: Vec<(TensorInfo, usize)>,
}

/// Changes that have not been written yet.
#[derive(Debug)]
pub struct Edit {
    source: Gguf,
    drafts: Vec<Draft>,
}

impl Edit {
    /// Undoes any edit in place that a crash cut short, in a file or the set of which it is a
    /// shard, deletes what it left, and returns the files that were restored. It is an error if
    /// another process is writing the model.
    pub fn recover(path: &Path) -> Result<Vec<PathBuf>> {
        recovery::recover(path)
    }

    /// Opens a file, or the set of which it is a shard. Nothing is written.
    pub fn open(path: &Path) -> Result<Self> {
        let source = Gguf::open(path)?;
        let draft = |shard: &Shard| Draft {
            metadata: shard.header.metadata.clone(),
            tensors: shard.header.tensors.iter().cloned().zip(0..).collect(),
        };
        Ok(Self { drafts: source.set().shards().iter().map(draft).collect(), source })
    }

    /// The model as it is on disk.
    pub fn source(&self) -> &Gguf {
        &self.source
    }

    /// The first file's metadata, as edited so far.
    pub fn metadata(&self) -> &Metadata {
        &self.drafts[0].metadata
    }

    /// The tensors, as edited so far.
    pub fn tensors(&self) -> impl Iterator<Item = &TensorInfo> {
        self.drafts.iter().flat_map(|draft| &draft.tensors).map(|(tensor, _)| tensor)
    }

    fn refuse(&self, problem: String) -> Error {
        Error::model(self.source.path(), problem)
    }

    /// The metadata in which `key` lives. Every shard declares its own alignment.
    fn holders(&mut self, key: &str) -> Result<impl Iterator<Item = &mut Metadata>> {
        let is_set = self.drafts.len() > 1;
        if crate::split_keys::SPLIT_KEYS.contains(&key) && (is_set || self.metadata().get(key).is_none()) {
            return Err(
                self.refuse(format!("{key} describes the shards; use `ggufkit split` or `merge` to change those"))
            );
        }
        let count = if key == keys::ALIGNMENT { self.drafts.len() } else { 1 };
        Ok(self.drafts[..count].iter_mut().map(|draft| &mut draft.metadata))
    }

    /// Sets `key`. An existing key keeps its place.
    pub fn set(&mut self, key: &str, value: &Value) -> Result<()> {
        if key.is_empty() {
            return Err(self.refuse("a key cannot have an empty name".into()));
        }
        self.holders(key)?.for_each(|metadata| metadata.set(key, value.clone()));
        Ok(())
    }

    /// Removes `key`, which must exist.
    pub fn delete(&mut self, key: &str) -> Result<()> {
        self.existing(key)?;
        self.holders(key)?.for_each(|metadata| drop(metadata.remove(key)));
        Ok(())
    }

    /// Gives `key` a name that is not taken. It keeps its place.
    pub fn rename(&mut self, key: &str, name: &str) -> Result<()> {
        let value = self.existing(key)?.clone();
        if self.metadata().get(name).is_some() {
            return Err(self.refuse(format!("key {key} cannot be renamed: {name} exists; delete that first")));
        }
        let place = self.metadata().position(key).unwrap_or_default();
        self.delete(key)?;
        self.set(name, &value)?;
        self.drafts[0].metadata.move_last_to(place);
        Ok(())
    }

    /// The value of `key`, which must exist.
    pub fn existing(&self, key: &str) -> Result<&Value> {
        self.metadata()
            .get(key)
            .ok_or_else(|| self.refuse(format!("there is no key {key}; `ggufkit inspect --metadata` lists them")))
    }

    fn locate(&self, name: &str) -> Option<(usize, usize)> {
        self.drafts.iter().enumerate().find_map(|(shard, draft)| {
            draft.tensors.iter().position(|(tensor, _)| tensor.name() == name).map(|index| (shard, index))
        })
    }

    fn existing_tensor(&self, name: &str) -> Result<(usize, usize)> {
        self.locate(name)
            .ok_or_else(|| self.refuse(format!("there is no tensor {name}; `ggufkit inspect --tensors` lists them")))
    }

    /// Gives `tensor` a name that is not taken.
    pub fn rename_tensor(&mut self, tensor: &str, name: &str) -> Result<()> {
        let (shard, index) = self.existing_tensor(tensor)?;
        if name.is_empty() || self.locate(name).is_some() {
            return Err(self.refuse(format!("tensor {tensor} cannot be renamed: the name {name:?} is empty or taken")));
        }
        let info = &mut self.drafts[shard].tensors[index].0;
        *info = info.with_name(name);
        Ok(())
    }

    /// Removes `tensor` and its data.
    pub fn delete_tensor(&mut self, tensor: &str) -> Result<()> {
        let (shard, index) = self.existing_tensor(tensor)?;
        self.drafts[shard].tensors.remove(index);
        let total = self.tensors().count() as i32;
        for draft in self.drafts.iter_mut().filter(|draft| draft.metadata.get(keys::SPLIT_TENSORS).is_some()) {
            draft.metadata.set(keys::SPLIT_TENSORS, total);
        }
        Ok(())
    }
}
