//! SHA-256 of tensor data, as llama-gguf-hash makes it. Editing metadata, splitting and merging change nothing.

mod manifest;

use std::path::PathBuf;

use anyhow::Result;
use ggufkit_gguf::{Hashes, Totals};
use serde::Serialize;

pub use self::manifest::HashCheck;
use self::manifest::Manifest;
use super::watch::Watch;
use crate::job::{self, Observer, Stage};

/// Hashes a model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Hash {
    /// The model to hash.
    pub model: PathBuf,
    /// Whether each tensor gets a digest too.
    pub per_tensor: bool,
}

/// Holds a model to a manifest: the text or the JSON of a [`Hash`], or the output of llama-gguf-hash.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CheckHashes {
    /// What is hashed.
    pub hash: Hash,
    /// The file of expected digests.
    pub manifest: PathBuf,
}

/// The digests of a model. Its JSON serves as a manifest.
#[allow(missing_docs, reason = "the fields are those of the JSON")]
#[derive(Clone, Debug, Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Digests {
    pub model: String,
    pub sha256: String,
    pub tensors: Vec<TensorDigest>,
}

/// The digest of one tensor.
#[allow(missing_docs, reason = "the fields are those of the JSON")]
#[derive(Clone, Debug, Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct TensorDigest {
    pub name: String,
    pub sha256: String,
}

impl Hash {
    /// With a digest for each tensor.
    pub fn new(model: impl Into<PathBuf>) -> Self {
        Self { model: model.into(), per_tensor: true }
    }

    /// The job that compares these digests with `manifest`.
    pub fn against(self, manifest: impl Into<PathBuf>) -> CheckHashes {
        CheckHashes { hash: self, manifest: manifest.into() }
    }

    /// Does the job.
    pub fn run(&self, observer: &(impl Observer + Clone + 'static)) -> job::Result<Digests> {
        Watch::run(observer.clone(), |watch| self.execute(watch))
    }

    fn execute(&self, watch: &Watch) -> Result<Digests> {
        let source = watch.open(&self.model)?;
        let meter = watch.meter(Stage::Hashing, Totals::of(source.tensors.tensors()).bytes);
        let hashes = Hashes::of(&*source.tensors, self.per_tensor, &|bytes| meter.add(bytes))?;
        let named = source.tensors.tensors().iter().zip(hashes.tensors);
        let tensors = named.map(|(tensor, sha256)| TensorDigest { name: tensor.name().into(), sha256 }).collect();
        Ok(Digests { model: source.name, sha256: hashes.overall, tensors })
    }
}

impl CheckHashes {
    /// Does the job.
    pub fn run(&self, observer: &(impl Observer + Clone + 'static)) -> job::Result<HashCheck> {
        Watch::run(observer.clone(), |watch| self.execute(watch))
    }

    fn execute(&self, watch: &Watch) -> Result<HashCheck> {
        let name = self.hash.model.display().to_string();
        let manifest = Manifest::read(&self.manifest, &name, self.hash.per_tensor, watch)?;
        Ok(manifest.check(self.hash.execute(watch)?))
    }
}
