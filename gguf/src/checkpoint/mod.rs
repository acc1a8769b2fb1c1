//! Hugging Face checkpoints, presented as the GGUF model that they convert to.
//!
//! Opening reads the JSON files and the safetensors headers, and checks everything that can be
//! checked without the weights. Tensor data is rearranged as it is read.

mod card;
mod config;
mod decoding;
mod dialects;
mod folder;
mod layers;
mod lora;
mod mlx;
mod naming;
mod pretokenizer;
mod protobuf;
mod rope;
mod sampling;
mod sentencepiece;
mod special;
mod steps;
mod templates;
mod tokenizer_layout;
mod turn_ending;
mod unused;
mod view;
mod vocab_files;
mod vocabulary;
mod weights;

use std::path::{Path, PathBuf};

use self::config::Settings;
use self::decoding::{DRAFT, Quantization};
use self::dialects::settings::VOCABULARY;
use self::folder::{Document, Folder};
use self::lora::Adapter;
use self::naming::EMBEDDING;
pub use self::tokenizer_layout::to_first_tokenizer_layout;
use self::view::View;
use self::view::panels::{PANEL_BYTES, Panels, WINDOW_BYTES};
use self::vocabulary::Vocabulary;
use self::weights::Weights;
use crate::arch::Hyperparameters;
use crate::error::{Error, Result};
use crate::keys;
use crate::metadata::Metadata;
use crate::reader::Gguf;
use crate::repository::{Access, DataFile, Repository, StandIns};
use crate::source::TensorSource;
use crate::tensor::{TensorInfo, Totals};
use crate::validate::{self, Finding, Severity};

/// What a checkpoint's files cannot say for themselves.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CheckpointOptions {
    /// The model's name, or its `owner/repo` on the hub. The default comes from the folder's name.
    pub name: Option<String>,
    /// The value of `tokenizer.ggml.pre`, in place of the one that the tokenizer's structure implies.
    pub tokenizer_pre: Option<String>,
    /// The folder or `hf://` address of a PEFT LoRA adapter, to be merged into the weights.
    pub lora: Option<PathBuf>,
    /// Files of weights whose data is elsewhere.
    pub stand_ins: StandIns,
}

/// A folder of safetensors weights with its config and tokenizer.
///
/// Tensors have their GGUF names, shapes and row order. Vectors, routers and position embeddings are
/// F32; other matrices keep the type that they are stored in, except that FP8 becomes BF16.
#[derive(Debug)]
pub struct Checkpoint {
    path: PathBuf,
    tokenizer_home: PathBuf,
    documents: Vec<(PathBuf, u64)>,
    weights: Weights,
    /// The settings by which the weights are read.
    config: String,
    metadata: Metadata,
    tensors: Vec<TensorInfo>,
    views: Vec<View>,
    panels: Panels,
    warnings: Vec<String>,
    unused_config_keys: Vec<String>,
    skipped_tensors: Vec<String>,
}

impl Checkpoint {
    /// Opens the checkpoint in `folder`, or downloads the one at an `hf://` address. One that would not convert
    /// faithfully is an error.
    pub fn open(folder: &Path, options: &CheckpointOptions) -> Result<Self> {
        Self::open_in(&Repository::open_with(folder, &Access::default(), &options.stand_ins)?, options)
    }

    /// As [`open`](Self::open), for the folder that `repository` was opened at. No weights are fetched until the
    /// config has been accepted.
    pub fn open_in(repository: &Repository, options: &CheckpointOptions) -> Result<Self> {
        let path = repository.path();
        let mut folder = Folder::open(repository)?;
        folder.check_is_checkpoint()?;
        let (config, dialect) = config::read(&mut folder)?;
        let quantization = Quantization::read(&config, &mut folder)?;
        let mut settings = Settings::read(&config, dialect, &mut folder)?;
        let adapter = options.lora.as_deref().map(|path| Adapter::open(path, &mut folder)).transpose()?;

        folder.fetch_documents()?;
        let mut weights = Weights::open(&mut folder)?;
        let (mut model, mut skipped_tensors) = decoding::decode(&weights, &quantization)?;
        mlx::undo(&mut model, &mut folder)?;
        let has_draft = skipped_tensors.iter().any(|name| dialects::without_root(name).starts_with(DRAFT));
        config::note_draft_layers(&config, has_draft, &settings, &mut folder);
        let tied = config.flag("tie_word_embeddings")?.unwrap_or(false);
        naming::complete_ends(&mut model, tied, dialect, &weights, &mut folder)?;
        if let Some(adapter) = &adapter {
            skipped_tensors.extend(adapter.merge(&mut model, dialect, &mut weights, &mut folder)?);
        }
        if tied {
            naming::drop_tied_head(&mut model, dialect, &weights)?;
        }
        let (tensors, views) = naming::present(&model, &settings, &weights, &folder)?;
        let rows = embedding_rows(&config, &tensors, adapter.is_some())?;
        if settings.count(VOCABULARY) > 0 {
            settings.set(VOCABULARY, rows);
        }

        let mut metadata = Metadata::default();
        metadata.set(keys::ARCHITECTURE, dialect.family);
        card::describe(
            &mut folder,
            options.name.as_deref().or(repository.hub_id()),
            Totals::of(&tensors).parameters,
            &mut metadata,
        )?;
        for (key, value) in settings.metadata.iter() {
            metadata.set(key, value.clone());
        }
        let vocabulary = Vocabulary::read(&mut folder, dialect.family, rows as usize)?;
        vocabulary.describe(options.tokenizer_pre.as_deref(), &mut folder, &mut metadata)?;
        let templates = templates::read(&mut folder, &vocabulary.config)?;
        let generation = folder.json("generation_config.json")?;
        special::describe(&vocabulary, [&config, &generation], &templates, &mut folder, &mut metadata)?;
        sampling::describe(&generation, &mut folder, &mut metadata);
        templates::describe(&templates, &mut metadata);
        card::respell_name(&mut metadata, |token| vocabulary.id(token).is_some());
        check(path, &metadata, &tensors)?;

        let unused_config_keys = unused::report(&config, dialect, &mut folder);
        let (Folder { path, tokenizer_home, documents, warnings, .. }, panels) = (folder, Panels::default());
        Ok(Self {
            path,
            tokenizer_home: tokenizer_home.path().into(),
            documents,
            weights,
            config: config.root.to_string(),
            metadata,
            tensors,
            views,
            panels,
            warnings,
            unused_config_keys,
            skipped_tensors,
        })
    }

