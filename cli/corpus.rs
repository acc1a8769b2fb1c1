//! The flags that turn a text into the chunks that a model is scored on.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ggufkit_exec::job::TextOptions;

use crate::output::usage;

#[derive(Debug, clap::Args)]
#[group(id = "text", multiple = false)]
struct TextArgs {
    /// Text file; its encoding and line ends are normalised, and one final newline is removed
    #[arg(short = 'f', long, value_name = "FILE")]
    file: Option<PathBuf>,

    /// Text file, taken byte for byte (also -bf)
    #[arg(long, value_name = "FILE")]
    binary_file: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
pub struct CorpusArgs {
    #[command(flatten)]
    text: TextArgs,

    /// Tokens in a chunk [default: 512, or the model's context if that is shorter]
    #[arg(short, long, value_name = "N")]
    ctx_size: Option<usize>,

    /// Chunks to score; -1 means all [default: all of a file; of the built-in text 8, and for `imatrix` 64]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    chunks: Option<i64>,

    /// Read chat markers and other control tokens in the text as those tokens
    #[arg(long)]
    parse_special: bool,

    /// Read \n, \r, \t, \', \", \\ and \xHH in the text as the bytes they stand for
    #[arg(short, long, overrides_with = "no_escape")]
    escape: bool,

    #[arg(long, hide = true)]
    no_escape: bool,
}

impl CorpusArgs {
    /// Whether any of the flags was given.
    pub fn is_given(&self) -> bool {
        self.file().is_some() || self.ctx_size.is_some() || self.chunks.is_some() || self.parse_special || self.escape
    }

    fn file(&self) -> Option<&PathBuf> {
        self.text.file.as_ref().or(self.text.binary_file.as_ref())
    }

    pub fn options(&self) -> Result<TextOptions> {
        ensure!(
            self.chunks.is_none_or(|chunks| chunks > 0 || chunks == -1),
            usage!("--chunks must be at least 1, or -1 for all")
        );
        let mut options = TextOptions::default();
        options.file = self.file().cloned();
        options.is_binary = self.text.binary_file.is_some();
        options.context = self.ctx_size;
        options.chunks = self.chunks.and_then(|chunks| NonZeroUsize::new(chunks.try_into().unwrap_or(usize::MAX)));
        options.parse_special = self.parse_special;
        options.escape = self.escape;
        Ok(options)
    }
}
