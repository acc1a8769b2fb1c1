//! The source of a release, held to one commit.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ggufkit_gguf::internal::lora::is_adapter;
use ggufkit_gguf::repository::Reach;
use ggufkit_gguf::{CheckpointOptions, Hashes, Totals, keys};

use super::Release;
use super::manifest::{ReleaseSource, digest};
use super::names::is_repository;
use crate::job::source::Source;
use crate::job::watch::Watch;
use crate::job::{Refusal, Stage};

pub(super) struct Input {
    /// On the hub, with the commit that it had when the run began.
    pub address: PathBuf,
    options: CheckpointOptions,
    /// Its data may be remote.
    pub headers: Source,
    pub about: ReleaseSource,
    /// Whether the commit says all about the weights.
    is_pinned: bool,
}

impl Input {
    /// Downloads no weights.
    pub fn open(job: &Release, watch: &Watch) -> Result<Self> {
        let repository = watch.locate(&job.source, Reach::Headers)?;
        let is_within = same_file::is_same_file(repository.path(), &job.folder).unwrap_or(false);
        ensure!(!is_within, Refusal::ReleaseIntoSource(job.folder.clone()));
        let address = repository.pinned_address().map_or(job.source.clone(), PathBuf::from);
        let headers = watch.open_in(&address, &repository, &job.checkpoint)?;
        let metadata = headers.tensors.metadata();
        ensure!(!is_adapter(metadata), Refusal::ReleaseOfAdapter);

        let stem = || Path::new(&headers.name).file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let name = metadata.text(keys::NAME).map_or_else(stem, String::from);
        let is_changed = job.checkpoint.lora.is_some() || job.checkpoint.drafts_from.is_some();
        let stated = metadata.text("general.organization").map(|owner| format!("{owner}/{name}"));
        let on_hub = repository.hub_id().map(String::from).or(stated.filter(|id| is_repository(id)));
        let about = ReleaseSource {
            name,
            // A merged adapter makes another model, of which these are not the quants.
            repository: on_hub.filter(|_| job.checkpoint.lora.is_none()),
            commit: repository.commit().map(String::from),
            key: String::new(),
        };
        let is_pinned = about.commit.is_some() && !is_changed;
        Ok(Self { address, options: job.checkpoint.clone(), headers, about, is_pinned })
    }

    /// The model with its data on this machine.
    pub fn whole(&self, watch: &Watch) -> Result<Source> {
        watch.open_in(&self.address, &watch.locate(&self.address, Reach::Whole)?, &self.options)
    }

    /// Sets the key. Unless a commit stands for them, that reads all weights.
    pub fn identify(&mut self, watch: &Watch) -> Result<()> {
        let data = if self.is_pinned {
            self.address.display().to_string()
        } else {
            let source = self.whole(watch)?.tensors;
            let meter = watch.meter(Stage::Hashing, Totals::of(source.tensors()).bytes);
            Hashes::of(&*source, false, &|bytes| meter.add(bytes))?.overall
        };
        let source = &self.headers.tensors;
        self.about.key = digest(format!("{data} {:?} {:?}", source.metadata(), source.tensors()));
        Ok(())
    }
}
