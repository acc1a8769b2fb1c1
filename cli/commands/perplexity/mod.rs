//! `perplexity`: llama-perplexity's procedure, logits files and output.

mod divergence;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ggufkit_exec::{LogitsFile, Model, Perplexity, perplexity};
use ggufkit_gguf::files::{Reservation, check_output};
use ggufkit_quant::Precision;
use serde::Serialize;

use self::divergence::Divergence;
use super::Outcome;
use crate::compute::ComputeArgs;
use crate::corpus::{CorpusArgs, CorpusSummary};
use crate::links;
use crate::llama_flags::{Flag, FlagTable, TableArgs, Takes, refused};
use crate::model::ModelArg;
use crate::output::perplexity::{final_line, running_line};
use crate::output::{self, Format, Report, escape};
use crate::runtime::RuntimeArgs;

const EXAMPLE: &str = "\
Examples:
  ggufkit perplexity -m model.gguf -f wiki.test.raw --chunks 16
  ggufkit perplexity -m model-F16.gguf -f wiki.test.raw --save-all-logits base.kld
  ggufkit perplexity -m model-Q4_K_M.gguf --kl-divergence-base base.kld --kl-divergence";

const ONE_PROCEDURE: &str = "only perplexity over separate chunks, and KL divergence, are measured";

#[derive(Debug)]
struct OtherProcedures;

impl FlagTable for OtherProcedures {
    const FLAGS: &[Flag] = &[
        refused("hellaswag winogrande multiple-choice", Takes::Nothing, ONE_PROCEDURE),
        refused("hellaswag-tasks winogrande-tasks multiple-choice-tasks", Takes::Number, ONE_PROCEDURE),
        refused("ppl-stride", Takes::Number, ONE_PROCEDURE).unless(&["0"]),
        refused("ppl-output-type", Takes::Number, "--json lists the running values").unless(&["0"]),
        refused("p prompt", Takes::Text, "put the text in a file, and name it with -f"),
    ];
}

/// Measure how well a model predicts a text
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// GGUF file, shard, checkpoint folder or hf://owner/repo
    #[arg(short, long)]
    model: ModelArg,

    #[command(flatten)]
    corpus: CorpusArgs,

    /// Logits file to write, or to read with --kl-divergence
    #[arg(long, visible_alias = "save-all-logits", value_name = "FILE")]
    kl_divergence_base: Option<PathBuf>,

    /// Compare the model with the logits file, on that file's tokens
    #[arg(long, requires = "kl_divergence_base")]
    kl_divergence: bool,

    /// Replace the logits file if it exists
    #[arg(long, requires = "kl_divergence_base", conflicts_with = "kl_divergence")]
    force: bool,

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

    #[command(flatten)]
    others: TableArgs<OtherProcedures>,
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

impl Score {
    fn running_lines(&self) -> String {
        format!("Text: {}\n{}", escape(&self.corpus.to_string()), running_line(&self.running))
    }
}

impl Report for Score {
    fn text(&self) -> String {
        self.running_lines() + &final_line(self.ppl, self.ppl_error)
    }
}

/// Holds the name of a new logits file. A reference can take hours to make, and forgetting `--kl-divergence` is easy.
fn reserve(path: &Path, force: bool) -> Result<Reservation> {
    check_output(path)?;
    let reservation = Reservation::new([path])?;
    let name = path.display();
    let is_new = !path.exists();
    ensure!(is_new || LogitsFile::is_at(path), "{name} exists and is not a logits file; choose another name");
    ensure!(is_new || force, "{name} exists; add --kl-divergence to compare with it, or --force to replace it");
    Ok(reservation)
}

pub fn run(args: Args) -> Result<Outcome> {
    args.others.settle()?;
    let precision = if args.fast { Precision::Fast } else { Precision::Exact };
    let device = args.runtime.device(&args.compute)?.with_precision(precision);
    let logits = args.kl_divergence_base.as_deref();
    let reference = logits.filter(|_| args.kl_divergence).map(LogitsFile::open).transpose()?;
    let _reservation = logits.filter(|_| !args.kl_divergence).map(|path| reserve(path, args.force)).transpose()?;
    let source = args.model.open()?;
    let model = Model::load(&*source, &device)?;
    if let Some(reference) = reference {
        let report = Divergence::measure(args.model.to_string(), &model, reference, &args.corpus)?;
        args.format.print(&report)?;
        return Ok(Outcome::Done);
    }
    let score = score(&args, &model)?;
    if links::is_acting() && !args.format.json {
        // llama-perplexity logs its last line, so scripts look for it on stderr.
        output::print(score.running_lines())?;
        output::print_to_stderr(&final_line(score.ppl, score.ppl_error))?;
    } else {
        args.format.print(&score)?;
    }
    Ok(Outcome::Done)
}

fn score(args: &Args, model: &Model) -> Result<Score> {
    let (corpus, summary) = args.corpus.load(model)?;
    let (bar, mut running) = (summary.progress("Scoring"), Vec::new());
    let progress = |so_far: &Perplexity| {
        running.push(so_far.estimate().value);
        bar.inc(corpus.context() as u64);
    };
    let result = match &args.kl_divergence_base {
        Some(path) => LogitsFile::write(path, model, &corpus, progress)?,
        None => perplexity(model, &corpus, progress)?,
    };
    let (ppl, ppl_error) = (result.estimate().value, result.estimate().error);
    Ok(Score { model: args.model.to_string(), ppl, ppl_error, running, corpus: summary, backend: model.backend() })
}
