//! Comparing models with a reference, and the report of it. `verify` and `quantize` share both.

mod chart;
mod page;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ggufkit_exec::{Comparison, Corpus, Device, Model, Workload, compare};
use ggufkit_gguf::{TensorSource, Totals};
use ggufkit_quant::Precision;
use serde::Serialize;

use self::page::Destination;
use crate::checks::{self, Check, Checker, Origin};
use crate::commands::Outcome;
use crate::corpus::{CorpusArgs, CorpusSummary};
use crate::output::{Report, Table, escape};
use crate::size;

/// The short throughput test: a prompt, and tokens generated.
const SPEED_TEST: (usize, usize) = (128, 32);

#[derive(Debug, clap::Args)]
pub struct VerifyArgs {
    #[command(flatten)]
    corpus: CorpusArgs,

    /// Exit with status 1 if a model's mean KL divergence is above this
    #[arg(long, value_name = "KLD")]
    max_kld: Option<f64>,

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
    checker: Checker,
    corpus: Corpus,
    summary: CorpusSummary,
    max_kld: Option<f64>,
    report: Option<Destination>,
}

impl VerifyArgs {
    /// Whether any of the flags was given.
    pub fn is_given(&self) -> bool {
        self.corpus.is_given() || self.max_kld.is_some() || self.fast || self.exact || self.report.is_some()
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
        let checker = Checker::new(reference.source(), origin)?;
        let may_round = !self.fast && !self.exact;
        Ok(Verifier { device, may_round, reference, name, checker, corpus, summary, max_kld: self.max_kld, report })
    }
}

