//! Hugging Face checkpoints, presented as the GGUF model that they convert to.
//!
//! Opening reads the JSON files and the safetensors headers, and checks everything that can be
//! checked without the weights. Tensor data is rearranged as it is read.

mod card;
mod config;
mod dialects;
mod folder;
mod naming;
mod panels;
mod pretokenizer;
mod special;
mod templates;
mod view;
mod vocabulary;
mod weights;

use std::path::{Path, PathBuf};

use self::folder::Folder;
use self::panels::{PANEL_BYTES, Panels, WINDOW_BYTES};
use self::view::{Order, View};
use self::vocabulary::Vocabulary;
use self::weights::Weights;
use crate::arch::Hyperparameters;
use crate::error::{Error, Result};
use crate::keys;
use crate::metadata::Metadata;
use crate::reader::Gguf;
use crate::source::TensorSource;
use crate::tensor::{TensorInfo, Totals};

/// What a checkpoint's files cannot say for themselves.
#[derive(Clone, Debug, Default)]
pub struct CheckpointOptions {
    /// The model's name, or its `owner/repo` on the hub. The default comes from the folder's name.
    pub name: Option<String>,
    /// The value of `tokenizer.ggml.pre`, in place of the one that the tokenizer's structure implies.
    pub tokenizer_pre: Option<String>,
}

/// A folder of safetensors weights with its config and tokenizer.
///
/// Tensors have their GGUF names, shapes and row order. Vectors and position embeddings are F32;
/// other matrices keep the type that they are stored in.
#[derive(Debug)]
pub struct Checkpoint {
    path: PathBuf,
    documents: Vec<PathBuf>,
    weights: Weights,
    metadata: Metadata,
    tensors: Vec<TensorInfo>,
    views: Vec<View>,
    panels: Panels,
    warnings: Vec<String>,
}

impl Checkpoint {
    /// Opens the checkpoint in `folder`. One that would not convert faithfully is an error.
    pub fn open(folder: &Path, options: &CheckpointOptions) -> Result<Self> {
        let path = folder;
        let mut folder = Folder::open(path)?;
        let config = folder.required_json("config.json")?;
        let dialect = config::dialect(&config)?;
        let settings = config::settings(&config, dialect, &mut folder)?;
        let weights = Weights::open(&mut folder)?;
        let (tensors, views) = naming::present(&weights, &config, dialect, &settings, &mut folder)?;

        let mut metadata = Metadata::default();
        metadata.set(keys::ARCHITECTURE, dialect.family);
        card::describe(&mut folder, options.name.as_deref(), Totals::of(&tensors).parameters, &mut metadata)?;
        for (key, value) in settings.iter() {
            metadata.set(key, value.clone());
        }
        let vocabulary = Vocabulary::read(&mut folder, config::embedding_rows(&config, &tensors)?)?;
        vocabulary.describe(options.tokenizer_pre.as_deref(), &mut folder, &mut metadata)?;
        let templates = templates::read(&mut folder, &vocabulary.config)?;
        special::describe(&vocabulary, &config, &templates, &mut folder, &mut metadata)?;
        templates::describe(&templates, &mut metadata);
        check(path, &metadata, &tensors)?;

        let Folder { path, documents, warnings } = folder;
        Ok(Self { path, documents, weights, metadata, tensors, views, panels: Panels::default(), warnings })
    }

    /// Ways in which the converted model may differ from what its author meant.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

/// Holds the converted model to its family's row of the architecture table.
fn check(path: &Path, metadata: &Metadata, tensors: &[TensorInfo]) -> Result<()> {
    let model = Hyperparameters::read(metadata)
        .map_err(|error| Error::model(path, format!("config.json describes no usable model: {error}")))?;
    let mismatches = model.mismatches(tensors);
    let Some(first) = mismatches.first() else { return Ok(()) };
    let count =
        if mismatches.len() > 1 { format!(" (the first of {} faults)", mismatches.len()) } else { String::new() };
    Err(Error::model(path, format!("the weights do not match config.json: {first}{count}")))
}

impl TensorSource for Checkpoint {
    fn path(&self) -> &Path {
        &self.path
    }

    fn files(&self) -> Vec<&Path> {
        self.weights.files.iter().map(|file| &file.path).chain(&self.documents).map(PathBuf::as_path).collect()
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
        let view = &self.views[tensor];
        let read = |offset, out: &mut [u8]| view.read(&self.weights.files[view.file], offset, out);
        let row_bytes = info.byte_len() / info.rows();
        let panel_len = PANEL_BYTES as u64 / row_bytes * row_bytes;
        if view.order == Order::Transposed && panel_len > 0 && WINDOW_BYTES.contains(&out.len()) {
            return self.panels.read(tensor, (info.byte_len(), panel_len), offset, out, read);
        }
        read(offset, out)
    }

    fn mapped(&self, tensor: usize) -> Option<&[u8]> {
        let view = &self.views[tensor];
        view.mapped(&self.weights.files[view.file])
    }
}

/// Opens a GGUF file, any shard of a set, or a checkpoint folder. Returns it with its warnings.
pub fn open_model(path: impl AsRef<Path>, options: &CheckpointOptions) -> Result<(Box<dyn TensorSource>, Vec<String>)> {
    let path = path.as_ref();
    if !path.is_dir() {
        return Ok((Box::new(Gguf::open(path)?), Vec::new()));
    }
    let checkpoint = Checkpoint::open(path, options)?;
    let warnings = checkpoint.warnings.clone();
    Ok((Box::new(checkpoint), warnings))
}
