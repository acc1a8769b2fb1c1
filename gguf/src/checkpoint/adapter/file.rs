//! A PEFT adapter, presented as the LoRA file that it converts to.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::contents::Contents;
use super::pairs::{self, Pair};
use super::{Adapter, CONFIG};
use crate::arch::description::Description;
use crate::arch::dialect::translation::Translation;
use crate::arch::keys::VOCABULARY;
use crate::arch::role::{EMBEDDING, OUTPUT};
use crate::arch::tensors::TensorMismatch;
use crate::checkpoint::storage::Weights;
use crate::checkpoint::text::config;
use crate::checkpoint::view::View;
use crate::checkpoint::{CheckpointOptions, DraftBlocks, card};
use crate::error::{Error, Result};
use crate::metadata::Metadata;
use crate::repository::Repository;
use crate::source::TensorSource;
use crate::tensor::{TensorInfo, TensorType, Totals};
use crate::{keys, lora};

/// A folder with a LoRA adapter that PEFT saved.
///
/// Each adapted tensor of the base has a `.lora_a` and a `.lora_b`, under its GGUF name and in its row order. Of the
/// base model, only the config is read.
#[derive(Debug)]
pub struct PeftAdapter {
    path: PathBuf,
    documents: Vec<(PathBuf, u64)>,
    weights: Weights,
    metadata: Metadata,
    tensors: Vec<TensorInfo>,
    views: Vec<View>,
    warnings: Vec<String>,
}

impl PeftAdapter {
    /// Whether the folder that `repository` was opened at holds an adapter, and no whole model.
    pub fn is_in(repository: &Repository) -> bool {
        let is_model = |name: &String| {
            ["model", "pytorch_model", "consolidated"].iter().any(|start| name.starts_with(start))
                && [".safetensors", ".bin"].iter().any(|end| name.ends_with(end))
        };
        repository.has(&repository.path().join(CONFIG)) && !repository.list(repository.path()).iter().any(is_model)
    }

    /// Opens the adapter in the folder that `repository` was opened at, with the name and the base in `options`. One
    /// that llama.cpp would not apply as PEFT does is an error.
    pub fn open_in(repository: &Repository, options: &CheckpointOptions) -> Result<Self> {
        let mut adapter = Adapter::read(repository)?;
        let has_usual_drafts = options.drafts == DraftBlocks::Usual && options.drafts_from.is_none();
        let sets_tokenizer = options.tokenizer_pre.is_some() || options.chat_template.is_some();
        if options.lora.is_some() || sets_tokenizer || options.pooling.is_some() || !has_usual_drafts {
            let problem =
                "this is an adapter, so it has no tokenizer, pooling or draft blocks, and takes no other adapter";
            return Err(adapter.folder.error(problem));
        }
        let mut base = adapter.base(options.base.as_deref())?;
        let (config, family, dialect) = config::read(&mut base)?;
        let mut translation = config::translate(&config, family, dialect)?;

        let mut weights = Weights::default();
        let contents = adapter.contents(&mut weights)?;
        let alpha = adapter.alpha()?;
        let folder = &mut adapter.folder;
        folder.warnings.extend(contents.warning());
        folder.warnings.extend(check_is_plain(&contents, &translation).map_err(|problem| folder.error(problem))?);
        let pairs = pairs::of(&contents.factors, alpha, &translation).map_err(|problem| folder.error(problem))?;
        let is_tied = config.flag("tie_word_embeddings")? == Some(true) && family.has_head() && family.can_tie_head();
        check_is_applied(&pairs, family.name, is_tied).map_err(|problem| folder.error(problem))?;

        let mut tensors = Vec::new();
        let mut views = Vec::new();
        for (target, pair) in pairs {
            for (end, view) in lora::ENDS.into_iter().zip(pair) {
                let shape: Vec<_> = view.shape.iter().rev().copied().collect();
                let info = TensorInfo::new(format!("{target}{end}"), &shape, view.ty);
                tensors.push(info.map_err(|error| folder.error(error))?);
                views.push(view);
            }
        }
        translation.metadata.set(keys::ARCHITECTURE, family.name);
        translation.set(VOCABULARY, config.count("vocab_size")?.unwrap_or(0));
        check_fits(&tensors, &translation).map_err(|problem| {
            folder.error(format!("it does not fit {}: {problem}; is it for another model?", base.path.display()))
        })?;

        let mut metadata = Metadata::default();
        metadata.set(keys::ARCHITECTURE, family.name);
        card::describe(folder, Totals::of(&tensors).parameters, &mut metadata)?;
        card::apply_overrides(options, &mut metadata);
        metadata.set(keys::TYPE, lora::FILE_KIND);
        metadata.set(lora::KIND, "lora");
        metadata.set(lora::ALPHA, alpha);

        let folder = adapter.folder;
        let documents = [folder.documents, base.documents].concat();
        Ok(Self { path: folder.path, documents, weights, metadata, tensors, views, warnings: folder.warnings })
    }

