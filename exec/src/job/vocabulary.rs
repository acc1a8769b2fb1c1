//! A file with a checkpoint's settings and tokenizer, and no tensors.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use ggufkit_gguf::internal::Weightless;
use ggufkit_gguf::repository::Reach;
use ggufkit_gguf::validate::Faults;
use ggufkit_gguf::{CheckpointOptions, Layout, MemoryModel, Sharding, Writer};

use super::watch::Watch;
use super::written::Written;
use crate::job::{self, Note, Observer, Refusal};

/// Writes what llama.cpp needs to tokenize. The checkpoint's weights are not read, and may be absent.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConvertVocabulary {
    /// A checkpoint's folder, or its address on the hub.
    pub source: PathBuf,
    /// How it is read. What concerns weights has no effect.
    pub checkpoint: CheckpointOptions,
    /// The file to write.
    pub output: PathBuf,
    /// Writes it for a big-endian machine.
    pub big_endian: bool,
    /// Only plans.
    pub dry_run: bool,
}

impl ConvertVocabulary {
    /// With the checkpoint's own name and templates.
    pub fn new(source: impl Into<PathBuf>, output: impl Into<PathBuf>) -> Self {
        Self {
            source: source.into(),
            checkpoint: CheckpointOptions::default(),
            output: output.into(),
            big_endian: false,
            dry_run: false,
        }
    }

    /// Does the job.
    pub fn run(&self, observer: &(impl Observer + Clone + 'static)) -> job::Result<Written> {
        Watch::run(observer.clone(), |watch| self.execute(watch))
    }

    fn execute(&self, watch: &Watch) -> Result<Written> {
        let repository = watch.locate(&self.source, Reach::Parts)?;
        let source = self.source.clone();
        let options = self.checkpoint.clone();
        let Weightless { metadata, files, warnings } = watch.abandonable(move |_| {
            ensure!(repository.is_folder()?, Refusal::VocabularyNeedsCheckpoint(source));
            Ok(Weightless::read(&repository, &options)?)
        })?;
        warnings.into_iter().for_each(|warning| watch.note(Note::Source(warning)));
        watch.protect(files.iter().map(PathBuf::as_path));

        let mut model = MemoryModel::default();
        model.metadata = metadata;
        let mut layout = Layout::plan(&self.output, &model.metadata, Vec::new(), &Sharding::default(), &model)?;
        if self.big_endian {
            layout.make_big_endian()?;
        }
        files.iter().for_each(|file| layout.protect(file));
        layout.check_destination()?;
        let faults = Faults::of(&model, &model.metadata, &[]);
        faults.warnings("the vocabulary").into_iter().for_each(|warning| watch.note(Note::Output(warning)));
        if !self.dry_run {
            Writer::create(&layout)?.finish()?;
        }
        Ok(Written::new(&layout, &faults, self.dry_run))
    }
}
