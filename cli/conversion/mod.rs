//! The job that `convert` and `quantize` share: plan, write, and perhaps verify.

mod coverage;
mod report;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ggufkit_gguf::{CheckpointOptions, Gguf, ShardSet, Sharding, TensorSource, Totals};
use ggufkit_quant::{Plan, Recipe};

use self::report::Conversion;
use crate::commands::Outcome;
use crate::compute::ComputeArgs;
use crate::model::ModelArg;
use crate::output::{self, Format, progress};
use crate::sharding::ShardingArgs;
use crate::verification::{Verification, Verifier, VerifyArgs};

#[derive(Debug, clap::Args)]
pub struct ConversionArgs {
    #[command(flatten)]
    sharding: ShardingArgs,

    /// Print every tensor's type and the final size, and write nothing
    #[arg(long)]
    dry_run: bool,

    /// For a checkpoint: the value of tokenizer.ggml.pre, if its tokenizer is not recognised
    #[arg(long, value_name = "NAME")]
    tokenizer_pre: Option<String>,

    /// For a checkpoint: merge this PEFT adapter, a folder or hf://owner/repo, into its weights
    #[arg(long, value_name = "ADAPTER")]
    lora: Option<ModelArg>,

    #[command(flatten)]
    pub compute: ComputeArgs,

    #[command(flatten)]
    format: Format,

    /// Then compare the output with its source, and time it
    #[arg(long, help_heading = "Verification")]
    verify: bool,

    #[command(flatten, next_help_heading = "Verification")]
    verification: VerifyArgs,
}

/// One output of a conversion.
pub struct Target {
    pub path: PathBuf,
    pub recipe: Recipe,
}

impl ConversionArgs {
    /// Writes `input` to all of `targets`. With `keep_split`, each mirrors the shards of `input`.
    pub fn run(self, input: &ModelArg, targets: &[Target], keep_split: bool) -> Result<Outcome> {
        ensure!(self.verify || !self.verification.is_given(), "the flags under \"Verification\" need --verify");
        let device = if self.verify && !self.dry_run { self.compute.device()? } else { self.compute.cpu()? };
        let local = input.fetch()?;
        ensure!(
            self.lora.is_none() || !local.path.is_file(),
            "--lora merges into a checkpoint, and {input} is a file; give the checkpoint that it was made from"
        );
        let lora = self.lora.as_ref().map(ModelArg::adapter_folder).transpose()?;
        let options = CheckpointOptions { tokenizer_pre: self.tokenizer_pre.clone(), lora, ..Default::default() };
        let (source, origin) = local.open_reference(options)?;
        let sharding = if keep_split { mirror(&local.path)? } else { self.sharding.sharding() };

        let plan = |target: &Target| Plan::new(&*source, &target.recipe, &target.path, &sharding);
        let plans = targets.iter().map(plan).collect::<Result<Vec<_>, _>>()?;
        let mut report = Conversion::new(input, &*source, targets, &plans, self.dry_run);
        report.announce();
        if crate::links::is_acting() {
            log_sizes(&*source, &plans[0])?;
        }
        let check_destinations = || plans.iter().try_for_each(|plan| plan.layout().check_destination());
        if self.dry_run {
            plans.iter().filter_map(|plan| plan.check_imatrix().err()).for_each(output::warn);
            self.format.print(&report)?;
            check_destinations()?;
            return Ok(Outcome::Done);
        }
        plans.iter().try_for_each(Plan::check_imatrix)?;
        check_destinations()?;
        // A model or text that cannot be verified is found out before the long part.
        let verifier = self.verify.then(|| self.verification.prepare(&*source, origin, input.to_string(), &device));
        let verifier = verifier.transpose().context("--verify cannot run, so nothing was written")?;

        let read = plans[0].tensors().iter().map(|tensor| &source.tensors()[tensor.source]);
        let (start, bar) = (Instant::now(), progress::bytes("Writing", Totals::of(read).bytes));
        device.install(|| Plan::write_all(&plans, device.isa(), &|bytes| bar.inc(bytes)))?;
        drop(bar);
        report.seconds = Some(start.elapsed().as_secs_f64());

        report.verify = verifier.map(|verifier| verify(verifier, &plans)).transpose()?;
        self.format.print(&report)?;
        Ok(report.verify.as_ref().map_or(Outcome::Done, |verification| verification.outcome()))
    }
}

/// The two lines of llama-quantize's log that scripts read.
fn log_sizes(source: &dyn TensorSource, plan: &Plan) -> Result<()> {
    for (label, tensors) in [("model", source.tensors()), ("quant", plan.layout().tensors())] {
        let totals = Totals::of(tensors);
        let (mebibytes, bpw) = (totals.bytes as f64 / f64::from(1 << 20), totals.bits_per_weight());
        output::print_to_stderr(&format!(
            "llama_model_quantize_impl: {label} size  = {mebibytes:8.2} MiB ({bpw:.2} BPW)\n"
        ))?;
    }
    Ok(())
}

/// The sharding of the model at `path`. As in llama-quantize, one file gives a set of one shard.
fn mirror(path: &Path) -> Result<Sharding> {
    ensure!(!path.is_dir(), "--keep-split needs a GGUF file as input; for a checkpoint, use --split-max-size");
    let (mut cuts, mut end) = (Vec::new(), 0);
    for shard in ShardSet::open(path)?.shards() {
        cuts.push(end);
        end += shard.header.tensors.len();
    }
    Ok(Sharding { cuts: cuts.split_off(1), always: true, ..Sharding::default() })
}

/// Compares what all `plans` wrote with their source, which runs only once.
fn verify(verifier: Verifier, plans: &[Plan]) -> Result<Verification> {
    let mut written: Vec<(String, Box<dyn TensorSource>)> = Vec::new();
    for path in plans.iter().map(|plan| &plan.layout().files()[0].path) {
        written.push((path.display().to_string(), Box::new(Gguf::open(path)?)));
    }
    let names = written.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
    let verb = if written.len() == 1 { "was" } else { "were" };
    verifier.run(&written, true).with_context(|| format!("{names} {verb} written, but not verified"))
}