impl Verifier<'_> {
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

        let (checks, mut models) = (self.checker.run(sources), Vec::new());
        for ((name, source), result) in sources.iter().zip(&results) {
            let speed =
                (with_speed || self.report.is_some()).then(|| Speed::measure(&**source, &self.device)).transpose()?;
            let mut row = Row::new(name, &**source, result, self.max_kld, speed);
            row.passed &= !checks.iter().any(|check| check.fails(name));
            models.push(row);
        }
        let ppl = results.first().map(Comparison::reference_perplexity).unwrap_or_default();
        let (size_bytes, bpw) = size_of_model(self.reference.source());
        let verification = Verification {
            reference: Reference { path: self.name, size_bytes, bpw, ppl: ppl.value, ppl_error: ppl.error },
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

/// The bytes of a model's files, and its bits per weight.
fn size_of_model(source: &dyn TensorSource) -> (u64, f64) {
    let bytes = source.files().iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum();
    (bytes, Totals::of(source.tensors()).bits_per_weight())
}

#[derive(Serialize)]
pub struct Verification {
    reference: Reference,
    #[serde(flatten)]
    corpus: CorpusSummary,
    backend: &'static str,
    max_kld: Option<f64>,
    passed: bool,
    models: Vec<Row>,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Reference {
    path: String,
    size_bytes: u64,
    bpw: f64,
    ppl: f64,
    ppl_error: f64,
}

#[derive(Serialize)]
struct Row {
    path: String,
    size_bytes: u64,
    bpw: f64,
    kld_mean: f64,
    kld_error: f64,
    kld_median: f64,
    kld_p90: f64,
    kld_p99: f64,
    kld_p999: f64,
    kld_max: f64,
    /// From 0 to 1.
    same_top: f64,
    same_top_error: f64,
    ppl: f64,
    ppl_error: f64,
    ppl_ratio: f64,
    ppl_ratio_error: f64,
    passed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    speed: Option<Speed>,
}

#[derive(Serialize)]
struct Speed {
    threads: usize,
    prompt_tokens: usize,
    prompt_tokens_per_second: f64,
    generated_tokens: usize,
    generated_tokens_per_second: f64,
}

impl Speed {
    fn measure(source: &dyn TensorSource, device: &Device) -> Result<Self> {
        let model = Model::load(source, &device.with_precision(Precision::Fast))?;
        let limit = model.max_context().unwrap_or(usize::MAX);
        let (prompt_tokens, generated_tokens) = (SPEED_TEST.0.min(limit), SPEED_TEST.1.min(limit));
        let rate = |workload: Workload| anyhow::Ok(workload.rate(workload.time(&model, 1)?[0]));
        Ok(Self {
            threads: device.threads(),
            prompt_tokens,
            prompt_tokens_per_second: rate(Workload::new(prompt_tokens, 0))?,
            generated_tokens,
            generated_tokens_per_second: rate(Workload::new(0, generated_tokens))?,
        })
    }
}

impl Row {
    fn new(
        name: &str,
        source: &dyn TensorSource,
        result: &Comparison,
        max_kld: Option<f64>,
        speed: Option<Speed>,
    ) -> Self {
        let (size_bytes, bpw) = size_of_model(source);
        let (kld, top, ppl, ratio) =
            (result.divergence(), result.same_top(), result.perplexity(), result.perplexity_ratio());
        let [kld_median, kld_p90, kld_p99, kld_p999, kld_max] =
            result.divergence_percentiles([0.5, 0.9, 0.99, 0.999, 1.0]);
        Self {
            path: name.into(),
            size_bytes,
            bpw,
            kld_mean: kld.value,
            kld_error: kld.error,
            kld_median,
            kld_p90,
            kld_p99,
            kld_p999,
            kld_max,
            same_top: top.value,
            same_top_error: top.error,
            ppl: ppl.value,
            ppl_error: ppl.error,
            ppl_ratio: ratio.value,
            ppl_ratio_error: ratio.error,
            passed: max_kld.is_none_or(|max| kld.value <= max),
            speed,
        }
    }
}

impl Verification {
    pub fn outcome(&self) -> Outcome {
        if self.passed { Outcome::Done } else { Outcome::CheckFailed }
    }
}

impl Report for Verification {
    fn text(&self) -> String {
        let Reference { path, bpw, ppl, .. } = &self.reference;
        let mut head = Table::default();
        head.row(["Reference", &format!("{path}, {bpw:.2} bits per weight, perplexity {ppl:.4}")]);
        head.row(["Text", &self.corpus.to_string()]);

        let titles =
            ["Model", ">Size", ">BPW", ">Mean KLD", ">Median", ">99%", ">Max", ">Same top", ">PPL", ">PPL ratio"];
        let (mut table, mut notes) = (Table::new(&titles), String::new());
        for row in &self.models {
            table.row([
                row.path.clone(),
                size::human(row.size_bytes),
                format!("{:.2}", row.bpw),
                format!("{:.5} ± {:.5}", row.kld_mean, row.kld_error),
                format!("{:.5}", row.kld_median),
                format!("{:.4}", row.kld_p99),
                format!("{:.3}", row.kld_max),
                format!("{:.1}%", 100.0 * row.same_top),
                format!("{:.4}", row.ppl),
                format!("{:.4} ± {:.4}", row.ppl_ratio, row.ppl_ratio_error),
            ]);
            let name = escape(&row.path);
            if let Some(Speed {
                threads,
                prompt_tokens_per_second: prompt,
                generated_tokens_per_second: generation,
                ..
            }) = row.speed
            {
                notes += &format!(
                    "{name}: prompt {prompt:.0} tokens/s, generation {generation:.1} tokens/s ({}, {threads} threads)\n",
                    self.backend
                );
            }
            if let Some(max) = self.max_kld {
                let (verdict, relation) = if row.kld_mean <= max { ("passed", "within") } else { ("FAILED", "above") };
                notes += &format!("{name}: {verdict}, mean KLD {:.5} is {relation} --max-kld {max}\n", row.kld_mean);
            }
        }
        let checks = checks::table(&self.checks);
        format!("{head}\n{table}\n{checks}{}{notes}", if notes.is_empty() { "" } else { "\n" })
    }
}
