//! Where an importance matrix is saved, and how often.

use std::ops::Range;
use std::path::PathBuf;

use ggufkit_gguf::internal::{Reservation, check_output};
use ggufkit_gguf::{Layout, MemoryModel, Result, Sharding};
use ggufkit_quant::{Imatrix, ImatrixFormat};

use crate::job::Note;
use crate::job::watch::Watch;

/// Chunks between saves of an unfinished run, as in llama-imatrix.
const DEFAULT_FREQUENCY: usize = 10;

/// Where an importance matrix is saved, and how often.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ImatrixOutput {
    /// The file to write.
    pub path: PathBuf,
    /// Its format, whatever its name.
    pub format: ImatrixFormat,
    /// Saves after this many chunks; zero is never. The default is 10, or zero if that would replace an earlier file.
    pub save_every: Option<usize>,
    /// Keeps a copy as PATH.at_CHUNKS after this many chunks; zero is never.
    pub copy_every: usize,
}

/// An output whose name is held.
pub(super) struct Destination<'o> {
    output: &'o ImatrixOutput,
    save_every: usize,
    reservation: Reservation,
}

impl ImatrixOutput {
    /// A GGUF file.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), format: ImatrixFormat::Gguf, save_every: None, copy_every: 0 }
    }

    /// Checks that the output can be written, and keeps other processes from it.
    pub(super) fn reserve(&self) -> Result<Destination<'_>> {
        let empty = MemoryModel::default();
        Layout::plan(&self.path, &empty.metadata, Vec::new(), &Sharding::default(), &empty)?.check_destination()?;
        let reservation = Reservation::new([self.path.as_path()])?;
        // A finished matrix is not given up for a partial one unasked.
        let save_every = self.save_every.unwrap_or(if self.path.exists() { 0 } else { DEFAULT_FREQUENCY });
        Ok(Destination { output: self, save_every, reservation })
    }
}

impl Destination<'_> {
    pub fn save(&self, imatrix: &Imatrix) -> Result<()> {
        imatrix.write(&self.output.path, self.output.format)
    }

    /// Prepares for the saves of a run that adds `chunks` of the text to a matrix of `earlier` chunks.
    pub fn expect(&self, earlier: u32, chunks: Range<usize>, watch: &Watch) -> Result<()> {
        let due = (1..=chunks.len()).filter(|done| done.is_multiple_of(self.output.copy_every));
        let copies: Vec<_> = due.map(|done| self.copy_at(earlier.saturating_add(done as u32))).collect();
        copies.iter().try_for_each(|copy| check_output(copy))?;
        watch.note(Note::KeepsImatrix { path: self.output.path.clone(), copies, earlier, chunks });
        Ok(())
    }

    /// Makes the saves that are due after `done` chunks, which is at least one.
    pub fn save_if_due(&self, imatrix: &Imatrix, done: usize) -> Result<()> {
        if done.is_multiple_of(self.save_every) {
            self.save(imatrix)?;
            self.reservation.renew()?;
        }
        if done.is_multiple_of(self.output.copy_every) {
            imatrix.write(&self.copy_at(imatrix.chunk_count), self.output.format)?;
        }
        Ok(())
    }

    fn copy_at(&self, chunk_count: u32) -> PathBuf {
        let mut name = self.output.path.clone().into_os_string();
        name.push(format!(".at_{chunk_count}"));
        name.into()
    }
}
