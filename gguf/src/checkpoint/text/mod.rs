//! The text model of a checkpoint, presented as the GGUF model that it converts to.
//!
//! Opening reads the JSON files and the safetensors headers, and checks everything that can be
//! checked without the weights. Tensor data is rearranged as it is read.

mod blocks;
pub(super) mod config;
mod draft;
mod fusion;
mod layers;
mod mistral;
mod modules;
mod naming;
mod purpose;
pub(super) mod rearrange;
mod rope;
mod sampling;
mod t5;
mod unused;
mod weightless;

use std::borrow::Borrow;
use std::path::{Path, PathBuf};

pub use self::config::TEXT_ONLY;
use self::draft::Drafting;
pub use self::draft::{DRAFTS_APART, DraftBlocks};
use self::purpose::Purpose;
pub use self::weightless::Weightless;
use super::adapter::Adapter;
use super::card;
use super::folder::Folder;
use super::storage::{self, Part, Quantization, Storage, Weights, mlx};
use super::tokenizer::vocabulary::Vocabulary;
use super::tokenizer::{special, templates};
use super::view::View;
use super::view::panels::{Panels, WINDOW_BYTES, panel_len};
use crate::arch::description::{Description, Pooling};
use crate::arch::dialect::translation::Translation;
use crate::arch::dialect::without_root;
use crate::arch::family::Drafts;
use crate::arch::keys::VOCABULARY;
use crate::arch::role::EMBEDDING;
use crate::document::Document;
use crate::error::{Error, Result};
use crate::keys;
use crate::metadata::Metadata;
use crate::repository::{Access, Repository, StandIns};
use crate::source::TensorSource;
use crate::tensor::{TensorInfo, TensorType, Totals};
use crate::validate::{self, Finding, Severity};
use crate::value::Value;

/// What a checkpoint's files cannot say for themselves.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CheckpointOptions {
    /// The model's name, or its `owner/repo` on the hub. The default comes from the folder's name.
    pub name: Option<String>,
    /// Descriptive keys to set, such as `general.author`, after the name. `None` removes a key, or all the keys that begin
    /// with one that ends in a dot.
    pub metadata: Vec<(String, Option<Value>)>,
    /// The text of a Jinja template, in place of the default chat template.
    pub chat_template: Option<String>,
    /// The value of `tokenizer.ggml.pre`, in place of the one that the tokenizer's structure implies.
    pub tokenizer_pre: Option<String>,
    /// The folder or `hf://` address of a PEFT LoRA adapter, to be merged into the weights. A job also takes a LoRA file.
    pub lora: Option<PathBuf>,
    /// For a [`PeftAdapter`](crate::PeftAdapter): the folder or `hf://` address of its base, in place of the one it names.
    pub base: Option<PathBuf>,
    /// What becomes of draft blocks.
    pub drafts: DraftBlocks,
    /// The folder or `hf://` address of the model to take them from, for a fine-tune that has lost its own.
    pub drafts_from: Option<PathBuf>,
    /// How it gives one vector for a text, in place of what its files say. Its dense modules are then left out.
    pub pooling: Option<Pooling>,
    /// Files of weights whose data is elsewhere.
    pub stand_ins: StandIns,
    /// Joins the gate and up matrices of experts into one tensor, where llama.cpp takes that.
    pub fuse_experts: bool,
}

/// A folder of weights with its config and tokenizer.
///
/// Tensors have their GGUF names, shapes and row order. Vectors, routers and position embeddings are
/// F32; other matrices keep the type that they are stored in, except that FP8 becomes BF16. Quantized ones
/// have a type of blocks if one holds them exactly, and are otherwise expanded to floats.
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
    repacking: Option<String>,
    unused_config_keys: Vec<String>,
    skipped_tensors: Vec<String>,
    is_multimodal: bool,
    has_draft_blocks: bool,
}

impl Checkpoint {
    /// Opens the checkpoint in `folder`, or downloads the one at an `hf://` address. One that would not convert
    /// faithfully is an error.
    pub fn open(folder: &Path, options: &CheckpointOptions) -> Result<Self> {
        Self::open_in(&Repository::open_with(folder, &Access::default(), &options.stand_ins)?, options)
    }

