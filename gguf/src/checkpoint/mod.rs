//! Hugging Face checkpoints.
//!
//! A [repository](crate::repository) gives bytes, [`Storage`] gives the tensors as they were trained, and a source
//! presents some of them as a GGUF model. [`Checkpoint`] is the source of the text model, and [`Projector`] of its
//! towers for images and sound.

mod adapter;
pub(crate) mod card;
pub(crate) mod folder;
mod projector;
mod storage;
mod text;
pub(crate) mod tokenizer;
mod tokenizer_files;
mod view;

use std::path::Path;

pub use self::adapter::PeftAdapter;
pub use self::projector::Projector;
pub use self::storage::Storage;
pub use self::text::{Checkpoint, CheckpointOptions, DRAFTS_APART, DraftBlocks, TEXT_ONLY, Weightless};
use crate::error::Result;
use crate::reader::Gguf;
use crate::repository::{Access, Repository};
use crate::source::TensorSource;

/// Opens a GGUF file, any shard of a set, or a checkpoint folder, here or on the hub. Returns it with its warnings.
pub fn open_model(path: impl AsRef<Path>, options: &CheckpointOptions) -> Result<(Box<dyn TensorSource>, Vec<String>)> {
    let repository = Repository::open_with(path.as_ref(), &Access::default(), &options.stand_ins)?;
    if !repository.is_folder()? {
        return Ok((Box::new(Gguf::open_in(&repository)?), Vec::new()));
    }
    let checkpoint = Checkpoint::open_in(&repository, options)?;
    let warnings = checkpoint.warnings().into();
    Ok((Box::new(checkpoint), warnings))
}
