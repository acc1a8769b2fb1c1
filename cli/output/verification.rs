//! The text of a verification.

use ggufkit_exec::internal::render::{check_table, size};
use ggufkit_exec::job::report::{Agreement, Predictions, Reference, Verification, VerifiedModel};

use super::{Report, Table, escape};

/// The lines on a model's speed, and on how it stands to the limits.
fn notes(verification: &Verification, row: &VerifiedModel) -> String {
    let name = escape(&row.path);
    let mut notes = String::new();
    if let Some(speed) = &row.speed {
        notes += &format!(
            "{name}: prompt {:.0} tokens/s, generation {:.1} tokens/s ({}, {} threads)\n",
            speed.prompt_tokens_per_second, speed.generated_tokens_per_second, verification.backend, speed.threads
        );
    }
    if let Some((max, Predictions { kld_mean, .. })) = verification.max_kld.zip(row.predictions) {
        let (verdict, relation) = if kld_mean <= max { ("passed", "within") } else { ("FAILED", "above") };
        notes += &format!("{name}: {verdict}, mean KLD {kld_mean:.5} is {relation} --max-kld {max}\n");
    }
    if let Some((min, cosine)) = verification.min_cosine.zip(row.agreement.and_then(|it| it.cosine_mean)) {
        let (verdict, relation) = if cosine >= min { ("passed", "at least") } else { ("FAILED", "below") };
        notes += &format!("{name}: {verdict}, mean cosine {cosine:.6} is {relation} --min-cosine {min}\n");
    }
    notes
}

fn figures(models: &[VerifiedModel]) -> Table {
    let mut titles = vec!["Model", ">Size", ">BPW"];
    if models.iter().any(|row| row.predictions.is_some()) {
        titles.extend([">Mean KLD", ">Median", ">99%", ">Max", ">Same top", ">PPL", ">PPL ratio"]);
    }
    if models.iter().any(|row| row.agreement.is_some()) {
        titles.extend(Agreement::TITLES);
    }
    let mut table = Table::new(&titles);
    for row in models {
        let mut cells = vec![row.path.clone(), size::human(row.size_bytes), format!("{:.2}", row.bpw)];
        if let Some(found) = row.predictions {
            cells.extend([
                format!("{:.5} ± {:.5}", found.kld_mean, found.kld_error),
                format!("{:.5}", found.kld_median),
                format!("{:.4}", found.kld_p99),
                format!("{:.3}", found.kld_max),
                format!("{:.1}%", 100.0 * found.same_top),
                format!("{:.4}", found.ppl),
                format!("{:.4} ± {:.4}", found.ppl_ratio, found.ppl_ratio_error),
            ]);
        }
        cells.extend(row.agreement.iter().flat_map(Agreement::cells));
        table.row(cells);
    }
    table
}

impl Report for Verification {
    fn text(&self) -> String {
        let Reference { path, bpw, ppl, .. } = &self.reference;
        let perplexity = ppl.map_or(String::new(), |ppl| format!(", perplexity {ppl:.4}"));
        let corpus = &self.corpus;
        let set = || format!("{}, {} texts of {} tokens in all", corpus.text, corpus.chunks, corpus.scored_tokens);
        let mut head = Table::default();
        head.row(["Reference", &format!("{path}, {bpw:.2} bits per weight{perplexity}")]);
        head.row(["Text", &ppl.map_or_else(set, |_| corpus.to_string())]);

        let table = figures(&self.models);
        let checks = check_table(&self.checks);
        let mut notes: String = self.models.iter().map(|row| notes(self, row)).collect();
        if self.models.iter().any(|row| self.checks.iter().any(|check| check.fails(&row.path))) {
            notes += "If a difference was made on purpose, give --accept with the setting's key or the check's name.\n";
        }
        let breakdown = super::breakdown::text(self);
        format!("{head}\n{table}\n{breakdown}{checks}{}{notes}", if notes.is_empty() { "" } else { "\n" })
    }
}
