//! The job that `split` and `merge` share: the same tensors in other files.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ggufkit_gguf::files::OldShards;
use ggufkit_gguf::validate::{Faults, Finding};
use ggufkit_gguf::{Gguf, Repack, Sharding, TensorSource, Totals};
use serde::Serialize;

use crate::commands::Outcome;
use crate::output::{self, Format, Report, Table, progress};
use crate::size;

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct RepackArgs {
    /// Print the files and their sizes, and write nothing
    #[arg(long)]
    pub dry_run: bool,

    #[command(flatten)]
    format: Format,
}

/// The files of an output.
#[derive(Serialize)]
pub struct Written {
    pub dry_run: bool,
    files: Vec<File>,
    /// How many the whole output has.
    file_count: usize,
    pub size_bytes: u64,
    #[serde(flatten)]
    pub validity: Validity,
}

/// The errors that `validate` finds in an output. A report repeats them, since a warning scrolls away.
#[derive(Serialize)]
pub struct Validity {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    faults: Vec<Finding>,
}

impl Validity {
    pub fn new(faults: &Faults) -> Self {
        Self { faults: faults.iter().cloned().collect() }
    }

    pub fn add_to(&self, table: &mut Table) {
        let Some((first, rest)) = self.faults.split_first() else { return };
        let more = if rest.is_empty() { String::new() } else { format!(" (and {} more)", rest.len()) };
        table.row(["NOT VALID", &format!("{}{more}", first.message)]);
    }
}

#[derive(Serialize)]
struct File {
    path: String,
    size_bytes: u64,
    tensors: usize,
    /// Whether an earlier run wrote it.
    kept: bool,
}

impl Written {
    pub fn new(layout: &ggufkit_gguf::Layout, faults: &Faults, dry_run: bool) -> Self {
        let file = |file: &ggufkit_gguf::PlannedFile| File {
            path: file.path.display().to_string(),
            size_bytes: file.len,
            tensors: file.tensors.len(),
            kept: false,
        };
        let files: Vec<_> = layout.files().iter().map(file).collect();
        Self {
            dry_run,
            file_count: files.len(),
            files,
            size_bytes: layout.total_bytes(),
            validity: Validity::new(faults),
        }
    }

    /// Leaves only file number `only`, if one is named, and marks those that are `kept`.
    pub fn narrow(&mut self, only: Option<NonZeroUsize>, kept: &HashSet<PathBuf>) {
        if let Some(number) = only {
            self.files = self.files.drain(..).skip(number.get() - 1).take(1).collect();
        }
        self.files.iter_mut().for_each(|file| file.kept = kept.contains(Path::new(&file.path)));
    }

    pub fn table(&self) -> Table {
        let (mut table, labels) =
            (Table::default(), if self.dry_run { ["Would write", "Would keep"] } else { ["Wrote", "Kept"] });
        for File { path, size_bytes, tensors, kept } in &self.files {
            table.row([
                labels[usize::from(*kept)],
                &format!("{path} ({}, {tensors} tensors)", size::human(*size_bytes)),
            ]);
        }
        table
    }
}

impl Report for Written {
    fn text(&self) -> String {
        let mut table = self.table();
        self.validity.add_to(&mut table);
        table.to_string()
    }
}

impl RepackArgs {
    pub fn run(self, source: &Gguf, output: &Path, sharding: &Sharding) -> Result<Outcome> {
        let repack = Repack::new(source, output, sharding)?;
        repack.warnings().iter().chain(repack.layout().warnings()).for_each(output::warn);
        repack.layout().check_destination()?;
        let old_shards = OldShards::find(&repack.layout().files()[0].path, sharding.always);
        if !self.dry_run {
            let bar = progress::bytes("Copying", Totals::of(source.tensors()).bytes);
            repack.write(&|bytes| bar.inc(bytes))?;
        }
        output::clear_old_shards(&old_shards, self.dry_run);
        self.format.print(&Written::new(repack.layout(), repack.faults(), self.dry_run))?;
        Ok(Outcome::Done)
    }
}
