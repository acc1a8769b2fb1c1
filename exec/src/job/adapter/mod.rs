//! Adapters in jobs: a PEFT folder as a source, and a LoRA file merged into one.

mod merged;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use ggufkit_gguf::internal::lora;
use ggufkit_gguf::repository::{Reach, Repository};
use ggufkit_gguf::{CheckpointOptions, Gguf, PeftAdapter, TensorSource, TensorType};
use ggufkit_quant::Recipe;

use self::merged::Merged;
use super::source::{Cancellable, Headers, Source, SourceFile};
use super::watch::Watch;
use super::{Note, Refusal};
use crate::hardware;

impl Watch {
    /// Opens a model that is to be run, with any adapter merged into it.
    pub fn open_adapted(&self, model: &Path, adapter: Option<&Path>) -> Result<Source> {
        let mut options = CheckpointOptions::default();
        options.lora = adapter.map(Into::into);
        let source = self.open_in(model, &self.locate(model, Reach::Whole)?, &options)?;
        ensure!(!source.is_adapter(), Refusal::NotAModel(source.name));
        Ok(source)
    }

    /// Opens a model to be compared with `reference`. An adapter is judged by what it makes of that model, bare.
    pub fn open_judged(&self, model: &Path, reference: &Path) -> Result<Source> {
        let source = self.open(model)?;
        if !source.is_adapter() {
            return Ok(source);
        }
        let repository = self.locate(reference, Reach::Whole)?;
        // Its warnings were told when it was opened as the reference.
        let (base, _) = self.open_quietly(reference, &repository, &CheckpointOptions::default())?;
        let tensors = Arc::new(Merged::new(base.tensors, source.tensors, hardware::isa()?)?);
        Ok(Source { name: source.name, tensors, origin: None })
    }

    /// The headers of the LoRA file that a PEFT folder converts to.
    pub(super) fn adapter_headers(&self, repository: &Repository) -> Result<Headers> {
        let adapter = PeftAdapter::open_in(repository, &CheckpointOptions::default())?;
        adapter.warnings().iter().for_each(|warning| self.note(Note::Source(warning.clone())));
        let files = adapter.file_sizes().map(|(path, len)| SourceFile::new(path, len)).collect();
        Ok(Headers { metadata: adapter.metadata().clone(), tensors: adapter.tensors().into(), files, set: None })
    }

    /// As [`open_quietly`](Self::open_quietly), if `model` is a PEFT folder or `options` name a LoRA file.
    pub(super) fn open_if_lora(
        &self,
        model: &Path,
        repository: &Repository,
        options: &CheckpointOptions,
    ) -> Result<Option<(Source, Vec<String>)>> {
        if repository.is_folder()? && PeftAdapter::is_in(repository) {
            let adapter = PeftAdapter::open_in(repository, options)?;
            let warnings = adapter.warnings().to_vec();
            let tensors = Arc::new(Cancellable(Box::new(adapter), self.cancel()));
            return Ok(Some((Source { name: model.display().to_string(), tensors, origin: None }, warnings)));
        }
        ensure!(options.base.is_none(), Refusal::BaseWithoutAdapter(model.into()));

        let Some(path) = &options.lora else { return Ok(None) };
        let adapter = self.locate(path, Reach::Whole)?;
        if adapter.is_folder()? {
            return Ok(None);
        }
        let adapter = Gguf::open_in(&adapter)?;
        let mut bare = options.clone();
        bare.lora = None;
        bare.name = None;
        bare.metadata.clear();
        let (mut source, mut warnings) = self.open_quietly(model, repository, &bare)?;
        ensure!(!source.is_adapter(), Refusal::NotAModel(source.name));
        let skipped = adapter.tensors().iter().find(|tensor| lora::is_skipped(tensor.name()));
        warnings.extend(skipped.map(|norm| format!("as in llama.cpp, norms such as {} are not adapted", norm.name())));

        let description = adapter.metadata().clone();
        let merged = Merged::new(source.tensors, Arc::new(adapter), hardware::isa()?)?;
        if merged.expanded() > 0 {
            self.note(Note::AdapterOnQuantized(merged.expanded()));
        }
        source.tensors = Arc::new(merged);
        source.relabel(Some(&description), options);
        Ok(Some((source, warnings)))
    }
}

impl Source {
    pub fn is_adapter(&self) -> bool {
        lora::is_adapter(self.tensors.metadata())
    }

    fn is_peft(&self) -> bool {
        self.is_adapter() && self.tensors.path().is_dir()
    }

    /// Refuses what a conversion can do with a checkpoint and not with a PEFT folder.
    pub fn check_adapter_job(&self, runs_model: bool, writes_shards: bool) -> Result<()> {
        ensure!(!(self.is_adapter() && runs_model), Refusal::AdapterCannotRun);
        ensure!(!(self.is_peft() && writes_shards), Refusal::ShardedAdapter);
        Ok(())
    }

    /// Makes a preset apply to the factors of a PEFT folder, which have no role that a preset knows.
    pub fn extend_to_factors(&self, recipe: &mut Recipe) -> Result<()> {
        let Some(preset) = recipe.preset.filter(|_| self.is_peft()) else { return Ok(()) };
        let wanted = preset.base_type();
        ensure!(wanted.is_float() || wanted == TensorType::Q8_0, Refusal::QuantizedAdapter);
        recipe.types.extend(self.tensors.tensors().iter().map(|tensor| (tensor.name().into(), wanted)));
        Ok(())
    }
}
