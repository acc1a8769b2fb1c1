//! A checkpoint's settings and tokenizer, without its weights.

use std::path::PathBuf;

use super::purpose::Purpose;
use super::{CheckpointOptions, check_loadable, config, describe_settings};
use crate::checkpoint::card;
use crate::checkpoint::folder::Folder;
use crate::error::Result;
use crate::keys;
use crate::metadata::Metadata;
use crate::repository::Repository;

/// What a file holds that llama.cpp loads as a vocabulary.
#[derive(Debug)]
pub struct Weightless {
    /// The keys of the converted model, but for those that only its weights tell.
    pub metadata: Metadata,
    /// The files that were read.
    pub files: Vec<PathBuf>,
    /// Ways in which the tokenizer may differ from what its author meant.
    pub warnings: Vec<String>,
}

impl Weightless {
    /// Reads the checkpoint that `repository` was opened at. Its weights may be absent.
    pub fn read(repository: &Repository, options: &CheckpointOptions) -> Result<Self> {
        let mut folder = Folder::open(repository)?;
        folder.check_is_checkpoint()?;
        let (config, family, dialect) = config::read(&mut folder)?;
        let mut translation = config::translate(&config, family, dialect)?;
        let rows = config.count("vocab_size")?;
        let rows =
            rows.ok_or_else(|| config.error("vocab_size is missing, and without weights nothing else tells it"))?;
        folder.fetch_documents()?;
        let purpose = Purpose::read(options.pooling, options.name.as_deref(), &mut translation, &mut folder)?;

        let mut metadata = Metadata::default();
        metadata.set(keys::ARCHITECTURE, family.name);
        card::describe(&mut folder, 0, &mut metadata)?;
        metadata.remove(keys::SIZE_LABEL);
        describe_settings(&translation, rows, options, &mut folder, &mut metadata)?;
        purpose.add_template(&mut metadata);
        check_loadable(repository.path(), &metadata, &[])?;

        let files = folder.documents.into_iter().map(|(path, _)| path).collect();
        Ok(Self { metadata, files, warnings: folder.warnings })
    }
}
