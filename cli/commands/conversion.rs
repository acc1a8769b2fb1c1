//! The flags that `convert` and `quantize` share.

use std::num::NonZeroUsize;

use anyhow::{Result, anyhow, ensure};
use ggufkit_exec::Device;
use ggufkit_exec::job::{ConvertVocabulary, Quantize};
use ggufkit_gguf::arch::Pooling;
use ggufkit_gguf::{CheckpointOptions, DraftBlocks, FileType};

use super::{Outcome, next};
use crate::compute::ComputeArgs;
use crate::model::ModelArg;
use crate::naming::NamingArgs;
use crate::output::conversion::{Concluded, main_type};
use crate::output::{self, Format, NewFolders, Terminal, usage};
use crate::sharding::ShardingArgs;
use crate::verification::VerifyArgs;
use crate::{placeholders, scripts};

#[derive(Debug, clap::Args)]
pub struct ConversionArgs {
    #[command(flatten)]
    sharding: ShardingArgs,

    /// Keep only the metadata in the first shard
    #[arg(long)]
    no_tensor_first_split: bool,

    /// Write only shard K of the set, counted from 1, and read only the data that it needs
    #[arg(long, value_name = "K", conflicts_with = "verify")]
    only_shard: Option<NonZeroUsize>,

    /// Give each shard its name as soon as it is whole, and keep those that an earlier run of this job finished
    #[arg(long)]
    resume: bool,

    /// Print every tensor's type and the final size, and write nothing
    #[arg(long)]
    dry_run: bool,

    /// For a checkpoint: the value of tokenizer.ggml.pre, if its tokenizer is not recognised
    #[arg(long, value_name = "NAME")]
    tokenizer_pre: Option<String>,

    /// Merge this adapter into the weights: a LoRA file, or for a checkpoint a PEFT folder or hf://owner/repo
    #[arg(long, value_name = "ADAPTER")]
    lora: Option<ModelArg>,

    /// For a PEFT adapter: the checkpoint that it was trained on, of which only config.json is read
    #[arg(long, value_name = "MODEL")]
    base: Option<ModelArg>,

    /// For a checkpoint: how it gives one vector for a text, in place of what its files say
    #[arg(long, value_parser = crate::pooling::parser())]
    pooling: Option<Pooling>,

    /// For a checkpoint: leave out its draft (MTP) blocks
    #[arg(long, conflicts_with_all = ["mtp", "mtp_from"])]
    no_mtp: bool,

    /// For a checkpoint: write only its draft blocks, as a file to load beside the model; name it mtp-MODEL.gguf
    #[arg(long, conflicts_with = "verify")]
    mtp: bool,

    /// For a fine-tune that has lost its draft blocks: take those of this folder or hf://owner/repo
    #[arg(long, value_name = "BASE")]
    mtp_from: Option<ModelArg>,

    /// For a checkpoint: join the gate and up matrices of its experts, where llama.cpp takes that
    #[arg(long)]
    fuse_gate_up_exps: bool,

    #[command(flatten)]
    naming: NamingArgs,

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
    /// Adds the flags to `job`, and runs it.
    pub fn run(self, mut job: Quantize) -> Result<Outcome> {
        self.check_texts(&job)?;
        self.check_verification()?;
        self.apply(&mut job.checkpoint)?;
        job.sharding = self.sharding.sharding();
        job.sharding.metadata_first = self.no_tensor_first_split;
        job.only_shard = self.only_shard;
        job.resume = self.resume;
        job.verification = self.verify.then(|| self.verification.options()).transpose()?;
        job.dry_run = self.dry_run;

        let device = if job.runs_model() { self.compute.device()? } else { self.compute.cpu()? };
        if scripts::is_acting() && job.outputs[0].recipe.preset.is_none() {
            halve_f32(&mut job, &device)?;
        }
        name_outputs(&mut job, &device)?;
        let page = job.verification.iter().flat_map(|options| &options.page);
        let _folders = NewFolders::for_files(job.outputs.iter().map(|output| &output.path).chain(page))?;
        let report = job.run(&device, &Terminal)?;
        if let Some(obstacle) = &report.obstacle {
            return Err(self
                .format
                .print_failed(&Concluded { report: &report, next: None }, anyhow!(obstacle.clone())));
        }
        self.format.print(&Concluded { report: &report, next: next::after(&job, &report) })?;
        Ok(Outcome::of_check(report.passed()))
    }

    /// The same for a file without tensors.
    pub fn run_vocabulary(self, mut job: ConvertVocabulary) -> Result<Outcome> {
        self.check_verification()?;
        self.apply(&mut job.checkpoint)?;
        job.dry_run = self.dry_run;
        let _folders = NewFolders::for_files([&job.output])?;
        self.format.print(&job.run(&Terminal)?)?;
        Ok(Outcome::Done)
    }

    /// Sets how a checkpoint is read.
    fn apply(&self, options: &mut CheckpointOptions) -> Result<()> {
        self.naming.apply(options)?;
        options.base = self.base.clone().map(Into::into);
        options.lora = self.lora.clone().map(Into::into);
        options.tokenizer_pre = self.tokenizer_pre.clone();
        options.pooling = self.pooling;
        options.fuse_experts = self.fuse_gate_up_exps;
        options.drafts_from = self.mtp_from.clone().map(Into::into);
        options.drafts = match (self.no_mtp, self.mtp) {
            (true, _) => DraftBlocks::Dropped,
            (_, true) => DraftBlocks::Alone,
            _ => DraftBlocks::Usual,
        };
        Ok(())
    }

    fn check_verification(&self) -> Result<()> {
        ensure!(self.verify || !self.verification.is_given(), usage!("the flags under \"Verification\" need --verify"));
        Ok(())
    }

    /// `-f` is easily taken for the text of a calibration.
    fn check_texts(&self, job: &Quantize) -> Result<()> {
        const ADVICE: &str = "-f gives the text for --verify; to calibrate on a file, give it with --calibration-text";
        let is_built_in = job.calibration.as_ref().is_some_and(|calibration| calibration.text.is_none());
        if is_built_in && self.verification.options()?.text.file.is_some() {
            ensure!(self.verify, usage!("{ADVICE}"));
            output::note(ADVICE);
        }
        Ok(())
    }
}

/// A dry run that tells which type `auto` stands for.
fn rehearsal(job: &Quantize) -> Quantize {
    let mut rehearsal = job.clone();
    rehearsal.dry_run = true;
    rehearsal.fp8_as_q8 = false;
    rehearsal
}

/// In llama.cpp's scripts, `auto` never keeps 32 bits.
fn halve_f32(job: &mut Quantize, device: &Device) -> Result<()> {
    if main_type(&rehearsal(job).run(device, &())?.outputs[0]) == FileType::F32.name() {
        job.outputs[0].recipe.preset = Some(FileType::F16);
    }
    Ok(())
}

/// Fills in the placeholders that are left. Without a preset, only a plan tells the type.
fn name_outputs(job: &mut Quantize, device: &Device) -> Result<()> {
    let rehearsal = rehearsal(job);
    for (index, output) in job.outputs.iter_mut().enumerate().filter(|(_, it)| placeholders::are_in(&it.path)) {
        let name = match output.recipe.preset {
            Some(preset) => preset.name().into(),
            None => main_type(&rehearsal.run(device, &())?.outputs[index]),
        };
        output.path = placeholders::fill(&output.path, &name);
    }
    Ok(())
}
