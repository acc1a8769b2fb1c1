//! A verification as a page to publish. It names files, but no folders.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, bail};
use ggufkit_gguf::TensorSource;
use ggufkit_gguf::internal::StagedFile;
use ggufkit_quant::{Difference, Isa};

use super::chart::{self, Point};
use super::report::{Agreement, Reference, Verification, VerifiedModel};
use super::seal::{check_replaceable, sealed};
use crate::job::corpus::CorpusSummary;
use crate::job::selection::set_name;
use crate::job::{Refusal, checks};
use crate::render::size;
use crate::render::{Table, counted, escape, escape_html, escape_markdown};

const STYLE: &str = "\
body{font:15px/1.5 system-ui,sans-serif;color:#282c34;background:#fff;max-width:52rem;margin:2rem auto;padding:0 1rem}
h1,p{overflow-wrap:anywhere}h1{font-size:1.5rem;line-height:1.25}h2{font-size:1.15rem;margin-top:2rem}
summary{margin-top:2rem;cursor:pointer}summary h2{display:inline}
svg{max-width:100%;height:auto}.table{overflow-x:auto}
table{border-collapse:collapse;font-variant-numeric:tabular-nums}
th,td{padding:.25rem .7rem;text-align:left;border-bottom:1px solid #e2e4e8}td.right{white-space:nowrap}
td:first-child{overflow-wrap:anywhere;min-width:5em}details td:first-child{white-space:nowrap}
th{border-bottom-color:#8a8f98;vertical-align:bottom}.right{text-align:right}tbody tr:hover{background:#f3f6fa}
@media(max-width:640px){body{margin:1rem auto;padding:0 .6rem}table{font-size:13px}th,td{padding:.25rem .3rem}}";
const BEATEN: &str = "* marks a file that is both larger and worse than another.";
const CHART: &str = "Size against distance from the reference";
const TENSORS: &str = "Each tensor's type, and the root mean square of its error relative to that of the reference's \
    weights. A calibrated file moves weights on purpose, so it can have larger errors here and a lower divergence.";

/// Where a report goes: a page, and for Markdown a chart beside it.
pub struct Destination {
    page: PathBuf,
    chart: Option<PathBuf>,
    /// Their files, held from the start until they are written.
    staged: Mutex<Vec<StagedFile>>,
}

/// A heading, a paragraph and a table.
type Section = (&'static str, String, Table);

impl Destination {
    /// Checks, before any work, that the files can be written and replace neither an input nor the user's text.
    pub fn new(page: &Path) -> Result<Self> {
        let chart = match page.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("html" | "htm") => None,
            Some("md" | "markdown") => Some(page.with_extension("svg")),
            _ => bail!(Refusal::ReportName(page.into())),
        };
        let mut staged = Vec::new();
        for path in [page].into_iter().chain(chart.as_deref()) {
            staged.push(StagedFile::create_output(path)?);
            check_replaceable(path)?;
        }
        Ok(Self { page: page.into(), chart, staged: Mutex::new(staged) })
    }

    /// `models` are those of the verification's rows.
    pub fn write(
        &self,
        verification: &Verification,
        reference: &dyn TensorSource,
        models: &[&dyn TensorSource],
        isa: Isa,
    ) -> Result<()> {
        let names: Vec<_> = verification.models.iter().map(|row| file_name(&row.name()).to_owned()).collect();
        let (shared, labels) = distinct_parts(&names);
        let points = verification.models.iter().zip(models).zip(&labels).map(|((row, model), label)| Point {
            label: label.clone(),
            series: method(*model),
            bytes: row.size_bytes,
            divergence: row.distance().0.value,
            error: row.distance().0.error,
        });
        let svg = sealed(&chart::draw(&points.collect::<Vec<_>>(), verification.models[0].distance().1)?);
        let title = format!("Quants of {}", file_name(&set_name(&verification.reference.path)));
        let intro = introduction(verification);
        let is_marked = verification.models.iter().any(|row| row.is_beaten(&verification.models));
        let marks = if is_marked { BEATEN } else { "" };
        let tally =
            format!("Checks of settings, tokenizer and chat template: {}.", checks::tally(&verification.checks));

        let Some(chart) = &self.chart else {
            let shared =
                if shared.is_empty() { String::new() } else { format!("Every name begins with “{shared}”. ") };
            let sections = [
                ("Quality", shared + marks, quality(verification, &labels)),
                ("More figures", speed_note(verification), figures(verification, models, &labels)),
                ("Checks", tally, without_folders(checks::table(&verification.checks), verification, &labels)),
            ];
            let tensors = ("Tensors", TENSORS.into(), tensors(reference, models, &labels, isa)?);
            return self.publish(&[sealed(&html(&title, &intro, &svg, &sections, &tensors))]);
        };
        let complaints = checks::complaints(&verification.checks).map(|it| without_folders(it, verification, &names));
        let blocks = [
            quality(verification, &names).markdown(),
            escape_markdown(format!("{marks} {tally}").trim_start()) + "\n",
            complaints.map(|table| table.markdown()).unwrap_or_default(),
        ];
        self.publish(&[sealed(&markdown(&title, &intro, chart, &blocks.join("\n"))), svg])
    }

    /// `texts` are those of the page, and of the chart if it has a file.
    fn publish(&self, texts: &[String]) -> Result<()> {
        let staged = std::mem::take(&mut *self.staged.lock().unwrap_or_else(PoisonError::into_inner));
        for (file, text) in staged.iter().zip(texts) {
            file.write_at(0, text.as_bytes())?;
        }
        // The user may have written there during the verification.
        [&self.page].into_iter().chain(&self.chart).try_for_each(|path| check_replaceable(path))?;
        Ok(StagedFile::publish(staged)?)
    }
}

/// A hub address is public, and stays whole.
fn file_name(path: &str) -> &str {
    if path.starts_with("hf://") {
        path
    } else {
        Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or(path)
    }
}

/// `table` with `names` in place of the models' paths.
fn without_folders(mut table: Table, verification: &Verification, names: &[String]) -> Table {
    let reference = &verification.reference.path;
    let models = verification.models.iter().zip(names).map(|(row, name)| (&row.path, name.as_str()));
    let mut pairs: Vec<_> = models.chain([(reference, file_name(reference))]).collect();
    // One path may be a part of another.
    pairs.sort_by_key(|(path, _)| std::cmp::Reverse(path.len()));
    pairs.into_iter().for_each(|(path, name)| table.replace(&escape(path), &escape(name)));
    table
}

/// The words that all `names` begin with, and each name without those and without its ending.
fn distinct_parts(names: &[String]) -> (String, Vec<String>) {
    let names: Vec<_> = names.iter().map(|name| name.trim_end_matches(".gguf")).collect();
    let cuts = names[0].match_indices(['-', '.', '/']).map(|(at, _)| at + 1);
    let is_shared = |&cut: &usize| {
        names.len() > 1 && names.iter().all(|name| name.len() > cut && name.starts_with(&names[0][..cut]))
    };
    let cut = cuts.take_while(is_shared).last().unwrap_or(0);
    (names[0][..cut].into(), names.iter().map(|name| name[cut..].into()).collect())
}

/// How a model says that it was rounded.
fn method(model: &dyn TensorSource) -> &'static str {
    let has = |prefix| model.metadata().iter().any(|(key, _)| key.starts_with(prefix));
    match (has("quantize.calibration."), has("quantize.imatrix.")) {
        _ if !model.tensors().iter().any(|tensor| tensor.ty().is_quantized()) => chart::FLOAT,
        (true, _) => "calibrated",
        (_, true) => "importance matrix",
        _ => "plain",
    }
}

fn introduction(verification: &Verification) -> String {
    let Reference { size_bytes, bpw, ppl, .. } = verification.reference;
    let CorpusSummary { text, chunks, context, .. } = &verification.corpus;
    let Some(ppl) = ppl else {
        return format!(
            "How far a quant's vectors, scores and rankings of documents are from those of the reference ({}, {bpw:.2} \
             bits per weight). ggufkit {} measured it on {} of the set \"{}\". Error bars and ± are one \
             standard error.",
            size::human(size_bytes),
            env!("CARGO_PKG_VERSION"),
            counted(chunks, "text"),
            file_name(text),
        );
    };
    let amount = match verification.corpus.conversations {
        Some(count) => format!("the assistant's tokens in {}", counted(count, "conversation")),
        None => format!("{} of {context} tokens", counted(chunks, "chunk")),
    };
    let cache = verification.cache;
    let cache = if cache.is_full() { String::new() } else { format!(" The quants' cache had {cache}.") };
    format!(
        "KL divergence (KLD) is how far a quant's next-token predictions are from those of the reference ({}, {bpw:.2} \
         bits per weight, perplexity {ppl:.3}). ggufkit {} measured it on {amount} of the \
         text \"{}\".{cache} Error bars and ± are one standard error.",
        size::human(size_bytes),
        env!("CARGO_PKG_VERSION"),
        file_name(text),
    )
}

fn speed_note(verification: &Verification) -> String {
    let Some(speed) = verification.models.iter().find_map(|row| row.speed.as_ref()) else { return String::new() };
    format!(
        "Speeds are tokens a second in ggufkit ({}, {}), for a prompt of {} tokens and for generating {}.",
        verification.backend,
        counted(speed.threads, "thread"),
        speed.prompt_tokens,
        speed.generated_tokens
    )
}

/// The models with their numbers, from the smallest.
fn by_size(verification: &Verification) -> Vec<(usize, &VerifiedModel)> {
    let mut rows = Vec::from_iter(verification.models.iter().enumerate());
    rows.sort_by_key(|(_, row)| row.size_bytes);
    rows
}

/// What it takes to choose a file.
fn quality(verification: &Verification, names: &[String]) -> Table {
    let first = &verification.models[0];
    let mut titles = vec!["File", ">Size", "Quality"];
    titles.extend(first.predictions.iter().flat_map(|_| [">Mean KLD", ">Same top"]));
    titles.extend(first.agreement.iter().flat_map(|agreement| main_cells(agreement, Agreement::TITLES)));
    let mut table = Table::new(&titles);
    for (index, row) in by_size(verification) {
        let mut cells = vec![
            format!("{}{}", names[index], if row.passed { "" } else { " (FAILED)" }),
            size::human(row.size_bytes),
            format!("{}{}", row.quality(), if row.is_beaten(&verification.models) { " *" } else { "" }),
        ];
        if let Some(found) = row.predictions {
            cells.push(format!("{:.5} ± {:.5}", found.kld_mean, found.kld_error));
            cells.push(format!("{:.1}%", 100.0 * found.same_top));
        }
        cells.extend(row.agreement.iter().flat_map(|agreement| main_cells(agreement, agreement.cells())));
        table.row(cells);
    }
    table
}

/// Of the titles or cells of an agreement, the figure that judges it, and the share of the same best documents.
fn main_cells<T>(agreement: &Agreement, [cosine, _, score, same_best, _]: [T; 5]) -> [T; 2] {
    [if agreement.cosine_mean.is_some() { cosine } else { score }, same_best]
}

fn figures(verification: &Verification, models: &[&dyn TensorSource], names: &[String]) -> Table {
    let first = &verification.models[0];
    let mut titles = vec!["File", "Rounding", ">BPW"];
    titles.extend(first.predictions.iter().flat_map(|_| [">99% KLD", ">PPL"]));
    titles.extend(first.speed.iter().flat_map(|_| [">Prompt", ">Generation"]));
    titles.extend(first.agreement.iter().flat_map(|_| Agreement::TITLES));
    let mut table = Table::new(&titles);
    for (index, row) in by_size(verification) {
        let mut cells = vec![names[index].clone(), method(models[index]).into(), format!("{:.2}", row.bpw)];
        if let Some(found) = row.predictions {
            cells.extend([format!("{:.4}", found.kld_p99), format!("{:.3}", found.ppl)]);
        }
        if let Some(speed) = &row.speed {
            cells.push(format!("{:.0}", speed.prompt_tokens_per_second));
            cells.push(format!("{:.1}", speed.generated_tokens_per_second));
        }
        cells.extend(row.agreement.iter().flat_map(Agreement::cells));
        table.row(cells);
    }
    table
}

fn tensors(reference: &dyn TensorSource, models: &[&dyn TensorSource], labels: &[String], isa: Isa) -> Result<Table> {
    let titles: Vec<_> = labels.iter().flat_map(|label| [format!(" {label}"), ">Error".into()]).collect();
    let mut table = Table::new(&["Tensor"].into_iter().chain(titles.iter().map(String::as_str)).collect::<Vec<_>>());
    let mut all: Vec<_> =
        models.iter().flat_map(|model| model.tensors()).map(|tensor| (tensor.layer(), tensor.name())).collect();
    all.sort_unstable();
    all.dedup();
    for (_, name) in all {
        let mut cells = vec![name.to_owned()];
        for &model in models {
            let pair = reference.find(name).zip(model.find(name));
            let error = match pair.map(|(a, b)| Difference::between((reference, a), (model, b), isa)).transpose()? {
                Some(found) if found.identical => Some(0.0),
                found => found.and_then(|found| found.error).map(|error| error.relative),
            };
            cells.push(model.find(name).map_or("absent".into(), |index| model.tensors()[index].ty().to_string()));
            cells.push(error.map_or(String::new(), |error| format!("{:.2}%", 100.0 * error)));
        }
        table.row(cells);
    }
    Ok(table)
}

fn html(title: &str, intro: &str, svg: &str, sections: &[Section], folded: &Section) -> String {
    let [title, intro] = [title, intro].map(|text| escape_html(&escape(text)));
    let body = |(_, note, table): &Section| {
        format!("<p>{}</p>\n<div class=\"table\">\n{}</div>\n", escape_html(&escape(note)), table.html())
    };
    let section = |section: &Section| format!("<h2>{}</h2>\n{}", section.0, body(section));
    let folded = format!("<details>\n<summary><h2>{}</h2></summary>\n{}</details>\n", folded.0, body(folded));
    format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{title}</title>\n<style>\n{STYLE}\n</style>\n</head>\n<body>\n<h1>{title}</h1>\n<p>{intro}</p>\n\
         <div role=\"img\" aria-label=\"{CHART}\">\n{svg}</div>\n{}{folded}</body>\n</html>\n",
        sections.iter().map(section).collect::<String>()
    )
}

fn markdown(title: &str, intro: &str, chart: &Path, rest: &str) -> String {
    let [title, intro] = [title, intro].map(|text| escape_markdown(&escape(text)));
    let in_link = |&byte: &u8| match byte {
        b'-' | b'.' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    let link: String = chart.file_name().unwrap_or_default().as_encoded_bytes().iter().map(in_link).collect();
    format!("## {title}\n\n{intro}\n\n![{CHART}]({link})\n\n{rest}")
}
