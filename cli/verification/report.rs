//! The figures of a verification, and their text.

use anyhow::Result;
use ggufkit_exec::{Comparison, Device, Estimate, Model, Workload};
use ggufkit_gguf::{TensorSource, Totals};
use ggufkit_quant::Precision;
use serde::Serialize;

use crate::checks::{self, Check};
use crate::commands::Outcome;
use crate::corpus::CorpusSummary;
use crate::output::{Report, Table, escape};
use crate::size;

/// The short throughput test: a prompt, and tokens generated.
const SPEED_TEST: (usize, usize) = (128, 32);

/// The bytes of a model's files, and its bits per weight.
fn size_of_model(source: &dyn TensorSource) -> (u64, f64) {
    let bytes = source.files().iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum();
    (bytes, Totals::of(source.tensors()).bits_per_weight())
}

#[derive(Serialize)]
pub struct Verification {
    pub(super) reference: Reference,
    #[serde(flatten)]
    pub(super) corpus: CorpusSummary,
    pub(super) backend: &'static str,
    pub(super) max_kld: Option<f64>,
    pub(super) passed: bool,
    pub(super) models: Vec<Row>,
    pub(super) checks: Vec<Check>,
}

#[derive(Serialize)]
pub(super) struct Reference {
    pub path: String,
    pub size_bytes: u64,
    pub bpw: f64,
    pub ppl: f64,
    pub ppl_error: f64,
}

#[derive(Serialize)]
pub(super) struct Row {
    pub path: String,
    pub size_bytes: u64,
    pub bpw: f64,
    pub kld_mean: f64,
    pub kld_error: f64,
    pub kld_median: f64,
    pub kld_p90: f64,
    pub kld_p99: f64,
    pub kld_p999: f64,
    pub kld_max: f64,
    /// From 0 to 1.
    pub same_top: f64,
    pub same_top_error: f64,
    pub ppl: f64,
    pub ppl_error: f64,
    pub ppl_ratio: f64,
    pub ppl_ratio_error: f64,
    pub passed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speed: Option<Speed>,
}

#[derive(Serialize)]
pub(super) struct Speed {
    pub threads: usize,
    pub prompt_tokens: usize,
    pub prompt_tokens_per_second: f64,
    pub generated_tokens: usize,
    pub generated_tokens_per_second: f64,
}

impl Reference {
    pub fn new(path: String, source: &dyn TensorSource, ppl: Estimate) -> Self {
        let (size_bytes, bpw) = size_of_model(source);
        Self { path, size_bytes, bpw, ppl: ppl.value, ppl_error: ppl.error }
    }
}

impl Speed {
    pub fn measure(source: &dyn TensorSource, device: &Device) -> Result<Self> {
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
    pub fn new(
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
        Outcome::of_check(self.passed)
    }

    /// The lines on a model's speed, and on how it stands to `--max-kld`.
    fn notes(&self, row: &Row) -> String {
        let (name, mut notes) = (escape(&row.path), String::new());
        if let Some(speed) = &row.speed {
            notes += &format!(
                "{name}: prompt {:.0} tokens/s, generation {:.1} tokens/s ({}, {} threads)\n",
                speed.prompt_tokens_per_second, speed.generated_tokens_per_second, self.backend, speed.threads
            );
        }
        if let Some(max) = self.max_kld {
            let (verdict, relation) = if row.kld_mean <= max { ("passed", "within") } else { ("FAILED", "above") };
            notes += &format!("{name}: {verdict}, mean KLD {:.5} is {relation} --max-kld {max}\n", row.kld_mean);
        }
        notes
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
        let mut table = Table::new(&titles);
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
        }
        let checks = checks::table(&self.checks);
        let mut notes: String = self.models.iter().map(|row| self.notes(row)).collect();
        if self.models.iter().any(|row| self.checks.iter().any(|check| check.fails(&row.path))) {
            notes += "If a difference was made on purpose, give --accept with the setting's key or the check's name.\n";
        }
        format!("{head}\n{table}\n{checks}{}{notes}", if notes.is_empty() { "" } else { "\n" })
    }
}
