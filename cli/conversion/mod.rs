//! The job that `convert` and `quantize` share: plan, write, and perhaps verify.

mod coverage;
mod outputs;
mod parts;
mod report;
mod tuning;

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ggufkit_exec::{Calibrator, Device};
use ggufkit_gguf::files::protect_input;
use ggufkit_gguf::repository::{Reach, Repository};
use ggufkit_gguf::{CheckpointOptions, Gguf, ShardSet, Sharding, TensorSource, Totals, Writer};
use ggufkit_quant::{Plan, Recipe};

use self::parts::{PartArgs, Parts};
use self::report::Conversion;
pub use self::tuning::TuningArgs;
use crate::commands::Outcome;
use crate::compute::ComputeArgs;
use crate::model::{self, ModelArg};
use crate::output::{self, Format, progress};
use crate::sharding::ShardingArgs;
use crate::verification::{Verification, Verifier, VerifyArgs};

#[derive(Debug, clap::Args)]
pub struct ConversionArgs {
    #[command(flatten)]
    sharding: ShardingArgs,

    #[command(flatten)]
    parts: PartArgs,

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
    pub fn run(
        self,
        input: &ModelArg,
        mut targets: Vec<Target>,
        keep_split: bool,
        tuning: &TuningArgs,
    ) -> Result<Outcome> {
        self.check_flags(tuning)?;
        let is_sharded = keep_split || self.sharding.is_given();
        if input.address().is_some() && !self.dry_run {
            outputs::check_places(&targets, is_sharded)?;
        }
        let runs_model = tuning.runs_model() || (self.verify && !self.dry_run);
        let device = if runs_model { self.compute.device()? } else { self.compute.cpu()? };
        let repository = input.locate(if runs_model { Reach::Whole } else { self.reach() })?;
        let (source, origin) = model::open_reference(&repository, &self.checkpoint_options(input, &repository)?)?;
        let sharding = if keep_split { mirror(&repository)? } else { self.sharding.sharding() };
        source.files().into_iter().for_each(protect_input);
        // A checkpoint's MXFP4 experts are its trained weights, so there is no better original to send the user to.
        for target in targets.iter_mut().filter(|target| origin.is_some() && !target.recipe.allow_requantize) {
            target.recipe.keep_mxfp4 = true;
        }

        let tuner = tuning.runs_model().then(|| tuning.prepare(&*source, &device)).transpose()?;
        for (target, tuner) in targets.iter_mut().zip(tuner.iter().cycle()) {
            target.recipe = tuner.outline(&target.recipe, &target.path, &sharding)?;
        }
        let plan = |target: &Target| Plan::new(&*source, &target.recipe, &target.path, &sharding);
        let mut plans = targets.iter().map(plan).collect::<Result<Vec<_>, _>>()?;
        let mut parts = self.parts.select(&plans)?;

        // Whatever would fail at the end is found out before the long part.
        let mut verifier = None;
        let mut calibrators = Vec::new();
        let mut reservation = None;
        if !self.dry_run {
            plans.iter().filter(|_| tuning.target().is_none()).try_for_each(Plan::check_imatrix)?;
            parts.check_destinations()?;
            let prepared = self.verify.then(|| {
                outputs::check_all_can_open(&*source, &plans)?;
                self.verification.prepare(&*source, origin, input.to_string(), &device)
            });
            verifier = prepared.transpose().context("--verify cannot run, so nothing was written")?;
            if let Some(verifier) = &mut verifier {
                targets.iter().for_each(|target| verifier.accept_recipe(&target.recipe));
            }
            reservation = Some(outputs::reserve(&parts)?);
            if let Some(tuner) = tuner.as_ref().filter(|tuner| tuner.calibration.is_some()) {
                targets.iter().for_each(|target| outputs::advise_on_calibration(&target.path));
                let open = |(target, plan): (&Target, _)| tuner.calibrator(&target.path, plan);
                calibrators = targets.iter().zip(&plans).map(open).collect::<Result<_>>()?;
            }
        }
        let start = Instant::now();
        if let Some((tuner, size)) = tuner.as_ref().zip(tuning.target()) {
            let Target { path, recipe } = &mut targets[0];
            *recipe = tuner.choose(size, calibrators.first(), recipe.clone(), path, &sharding)?;
            plans = vec![plan(&targets[0])?];
            parts = self.parts.select(&plans)?;
            // Other types may need another number of shards.
            if reservation.take().is_some() {
                reservation = Some(outputs::reserve(&parts)?);
            }
        }
        let old_shards = outputs::old_shards(&plans, is_sharded && self.parts.only_shard.is_none());

        let mut report = Conversion::new(input, &*source, &targets, &plans, self.dry_run);
        report.narrow(self.parts.only_shard, &parts.kept);
        report.announce();
        if crate::links::is_acting() {
            log_sizes(&*source, &plans[0])?;
        }
        if self.dry_run {
            plans.iter().filter_map(|plan| plan.check_imatrix().err()).for_each(output::warn);
            self.format.print(&report)?;
            parts.check_destinations()?;
            old_shards.iter().for_each(|old| output::clear_old_shards(old, true));
            return Ok(Outcome::Done);
        }
        if parts.rounds.len() > 1 {
            outputs::advise_on_resuming();
        }
        if calibrators.is_empty() {
            write(&*source, &parts, &device)?;
        } else {
            write_calibrated(calibrators, &plans, &device)?;
        }
        drop(reservation);
        old_shards.iter().for_each(|old| output::clear_old_shards(old, false));
        report.seconds = Some(start.elapsed().as_secs_f64());

        report.verify = verifier.map(|verifier| verify(verifier, &plans)).transpose()?;
        self.format.print(&report)?;
        Ok(report.verify.as_ref().map_or(Outcome::Done, |verification| verification.outcome()))
    }