    /// Every file that it is read from, with its length in bytes.
    pub fn file_sizes(&self) -> impl Iterator<Item = (&Path, u64)> {
        let weights = self.weights.files.iter().map(|file| (file.path(), file.len().unwrap_or(0)));
        weights.chain(self.documents.iter().map(|(path, len)| (path.as_path(), *len)))
    }

    /// Ways in which the LoRA file may differ from what its author meant.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl Adapter {
    /// The alpha under which llama.cpp gives the right scale to every module that no pattern names.
    fn alpha(&self) -> Result<f32> {
        let mut alpha = self.config.float("lora_alpha")?.unwrap_or(0.0);
        if self.config.flag("use_rslora")? == Some(true) {
            alpha *= self.config.float("r")?.unwrap_or(1.0).sqrt();
        }
        // To llama.cpp, zero means no scaling at all.
        Ok(if alpha.is_normal() { alpha } else { 1.0 })
    }
}

/// `problem`, with the remedy for an adapter that no LoRA file can express.
pub(super) fn only_merges(problem: &str) -> String {
    format!("{problem}; merge it instead, with `ggufkit convert BASE --lora ADAPTER`")
}

/// Refuses all but pairs of factors. Returns a warning of the copies of the base's weights that PEFT saves beside an
/// adapted embedding or head.
fn check_is_plain(contents: &Contents, translation: &Translation) -> Result<Option<String>, String> {
    if contents.factors.values().any(|factors| factors.magnitudes.is_some()) {
        return Err(only_merges("a LoRA file cannot hold DoRA's magnitudes"));
    }
    if !contents.token_rows.is_empty() {
        return Err(only_merges("a LoRA file cannot hold trained tokens"));
    }
    let ends = translation.dialect.ends(|name| contents.wholes.contains_key(name));
    for (path, weight) in &contents.wholes {
        if !ends.contains(path) || !weight.source.ends_with(".base_layer.weight") {
            return Err(only_merges(&format!("a LoRA file cannot hold the whole tensor {}", weight.source)));
        }
    }
    Ok(contents.wholes.values().next().map(|weight| {
        format!("{} is taken for a copy of the base's and left out; if it differs, merge the adapter", weight.source)
    }))
}

fn check_is_applied(pairs: &BTreeMap<String, Pair>, family: &str, is_tied: bool) -> Result<(), String> {
    for target in pairs.keys() {
        if is_tied && [EMBEDDING, OUTPUT].contains(&target.as_str()) {
            return Err(only_merges(&format!("llama.cpp cannot adapt {target} where the embedding is also the head")));
        }
        if lora::is_ignored(family, target) {
            return Err(only_merges(&format!("llama.cpp would ignore what adapts {target} in a {family} model")));
        }
    }
    Ok(())
}

/// Holds the pairs among `tensors` to the matrices that the base's config calls for.
fn check_fits(tensors: &[TensorInfo], translation: &Translation) -> Result<(), String> {
    let model = Description::read(&translation.metadata).map_err(|error| error.to_string())?;
    let mut targets = Vec::new();
    for pair in lora::pairs(tensors)? {
        targets.push(TensorInfo::new(&pair.target, &pair.shape(), TensorType::F32).map_err(|error| error.to_string())?);
    }
    let mismatch = model.mismatches(&targets).into_iter().find(|found| !matches!(found, TensorMismatch::Missing(_)));
    mismatch.map_or(Ok(()), |mismatch| Err(mismatch.to_string()))
}

impl TensorSource for PeftAdapter {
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
        self.views[tensor].read(&self.weights.files, offset, out)
    }

    fn check_unchanged(&self) -> Result<()> {
        self.weights.files.iter().try_for_each(|file| file.check_unchanged())
    }

    fn mapped(&self, tensor: usize) -> Option<&[u8]> {
        self.views[tensor].mapped(&self.weights.files)
    }
}