    /// The folder of the tokenizer and the chat templates: the checkpoint's, or that of an adapter with its own.
    pub fn tokenizer_folder(&self) -> &Path {
        &self.tokenizer_home
    }

    /// Every file that the model is read from, with its length in bytes.
    pub fn file_sizes(&self) -> impl Iterator<Item = (&Path, u64)> {
        let weights = self.weights.files.iter().map(|file| (file.path(), file.len().unwrap_or(0)));
        weights.chain(self.documents.iter().map(|(path, len)| (path.as_path(), *len)))
    }

    /// Keys of config.json that affect the maths in transformers, and went unused. A warning names them too.
    pub fn unused_config_keys(&self) -> &[String] {
        &self.unused_config_keys
    }

    /// Stored tensors that are left out on purpose, such as a vision tower or a mask. Every other one is used.
    pub fn skipped_tensors(&self) -> &[String] {
        &self.skipped_tensors
    }

    /// Ways in which the converted model may differ from what its author meant.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

/// The rows of the token embedding, which the token list must match. An adapter may have changed their number.
fn embedding_rows(config: &Document, tensors: &[TensorInfo], is_adapted: bool) -> Result<u32> {
    let rows =
        tensors.iter().find(|tensor| tensor.name() == EMBEDDING).and_then(|tensor| tensor.rows().try_into().ok());
    let rows =
        rows.ok_or_else(|| config.error(format!("the weights do not match it: tensor {EMBEDDING} is missing")))?;
    match config.count("vocab_size")? {
        Some(size) if size != rows && !is_adapted => {
            Err(config.error(format!("vocab_size is {size}, but the token embedding has {rows} rows")))
        }
        _ => Ok(rows),
    }
}

/// Holds the converted model to its family's row of the architecture table, and to what llama.cpp can load.
fn check(path: &Path, metadata: &Metadata, tensors: &[TensorInfo]) -> Result<()> {
    let model = Hyperparameters::read(metadata)
        .map_err(|error| Error::model(path, format!("config.json describes no usable model: {error}")))?;
    let mismatches = model.mismatches(tensors);
    let Some(first) = mismatches.first() else { return check_loadable(path, metadata, tensors) };
    let count =
        if mismatches.len() > 1 { format!(" (the first of {} faults)", mismatches.len()) } else { String::new() };
    Err(Error::model(path, format!("the weights do not match config.json: {first}{count}")))
}

/// Faults that leave a faithful model, which an edit or another runtime can use, are for the writer to warn of.
fn check_loadable(path: &Path, metadata: &Metadata, tensors: &[TensorInfo]) -> Result<()> {
    const TOLERATED: [&str; 4] = ["chat-template", "special-token-id", "layer-pattern", validate::NEEDS_NEWER];
    let is_fatal = |finding: &Finding| finding.severity == Severity::Error && !TOLERATED.contains(&finding.code);
    match validate::check_model(metadata, tensors).into_iter().find(is_fatal) {
        Some(fault) => Err(Error::model(path, format!("llama.cpp could not use this model: {}", fault.message))),
        None => Ok(()),
    }
}

impl TensorSource for Checkpoint {
    fn path(&self) -> &Path {
        &self.path
    }

    fn files(&self) -> Vec<&Path> {
        self.file_sizes().map(|(path, _)| path).collect()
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
        let read = |offset, out: &mut [u8]| view.read(&self.weights.files, offset, out);
        let row_bytes = info.byte_len() / info.rows();
        let panel_len = PANEL_BYTES as u64 / row_bytes * row_bytes;
        if view.is_transposed() && panel_len > 0 && WINDOW_BYTES.contains(&out.len()) {
            return self.panels.read(tensor, (info.byte_len(), panel_len), offset, out, read);
        }
        read(offset, out)
    }

    fn fingerprint(&self) -> Option<String> {
        Some(self.weights.fingerprint()? + &self.config)
    }

    fn check_unchanged(&self) -> Result<()> {
        self.weights.files.iter().try_for_each(DataFile::check_unchanged)
    }

    fn mapped(&self, tensor: usize) -> Option<&[u8]> {
        self.views[tensor].mapped(&self.weights.files)
    }
}

/// Opens a GGUF file, any shard of a set, or a checkpoint folder, here or on the hub. Returns it with its warnings.
pub fn open_model(path: impl AsRef<Path>, options: &CheckpointOptions) -> Result<(Box<dyn TensorSource>, Vec<String>)> {
    let repository = Repository::open_with(path.as_ref(), &Access::default(), &options.stand_ins)?;
    if !repository.is_folder()? {
        return Ok((Box::new(Gguf::open_in(&repository)?), Vec::new()));
    }
    let checkpoint = Checkpoint::open_in(&repository, options)?;
    let warnings = checkpoint.warnings.clone();
    Ok((Box::new(checkpoint), warnings))
}
