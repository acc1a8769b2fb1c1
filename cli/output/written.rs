//! The text of the files of an output.

use ggufkit_exec::internal::render::size;
use ggufkit_exec::job::report::{Written, WrittenFile};
use ggufkit_gguf::validate::Finding;

use super::{Report, Table, counted};

pub fn add_files(table: &mut Table, written: &Written) {
    for WrittenFile { path, size_bytes, tensors, kept, .. } in &written.files {
        let label = match (written.dry_run, kept) {
            (true, true) => "Would keep",
            (true, false) => "Would write",
            (false, true) => "Kept",
            (false, false) => "Wrote",
        };
        table.row([label, &format!("{path} ({}, {})", size::human(*size_bytes), counted(tensors, "tensor"))]);
    }
}

/// A report repeats the errors of an output, since a warning scrolls away.
pub fn add_faults(table: &mut Table, faults: &[Finding]) {
    let Some((first, rest)) = faults.split_first() else { return };
    let more = if rest.is_empty() { String::new() } else { format!(" (and {} more)", rest.len()) };
    table.row(["NOT VALID", &format!("{}{more}", first.message)]);
}

impl Report for Written {
    fn text(&self) -> String {
        let mut table = Table::default();
        add_files(&mut table, self);
        add_faults(&mut table, &self.faults);
        table.to_string()
    }

    fn is_receipt(&self) -> bool {
        !self.dry_run && self.faults.is_empty()
    }
}
