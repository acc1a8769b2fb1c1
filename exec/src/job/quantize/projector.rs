//! A conversion whose source is a checkpoint's projector.

use std::sync::Arc;

use anyhow::{Result, ensure};
use ggufkit_gguf::repository::Reach;
use ggufkit_gguf::{FileType, Projector, Storage};

use super::Quantize;
use crate::job::source::{Cancellable, Source};
use crate::job::watch::Watch;
use crate::job::{Note, Refusal};

const PRESETS: [FileType; 4] = [FileType::F32, FileType::F16, FileType::BF16, FileType::Q8_0];

impl Quantize {
    pub(super) fn open_projector(&self, watch: &Watch) -> Result<Source> {
        ensure!(!self.is_tuned() && self.verification.is_none(), Refusal::ProjectorCannotRun);
        ensure!(!self.may_write_shards() && !self.goes_by_shard(), Refusal::ProjectorInShards);
        for preset in self.outputs.iter().filter_map(|output| output.recipe.preset) {
            ensure!(PRESETS.contains(&preset), Refusal::ProjectorPreset(preset));
        }

        // The towers are a small part of a checkpoint, so the rest is not downloaded.
        let repository = watch.locate(&self.source, if self.dry_run { Reach::Headers } else { Reach::Parts })?;
        let source = self.source.clone();
        let options = self.checkpoint.clone();
        let projector = watch.abandonable(move |_| {
            ensure!(repository.is_folder()?, Refusal::ProjectorNeedsCheckpoint(source));
            Ok(Projector::from_storage(&Storage::new(repository), &options)?)
        })?;
        projector.warnings().iter().for_each(|warning| watch.note(Note::Source(warning.clone())));
        let tensors = Arc::new(Cancellable(Box::new(projector), watch.cancel()));
        let source = Source { name: self.source.display().to_string(), tensors, origin: None };
        watch.protect(source.tensors.files());
        Ok(source)
    }
}
