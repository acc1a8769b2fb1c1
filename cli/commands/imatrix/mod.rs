//! `imatrix`: collect, merge and describe importance matrices, with llama-imatrix's flags.

mod destination;
mod report;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ggufkit_exec::{CollectOptions, Device, Model, collect};
use ggufkit_gguf::files::{check_output, protect_input};
use ggufkit_quant::{Imatrix, Precision};

use self::destination::{Destination, DestinationArgs};
use self::report::{Collection, Summary};
use super::Outcome;
use crate::compute::ComputeArgs;
use crate::corpus::CorpusArgs;
use crate::model::ModelArg;
use crate::output::{self, Format};
use crate::runtime::RuntimeArgs;

const EXAMPLE: &str = "\
Examples:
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
    corpus: CorpusArgs,

    /// Skip this many chunks of the text
    #[arg(long, visible_alias = "chunk", value_name = "N", default_value_t = 0, requires = "text")]
    from_chunk: usize,

    /// An importance matrix to add to; may be repeated, and needs no model
    #[arg(long, value_name = "FILE", value_delimiter = ',')]
    in_file: Vec<PathBuf>,

    #[command(flatten)]
    destination: DestinationArgs,

    /// Cover output.weight too
    #[arg(long, requires = "text")]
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
    let precision = if args.fast { Precision::Fast } else { Precision::Exact };
    let device = args.runtime.device(&args.compute)?.with_precision(precision);
    let (imatrix, destination, collection) = match args.corpus.text() {
        Some(text) => {
            let (imatrix, destination, collection) = args.collect(text, &device)?;
            (imatrix, Some(destination), Some(collection))
        }
        None => {
            ensure!(!args.in_file.is_empty(), "give a model and a text (-m, -f), or matrices to merge (--in-file)");
            let writes = !args.show_statistics || args.destination.is_named();
            let destination = writes.then(|| args.destination.prepare()).transpose()?;
            (args.merged(args.corpus.context())?, destination, None)
        }
    };
    if let Some(destination) = &destination {
        destination.save(&imatrix)?;
    }
    let path = destination.as_ref().map(Destination::path);
    args.format.print(&Summary::new(&imatrix, path, collection, args.show_statistics))?;
    Ok(Outcome::Done)
}

impl Args {
    /// The sum of the input files, counted in chunks of `context` tokens or else in the first one's.
    fn merged(&self, context: Option<usize>) -> Result<Imatrix> {
        let size = context.map(u32::try_from).transpose().ok().filter(|size| *size != Some(0));
        let mut sum = size.context("the chunk size must be from 1 to 4294967295")?.map(Imatrix::new);
        for path in &self.in_file {
            let size = sum.as_ref().map_or(Imatrix::DEFAULT_CHUNK_SIZE, |sum| sum.chunk_size);
            let part = Imatrix::read_assuming(path, size)?;
            sum = Some(match sum {
                Some(sum) => sum.merge(&part).with_context(|| format!("cannot merge {}", path.display()))?,
                None => part,
            });
        }
        sum.context("there is no importance matrix to merge")
    }

    fn collect(&self, text: &Path, device: &Device) -> Result<(Imatrix, Destination, Collection)> {
        let name = self.model.as_ref().context("a text needs a model to run it; give one with -m")?;
        let destination = self.destination.prepare()?;
        let source = name.open()?;
        source.files().into_iter().for_each(protect_input);
        check_output(destination.path())?;
        let model = Model::load(&*source, device)?;
        let (corpus, summary) = self.corpus.load_from(&model, self.from_chunk)?;
        if self.process_output && source.find("output.weight").is_none() {
            output::note("--process-output has no effect: the model has no output.weight, as its embedding is tied");
        }

        let mut imatrix = self.merged(Some(corpus.context()))?;
        // The file may be published, so it does not tell where the text was kept.
        imatrix.datasets.extend(text.file_name().map(|name| name.to_string_lossy().into()));
        destination.expect(imatrix.chunk_count, self.from_chunk..self.from_chunk + corpus.chunk_count())?;
        let mut options = CollectOptions::default();
        (options.output, options.perplexity) = (self.process_output, !self.no_ppl);
        let (bar, mut done, mut running) = (summary.progress("Collecting"), 0, Vec::new());
        let perplexity = collect(&model, &corpus, options, &mut imatrix, |so_far, perplexity| {
            running.extend(perplexity.map(|perplexity| perplexity.estimate().value));
            bar.inc(corpus.context() as u64);
            done += 1;
            Ok(destination.checkpoint(so_far, done)?)
        })?;
        let (ppl, ppl_error) = perplexity.map(|ppl| (ppl.estimate().value, ppl.estimate().error)).unzip();
        let (model, backend) = (name.to_string(), model.backend());
        Ok((imatrix, destination, Collection { model, corpus: summary, backend, ppl, ppl_error, running }))
    }
}
