//! `imatrix`: collect, merge and describe importance matrices, with llama-imatrix's flags.

mod destination;
mod report;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ggufkit_exec::job::{CollectImatrix, MergeImatrices};
use ggufkit_quant::Precision;

use self::destination::DestinationArgs;
use super::Outcome;
use crate::adapter::AdapterArgs;
use crate::compute::ComputeArgs;
use crate::corpus::CorpusArgs;
use crate::model::ModelArg;
use crate::output::{Format, Terminal, usage};
use crate::runtime::RuntimeArgs;

const EXAMPLE: &str = "\
Without -f it runs on a built-in mix of prose, code, chat and languages.

Examples:
  ggufkit imatrix -m model-F16.gguf -o imatrix.gguf
  ggufkit imatrix -m model-F16.gguf -f calibration.txt -o imatrix.gguf
  ggufkit imatrix --in-file code.gguf --in-file prose.dat -o imatrix.gguf
  ggufkit imatrix --in-file imatrix.gguf --show-statistics";

/// Measure which weights matter on a text, for `quantize --imatrix`
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// GGUF file, shard, checkpoint folder or hf://owner/repo
    #[arg(short, long)]
    model: Option<ModelArg>,

    #[command(flatten)]
    adapter: AdapterArgs,

    #[command(flatten)]
    corpus: CorpusArgs,

    /// Skip this many chunks of the text
    #[arg(long, visible_alias = "chunk", value_name = "N", default_value_t = 0, requires = "model")]
    from_chunk: usize,

    /// An importance matrix to add to; may be repeated, and needs no model
    #[arg(long, value_name = "FILE", value_delimiter = ',')]
    in_file: Vec<PathBuf>,

    #[command(flatten)]
    destination: DestinationArgs,

    /// Cover output.weight too
    #[arg(long, requires = "model")]
    process_output: bool,

    /// Skip the perplexity, which saves the output head's work
    #[arg(long, overrides_with = "ppl")]
    no_ppl: bool,

    #[arg(long, hide = true)]
    ppl: bool,

    /// Describe each entry; without a text or -o, nothing is written
    #[arg(long)]
    show_statistics: bool,

    /// Round activations, to 8 bits in the products of a quantized model: faster, and less exact
    #[arg(long)]
    fast: bool,

    #[command(flatten)]
    compute: ComputeArgs,

    #[command(flatten)]
    runtime: RuntimeArgs,

    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Result<Outcome> {
    let device = args.runtime.device(&args.compute)?;
    let text = args.corpus.options()?;
    // Scripts for llama-imatrix name a model even to merge.
    let only_merges = !args.in_file.is_empty() && args.from_chunk == 0 && !args.process_output;
    let collects = text.file.is_some() || (args.model.is_some() && !only_merges);
    let summary = if collects {
        let model = args.model.context("a text needs a model to run it; give one with -m")?;
        let output = args.destination.output();
        let mut job = CollectImatrix::on_built_in_text(model, &output.path);
        job.lora = args.adapter.path()?;
        job.output = output;
        job.text = text;
        job.from_chunk = args.from_chunk;
        job.earlier = args.in_file;
        job.options.output = args.process_output;
        job.options.perplexity = !args.no_ppl;
        job.precision = if args.fast { Precision::Fast } else { Precision::Exact };
        job.statistics = args.show_statistics;
        job.run(&device, &Terminal)?
    } else {
        ensure!(!args.in_file.is_empty(), usage!("give a model (-m), or matrices to merge (--in-file)"));
        ensure!(args.adapter.path()?.is_none(), usage!("--lora needs a model and a text (-m, -f)"));
        let writes = !args.show_statistics || args.destination.is_named();
        let mut job = MergeImatrices::new(args.in_file);
        job.context = text.context;
        job.output = writes.then(|| args.destination.output());
        job.statistics = args.show_statistics;
        job.run(&Terminal)?
    };
    args.format.print(&summary)?;
    Ok(Outcome::Done)
}
