//! Opening a model by its name: a GGUF file, any shard of a set, a checkpoint folder, or an address.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use ggufkit_gguf::repository::{Access, Reach, Repository, split_address};
use ggufkit_gguf::{
    Checkpoint, CheckpointOptions, DraftBlocks, FileType, Gguf, Metadata, ShardSet, TensorInfo, TensorSource, keys,
};
use ggufkit_quant::Recipe;
use ggufkit_quant::internal::Cancel;
use serde::Serialize;

use super::checks::Origin;
use super::watch::Watch;
use super::{Note, Observer, Refusal};

/// Opens a model, downloading it if need be. Its reads fail once `observer` cancels.
pub fn open(
    model: impl AsRef<Path>,
    observer: &(impl Observer + Clone + 'static),
) -> super::Result<Arc<dyn TensorSource>> {
    Watch::run(observer.clone(), |watch| Ok(watch.open(model.as_ref())?.tensors))
}

/// An open model.
#[derive(Clone)]
pub(super) struct Source {
    /// As the caller gave it, for reports.
    pub name: String,
    pub tensors: Arc<dyn TensorSource>,
    /// What a verification needs to know, if it is a checkpoint.
    pub origin: Option<Origin>,
}

/// A source whose reads fail once a job is cancelled, which stops every pass over its data.
pub(super) struct Cancellable<S>(pub S, pub Cancel);

impl<S: Deref<Target: TensorSource> + Send + Sync> TensorSource for Cancellable<S> {
    fn read(&self, tensor: usize, offset: u64, out: &mut [u8]) -> ggufkit_gguf::Result<()> {
        if self.1.is_set() { Err(ggufkit_gguf::Error::Cancelled) } else { self.0.read(tensor, offset, out) }
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn files(&self) -> Vec<&Path> {
        self.0.files()
    }

    fn metadata(&self) -> &Metadata {
        self.0.metadata()
    }

    fn tensors(&self) -> &[TensorInfo] {
        self.0.tensors()
    }

    fn mapped(&self, tensor: usize) -> Option<&[u8]> {
        self.0.mapped(tensor)
    }

    fn version(&self) -> u32 {
        self.0.version()
    }

    fn fingerprint(&self) -> Option<String> {
        self.0.fingerprint()
    }

    fn check_unchanged(&self) -> ggufkit_gguf::Result<()> {
        self.0.check_unchanged()
    }

    fn find(&self, name: &str) -> Option<usize> {
        self.0.find(name)
    }
}

/// All that is known of a model without its tensor data.
#[derive(Debug)]
#[non_exhaustive]
pub struct Headers {
    /// Without split keys.
    pub metadata: Metadata,
    /// Of all shards, in order.
    pub tensors: Vec<TensorInfo>,
    /// The files that hold tensors.
    pub files: Vec<SourceFile>,
    /// `None` for a checkpoint.
    pub set: Option<ShardSet>,
}

/// One file of a model.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SourceFile {
    /// Where it is.
    pub path: String,
    /// Its length.
    pub size_bytes: u64,
}

impl SourceFile {
    pub(super) fn new(path: &Path, size_bytes: u64) -> Self {
        Self { path: path.display().to_string(), size_bytes }
    }
}

impl Headers {
    /// Reads the headers of `model`. A remote one is not downloaded.
    pub fn read(model: impl AsRef<Path>, observer: &(impl Observer + Clone + 'static)) -> super::Result<Self> {
        Watch::run(observer.clone(), |watch| watch.headers(model.as_ref()))
    }

    /// The recipe that gives each tensor the type that it has here, under the same preset's name.
    pub fn recipe(&self) -> Recipe {
        let mut recipe = Recipe::new(self.metadata.required(keys::FILE_TYPE).ok().and_then(FileType::from_id));
        recipe.types = self.tensors.iter().map(|tensor| (tensor.name().into(), tensor.ty())).collect();
        recipe
    }
}

pub(super) fn is_remote(model: &Path) -> bool {
    split_address(model).is_some()
}

impl Watch {
    /// Finds a model, for work that reads so much of it. Nothing is downloaded yet.
    pub fn locate(&self, model: &Path, reach: Reach) -> Result<Repository> {
        let model = model.to_owned();
        self.abandonable(move |watch| {
            let mut access = Access::new(reach);
            access.listener = Arc::new(watch.clone());
            Ok(Repository::open(model, &access)?)
        })
    }

    pub fn open(&self, model: &Path) -> Result<Source> {
        self.open_in(model, &self.locate(model, Reach::Whole)?, &CheckpointOptions::default())
    }

    /// Opens `model`, which was found in `repository`. `options` apply to a checkpoint.
    pub fn open_in(&self, model: &Path, repository: &Repository, options: &CheckpointOptions) -> Result<Source> {
        let (source, warnings) = self.open_quietly(model, repository, options)?;
        source.origin.iter().filter_map(|origin| origin.repacking.clone()).for_each(|it| self.note(Note::Repacked(it)));
        warnings.into_iter().for_each(|warning| self.note(Note::Source(warning)));
        Ok(source)
    }

    /// The same, but the warnings are given back.
    pub fn open_quietly(
        &self,
        model: &Path,
        repository: &Repository,
        options: &CheckpointOptions,
    ) -> Result<(Source, Vec<String>)> {
        let model = model.to_owned();
        let repository = repository.clone();
        let options = options.clone();
        let (source, warnings) = self.abandonable(move |watch| {
            if let Some(opened) = watch.open_if_lora(&model, &repository, &options)? {
                return Ok(opened);
            }
            let name = model.display().to_string();
            if !repository.is_folder()? {
                ensure!(options.lora.is_none(), Refusal::AdapterNeedsCheckpoint(model));
                let has_usual_drafts = options.drafts == DraftBlocks::Usual && options.drafts_from.is_none();
                ensure!(has_usual_drafts, Refusal::DraftsNeedCheckpoint(model));
                ensure!(!options.fuse_experts, Refusal::FusionNeedsCheckpoint(model));
                let tensors = Arc::new(Cancellable(Box::new(Gguf::open_in(&repository)?), watch.cancel()));
                let mut source = Source { name, tensors, origin: None };
                source.relabel(None, &options);
                return Ok((source, Vec::new()));
            }
            let checkpoint = Checkpoint::open_in(&repository, &options)?;
            let warnings = checkpoint.warnings().to_vec();
            let origin = Some(Origin::of(&checkpoint, &options));
            let tensors = Arc::new(Cancellable(Box::new(checkpoint), watch.cancel()));
            Ok((Source { name, tensors, origin }, warnings))
        })?;
        self.protect(source.tensors.files());
        Ok((source, warnings))
    }

    /// Opens a GGUF file, for jobs that have no use for a checkpoint.
    pub fn open_gguf(&self, model: &Path) -> Result<Gguf> {
        let repository = self.locate_gguf(model)?;
        self.abandonable(move |_| Ok(Gguf::open_in(&repository)?))
    }

    /// The path of a GGUF file, which is downloaded if need be.
    pub fn gguf_path(&self, model: &Path) -> Result<PathBuf> {
        let repository = self.locate_gguf(model)?;
        let path = repository.path().into();
        if repository.hub_id().is_some() {
            self.abandonable(move |_| Ok(Gguf::open_in(&repository)?))?;
        }
        Ok(path)
    }

    fn locate_gguf(&self, model: &Path) -> Result<Repository> {
        ensure!(is_remote(model) || !model.is_dir(), Refusal::NotAFile(model.into()));
        self.locate(model, Reach::Whole)
    }

    pub fn headers(&self, model: &Path) -> Result<Headers> {
        self.headers_in(&self.locate(model, Reach::Headers)?)
    }

    pub fn headers_in(&self, repository: &Repository) -> Result<Headers> {
        let repository = repository.clone();
        self.abandonable(move |watch| {
            if !repository.is_folder()? {
                let set = ShardSet::open_in(&repository)?;
                let files = set.shards().iter().map(|shard| SourceFile::new(&shard.path, shard.len)).collect();
                return Ok(Headers {
                    metadata: set.metadata().clone(),
                    tensors: set.tensors().into(),
                    files,
                    set: Some(set),
                });
            }
            if ggufkit_gguf::PeftAdapter::is_in(&repository) {
                return watch.adapter_headers(&repository);
            }
            let source = Checkpoint::open_in(&repository, &CheckpointOptions::default())?;
            source.warnings().iter().for_each(|warning| watch.note(Note::Source(warning.clone())));
            let files = source.file_sizes().map(|(path, len)| SourceFile::new(path, len)).collect();
            Ok(Headers { metadata: source.metadata().clone(), tensors: source.tensors().into(), files, set: None })
        })
    }
}
