//! The text of a conversion.

use std::collections::BTreeMap;

use ggufkit_exec::internal::render::size;
use ggufkit_exec::job::report::{CalibrationSummary, Conversion, ConvertedOutput, ConvertedTensor};

use super::written::{add_faults, files_table};
use super::{Report, Table, value};

/// Each type's share of the weights, largest first.
fn shares(output: &ConvertedOutput) -> String {
    let mut by_type: BTreeMap<_, (u64, usize)> = BTreeMap::new();
    for tensor in &output.tensors {
        let (weights, count) = by_type.entry(tensor.ty).or_default();
        *weights += tensor.shape.iter().product::<u64>();
        *count += 1;
    }
    let mut by_type: Vec<_> = by_type.into_iter().collect();
    by_type.sort_by_key(|&(_, (weights, _))| std::cmp::Reverse(weights));
    let share = |(ty, (weights, count))| {
        format!("{ty} {:.1}% ({count})", 100.0 * weights as f64 / output.parameters.max(1) as f64)
    };
    by_type.into_iter().map(share).collect::<Vec<_>>().join(", ")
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
    let mut summary = files_table(&output.written);
    let (size, parameters) = (size::human(output.written.size_bytes), size::human_count(output.parameters));
    summary.row(["Model", &format!("{size}, {parameters} parameters, {:.2} bits per weight", output.bpw)]);
    summary.row(["Types", &shares(output)]);
    if let Some(CalibrationSummary { text, chunks, context, backend, .. }) = &output.calibration {
        summary.row(["Calibration", &format!("{text}, {chunks} chunks of {context} tokens, on {backend}")]);
    }
    add_faults(&mut summary, &output.written.faults);
    summary
}

impl Report for Conversion {
    fn text(&self) -> String {
        let mut tables = Vec::new();
        for output in &self.outputs {
            tables.extend(output.written.dry_run.then(|| plan(output)));
            tables.push(summary(output));
        }
        if let Some((last, seconds)) = tables.last_mut().zip(self.seconds) {
            last.row(["Time", &format!("{seconds:.2} s")]);
        }
        let sections = tables.iter().map(Table::to_string).chain(self.verify.as_ref().map(Report::text));
        sections.collect::<Vec<_>>().join("\n")
    }
}
