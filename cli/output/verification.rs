//! The text of a verification.

use ggufkit_exec::internal::render::{check_table, size};
use ggufkit_exec::job::report::{Reference, Verification, VerifiedModel};

use super::{Report, Table, escape};

/// The lines on a model's speed, and on how it stands to `--max-kld`.
fn notes(verification: &Verification, row: &VerifiedModel) -> String {
    let name = escape(&row.path);
    let mut notes = String::new();
    if let Some(speed) = &row.speed {
        notes += &format!(
            "{name}: prompt {:.0} tokens/s, generation {:.1} tokens/s ({}, {} threads)\n",
            speed.prompt_tokens_per_second, speed.generated_tokens_per_second, verification.backend, speed.threads
        );
    }
    if let Some(max) = verification.max_kld {
        let (verdict, relation) = if row.kld_mean <= max { ("passed", "within") } else { ("FAILED", "above") };
        notes += &format!("{name}: {verdict}, mean KLD {:.5} is {relation} --max-kld {max}\n", row.kld_mean);
    }
    notes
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
        let checks = check_table(&self.checks);
        let mut notes: String = self.models.iter().map(|row| notes(self, row)).collect();
        if self.models.iter().any(|row| self.checks.iter().any(|check| check.fails(&row.path))) {
            notes += "If a difference was made on purpose, give --accept with the setting's key or the check's name.\n";
        }
        format!("{head}\n{table}\n{checks}{}{notes}", if notes.is_empty() { "" } else { "\n" })
    }
}
