//! `tokenize`: llama-tokenize's flags and output.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, Result};
use ggufkit_exec::internal::unescape;
use ggufkit_exec::{EncodeOptions, Tokenizer, job};
use serde::Serialize;

use super::Outcome;
use crate::model::ModelArg;
use crate::output::{self, Format, Report, Terminal};

const EXAMPLE: &str = "\
Examples:
  ggufkit tokenize -m model.gguf -p 'Hello, world'
  ggufkit tokenize -m hf://openai-community/gpt2 -f article.txt --ids --show-count";

/// Show the tokens of a text
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// GGUF file, shard, checkpoint folder or hf://owner/repo
    #[arg(short, long)]
    model: ModelArg,

    #[command(flatten)]
    input: Input,

    /// Print only the ids, as [1, 2, 3]
    #[arg(long)]
    ids: bool,

    /// Do not add a BOS token, even if the model uses one
    #[arg(long)]
    no_bos: bool,

    /// Leave \n, \t, \xHH and the like as they are written
    #[arg(long)]
    no_escape: bool,

    /// Treat the text of control tokens as plain text
    #[arg(long)]
    no_parse_special: bool,

    /// Also print the number of tokens
    #[arg(long)]
    show_count: bool,

    /// Accepted as in llama-tokenize; no log is written in any case
    #[arg(long)]
    log_disable: bool,

    #[command(flatten)]
    format: Format,
}

#[derive(Debug, clap::Args)]
#[group(required = true, multiple = false)]
struct Input {
    /// The text
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<OsString>,

    /// Read the text from a file
    #[arg(short, long)]
    file: Option<PathBuf>,

    /// Read the text from standard input
    #[arg(long)]
    stdin: bool,
}

impl Input {
    fn read(self) -> Result<Vec<u8>> {
        if let Some(prompt) = self.prompt {
            return Ok(prompt.into_encoded_bytes());
        }
        if let Some(path) = self.file {
            return std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()));
        }
        let mut text = Vec::new();
        io::stdin().read_to_end(&mut text).context("cannot read standard input")?;
        Ok(text)
    }
}

#[derive(Serialize)]
struct Tokens<'a> {
    count: usize,
    ids: Vec<u32>,
    /// A piece may be part of a character, so JSON shows it lossily.
    #[serde(serialize_with = "lossy")]
    pieces: Vec<&'a [u8]>,
}

fn lossy<S: serde::Serializer>(pieces: &[&[u8]], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(pieces.iter().map(|piece| String::from_utf8_lossy(piece)))
}

impl Tokens<'_> {
    /// llama-tokenize's exact bytes, for scripts.
    fn raw(&self) -> Vec<u8> {
        let line = |(id, piece): (&u32, &&[u8])| [format!("{id:6} -> '").as_bytes(), piece, b"'\n"].concat();
        self.ids.iter().zip(&self.pieces).flat_map(line).collect()
    }
}

impl Report for Tokens<'_> {
    fn text(&self) -> String {
        let readable =
            |chunk: std::str::Utf8Chunk| format!("{}{}", output::escape(chunk.valid()), chunk.invalid().escape_ascii());
        let line = |(id, piece): (&u32, &&[u8])| {
            format!("{id:6} -> '{}'\n", piece.utf8_chunks().map(readable).collect::<String>())
        };
        self.ids.iter().zip(&self.pieces).map(line).collect()
    }
}

pub fn run(args: Args) -> Result<Outcome> {
    let model = job::open(&args.model, &Terminal)?;
    let tokenizer = Tokenizer::from_metadata(model.metadata()).with_context(|| args.model.to_string())?;
    let text = args.input.read()?;
    let text = if args.no_escape { text } else { unescape(&text) };
    let add_special = tokenizer.bos_to_add().is_some() && !args.no_bos;
    let ids = tokenizer.encode(&text, EncodeOptions { add_special, parse_special: !args.no_parse_special })?;
    let tokens = Tokens { count: ids.len(), pieces: ids.iter().map(|&id| tokenizer.spelling(id)).collect(), ids };
    if args.format.json || (!args.ids && io::stdout().is_terminal()) {
        args.format.print(&tokens)?;
    } else if args.ids {
        output::print(format!("{:?}\n", tokens.ids))?;
    } else {
        output::print(tokens.raw())?;
    }
    if args.show_count && !args.format.json {
        output::print(format!("Total number of tokens: {}\n", tokens.count))?;
    }
    Ok(Outcome::Done)
}
