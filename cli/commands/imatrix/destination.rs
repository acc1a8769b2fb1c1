//! Where an importance matrix is saved, and how often.

use std::path::PathBuf;

use ggufkit_exec::job::ImatrixOutput;
use ggufkit_quant::ImatrixFormat;

use crate::output;

const DEFAULT_NAME: &str = "imatrix.gguf";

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

impl DestinationArgs {
    /// Whether `-o` was given.
    pub fn is_named(&self) -> bool {
        self.output.is_some()
    }

    pub fn output(&self) -> ImatrixOutput {
        let path = self.output.clone().unwrap_or(DEFAULT_NAME.into());
        if self.output_format.is_none() && path.extension().is_some_and(|extension| extension == "dat") {
            output::note(format!("{} will be a GGUF file; --output-format dat gives the legacy one", path.display()));
        }
        let mut output = ImatrixOutput::new(path);
        if self.output_format == Some(FileFormat::Dat) {
            output.format = ImatrixFormat::Legacy;
        }
        output.save_every = self.output_frequency;
        output.copy_every = self.save_frequency;
        output
    }
}
