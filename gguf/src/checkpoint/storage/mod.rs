//! A checkpoint's weights as they are stored, and a decoder for each way of storing them.

mod decode;
mod floats;
mod fp8;
mod index;
mod integers;
pub(super) mod mlx;
mod mxfp4;
mod quantization;
mod safetensors;
mod table;

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

pub(super) use self::decode::{Model, Weight, decode, skipped};
pub(super) use self::floats::floats;
pub(super) use self::quantization::Quantization;
pub(super) use self::safetensors::Weights;
use super::folder::Folder;
use crate::error::Result;
use crate::repository::Repository;

/// The files of one checkpoint, from which several models can be made. Each is opened, and downloaded, once.
#[derive(Debug)]
pub struct Storage {
    repository: Repository,
    opened: Mutex<Option<Opened>>,
}

#[derive(Clone, Debug)]
struct Opened {
    weights: Weights,
    /// The index of the files, if there is one, and its length.
    documents: Vec<(PathBuf, u64)>,
}

/// The models that one checkpoint can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    Text,
    /// Towers for images and sound, and their projectors.
    Vision,
    /// Layers for speculative decoding.
    Draft,
}

impl Part {
    /// The part that the tensor called `path` within the decoder belongs to.
    pub fn of(path: &str) -> Self {
        #[rustfmt::skip]
        const VISION: &[&str] = &[
            "visual.", "vision", "multi_modal_projector.", "mm_projector.", "patch_merger.", "pre_mm_projector_norm.",
            "embed_vision.", "audio_tower.", "embed_audio.",
        ];
        if path.starts_with("mtp.") {
            Self::Draft
        } else if VISION.iter().any(|start| path.starts_with(start)) {
            Self::Vision
        } else {
            Self::Text
        }
    }
}

impl Storage {
    /// The checkpoint in the folder that `repository` was opened at. Nothing is read yet.
    pub fn new(repository: Repository) -> Self {
        Self { repository, opened: Mutex::default() }
    }

    /// Where the files are.
    pub fn repository(&self) -> &Repository {
        &self.repository
    }

    /// The stored tensors, for a source that is reading `folder`.
    pub(super) fn weights(&self, folder: &mut Folder) -> Result<Weights> {
        let mut opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        let Opened { weights, documents } = match &*opened {
            Some(opened) => opened.clone(),
            None => {
                let mut own = Folder::open(&self.repository)?;
                let weights = Weights::open(&mut own)?;
                opened.insert(Opened { weights, documents: own.documents }).clone()
            }
        };
        folder.documents.extend(documents);
        Ok(weights)
    }
}
