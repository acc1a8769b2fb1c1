//! `embed`: vectors for texts, or a reranker's scores.

use std::path::PathBuf;

use anyhow::Result;
use ggufkit_exec::job::Embed;
use ggufkit_exec::job::report::Embeddings;
use ggufkit_gguf::arch::Pooling;

use super::Outcome;
use crate::compute::ComputeArgs;
use crate::model::ModelArg;
use crate::output::{Format, Report, Terminal};

const EXAMPLE: &str = "\
Examples:
  ggufkit embed -m embedder.gguf -p 'A cat sat on the mat.' -p 'Stocks fell.' --json
  ggufkit embed -m reranker.gguf --query 'Where did the cat sit?' -f documents.txt";

/// Print a vector for each text, or a reranker's scores
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// GGUF file, shard, checkpoint folder or hf://owner/repo
    #[arg(short, long)]
    model: ModelArg,

    /// A text, or a document for a reranker; may be repeated
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true, required_unless_present = "file")]
    prompt: Vec<String>,

    /// A file with a text on each line
    #[arg(short, long)]
    file: Option<PathBuf>,

    /// For a reranker: what the documents are held against
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    query: Option<String>,

    /// In place of the model's own; none gives a vector for each token
    #[arg(long, value_parser = crate::pooling::parser())]
    pooling: Option<Pooling>,

    /// Keep each vector's length, which otherwise becomes one
    #[arg(long)]
    no_normalize: bool,

    #[command(flatten)]
    compute: ComputeArgs,

    #[command(flatten)]
    format: Format,
}

impl Report for Embeddings {
    /// A line for each vector.
    fn text(&self) -> String {
        let line = |vector: &Vec<f32>| vector.iter().map(f32::to_string).collect::<Vec<_>>().join(" ") + "\n";
        self.embeddings.iter().map(line).collect()
    }
}

pub fn run(args: Args) -> Result<Outcome> {
    let mut job = Embed::new(args.model, args.prompt);
    job.file = args.file;
    job.query = args.query;
    job.pooling = args.pooling;
    job.normalises = !args.no_normalize;
    args.format.print(&job.run(&args.compute.device()?, &Terminal)?)?;
    Ok(Outcome::Done)
}
