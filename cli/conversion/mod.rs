//! The job that `convert` and `quantize` share: plan, write, and perhaps verify.

mod report;

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ggufkit_gguf::{CheckpointOptions, Gguf, TensorSource, Totals};
use ggufkit_quant::{Plan, Recipe};

use self::report::Conversion;
use crate::commands::Outcome;
use crate::compute::ComputeArgs;
use crate::model::ModelArg;
use crate::output::{self, Format, progress};
use crate::sharding::ShardingArgs;
use crate::verification::VerifyArgs;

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

impl ConversionArgs {
    /// Writes `input` to `output` under `recipe`.
    pub fn run(self, input: &ModelArg, output: &Path, recipe: &Recipe) -> Result<Outcome> {
        ensure!(self.verify || !self.verification.is_given(), "the flags under \"Verification\" need --verify");
        let device = self.compute.device()?;
        let options = CheckpointOptions { tokenizer_pre: self.tokenizer_pre, ..CheckpointOptions::default() };
        let source = input.fetch()?.open(options)?;

        let plan = Plan::new(&*source, recipe, output, &self.sharding.sharding())?;
        let mut report = Conversion::new(input, &*source, recipe, &plan, self.dry_run);
        report.warnings().iter().chain(plan.layout().warnings()).for_each(output::warn);
        if self.dry_run {
            self.format.print(&report)?;
            plan.layout().check_destination()?;
            return Ok(Outcome::Done);
        }
        plan.layout().check_destination()?;
        // A model or text that cannot be verified is found out before the long part.
        let verifier = self.verify.then(|| self.verification.prepare(&*source, input.to_string(), &device));
        let verifier = verifier.transpose().context("--verify cannot run, so nothing was written")?;

        let (start, bar) = (Instant::now(), progress::bytes("Writing", Totals::of(source.tensors()).bytes));
        device.install(|| plan.write(device.isa(), &|bytes| bar.inc(bytes)))?;
        drop(bar);
        report.seconds = Some(start.elapsed().as_secs_f64());

        if let Some(verifier) = verifier {
            let path = &plan.layout().files()[0].path;
            let written: Box<dyn TensorSource> = Box::new(Gguf::open(path)?);
            let verification = verifier.run(&[(path.display().to_string(), written)], true);
            report.verify =
                Some(verification.with_context(|| format!("{} was written, but not verified", path.display()))?);
        }
        self.format.print(&report)?;
        Ok(report.verify.as_ref().map_or(Outcome::Done, |verification| verification.outcome()))
    }
}
