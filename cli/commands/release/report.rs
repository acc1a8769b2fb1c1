//! The text of a release.

use std::path::Path;

use ggufkit_exec::job::report::{ReleaseFile, Released, ReleasedPart, Uploaded};

use crate::output::{self, Report, Table, escape};
use crate::size;

/// `seconds` as a person would say an estimate.
fn roughly(seconds: f64) -> String {
    match seconds {
        ..50.0 => "less than a minute".into(),
        ..90.0 => "about a minute".into(),
        ..5400.0 => format!("about {:.0} minutes", seconds / 60.0),
        _ => format!("about {:.0} hours", seconds / 3600.0),
    }
}

fn files(report: &Released) -> impl Iterator<Item = &ReleaseFile> {
    report.parts.iter().flat_map(|row| &row.part.files).chain(&report.documents)
}

fn total(report: &Released) -> String {
    let count = files(report).count();
    let size = size::human(files(report).map(|file| file.size_bytes).sum());
    format!("{count} file{}, {size}", if count == 1 { "" } else { "s" })
}

fn listing(report: &Released) -> Table {
    let mut table = Table::new(&["File", ">Size"]);
    for file in files(report) {
        table
            .row([file.path.clone(), if file.size_bytes == 0 { "small".into() } else { size::human(file.size_bytes) }]);
    }
    table
}

fn quants(report: &Released) -> Option<Table> {
    let judged: Vec<_> = report.parts.iter().filter_map(|row| Some((row, row.part.judgement.as_ref()?))).collect();
    let mut table = Table::new(&["Quant", ">Size", &format!(">Mean {}", judged.first()?.1.measure), "Quality"]);
    for (ReleasedPart { part, quality, beaten_by, .. }, judgement) in judged {
        let quality = quality.unwrap_or_default();
        let verdict = match beaten_by {
            _ if part.has_failed() => "FAILED".into(),
            Some(better) => format!("{quality}; {better} is smaller and better"),
            None if report.recommended.as_ref() == Some(&part.tag) => format!("{quality}; recommended"),
            None => quality.into(),
        };
        let size = if part.has_failed() { String::new() } else { size::human(part.size_bytes()) };
        table.row([part.tag.clone(), size, judgement.distance_as_text(), verdict]);
    }
    Some(table)
}

/// What happened, and what to do next.
fn conclusion(report: &Released) -> Vec<String> {
    let folder = &report.folder;
    let mut lines = Vec::new();
    for part in report.parts.iter().map(|row| &row.part) {
        let failures = part.judgement.iter().flat_map(|judgement| &judgement.failures);
        lines.extend(failures.map(|failure| format!("{} is not published: {failure}", part.tag)));
    }
    let kept = report.parts.iter().filter(|row| row.kept).count();
    let earlier = match kept {
        0 => String::new(),
        _ if kept == report.parts.len() => ", all from an earlier run".into(),
        _ => format!(", with {kept} of {} parts from an earlier run", report.parts.len()),
    };
    lines.push(format!("{folder}: {}{earlier}.", total(report)));

    let has_quant = report.parts.iter().any(|row| row.quality.is_some() && !row.part.has_failed());
    lines.push(match &report.upload {
        _ if !has_quant => "No quant passed, so no card was written.".into(),
        _ if report.documents.is_empty() => "Next: when all jobs are done, run once more without --only.".into(),
        Some(Uploaded { repository, commits, .. }) if commits.is_empty() => format!("hf://{repository} is up to date."),
        Some(Uploaded { repository, .. }) => format!("Uploaded to hf://{repository}."),
        None => {
            let card = Path::new(folder).join("README.md");
            format!("Next: read {}, then repeat this command with --upload hf://OWNER/REPO.", card.display())
        }
    });
    lines
}

impl Report for Released {
    fn text(&self) -> String {
        if let Some(seconds) = self.expected_seconds {
            let folder = escape(&self.folder);
            let time = format!("Making them all takes {} on this CPU", roughly(seconds));
            return format!("{}\n{folder} would hold {}. {time}.\n", listing(self), total(self));
        }
        let tables = [output::is_verbose().then(|| listing(self)), quants(self)];
        let tables = tables.into_iter().flatten().map(|table| format!("{table}\n"));
        tables.chain(conclusion(self).iter().map(|line| escape(line) + "\n")).collect()
    }

    fn is_receipt(&self) -> bool {
        self.passed && !self.dry_run
    }
}
