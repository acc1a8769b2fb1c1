//! A checkpoint's towers for images and sound, presented as the projector file that they convert to.

mod config;
mod image_break;
mod lineages;
mod naming;
mod preprocessor;
mod rearrange;

use std::path::{Path, PathBuf};

use self::config::Translation;
pub(super) use self::lineages::advice;
use super::card;
use super::folder::Folder;
use super::storage::{self, Part, Quantization, Storage, Weights};
use super::text::CheckpointOptions;
use super::view::View;
use crate::arch::projector::{IMAGE_BREAK, PIXTRAL, PROJECTOR_ARCHITECTURE};
use crate::error::{Error, Result};
use crate::keys;
use crate::metadata::Metadata;
use crate::repository::{Access, Repository};
use crate::source::TensorSource;
use crate::tensor::{TensorInfo, Totals};
use crate::validate::{self, Severity};

/// The encoders of a multimodal checkpoint, and the layers that join them to its text model.
///
/// Tensors have their GGUF names and shapes. Vectors, kernels and position embeddings are F32; other matrices keep the
/// type that they are stored in.
#[derive(Debug)]
pub struct Projector {
    path: PathBuf,
    documents: Vec<(PathBuf, u64)>,
    weights: Weights,
    metadata: Metadata,
    tensors: Vec<TensorInfo>,
    views: Vec<View>,
    warnings: Vec<String>,
}

impl Projector {
    /// Opens the projector of the checkpoint in `folder`, or of the one at an `hf://` address. One that would not
    /// convert faithfully is an error. Of the `options`, only the name, the metadata and the stand-ins apply.
    pub fn open(folder: &Path, options: &CheckpointOptions) -> Result<Self> {
        let repository = Repository::open_with(folder, &Access::default(), &options.stand_ins)?;
        Self::from_storage(&Storage::new(repository), options)
    }

    /// The projector in `storage`. No weights are fetched until the config has been accepted.
    pub fn from_storage(storage: &Storage, options: &CheckpointOptions) -> Result<Self> {
        let repository = storage.repository();
        let mut folder = Folder::open(repository)?;
        folder.check_is_checkpoint()?;
        if options.lora.is_some() {
            return Err(folder.error("an adapter cannot be merged into a projector"));
        }
        let translation = Translation::read(&mut folder)?;
        let quantization = Quantization::read(&translation.config, &mut folder)?;

        let weights = storage.weights(&mut folder)?;
        let mut model = storage::decode(&weights, &quantization, |path| Part::of(path) == Part::Vision)?;
        if model.is_empty() {
            return Err(folder.error(
                "config.json describes a vision tower, but the weights hold none; \
                 for a fine-tune of the text model alone, convert the projector of its base model",
            ));
        }
        if translation.towers.iter().any(|tower| tower.kind.name == PIXTRAL.name) {
            model.insert(IMAGE_BREAK.into(), image_break::embedding(&weights, &quantization, &mut folder)?);
        }
        let (tensors, views) = naming::present(&model, &translation, &weights)?;
        translation.check_switches(&tensors)?;

        let mut metadata = Metadata::default();
        metadata.set(keys::ARCHITECTURE, PROJECTOR_ARCHITECTURE);
        card::describe(&mut folder, Totals::of(&tensors).parameters, &mut metadata)?;
        card::apply_overrides(options, &mut metadata);
        metadata.set(keys::TYPE, "mmproj");
        for (key, value) in translation.metadata.iter() {
            metadata.set(key, value.clone());
        }
        let mut findings = validate::check_model(&metadata, &tensors).into_iter();
        if let Some(fault) = findings.find(|finding| finding.severity != Severity::Note) {
            return Err(folder.error(format!("the weights do not match config.json: {}", fault.message)));
        }

        let Folder { path, documents, warnings, .. } = folder;
        Ok(Self { path, documents, weights, metadata, tensors, views, warnings })
    }

    /// Ways in which the converted projector may differ from what its author meant.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl TensorSource for Projector {
    fn path(&self) -> &Path {
        &self.path
    }

    fn files(&self) -> Vec<&Path> {
        let weights = self.weights.files.iter().map(|file| file.path());
        weights.chain(self.documents.iter().map(|(path, _)| path.as_path())).collect()
    }

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn tensors(&self) -> &[TensorInfo] {
        &self.tensors
    }

    fn read(&self, tensor: usize, offset: u64, out: &mut [u8]) -> Result<()> {
        let info = &self.tensors[tensor];
        if offset.saturating_add(out.len() as u64) > info.byte_len() {
            return Err(Error::model(&self.path, format!("a read runs past the end of tensor {}", info.name())));
        }
        self.views[tensor].read(&self.weights.files, offset, out)
    }

    fn check_unchanged(&self) -> Result<()> {
        self.weights.files.iter().try_for_each(|file| file.check_unchanged())
    }

    fn mapped(&self, tensor: usize) -> Option<&[u8]> {
        self.views[tensor].mapped(&self.weights.files)
    }
}
