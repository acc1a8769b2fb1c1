//! The text of a verification.

use ggufkit_exec::internal::render::{check_complaints, check_table, check_tally, size};
use ggufkit_exec::job::report::{Agreement, Predictions, Reference, Verification, VerifiedModel};

use super::{Report, Table, breakdown, counted, escape, is_verbose, width};

fn speed(verification: &Verification, row: &VerifiedModel) -> Option<String> {
    let speed = row.speed.as_ref()?;
    Some(format!(
        "prompt {:.0} tokens/s, generation {:.1} tokens/s ({}, {})",
        speed.prompt_tokens_per_second,
        speed.generated_tokens_per_second,
        verification.backend,
        counted(speed.threads, "thread")
    ))
}

/// The lines on how a model stands to the limits.
fn limits(verification: &Verification, row: &VerifiedModel) -> String {
    let name = escape(&row.name());
    let mut notes = String::new();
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
    titles.push("Quality");
    let mut table = Table::new(&titles);
    for row in models {
        let mut cells = vec![row.name(), size::human(row.size_bytes), format!("{:.2}", row.bpw)];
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
        cells.push(row.quality().into());
        table.row(cells);
    }
    table
}

fn failed_a_check(verification: &Verification) -> bool {
    verification.models.iter().any(|row| verification.checks.iter().any(|check| check.fails(&row.path)))
}

fn in_full(verification: &Verification) -> String {
    let Verification { reference: Reference { path, bpw, ppl, .. }, corpus, models, .. } = verification;
    let perplexity = ppl.map_or(String::new(), |ppl| format!(", perplexity {ppl:.4}"));
    let set =
        || format!("{}, {} of {} tokens in all", corpus.text, counted(corpus.chunks, "text"), corpus.scored_tokens);
    let mut head = Table::default();
    head.row(["Reference", &format!("{path}, {bpw:.2} bits per weight{perplexity}")]);
    head.row(["Text", &ppl.map_or_else(set, |_| corpus.to_string())]);

    let table = figures(models).fitted(width());
    let checks = check_table(&verification.checks);
    let mut notes = String::new();
    for row in models {
        notes.extend(speed(verification, row).map(|speed| format!("{}: {speed}\n", escape(&row.name()))));
        notes += &limits(verification, row);
    }
    if failed_a_check(verification) {
        notes += "If a difference was made on purpose, give --accept with the setting's key or the check's name.\n";
    }
    let breakdown = breakdown::text(verification);
    format!("{head}\n{table}\n{breakdown}{checks}{}{notes}", if notes.is_empty() { "" } else { "\n" })
}

/// The figure that judges a model, and how often it makes the reference's choice, each with its title.
fn main_figures(row: &VerifiedModel) -> [(&'static str, String); 2] {
    let percent = |share: f64| format!("{:.1}%", 100.0 * share);
    match (row.agreement, row.predictions) {
        (Some(Agreement { cosine_mean: Some(cosine), same_best, .. }), _) => {
            [("Mean cosine", format!("{cosine:.6}")), ("Same best", percent(same_best))]
        }
        (Some(Agreement { score_difference, same_best, .. }), _) => {
            [("Score difference", format!("{score_difference:.5}")), ("Same best", percent(same_best))]
        }
        (None, found) => {
            let (mean, error, same_top) = found.map(|it| (it.kld_mean, it.kld_error, it.same_top)).unwrap_or_default();
            [("Mean KLD", format!("{mean:.5} ± {error:.5}")), ("Same top", percent(same_top))]
        }
    }
}

/// A row for each model, from the smallest.
fn ranking(models: &[VerifiedModel]) -> Table {
    let [distance, agreement] = main_figures(&models[0]).map(|(title, _)| format!(">{title}"));
    let mut titles = vec!["Model", ">Size", &distance, &agreement];
    titles.extend(models[0].speed.as_ref().map(|_| ">Tokens/s"));
    titles.push("Quality");
    let mut table = Table::new(&titles);
    let mut sorted = Vec::from_iter(models);
    sorted.sort_by_key(|row| row.size_bytes);
    for row in sorted {
        let mut cells = vec![row.name(), size::human(row.size_bytes)];
        cells.extend(main_figures(row).map(|(_, figure)| figure));
        cells.extend(row.speed.as_ref().map(|speed| format!("{:.1}", speed.generated_tokens_per_second)));
        let remark = match (row.passed, row.is_beaten(models)) {
            (false, _) => ", but FAILED",
            (true, true) => " *",
            (true, false) => "",
        };
        cells.push(format!("{}{remark}", row.quality()));
        table.row(cells);
    }
    table
}

/// The few lines that a person wants: any tables, and then `closing` with further rows.
pub fn in_brief(verification: &Verification, mut closing: Table) -> (String, Table) {
    let Verification { reference, corpus, models, checks, .. } = verification;
    let mut sections = Vec::new();
    if let [row] = &models[..] {
        let [distance, agreement] =
            main_figures(row).map(|(title, figure)| format!("{}{} {figure}", title[..1].to_lowercase(), &title[1..]));
        closing.row(["Quality", &format!("{}: {distance}, {agreement}", row.quality())]);
        speed(verification, row).iter().for_each(|speed| closing.row(["Speed", speed]));
    } else {
        let is_marked = models.iter().any(|row| row.passed && row.is_beaten(models));
        sections.push(
            ranking(models).fitted(width()) + if is_marked { "* Another is both smaller and better.\n" } else { "" },
        );
    }
    sections.push(breakdown::text(verification).strip_suffix('\n').unwrap_or_default().into());
    sections.extend(check_complaints(checks).map(|table| table.to_string()));
    let failed: Vec<_> = models.iter().filter(|row| !row.passed).collect();
    sections.push(failed.iter().map(|row| limits(verification, row)).collect());
    sections.retain(|section| !section.is_empty());

    let amount = match corpus.conversations {
        Some(count) => format!("{} of up to {} tokens", counted(count, "conversation"), corpus.context),
        None => counted(corpus.chunks, if reference.ppl.is_some() { "chunk" } else { "text" }),
    };
    let text = if corpus.text == "built-in" { "the built-in text" } else { &corpus.text };
    closing.row(["Against", &format!("{}, on {amount} of {text}", reference.path)]);
    closing.row(["Checks", &format!("{}; -v shows them, and every figure", check_tally(checks))]);
    if failed_a_check(verification) {
        closing.row(["Next", "if a difference was made on purpose, give --accept with its key or its check's name"]);
    } else if !failed.is_empty() {
        closing.row(["Result", "FAILED on the limit above"]);
    }
    (sections.join("\n"), closing)
}

impl Report for Verification {
    fn text(&self) -> String {
        if is_verbose() {
            return in_full(self);
        }
        let (tables, closing) = in_brief(self, Table::default());
        format!("{tables}{}{closing}", if tables.is_empty() { "" } else { "\n" })
    }

    fn is_receipt(&self) -> bool {
        self.passed
    }
}