    fn check_flags(&self, tuning: &TuningArgs) -> Result<()> {
        ensure!(self.verify || !self.verification.is_given(), "the flags under \"Verification\" need --verify");
        ensure!(
            !self.parts.is_given() || !tuning.runs_model(),
            "--only-shard and --resume do not go with a calibration or a target size, which need the whole model; \
             a calibration resumes by itself"
        );
        tuning.check_apart(self.verification.text());
        Ok(())
    }

    /// How much of the source is read, if the model is not run.
    fn reach(&self) -> Reach {
        match (self.dry_run, self.parts.only_shard) {
            (true, _) => Reach::Headers,
            (false, Some(_)) => Reach::Parts,
            (false, None) => Reach::Whole,
        }
    }

    fn checkpoint_options(&self, input: &ModelArg, repository: &Repository) -> Result<CheckpointOptions> {
        ensure!(
            self.lora.is_none() || repository.is_folder()?,
            "--lora merges into a checkpoint, and {input} is a file; give the checkpoint that it was made from"
        );
        let mut options = CheckpointOptions::default();
        options.lora = self.lora.as_ref().map(|adapter| adapter.as_path().into());
        options.tokenizer_pre = self.tokenizer_pre.clone();
        Ok(options)
    }
}

fn write(source: &dyn TensorSource, parts: &Parts, device: &Device) -> Result<()> {
    let bar = progress::bytes("Writing", parts.rounds.iter().map(|plans| bytes_read(source, plans)).sum());
    let write = |plans: &Vec<Plan>| Plan::write_all(plans, device.isa(), &|bytes| bar.inc(bytes));
    Ok(device.install(|| parts.rounds.iter().try_for_each(write))?)
}

fn bytes_read(source: &dyn TensorSource, plans: &[Plan]) -> u64 {
    let read: HashSet<_> = plans.iter().flat_map(Plan::tensors).map(|tensor| tensor.source).collect();
    read.into_iter().map(|index| source.tensors()[index].byte_len()).sum()
}

/// No file appears until all are whole, and every calibration is kept until then, so that a resumed run repeats none.
fn write_calibrated(calibrators: Vec<Calibrator>, plans: &[Plan], device: &Device) -> Result<()> {
    let mut models = Vec::new();
    for (calibrator, plan) in calibrators.iter().zip(plans) {
        let share = progress::Share::new("Calibrating");
        models.push(calibrator.calibrate(plan, &|done| share.set(done))?);
    }
    let mut writers = Vec::new();
    for (rounded, plan) in models.iter().zip(plans) {
        let bar = progress::bytes("Writing", bytes_read(rounded, std::slice::from_ref(plan)));
        writers.push(device.install(|| plan.stage_from(rounded, device.isa(), &|bytes| bar.inc(bytes)))?);
    }
    Writer::finish_all(writers)?;
    Ok(calibrators.into_iter().try_for_each(Calibrator::clean_up)?)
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

/// The sharding of the model in `repository`. As in llama-quantize, one file gives a set of one shard.
fn mirror(repository: &Repository) -> Result<Sharding> {
    ensure!(
        !repository.is_folder()?,
        "--keep-split needs a GGUF file as input; for a checkpoint, use --split-max-size"
    );
    let (mut cuts, mut end) = (Vec::new(), 0);
    for shard in ShardSet::open_in(repository)?.shards() {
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
