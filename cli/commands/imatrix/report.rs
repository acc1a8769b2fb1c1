//! What an importance matrix holds, and how it was collected.

use std::path::Path;

use ggufkit_quant::{EntryStatistics, Imatrix};
use serde::Serialize;

use crate::corpus::CorpusSummary;
use crate::output::perplexity::{final_line, running_line};
use crate::output::{Report, Table};

#[derive(Serialize)]
pub struct Summary {
    /// The file that was written, if any.
    path: Option<String>,
    entries: usize,
    chunk_count: u32,
    chunk_size: u32,
    datasets: Vec<String>,
    #[serde(flatten)]
    collection: Option<Collection>,
    experts: Vec<Experts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    statistics: Option<Vec<Statistics>>,
}

#[derive(Serialize)]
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
#[derive(Serialize)]
struct Experts {
    tensor: String,
    seen: usize,
    counts: Vec<u64>,
}

#[derive(Serialize)]
struct Statistics {
    tensor: String,
    values: usize,
    total: f64,
    min: f64,
    max: f64,
    mean: f64,
    deviation: f64,
    active: f64,
    entropy: f64,
    outliers: f64,
    similarity: Option<f64>,
}

impl From<EntryStatistics> for Statistics {
    fn from(entry: EntryStatistics) -> Self {
        let EntryStatistics { values, total, min, max, mean, deviation, active, entropy, outliers, similarity, .. } =
            entry;
        Self { tensor: entry.name, values, total, min, max, mean, deviation, active, entropy, outliers, similarity }
    }
}

impl Summary {
    pub fn new(imatrix: &Imatrix, path: Option<&Path>, collection: Option<Collection>, with_statistics: bool) -> Self {
        let entries = imatrix.entries();
        let experts = entries.iter().filter(|(_, entry)| entry.counts().len() > 1).map(|&(name, entry)| Experts {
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

    fn overview(&self) -> Table {
        let Self { entries, chunk_count, chunk_size, .. } = self;
        let mut table = Table::default();
        if let Some(path) = &self.path {
            table.row(["Wrote", path]);
        }
        table.row(["Matrix", &format!("{entries} entries from {chunk_count} chunks of {chunk_size} tokens")]);
        table.row(["Datasets", &self.datasets.join(", ")]);
        if let Some(collection) = &self.collection {
            table.row(["Text", &collection.corpus.to_string()]);
        }
        table
    }

    /// Every tensor of experts beside the statistics, and otherwise only those with gaps.
    fn coverage(&self) -> Option<Table> {
        let is_shown = |experts: &&Experts| self.statistics.is_some() || experts.seen < experts.counts.len();
        let mut table = None;
        for Experts { tensor, seen, counts } in self.experts.iter().filter(is_shown) {
            let [fewest, most] =
                [counts.iter().min(), counts.iter().max()].map(|count| count.unwrap_or(&0).to_string());
            let titles = ["Tensor", ">Experts seen", ">Fewest tokens", ">Most tokens"];
            let row = [tensor.clone(), format!("{seen} of {}", counts.len()), fewest, most];
            table.get_or_insert_with(|| Table::new(&titles)).row(row);
        }
        table
    }
}

fn statistics_table(rows: &[Statistics]) -> Table {
    let titles = "Tensor >Values >Total >Min >Max >Mean >Deviation >Active >Entropy >Outliers >Similarity";
    let mut table = Table::new(&titles.split(' ').collect::<Vec<_>>());
    let (decimal, percent) = (|value: f64| format!("{value:.4}"), |share: f64| format!("{:.2}%", 100.0 * share));
    for row in rows {
        let mut cells = vec![row.tensor.clone(), row.values.to_string()];
        cells.extend([row.total, row.min, row.max, row.mean, row.deviation].map(decimal));
        cells.extend([percent(row.active), decimal(row.entropy), percent(row.outliers)]);
        cells.extend(row.similarity.map(decimal));
        table.row(cells);
    }
    table
}

impl Report for Summary {
    fn text(&self) -> String {
        let tables = [self.statistics.as_deref().map(statistics_table), self.coverage(), Some(self.overview())];
        let mut sections: Vec<_> = tables.iter().flatten().map(Table::to_string).collect();
        if let Some(Collection { ppl: Some(ppl), ppl_error: Some(error), running, .. }) = &self.collection {
            sections.push(running_line(running) + &final_line(*ppl, *error));
        }
        sections.join("\n")
    }
}
