//! Where an importance matrix is saved, and how often.

use std::ops::Range;
use std::path::{Path, PathBuf};

use ggufkit_gguf::files::{Reservation, check_output};
use ggufkit_gguf::{Layout, MemoryModel, Result, Sharding};
use ggufkit_quant::{Imatrix, ImatrixFormat};

use crate::{output, process};

const DEFAULT_NAME: &str = "imatrix.gguf";
/// Chunks between saves of an unfinished run, as in llama-imatrix.
const DEFAULT_FREQUENCY: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum FileFormat {
    Gguf,
    Dat,
}

#[derive(Debug, clap::Args)]
pub struct DestinationArgs {
    /// The file to write [default: imatrix.gguf]
    #[arg(short, long, alias = "output-file", value_name = "OUT")]
    output: Option<PathBuf>,

    /// The format, whatever the file's name [default: gguf]
    #[arg(long, value_enum, value_name = "FORMAT")]
    output_format: Option<FileFormat>,

    /// Save every N chunks; 0 is never [default: 10, or 0 if that would replace an earlier run's file]
    #[arg(long, value_name = "N")]
    output_frequency: Option<usize>,

    /// Keep a copy as OUT.at_CHUNKS every N chunks; 0 is never
    #[arg(long, value_name = "N", default_value_t = 0)]
    save_frequency: usize,
}

pub struct Destination {
    path: PathBuf,
    format: ImatrixFormat,
    output_frequency: usize,
    save_frequency: usize,
    reservation: Reservation,
}

impl DestinationArgs {
    /// Whether `-o` was given.
    pub fn is_named(&self) -> bool {
        self.output.is_some()
    }

    /// Checks that the output can be written, and keeps other processes from it.
    pub fn prepare(&self) -> Result<Destination> {
        let path = self.output.clone().unwrap_or(DEFAULT_NAME.into());
        let empty = MemoryModel::default();
        Layout::plan(&path, &empty.metadata, Vec::new(), &Sharding::default(), &empty)?.check_destination()?;
        let reservation = Reservation::new([path.as_path()])?;
        if self.output_format.is_none() && path.extension().is_some_and(|extension| extension == "dat") {
            output::note(format!("{} will be a GGUF file; --output-format dat gives the legacy one", path.display()));
        }
        Ok(Destination {
            format: if self.output_format == Some(FileFormat::Dat) {
                ImatrixFormat::Legacy
            } else {
                ImatrixFormat::Gguf
            },
            // A finished matrix is not given up for a partial one unasked.
            output_frequency: self.output_frequency.unwrap_or(if path.exists() { 0 } else { DEFAULT_FREQUENCY }),
            save_frequency: self.save_frequency,
            path,
            reservation,
        })
    }
}

impl Destination {
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn save(&self, imatrix: &Imatrix) -> Result<()> {
        imatrix.write(&self.path, self.format)
    }

    /// Prepares for the saves of a run that adds `chunks` of the text to a matrix of `earlier` chunks.
    pub fn expect(&self, earlier: u32, chunks: Range<usize>) -> Result<()> {
        let due = (1..=chunks.len()).filter(|done| done.is_multiple_of(self.save_frequency));
        let copies: Vec<_> = due.map(|done| self.copy_at(earlier.saturating_add(done as u32))).collect();
        copies.iter().try_for_each(|copy| check_output(copy))?;

        let path = self.path.clone();
        process::on_interrupt(move |finished| {
            let last_copy = copies.iter().rfind(|copy| finished.contains(copy));
            let saved = finished.iter().filter(|&file| *file == path).chain(last_copy);
            let counted = saved.filter_map(|file| Some((Imatrix::read(file).ok()?.chunk_count, file)));
            let (count, file) = counted.max()?;
            let done = count.saturating_sub(earlier) as usize;
            (done < chunks.len()).then(|| advice(file, done, &chunks))
        });
        Ok(())
    }

    /// Makes the saves that are due after `done` chunks, which is at least one.
    pub fn checkpoint(&self, imatrix: &Imatrix, done: usize) -> Result<()> {
        if done.is_multiple_of(self.output_frequency) {
            self.save(imatrix)?;
            self.reservation.renew()?;
        }
        if done.is_multiple_of(self.save_frequency) {
            imatrix.write(&self.copy_at(imatrix.chunk_count), self.format)?;
        }
        Ok(())
    }

    fn copy_at(&self, chunk_count: u32) -> PathBuf {
        let mut name = self.path.clone().into_os_string();
        name.push(format!(".at_{chunk_count}"));
        name.into()
    }
}

/// How to go on from `file`, which holds the first `done` of `chunks`.
fn advice(file: &Path, done: usize, chunks: &Range<usize>) -> String {
    let file = file.display();
    let total = chunks.len();
    format!(
        "{file} covers only {done} of the {total} chunks; to go on, give another -o and, in place of any such flags, \
         `--in-file {file} --from-chunk {} --chunks {}`",
        chunks.start + done,
        total - done
    )
}
