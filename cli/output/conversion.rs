//! The text of a conversion.

use std::collections::BTreeMap;

use ggufkit_exec::internal::render::size;
use ggufkit_exec::job::report::{CalibrationSummary, Conversion, ConvertedOutput, ConvertedTensor};
use ggufkit_gguf::TensorType;
use serde::Serialize;

use super::written::{add_faults, add_files};
use super::{Report, Table, counted, is_verbose, value, verification};

/// A conversion with the step that may follow it. Its JSON is that of the conversion.
#[derive(Serialize)]
#[serde(transparent)]
pub struct Concluded<'a> {
    pub report: &'a Conversion,
    #[serde(skip)]
    pub next: Option<String>,
}

/// Each type with its weights and its tensors, the one with the most weights first.
fn types(output: &ConvertedOutput) -> Vec<(TensorType, (u64, usize))> {
    let mut by_type: BTreeMap<_, (u64, usize)> = BTreeMap::new();
    for tensor in &output.tensors {
        let (weights, count) = by_type.entry(tensor.ty).or_default();
        *weights += tensor.shape.iter().product::<u64>();
        *count += 1;
    }
    let mut by_type: Vec<_> = by_type.into_iter().collect();
    by_type.sort_by_key(|&(_, (weights, _))| std::cmp::Reverse(weights));
    by_type
}

/// The name of the type that most weights have.
pub fn main_type(output: &ConvertedOutput) -> String {
    types(output).first().map_or(TensorType::F32, |&(ty, _)| ty).to_string()
}

/// Each type's share of the weights.
fn shares(output: &ConvertedOutput) -> String {
    let share = |(ty, (weights, count))| {
        format!("{ty} {:.1}% ({count})", 100.0 * weights as f64 / output.parameters.max(1) as f64)
    };
    types(output).into_iter().map(share).collect::<Vec<_>>().join(", ")
}

fn plan(output: &ConvertedOutput) -> Table {
    let mut table = Table::new(&["Tensor", "Shape", "From", "To", ">Size", "Importance", "Reason"]);
    for ConvertedTensor { name, shape, source_type, ty, size_bytes, reason, importance, .. } in &output.tensors {
        table.row([
            name.clone(),
            value::shape(shape),
            source_type.to_string(),
            ty.to_string(),
            size::human(*size_bytes),
            importance.unwrap_or_default().into(),
            reason.to_string(),
        ]);
    }
    table
}

fn summary(output: &ConvertedOutput) -> Table {
    let mut summary = Table::default();
    add_files(&mut summary, &output.written);
    let (size, parameters) = (size::human(output.written.size_bytes), size::human_count(output.parameters));
    summary.row(["Model", &format!("{size}, {parameters} parameters, {:.2} bits per weight", output.bpw)]);
    summary.row(["Types", &shares(output)]);
    if let Some(CalibrationSummary { text, chunks, context, backend, .. }) = &output.calibration {
        summary
            .row(["Calibration", &format!("{text}, {} of {context} tokens, on {backend}", counted(chunks, "chunk"))]);
    }
    add_faults(&mut summary, &output.written.faults);
    summary
}

fn in_full(conversion: &Conversion) -> String {
    let mut tables = Vec::new();
    for output in &conversion.outputs {
        tables.extend(output.written.dry_run.then(|| plan(output)));
        tables.push(summary(output));
    }
    if let Some((last, seconds)) = tables.last_mut().zip(conversion.seconds) {
        last.row(["Time", &format!("{seconds:.2} s")]);
    }
    let sections = tables.iter().map(Table::to_string).chain(conversion.verify.as_ref().map(Report::text));
    sections.collect::<Vec<_>>().join("\n")
}

/// A line for each output. The files of one that was not written whole are listed.
fn written(conversion: &Conversion) -> Table {
    let mut table = Table::default();
    // The table of the verification names them.
    let is_listed = conversion.verify.is_some() && conversion.outputs.len() > 1;
    if is_listed {
        let bytes = conversion.outputs.iter().map(|output| output.written.size_bytes).sum();
        table.row(["Wrote", &format!("{} models, {} in all", conversion.outputs.len(), size::human(bytes))]);
    }
    for ConvertedOutput { written, bpw, calibration, .. } in &conversion.outputs {
        let is_whole = written.files.len() == written.file_count && written.files.iter().all(|file| !file.kept);
        match &written.files[..] {
            _ if is_listed => {}
            [first, rest @ ..] if is_whole => {
                let more =
                    if rest.is_empty() { String::new() } else { format!(" and {}", counted(rest.len(), "more shard")) };
                let size = size::human(written.size_bytes);
                let method = if calibration.is_some() { ", calibrated" } else { "" };
                table.row(["Wrote", &format!("{}{more} ({size}, {bpw:.2} bits per weight{method})", first.path)]);
            }
            _ => add_files(&mut table, written),
        }
        add_faults(&mut table, &written.faults);
    }
    table
}

impl Report for Concluded<'_> {
    fn text(&self) -> String {
        let Self { report, next } = self;
        let (text, mut closing) = match &report.verify {
            _ if is_verbose() || report.outputs.iter().any(|output| output.written.dry_run) => {
                (in_full(report), Table::default())
            }
            Some(verification) => verification::in_brief(verification, written(report)),
            None => (String::new(), written(report)),
        };
        next.iter().for_each(|next| closing.row(["Next", next]));
        let sections = [text, closing.to_string()];
        sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
    }

    fn is_receipt(&self) -> bool {
        self.report.passed() && self.report.outputs.iter().all(|output| output.written.is_receipt())
    }
}
