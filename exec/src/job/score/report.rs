//! The figures of llama-perplexity.

#![allow(missing_docs, reason = "the fields of a report are those of its JSON, which the manual describes")]

use serde::Serialize;

use crate::eval::{Comparison, Estimate};
use crate::job::corpus::CorpusSummary;
use crate::model::Model;
use crate::program::CacheTypes;

/// The percentiles that llama-perplexity prints.
const KLD_PERCENTILES: [f64; 11] = [100.0, 99.9, 99.0, 95.0, 90.0, 50.0, 10.0, 5.0, 1.0, 0.1, 0.0];
const DELTA_PERCENTILES: [f64; 13] = [100.0, 99.9, 99.0, 95.0, 90.0, 75.0, 50.0, 25.0, 10.0, 5.0, 1.0, 0.1, 0.0];

/// The perplexity of a model on a text.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Scored {
    pub model: String,
    pub ppl: f64,
    pub ppl_error: f64,
    /// The perplexity so far, after each chunk.
    pub running: Vec<f64>,
    #[serde(flatten)]
    pub corpus: CorpusSummary,
    pub backend: &'static str,
    #[serde(skip_serializing_if = "CacheTypes::is_full")]
    pub cache: CacheTypes,
}

/// The figures that are also given after each chunk. Probabilities run from 0 to 1.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Means {
    pub ppl: f64,
    pub ppl_error: f64,
    pub ln_ppl_ratio: f64,
    pub ln_ppl_ratio_error: f64,
    pub kld_mean: f64,
    pub kld_error: f64,
    pub delta_p_rms: f64,
    pub delta_p_rms_error: f64,
    pub same_top: f64,
    pub same_top_error: f64,
}

/// The value below which `percent` of the tokens lie.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Percentile {
    pub percent: f64,
    pub value: f64,
}

/// A model beside the reference of a logits file.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Divergence {
    pub model: String,
    #[serde(flatten)]
    pub means: Means,
    pub ppl_base: f64,
    pub ppl_base_error: f64,
    pub ppl_correlation: f64,
    pub ppl_ratio: f64,
    pub ppl_ratio_error: f64,
    pub ppl_difference: f64,
    pub ppl_difference_error: f64,
    pub kld_percentiles: Vec<Percentile>,
    pub delta_p_mean: f64,
    pub delta_p_error: f64,
    pub delta_p_percentiles: Vec<Percentile>,
    pub running: Vec<Means>,
    #[serde(flatten)]
    pub corpus: CorpusSummary,
    pub backend: &'static str,
    #[serde(skip_serializing_if = "CacheTypes::is_full")]
    pub cache: CacheTypes,
}

impl Means {
    pub(super) fn of(result: &Comparison) -> Self {
        let Estimate { value: ppl, error: ppl_error } = result.perplexity();
        let Estimate { value: ln_ppl_ratio, error: ln_ppl_ratio_error } = result.log_perplexity_ratio();
        let Estimate { value: kld_mean, error: kld_error } = result.divergence();
        let Estimate { value: delta_p_rms, error: delta_p_rms_error } = result.rms_probability_change();
        let Estimate { value: same_top, error: same_top_error } = result.same_top();
        Self {
            ppl,
            ppl_error,
            ln_ppl_ratio,
            ln_ppl_ratio_error,
            kld_mean,
            kld_error,
            delta_p_rms,
            delta_p_rms_error,
            same_top,
            same_top_error,
        }
    }
}

impl Percentile {
    fn list<const N: usize>(percents: [f64; N], values: impl Fn([f64; N]) -> [f64; N]) -> Vec<Self> {
        let values = values(percents.map(|percent| percent / 100.0));
        percents.into_iter().zip(values).map(|(percent, value)| Self { percent, value }).collect()
    }
}

impl Divergence {
    pub(super) fn new(
        model: String,
        result: &Comparison,
        running: Vec<Means>,
        corpus: CorpusSummary,
        run: &Model,
    ) -> Self {
        let base = result.reference_perplexity();
        let ratio = result.perplexity_ratio();
        let difference = result.perplexity_difference();
        let change = result.probability_change();
        Self {
            model,
            means: Means::of(result),
            ppl_base: base.value,
            ppl_base_error: base.error,
            ppl_correlation: result.loss_correlation(),
            ppl_ratio: ratio.value,
            ppl_ratio_error: ratio.error,
            ppl_difference: difference.value,
            ppl_difference_error: difference.error,
            kld_percentiles: Percentile::list(KLD_PERCENTILES, |at| result.divergence_percentiles(at)),
            delta_p_mean: change.value,
            delta_p_error: change.error,
            delta_p_percentiles: Percentile::list(DELTA_PERCENTILES, |at| result.probability_change_percentiles(at)),
            running,
            corpus,
            backend: run.backend(),
            cache: run.device().cache,
        }
    }
}
