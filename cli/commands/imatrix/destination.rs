//! Where an importance matrix is saved, and how often.

use std::path::{Path, PathBuf};

use ggufkit_gguf::{Layout, MemoryModel, Result, Sharding};
use ggufkit_quant::{Imatrix, ImatrixFormat};

use crate::output;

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
}

impl DestinationArgs {
    /// Whether `-o` was given.
    pub fn is_named(&self) -> bool {
        self.output.is_some()
    }

    /// Checks that the output can be written, and is none of `inputs`.
    pub fn prepare<'a>(&self, inputs: impl IntoIterator<Item = &'a Path>) -> Result<Destination> {
        let (path, empty) = (self.output.clone().unwrap_or(DEFAULT_NAME.into()), MemoryModel::default());
        let mut layout = Layout::plan(&path, &empty.metadata, Vec::new(), &Sharding::default(), &empty)?;
        inputs.into_iter().for_each(|input| layout.protect(input));
        layout.check_destination()?;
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

    /// Makes the saves that are due after `done` chunks, which is at least one.
    pub fn checkpoint(&self, imatrix: &Imatrix, done: usize) -> Result<()> {
        if done.is_multiple_of(self.output_frequency) {
            self.save(imatrix)?;
        }
        if done.is_multiple_of(self.save_frequency) {
            let mut name = self.path.clone().into_os_string();
            name.push(format!(".at_{}", imatrix.chunk_count));
            imatrix.write(name.as_ref(), self.format)?;
        }
        Ok(())
    }
}
