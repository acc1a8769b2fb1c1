//! `perplexity`: llama-perplexity's procedure and final line.

use anyhow::Result;
use ggufkit_exec::{Model, perplexity};
use ggufkit_quant::Precision;
use serde::Serialize;

use super::Outcome;
use crate::compute::ComputeArgs;
use crate::corpus::{CorpusArgs, CorpusSummary};
use crate::model::ModelArg;
use crate::output::{Format, Report, escape};
use crate::runtime::RuntimeArgs;

const EXAMPLE: &str = "\
Example:
  ggufkit perplexity -m model.gguf -f wiki.test.raw --chunks 16";

/// Measure how well a model predicts a text
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// GGUF file, shard, checkpoint folder or hf://owner/repo
    #[arg(short, long)]
    model: ModelArg,

    #[command(flatten)]
    corpus: CorpusArgs,

    /// Round activations to 8 bits: faster, but it raises the perplexity of models with outlying
    /// activations, such as GPT-2, by several percent
    #[arg(long)]
    fast: bool,

    #[command(flatten)]
    compute: ComputeArgs,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    runtime: RuntimeArgs,
}

#[derive(Serialize)]
struct Score {
    model: String,
    ppl: f64,
    ppl_error: f64,
    /// The perplexity so far, after each chunk.
    running: Vec<f64>,
    #[serde(flatten)]
    corpus: CorpusSummary,
    backend: &'static str,
}

impl Report for Score {
    fn text(&self) -> String {
        let running: String = (1..).zip(&self.running).map(|(chunk, ppl)| format!("[{chunk}]{ppl:.4},")).collect();
        let Self { ppl, ppl_error, .. } = self;
        format!(
            "Text: {}\n{running}\nFinal estimate: PPL = {ppl:.4} +/- {ppl_error:.5}\n",
            escape(&self.corpus.to_string())
        )
    }
}

pub fn run(args: Args) -> Result<Outcome> {
    let device =
        args.runtime.device(args.compute)?.with_precision(if args.fast { Precision::Fast } else { Precision::Exact });
    let source = args.model.open()?;
    let model = Model::load(&*source, &device)?;
    let (corpus, summary) = args.corpus.load(&model)?;

    let (bar, mut running) = (summary.progress("Scoring"), Vec::new());
    let result = perplexity(&model, &corpus, |so_far| {
        running.push(so_far.estimate().value);
        bar.inc(corpus.context() as u64);
    })?;
    drop(bar);

    let (ppl, ppl_error) = (result.estimate().value, result.estimate().error);
    let model = args.model.to_string();
    args.format.print(&Score { model, ppl, ppl_error, running, corpus: summary, backend: device.backend() })?;
    Ok(Outcome::Done)
}
