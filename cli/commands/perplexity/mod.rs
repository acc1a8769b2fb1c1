//! `perplexity`: llama-perplexity's procedure, logits files and output.

mod divergence;
mod tasks;

use std::path::PathBuf;

use anyhow::Result;
use ggufkit_exec::CacheTypes;
use ggufkit_exec::job::report::Scored;
use ggufkit_exec::job::{CompareLogits, Score};
use ggufkit_quant::Precision;

use self::tasks::TaskArgs;
use super::Outcome;
use crate::adapter::AdapterArgs;
use crate::compute::ComputeArgs;
use crate::corpus::CorpusArgs;
use crate::links;
use crate::llama_flags::{Flag, FlagTable, TableArgs, Takes, refused};
use crate::model::ModelArg;
use crate::output::perplexity::{final_line, running_line};
use crate::output::{self, Format, Report, Terminal, escape};
use crate::runtime::RuntimeArgs;

const EXAMPLE: &str = "\
Examples:
  ggufkit perplexity -m model.gguf -f wiki.test.raw --chunks 16
  ggufkit perplexity -m model-F16.gguf -f wiki.test.raw --save-all-logits base.kld
  ggufkit perplexity -m model-Q4_K_M.gguf --kl-divergence-base base.kld --kl-divergence
  ggufkit perplexity -m model.gguf -f wiki.test.raw -ctk q8_0 -ctv q8_0
  ggufkit perplexity -m model.gguf --hellaswag -f hellaswag_val_full.txt";

const ONE_PROCEDURE: &str = "perplexity is measured only over separate chunks";

#[derive(Debug)]
struct OtherProcedures;

impl FlagTable for OtherProcedures {
    const FLAGS: &[Flag] = &[
        refused("ppl-stride", Takes::Number, ONE_PROCEDURE).unless(&["0"]),
        refused("ppl-output-type", Takes::Number, "--json lists the running values").unless(&["0"]),
        refused("p prompt", Takes::Text, "put the text in a file, and name it with -f"),
    ];
}

/// Measure how well a model predicts a text, or scores on HellaSwag, Winogrande and multiple-choice tasks
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// GGUF file, shard, checkpoint folder or hf://owner/repo
    #[arg(short, long)]
    model: ModelArg,

    #[command(flatten)]
    adapter: AdapterArgs,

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

    #[command(flatten)]
    tasks: TaskArgs,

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

fn running_lines(scored: &Scored) -> String {
    let text = escape(&scored.corpus.to_string());
    format!("Text: {text}\n{}{}", cache_line(scored.cache), running_line(&scored.running))
}

/// Empty for a full cache.
fn cache_line(cache: CacheTypes) -> String {
    if cache.is_full() { String::new() } else { format!("Cache: {cache}\n") }
}

impl Report for Scored {
    fn text(&self) -> String {
        running_lines(self) + &final_line(self.ppl, self.ppl_error)
    }
}

pub fn run(args: Args) -> Result<Outcome> {
    args.others.settle()?;
    let device = args.runtime.device(&args.compute)?;
    let precision = if args.fast { Precision::Fast } else { Precision::Exact };
    if let Some(mut job) = args.tasks.job(&args.model, args.corpus.options()?)? {
        job.lora = args.adapter.path()?;
        job.precision = precision;
        tasks::print(&job.run(&device, &Terminal)?, args.format)?;
        return Ok(Outcome::Done);
    }
    if let Some(logits) = args.kl_divergence_base.as_ref().filter(|_| args.kl_divergence) {
        let mut job = CompareLogits::new(args.model, logits);
        job.lora = args.adapter.path()?;
        job.text = args.corpus.options()?;
        job.precision = precision;
        args.format.print(&job.run(&device, &Terminal)?)?;
        return Ok(Outcome::Done);
    }

    let mut job = Score::new(args.model);
    job.lora = args.adapter.path()?;
    job.text = args.corpus.options()?;
    job.logits = args.kl_divergence_base;
    job.replace = args.force;
    job.precision = precision;
    let scored = job.run(&device, &Terminal)?;
    if links::is_acting() && !args.format.json {
        // llama-perplexity logs its last line, so scripts look for it on stderr.
        output::print(running_lines(&scored))?;
        output::print_to_stderr(&final_line(scored.ppl, scored.ppl_error))?;
    } else {
        args.format.print(&scored)?;
    }
    Ok(Outcome::Done)
}
