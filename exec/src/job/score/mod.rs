//! Perplexity and KL divergence, with llama-perplexity's procedure and logits files.

pub(super) mod report;
pub(crate) mod tasks;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ggufkit_gguf::internal::{Reservation, check_output};
use ggufkit_quant::Precision;

use self::report::{Divergence, Means, Scored};
use super::watch::Watch;
use crate::device::Device;
use crate::eval::{LogitsFile, Perplexity, perplexity};
use crate::job::{self, Observer, Refusal, Stage, TextOptions};
use crate::model::Model;

/// Measures how well a model predicts a text.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Score {
    /// The model to run.
    pub model: PathBuf,
    /// An adapter to merge into it: a LoRA file, or for a checkpoint a PEFT folder.
    pub lora: Option<PathBuf>,
    /// What it is scored on.
    pub text: TextOptions,
    /// Also saves its log-probabilities here, for [`CompareLogits`].
    pub logits: Option<PathBuf>,
    /// Replaces that file if it exists.
    pub replace: bool,
    /// The default is [`Precision::Exact`].
    pub precision: Precision,
}

impl Score {
    /// On the built-in text.
    pub fn new(model: impl Into<PathBuf>) -> Self {
        Self {
            model: model.into(),
            lora: None,
            text: TextOptions::default(),
            logits: None,
            replace: false,
            precision: Precision::Exact,
        }
    }

    /// Does the job.
    pub fn run(&self, device: &Device, observer: &(impl Observer + Clone + 'static)) -> job::Result<Scored> {
        Watch::run(observer.clone(), |watch| self.execute(&watch.device(device), watch))
    }

    fn execute(&self, device: &Device, watch: &Watch) -> Result<Scored> {
        watch.protect(self.text.file.as_deref());
        let _reservation = self.logits.as_deref().map(|path| self.reserve(path)).transpose()?;
        let source = watch.open_adapted(&self.model, self.lora.as_deref())?;
        let model = Model::load(&*source.tensors, &device.with_precision(self.precision))?;
        let (corpus, summary) = self.text.load(&model, 0, watch)?;

        let meter = summary.meter(Stage::Scoring, watch);
        let mut running = Vec::new();
        let progress = |so_far: &Perplexity| {
            running.push(so_far.estimate().value);
            meter.add(corpus.context() as u64);
        };
        let result = match &self.logits {
            Some(path) => LogitsFile::write(path, &model, &corpus, progress)?,
            None => perplexity(&model, &corpus, progress)?,
        };
        Ok(Scored {
            model: source.name.clone(),
            ppl: result.estimate().value,
            ppl_error: result.estimate().error,
            running,
            corpus: summary,
            backend: model.backend(),
            cache: device.cache,
        })
    }

    /// Holds the name of a new logits file. A reference can take hours to make, so none is replaced unasked.
    fn reserve(&self, path: &Path) -> Result<Reservation> {
        check_output(path)?;
        let reservation = Reservation::new([path])?;
        if path.exists() {
            ensure!(LogitsFile::is_at(path), Refusal::NotLogits(path.into()));
            ensure!(self.replace, Refusal::LogitsExist(path.into()));
        }
        Ok(reservation)
    }
}

/// Compares a model with a logits file, on that file's tokens.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CompareLogits {
    /// The model to run.
    pub model: PathBuf,
    /// An adapter to merge into it: a LoRA file, or for a checkpoint a PEFT folder.
    pub lora: Option<PathBuf>,
    /// What a [`Score`] or llama-perplexity saved of the reference.
    pub logits: PathBuf,
    /// The most chunks, and a text that the file's tokens are checked against.
    pub text: TextOptions,
    /// The default is [`Precision::Exact`].
    pub precision: Precision,
}

impl CompareLogits {
    /// On every chunk of the file.
    pub fn new(model: impl Into<PathBuf>, logits: impl Into<PathBuf>) -> Self {
        Self {
            model: model.into(),
            lora: None,
            logits: logits.into(),
            text: TextOptions::default(),
            precision: Precision::Exact,
        }
    }

    /// Does the job.
    pub fn run(&self, device: &Device, observer: &(impl Observer + Clone + 'static)) -> job::Result<Divergence> {
        Watch::run(observer.clone(), |watch| self.execute(&watch.device(device), watch))
    }

    fn execute(&self, device: &Device, watch: &Watch) -> Result<Divergence> {
        let mut reference = LogitsFile::open(&self.logits)?;
        let source = watch.open_adapted(&self.model, self.lora.as_deref())?;
        let model = Model::load(&*source.tensors, &device.with_precision(self.precision))?;
        reference.check_vocabulary(&model)?;
        let (bos, summary) = self.text.match_reference(&model, &reference, watch)?;

        let meter = summary.meter(Stage::ComparingLogits, watch);
        let mut running = Vec::new();
        let result = reference.compare(&model, bos, summary.chunks, |so_far| {
            running.push(Means::of(so_far));
            meter.add(summary.context as u64);
        })?;
        Ok(Divergence::new(source.name.clone(), &result, running, summary, &model))
    }
}