    /// As [`open`](Self::open), for the folder that `repository` was opened at.
    pub fn open_in(repository: &Repository, options: &CheckpointOptions) -> Result<Self> {
        Self::read(Storage::new(repository.clone()), options)
    }

    /// The text model in `storage`. No weights are fetched until the config has been accepted.
    pub fn from_storage(storage: &Storage, options: &CheckpointOptions) -> Result<Self> {
        Self::read(storage, options)
    }

    fn read(storage: impl Borrow<Storage>, options: &CheckpointOptions) -> Result<Self> {
        let repository = &storage.borrow().repository().clone();
        let path = repository.path();
        let mut folder = Folder::open(repository)?;
        folder.check_is_checkpoint()?;
        let (config, family, dialect) = config::read(&mut folder)?;
        let quantization = Quantization::read(&config, &mut folder)?;
        let mut translation = config::translate(&config, family, dialect)?;
        let drafting = Drafting::new(&translation, options.drafts, options.drafts_from.is_some())?;
        let adapter = options.lora.as_deref().map(|path| Adapter::open(path, &mut folder)).transpose()?;

        folder.fetch_documents()?;
        let purpose = Purpose::read(options.pooling, options.name.as_deref(), &mut translation, &mut folder)?;
        let mut weights = storage.borrow().weights(&mut folder)?;
        let is_skipped = |path: &str| dialect.skipped.iter().any(|start| path.starts_with(start));
        let is_text = |path: &str| Part::of(path) == Part::Text && !drafting.holds(path) && !is_skipped(path);
        let mut model = storage::decode(&weights, &quantization, is_text)?;
        let mut skipped_tensors = storage::skipped(&weights, is_text);
        let is_stored = |is_part: &dyn Fn(&str) -> bool| skipped_tensors.iter().any(|name| is_part(without_root(name)));
        let is_multimodal = is_stored(&|path| Part::of(path) == Part::Vision);
        let has_drafts = options.drafts_from.is_some() || is_stored(&|path| drafting.holds(path));
        let has_draft_blocks = has_drafts && !matches!(family.drafts, Drafts::Refused);
        if options.drafts_from.is_none() {
            model.extend(drafting.decode(&weights, &quantization)?);
        }
        mlx::undo(&mut model, &mut folder)?;
        if let Some(base) = &options.drafts_from {
            model.extend(drafting.take_from(base, &translation, &mut weights, &mut folder)?);
        }
        blocks::prepare(&mut model, &translation);
        t5::prepare(&mut model, &translation, &weights)?;
        let tied = config.flag("tie_word_embeddings")?.unwrap_or(false);
        // A model that only embeds is often published without its head.
        let lacks_head = purpose.pooling != Pooling::None && !model.contains_key("lm_head.weight");
        let tied = family.has_head() && (tied || lacks_head);
        if family.has_head() {
            naming::complete_ends(&mut model, tied, dialect, &weights, &mut folder)?;
        }
        if let Some(adapter) = &adapter {
            skipped_tensors.extend(adapter.merge(&mut model, tied, dialect, &mut weights, &mut folder)?);
        }
        drafting.finish(&mut model, &mut skipped_tensors, &mut translation)?;
        purpose.add_head(&mut model, &mut translation, &mut folder)?;
        let dense = purpose.modules.dense_matrices(&mut translation, &mut weights, &mut folder)?;
        folder.warnings.append(&mut translation.warnings);
        if tied && family.can_tie_head() {
            naming::drop_tied_head(&mut model, dialect, &weights)?;
        }
        // The stored tensors' names and the vocabulary can each take tens of megabytes, so they are not held together.
        drop((storage, std::mem::take(&mut weights.tensors)));
        let mut placed = naming::place(model, dense, &translation, &weights)?;
        if options.fuse_experts {
            fusion::fuse_experts(&mut placed, family.name, &mut folder);
        }
        let (tensors, views) = naming::describe(placed, &folder)?;
        let repacking = blocks::report(&tensors, &views, &mut folder);
        let rows = embedding_rows(&config, &tensors, adapter.is_some())?;
        if translation.count(VOCABULARY) > 0 {
            translation.set(VOCABULARY, rows);
        }

        let mut metadata = Metadata::default();
        metadata.set(keys::ARCHITECTURE, family.name);
        card::describe(&mut folder, Totals::of(&tensors).parameters, &mut metadata)?;
        if let Some(adapter) = &adapter {
            card::describe_fine_tune(&adapter.description(&mut folder)?, &mut metadata);
        }
        describe_settings(&translation, rows, options, &mut folder, &mut metadata)?;
        purpose.add_template(&mut metadata);
        check(path, &metadata, &tensors)?;
        purpose.warn_of_token_types(&metadata, &mut folder);

        let unused_config_keys = unused::report(&config, family, &mut folder);
        let Folder { path, tokenizer_home, documents, warnings, .. } = folder;
        Ok(Self {
            path,
            tokenizer_home: tokenizer_home.path().into(),
            documents,
            weights,
            config: format!("{}{:?}", config.root, options.drafts),
            metadata,
            tensors,
            views,
            panels: Panels::default(),
            warnings,
            repacking,
            unused_config_keys,
            skipped_tensors,
            is_multimodal,
            has_draft_blocks,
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

    /// The names of the tensors that were stored as FP8, and are presented as BF16.
    pub fn fp8_tensors(&self) -> impl Iterator<Item = &str> {
        let is_fp8 = |view: &View| view.ty == TensorType::BF16 && view.is_from_fp8();
        self.tensors.iter().zip(&self.views).filter(move |(_, view)| is_fp8(view)).map(|(tensor, _)| tensor.name())
    }

    /// Whether its weights hold a tower for images or sound, which is left to a [`Projector`](crate::Projector).
    pub fn is_multimodal(&self) -> bool {
        self.is_multimodal
    }

    /// Whether it has draft blocks that convert [alone](DraftBlocks::Alone).
    pub fn has_draft_blocks(&self) -> bool {
        self.has_draft_blocks
    }

    /// A sentence on the quantized matrices that keep every code and scale, if any do. A warning names the others.
    pub fn repacking(&self) -> Option<&str> {
        self.repacking.as_deref()
    }

    /// Ways in which the converted model may differ from what its author meant.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

/// Sets the user's keys, and those of the config, the tokenizer, the chat templates and sampling. The embedding has
/// `rows` rows.
fn describe_settings(
    translation: &Translation,
    rows: u32,
    options: &CheckpointOptions,
    folder: &mut Folder,
    metadata: &mut Metadata,
) -> Result<()> {
    card::apply_overrides(options, metadata);
    for (key, value) in translation.metadata.iter().chain(translation.other_keys.iter()) {
        metadata.set(key, value.clone());
    }
    let vocabulary = Vocabulary::read(folder, translation.dialect.tokenizer_class, rows as usize)?;
    vocabulary.describe(options.tokenizer_pre.as_deref(), folder, metadata)?;
    let templates = templates::read(folder, &vocabulary.config, options.chat_template.as_deref())?;
    let generation = folder.json("generation_config.json")?;
    special::describe(&vocabulary, [translation.config, &generation], &templates, folder, metadata)?;
    sampling::describe(&generation, folder, metadata);
    templates::describe(&templates, metadata);
    card::respell_name(metadata, |token| vocabulary.id(token).is_some());
    Ok(())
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
    let model = Description::read(metadata)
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
        let panel_len = panel_len(info.rows(), row_bytes);
        if view.is_transposed() && panel_len > 0 && WINDOW_BYTES.contains(&out.len()) {
            return self.panels.read(tensor, (info.byte_len(), panel_len), offset, out, read);
        }
        read(offset, out)
    }

    fn fingerprint(&self) -> Option<String> {
        Some(self.weights.fingerprint()? + &self.config)
    }

    fn check_unchanged(&self) -> Result<()> {
        self.weights.files.iter().try_for_each(|file| file.check_unchanged())
    }

    fn mapped(&self, tensor: usize) -> Option<&[u8]> {
        self.views[tensor].mapped(&self.weights.files)
    }
}
