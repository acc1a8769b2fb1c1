//! The figures of a verification.

#![allow(missing_docs, reason = "the fields of a report are those of its JSON, which the manual describes")]

use anyhow::Result;
use ggufkit_gguf::{TensorSource, Totals};
use ggufkit_quant::Precision;
use serde::Serialize;

use super::breakdown::{Category, Positions};
use crate::device::Device;
use crate::eval::{Comparison, Estimate};
use crate::job::checks::Check;
use crate::job::corpus::CorpusSummary;
use crate::model::Model;
use crate::program::CacheTypes;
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
    /// That of the judged models.
    #[serde(skip_serializing_if = "CacheTypes::is_full")]
    pub cache: CacheTypes,
    pub max_kld: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_cosine: Option<f64>,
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
    /// Absent for an encoder.
    pub ppl: Option<f64>,
    pub ppl_error: Option<f64>,
}

/// One model beside the reference.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct VerifiedModel {
    pub path: String,
    pub size_bytes: u64,
    pub bpw: f64,
    /// Absent for an encoder.
    #[serde(flatten)]
    pub predictions: Option<Predictions>,
    /// Present for a model that embeds or ranks.
    #[serde(flatten)]
    pub agreement: Option<Agreement>,
    pub passed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speed: Option<Speed>,
    /// Present if conversations were scored.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub categories: Vec<Category>,
    /// Present if the context is long.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub positions: Vec<Positions>,
}

/// How a model's next-token predictions differ from the reference's.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Predictions {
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
}

/// How a model's vectors and rankings differ from the reference's. A reranker has no cosines.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Agreement {
    pub cosine_mean: Option<f64>,
    pub cosine_error: Option<f64>,
    pub cosine_min: Option<f64>,
    /// The mean absolute difference in a document's score, which for vectors is its cosine with the query.
    pub score_difference: f64,
    pub score_difference_error: f64,
    /// The share of queries with the same best document.
    pub same_best: f64,
    /// The share of pairs of a query's documents that are in the same order.
    pub same_order: f64,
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
    pub(super) fn new(path: String, source: &dyn TensorSource, ppl: Option<Estimate>) -> Self {
        let (size_bytes, bpw) = size_of_model(source);
        Self { path, size_bytes, bpw, ppl: ppl.map(|ppl| ppl.value), ppl_error: ppl.map(|ppl| ppl.error) }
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
    /// Without any figures yet.
    pub(super) fn new(name: &str, source: &dyn TensorSource) -> Self {
        let (size_bytes, bpw) = size_of_model(source);
        Self {
            path: name.into(),
            size_bytes,
            bpw,
            predictions: None,
            agreement: None,
            passed: true,
            speed: None,
            categories: Vec::new(),
            positions: Vec::new(),
        }
    }

    /// The one figure that says how far it is from the reference, and that figure's name.
    pub fn distance(&self) -> (Estimate, &'static str) {
        match (self.agreement, self.predictions) {
            (Some(Agreement { cosine_mean: Some(mean), cosine_error: Some(error), .. }), _) => {
                (Estimate { value: 1.0 - mean, error }, "cosine distance")
            }
            (Some(it), _) => {
                (Estimate { value: it.score_difference, error: it.score_difference_error }, "score difference")
            }
            (None, predictions) => {
                let estimate = predictions.map(|it| Estimate { value: it.kld_mean, error: it.kld_error });
                (estimate.unwrap_or_default(), "KL divergence")
            }
        }
    }
}

impl Agreement {
    /// The titles of [`cells`](Self::cells), for a table.
    pub const TITLES: [&str; 5] = [">Mean cosine", ">Least", ">Score difference", ">Same best", ">Same order"];

    /// The figures as text.
    pub fn cells(&self) -> [String; 5] {
        let cosine = |cosine: Option<f64>| cosine.map_or(String::new(), |cosine| format!("{cosine:.6}"));
        [
            cosine(self.cosine_mean),
            cosine(self.cosine_min),
            format!("{:.5}", self.score_difference),
            format!("{:.1}%", 100.0 * self.same_best),
            format!("{:.1}%", 100.0 * self.same_order),
        ]
    }
}

impl Predictions {
    pub(super) fn of(result: &Comparison) -> Self {
        let kld = result.divergence();
        let top = result.same_top();
        let ppl = result.perplexity();
        let ratio = result.perplexity_ratio();
        let [kld_median, kld_p90, kld_p99, kld_p999, kld_max] =
            result.divergence_percentiles([0.5, 0.9, 0.99, 0.999, 1.0]);
        Self {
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
        }
    }
}
