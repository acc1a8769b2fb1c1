//! The text of an importance matrix.

use ggufkit_exec::job::report::{Collection, ExpertCounts, ImatrixStatistics, ImatrixSummary};

use crate::output::perplexity::{final_line, running_line};
use crate::output::{Report, Table, counted, quoted};

fn overview(summary: &ImatrixSummary) -> Table {
    let ImatrixSummary { entries, chunk_count, chunk_size, .. } = summary;
    let mut table = Table::default();
    if let Some(path) = &summary.path {
        table.row(["Wrote", path]);
    }
    let entries = counted(entries, "entry");
    let chunks = counted(chunk_count, "chunk");
    table.row(["Matrix", &format!("{entries} from {chunks} of {chunk_size} tokens")]);
    table.row(["Datasets", &summary.datasets.join(", ")]);
    if let Some(collection) = &summary.collection {
        table.row(["Text", &collection.corpus.to_string()]);
    }
    if let Some((path, collection)) = summary.path.as_ref().zip(summary.collection.as_ref()) {
        let [path, model] = [path, &collection.model].map(|word| quoted(word));
        table.row(["Next", &format!("ggufkit quantize {model} Q4_K_M --imatrix {path} --verify")]);
    }
    table
}

/// Every tensor of experts beside the statistics, and otherwise only those with gaps.
fn coverage(summary: &ImatrixSummary) -> Option<Table> {
    let is_shown = |experts: &&ExpertCounts| summary.statistics.is_some() || experts.seen < experts.counts.len();
    let mut table = None;
    for ExpertCounts { tensor, seen, counts, .. } in summary.experts.iter().filter(is_shown) {
        let [fewest, most] = [counts.iter().min(), counts.iter().max()].map(|count| count.unwrap_or(&0).to_string());
        let titles = ["Tensor", ">Experts seen", ">Fewest tokens", ">Most tokens"];
        let row = [tensor.clone(), format!("{seen} of {}", counts.len()), fewest, most];
        table.get_or_insert_with(|| Table::new(&titles)).row(row);
    }
    table
}

fn statistics_table(rows: &[ImatrixStatistics]) -> Table {
    let titles = "Tensor >Values >Total >Min >Max >Mean >Deviation >Active >Entropy >Outliers >Similarity";
    let mut table = Table::new(&titles.split(' ').collect::<Vec<_>>());
    let decimal = |value: f64| format!("{value:.4}");
    let percent = |share: f64| format!("{:.2}%", 100.0 * share);
    for row in rows {
        let mut cells = vec![row.tensor.clone(), row.values.to_string()];
        cells.extend([row.total, row.min, row.max, row.mean, row.deviation].map(decimal));
        cells.extend([percent(row.active), decimal(row.entropy), percent(row.outliers)]);
        cells.extend(row.similarity.map(decimal));
        table.row(cells);
    }
    table
}

impl Report for ImatrixSummary {
    fn text(&self) -> String {
        let tables = [self.statistics.as_deref().map(statistics_table), coverage(self), Some(overview(self))];
        let mut sections: Vec<_> = tables.iter().flatten().map(Table::to_string).collect();
        if let Some(Collection { ppl: Some(ppl), ppl_error: Some(error), running, .. }) = &self.collection {
            sections.push(running_line(running) + &final_line(*ppl, *error));
        }
        sections.join("\n")
    }

    fn is_receipt(&self) -> bool {
        self.statistics.is_none()
    }
}
