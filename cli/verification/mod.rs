//! Comparing models with a reference: the job that `verify` and `quantize --verify` share.

mod chart;
mod page;
mod report;
mod seal;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ggufkit_exec::{Comparison, Corpus, Device, Model, compare};
use ggufkit_gguf::TensorSource;
use ggufkit_quant::{Precision, Recipe};

use self::page::Destination;
pub use self::report::Verification;
use self::report::{Reference, Row, Speed};
use crate::checks::{Checker, Origin};
use crate::corpus::{CorpusArgs, CorpusSummary};

#[derive(Debug, clap::Args)]
pub struct VerifyArgs {
    #[command(flatten)]
    corpus: CorpusArgs,

    /// Exit with status 1 if a model's mean KL divergence is above this
    #[arg(long, value_name = "KLD")]
    max_kld: Option<f64>,

    /// Accept a difference made on purpose: a setting's key, such as llama.context_length, or a check, such as
    /// chat_template; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    accept: Vec<String>,

    /// Round activations to 8 bits, as llama.cpp's CPU backend does: faster, but the divergence then
    /// includes that rounding
    #[arg(long)]
    fast: bool,

    /// Keep the CPU's products in f32, where quantized models would otherwise be compared in 16 bits
    #[arg(long, conflicts_with = "fast")]
    exact: bool,

    /// Also write a page with a chart, speeds and each tensor's error: FILE.html, or FILE.md with FILE.svg
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

/// A reference and a text that are known to work together.
pub struct Verifier<'a> {
    device: Device,
    /// Whether no flag has named a precision.
    may_round: bool,
    reference: Model<'a>,
    name: String,
    checker: Checker<'a>,
    corpus: Corpus,
    summary: CorpusSummary,
    max_kld: Option<f64>,
    report: Option<Destination>,
}

impl VerifyArgs {
    /// Whether any of the flags was given.
    pub fn is_given(&self) -> bool {
        self.corpus.is_given()
            || self.max_kld.is_some()
            || !self.accept.is_empty()
            || self.fast
            || self.exact
            || self.report.is_some()
    }

    /// The text file, if one was named.
    pub fn text(&self) -> Option<&Path> {
        self.corpus.text()
    }

    /// Loads `reference`, which reports call `name`, and the text. A checkpoint has an `origin`.
    pub fn prepare<'a>(
        &self,
        reference: &'a dyn TensorSource,
        origin: Option<Origin>,
        name: String,
        device: &Device,
    ) -> Result<Verifier<'a>> {
        ensure!(self.max_kld.is_none_or(|max| max >= 0.0), "--max-kld must be a number, zero or more");
        let inputs = reference.files().into_iter().chain(self.corpus.text());
        let report = self.report.as_deref().map(|page| Destination::new(page, inputs)).transpose()?;
        let device = device.with_precision(if self.fast { Precision::Fast } else { Precision::Exact });
        let reference = Model::load(reference, &device)?;
        let (corpus, summary) = self.corpus.load(&reference)?;
        reference.check_context(corpus.context())?;
        let mut checker = Checker::new(reference.source(), origin)?;
        self.accept.iter().try_for_each(|name| checker.accept(name)).context("--accept")?;
        let may_round = !self.fast && !self.exact;
        Ok(Verifier { device, may_round, reference, name, checker, corpus, summary, max_kld: self.max_kld, report })
    }
}

impl Verifier<'_> {
    /// Accepts the differences from the reference that `recipe` asks for, such as overridden keys.
    pub fn accept_recipe(&mut self, recipe: &Recipe) {
        self.checker.accept_recipe(recipe);
    }

    /// Compares `sources`, each with its name in the report, and perhaps times them.
    pub fn run(mut self, sources: &[(String, Box<dyn TensorSource>)], with_speed: bool) -> Result<Verification> {
        // Rounding to 16 bits is lost in the error of any quantized type, and would hide that of a float type.
        let is_quantized = |source: &dyn TensorSource| source.tensors().iter().any(|tensor| tensor.ty().is_quantized());
        if self.may_round && sources.iter().all(|(_, source)| is_quantized(&**source)) {
            self.device = self.device.with_precision(Precision::Fine);
            self.reference = Model::load(self.reference.source(), &self.device)?;
        }
        let models = sources.iter().map(|(_, source)| Model::load(&**source, &self.device));
        let models = models.collect::<Result<Vec<_>, _>>()?;
        let bar = self.summary.progress("Verifying");
        let results = compare(&self.reference, &models, &self.corpus, |_| bar.inc(self.corpus.context() as u64))?;
        drop((bar, models));

        let checks = self.checker.run(sources);
        let mut models = Vec::new();
        for ((name, source), result) in sources.iter().zip(&results) {
            let speed =
                (with_speed || self.report.is_some()).then(|| Speed::measure(&**source, &self.device)).transpose()?;
            let mut row = Row::new(name, &**source, result, self.max_kld, speed);
            row.passed &= !checks.iter().any(|check| check.fails(name));
            models.push(row);
        }
        let ppl = results.first().map(Comparison::reference_perplexity).unwrap_or_default();
        let verification = Verification {
            reference: Reference::new(self.name, self.reference.source(), ppl),
            corpus: self.summary,
            backend: self.reference.backend(),
            max_kld: self.max_kld,
            passed: models.iter().all(|row| row.passed),
            models,
            checks,
        };
        if let Some(report) = &self.report {
            let models: Vec<_> = sources.iter().map(|(_, source)| &**source).collect();
            self.device.install(|| report.write(&verification, self.reference.source(), &models, self.device.isa()))?;
        }
        Ok(verification)
    }
}
