//! What an importance matrix holds, and how it was collected.

#![allow(missing_docs, reason = "the fields of a report are those of its JSON, which the manual describes")]

use std::path::Path;

use ggufkit_quant::{EntryStatistics, Imatrix};
use serde::Serialize;

use crate::job::corpus::CorpusSummary;

/// What an importance matrix holds.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ImatrixSummary {
    /// The file that was written, if any.
    pub path: Option<String>,
    pub entries: usize,
    pub chunk_count: u32,
    pub chunk_size: u32,
    pub datasets: Vec<String>,
    #[serde(flatten)]
    pub collection: Option<Collection>,
    pub experts: Vec<ExpertCounts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub statistics: Option<Vec<ImatrixStatistics>>,
}

/// The run that collected it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Collection {
    pub model: String,
    #[serde(flatten)]
    pub corpus: CorpusSummary,
    pub backend: &'static str,
    pub ppl: Option<f64>,
    pub ppl_error: Option<f64>,
    /// The perplexity so far, after each chunk.
    pub running: Vec<f64>,
}

/// The tokens that each expert of a tensor saw.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ExpertCounts {
    pub tensor: String,
    pub seen: usize,
    pub counts: Vec<u64>,
}

/// The figures of one entry.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ImatrixStatistics {
    pub tensor: String,
    pub values: usize,
    pub total: f64,
    pub min: f64,
    pub max: f64,
    pub mean: f64,
    pub deviation: f64,
    pub active: f64,
    pub entropy: f64,
    pub outliers: f64,
    pub similarity: Option<f64>,
}

impl From<EntryStatistics> for ImatrixStatistics {
    fn from(entry: EntryStatistics) -> Self {
        let EntryStatistics { values, total, min, max, mean, deviation, active, entropy, outliers, similarity, .. } =
            entry;
        Self { tensor: entry.name, values, total, min, max, mean, deviation, active, entropy, outliers, similarity }
    }
}

impl ImatrixSummary {
    pub(super) fn new(
        imatrix: &Imatrix,
        path: Option<&Path>,
        collection: Option<Collection>,
        with_statistics: bool,
    ) -> Self {
        let entries = imatrix.entries();
        let experts = entries.iter().filter(|(_, entry)| entry.counts().len() > 1).map(|&(name, entry)| ExpertCounts {
            tensor: name.into(),
            seen: entry.counts().iter().filter(|&&count| count > 0).count(),
            counts: entry.counts().into(),
        });
        Self {
            path: path.map(|path| path.display().to_string()),
            entries: entries.len(),
            chunk_count: imatrix.chunk_count,
            chunk_size: imatrix.chunk_size,
            datasets: imatrix.datasets.clone(),
            collection,
            experts: experts.collect(),
            statistics: with_statistics.then(|| imatrix.statistics().into_iter().map(Into::into).collect()),
        }
    }
}
