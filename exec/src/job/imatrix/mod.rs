//! Collecting, merging and describing importance matrices.

mod output;
pub(super) mod report;

use std::path::PathBuf;

use anyhow::{Context, Result};
use ggufkit_gguf::internal::{OUTPUT, check_output};
use ggufkit_quant::{Imatrix, Precision};

pub use self::output::ImatrixOutput;
use self::report::{Collection, ImatrixSummary};
use super::corpus::BuiltIn;
use super::watch::Watch;
use crate::device::Device;
use crate::eval::{CollectOptions, collect};
use crate::job::{self, Note, Observer, Stage, TextOptions};
use crate::model::Model;

/// Measures which weights matter on a text, as llama-imatrix does.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CollectImatrix {
    /// The model to run.
    pub model: PathBuf,
    /// An adapter to merge into it: a LoRA file, or for a checkpoint a PEFT folder.
    pub lora: Option<PathBuf>,
    /// What it runs on. Without a file, that is up to 64 chunks of the built-in text for calibration.
    pub text: TextOptions,
    /// Skips this many chunks of the text.
    pub from_chunk: usize,
    /// Importance matrices to add to.
    pub earlier: Vec<PathBuf>,
    /// Where the result goes.
    pub output: ImatrixOutput,
    /// What is done beyond the matrices of the layers. By default the text is scored on the way.
    pub options: CollectOptions,
    /// The default is [`Precision::Exact`].
    pub precision: Precision,
    /// Whether the report describes each entry.
    pub statistics: bool,
}

impl CollectImatrix {
    /// On all of the file `text`.
    pub fn new(model: impl Into<PathBuf>, text: impl Into<PathBuf>, output: impl Into<PathBuf>) -> Self {
        Self { text: TextOptions::file(text), ..Self::on_built_in_text(model, output) }
    }

    /// On the text that a calibration takes by default.
    pub fn on_built_in_text(model: impl Into<PathBuf>, output: impl Into<PathBuf>) -> Self {
        Self {
            model: model.into(),
            lora: None,
            text: TextOptions::default(),
            from_chunk: 0,
            earlier: Vec::new(),
            output: ImatrixOutput::new(output),
            options: CollectOptions { output: false, perplexity: true },
            precision: Precision::Exact,
            statistics: false,
        }
    }

    /// Does the job.
    pub fn run(&self, device: &Device, observer: &(impl Observer + Clone + 'static)) -> job::Result<ImatrixSummary> {
        Watch::run(observer.clone(), |watch| self.execute(&watch.device(device), watch))
    }

    fn execute(&self, device: &Device, watch: &Watch) -> Result<ImatrixSummary> {
        watch.protect(self.earlier.iter().chain(&self.text.file).map(PathBuf::as_path));
        let destination = self.output.reserve()?;
        let source = watch.open_adapted(&self.model, self.lora.as_deref())?;
        // Only now are all of the model's files known.
        check_output(&self.output.path)?;
        let model = Model::load(&*source.tensors, &device.with_precision(self.precision))?;
        let (corpus, mut summary) = self.text.load_or(BuiltIn::Calibration, &model, self.from_chunk, watch)?;
        // The built-in text holds conversations in the model's own template.
        summary.parse_special |= self.text.file.is_none();
        if self.options.output && source.tensors.find(OUTPUT).is_none() {
            watch.note(Note::TiedOutput);
        }

        let mut imatrix = sum(&self.earlier, Some(corpus.context()), watch)?;
        // The file may be published, so it does not tell where the text was kept.
        let file_name = self.text.file.as_ref().and_then(|path| path.file_name());
        imatrix.datasets.push(file_name.map_or(summary.text.clone(), |name| name.to_string_lossy().into()));
        destination.expect(imatrix.chunk_count, self.from_chunk..self.from_chunk + corpus.chunk_count(), watch)?;

        let meter = summary.meter(Stage::Collecting, watch);
        let mut done = 0;
        let mut running = Vec::new();
        let perplexity = collect(&model, &corpus, self.options, &mut imatrix, |so_far, perplexity| {
            running.extend(perplexity.map(|perplexity| perplexity.estimate().value));
            meter.add(corpus.context() as u64);
            done += 1;
            Ok(destination.save_if_due(so_far, done)?)
        })?;
        destination.save(&imatrix)?;

        let collection = Collection {
            model: source.name.clone(),
            corpus: summary,
            backend: model.backend(),
            ppl: perplexity.map(|perplexity| perplexity.estimate().value),
            ppl_error: perplexity.map(|perplexity| perplexity.estimate().error),
            running,
        };
        Ok(ImatrixSummary::new(&imatrix, Some(&self.output.path), Some(collection), self.statistics))
    }
}

/// Adds up importance matrices, changes their format, or just describes them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MergeImatrices {
    /// The files to add up.
    pub inputs: Vec<PathBuf>,
    /// The tokens in a chunk of the result. The default is that of the first input.
    pub context: Option<usize>,
    /// Where the result goes, if anywhere.
    pub output: Option<ImatrixOutput>,
    /// Whether the report describes each entry.
    pub statistics: bool,
}

impl MergeImatrices {
    /// Without an output.
    pub fn new(inputs: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { inputs: inputs.into_iter().map(Into::into).collect(), context: None, output: None, statistics: false }
    }

    /// Does the job.
    pub fn run(&self, observer: &(impl Observer + Clone + 'static)) -> job::Result<ImatrixSummary> {
        Watch::run(observer.clone(), |watch| self.execute(watch))
    }

    fn execute(&self, watch: &Watch) -> Result<ImatrixSummary> {
        watch.protect(self.inputs.iter().map(PathBuf::as_path));
        let destination = self.output.as_ref().map(ImatrixOutput::reserve).transpose()?;
        let imatrix = sum(&self.inputs, self.context, watch)?;
        if let Some(destination) = &destination {
            destination.save(&imatrix)?;
        }
        let path = self.output.as_ref().map(|output| output.path.as_path());
        Ok(ImatrixSummary::new(&imatrix, path, None, self.statistics))
    }
}

/// The sum of `files`, counted in chunks of `context` tokens or else in the first one's.
fn sum(files: &[PathBuf], context: Option<usize>, watch: &Watch) -> Result<Imatrix> {
    let size = context.map(u32::try_from).transpose().ok().filter(|size| *size != Some(0));
    let mut sum = size.context("the chunk size must be from 1 to 4294967295")?.map(Imatrix::new);
    for path in files {
        let size = sum.as_ref().map_or(Imatrix::DEFAULT_CHUNK_SIZE, |sum| sum.chunk_size);
        let part = Imatrix::read_assuming(path, size)?;
        watch.check()?;
        sum = Some(match sum {
            Some(sum) => sum.merge(&part).with_context(|| format!("cannot merge {}", path.display()))?,
            None => part,
        });
    }
    sum.context("there is no importance matrix to merge")
}
