//! The figures of a verification.

#![allow(missing_docs, reason = "the fields of a report are those of its JSON, which the manual describes")]

use anyhow::Result;
use ggufkit_gguf::{TensorSource, Totals};
use ggufkit_quant::Precision;
use serde::Serialize;

use crate::device::Device;
use crate::eval::{Comparison, Estimate};
use crate::job::checks::Check;
use crate::job::corpus::CorpusSummary;
use crate::model::Model;
use crate::throughput::Workload;

/// The short throughput test: a prompt, and tokens generated.
const SPEED_TEST: (usize, usize) = (128, 32);

/// The bytes of a model's files, and its bits per weight.
fn size_of_model(source: &dyn TensorSource) -> (u64, f64) {
    let bytes = source.files().iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum();
    (bytes, Totals::of(source.tensors()).bits_per_weight())
}

/// How far some models are from their reference.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Verification {
    pub reference: Reference,
    #[serde(flatten)]
    pub corpus: CorpusSummary,
    pub backend: &'static str,
    pub max_kld: Option<f64>,
    pub passed: bool,
    pub models: Vec<VerifiedModel>,
    pub checks: Vec<Check>,
}

/// The model that the others are held to.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Reference {
    pub path: String,
    pub size_bytes: u64,
    pub bpw: f64,
    pub ppl: f64,
    pub ppl_error: f64,
}

/// One model beside the reference.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct VerifiedModel {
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

/// A short throughput test.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Speed {
    pub threads: usize,
    pub prompt_tokens: usize,
    pub prompt_tokens_per_second: f64,
    pub generated_tokens: usize,
    pub generated_tokens_per_second: f64,
}

impl Reference {
    pub(super) fn new(path: String, source: &dyn TensorSource, ppl: Estimate) -> Self {
        let (size_bytes, bpw) = size_of_model(source);
        Self { path, size_bytes, bpw, ppl: ppl.value, ppl_error: ppl.error }
    }
}

impl Speed {
    pub(super) fn measure(source: &dyn TensorSource, device: &Device) -> Result<Self> {
        let model = Model::load(source, &device.with_precision(Precision::Fast))?;
        let limit = model.max_context().unwrap_or(usize::MAX);
        let prompt_tokens = SPEED_TEST.0.min(limit);
        let generated_tokens = SPEED_TEST.1.min(limit);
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

impl VerifiedModel {
    pub(super) fn new(
        name: &str,
        source: &dyn TensorSource,
        result: &Comparison,
        max_kld: Option<f64>,
        speed: Option<Speed>,
    ) -> Self {
        let (size_bytes, bpw) = size_of_model(source);
        let kld = result.divergence();
        let top = result.same_top();
        let ppl = result.perplexity();
        let ratio = result.perplexity_ratio();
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
