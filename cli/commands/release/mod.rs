//! `release`: from a checkpoint to a repository of quants.

mod report;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use ggufkit_exec::job::{Quant, Release, Rounding, Upload};
use ggufkit_gguf::DraftBlocks;
use ggufkit_gguf::arch::Pooling;

use super::Outcome;
use super::quantize::EffortArg;
use crate::compute::ComputeArgs;
use crate::model::ModelArg;
use crate::naming::NamingArgs;
use crate::output::{Format, Terminal, usage};
use crate::sharding::ShardingArgs;
use crate::size;
use crate::verification::VerifyArgs;

const EXAMPLE: &str = "\
Examples:
  ggufkit release hf://HuggingFaceTB/SmolLM2-135M-Instruct ./SmolLM2-135M-Instruct-GGUF
  ggufkit release ./fine-tune ./out --quants Q4_K_M,Q6_K_L,4.5G --no-calibrate --dry-run
  ggufkit release ./fine-tune ./out --upload hf://owner/fine-tune-GGUF
  parallel ggufkit release ./model ./out --only {} ::: Q4_K_M Q8_0";

/// Write a whole repository: verified quants, a card and all that goes with them
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// Checkpoint folder, hf://owner/repo, or a GGUF file in 16 bits
    source: ModelArg,

    /// Where the files go; what an earlier run finished there is kept
    folder: PathBuf,

    /// Presets, tiers such as Q4_K_L, and sizes such as 4.5G [default: Q3_K_M,IQ4_XS,Q4_K_M,Q5_K_M,Q6_K,Q8_0]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_quant)]
    quants: Vec<Quant>,

    /// Write only these quants, as one of several jobs; a last run without it writes the rest
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_quant, conflicts_with = "quants")]
    only: Vec<Quant>,

    /// The name of each quant [default: {model}-{tag}.gguf]
    #[arg(long, value_name = "TEMPLATE")]
    names: Option<String>,

    /// List every file, its size and the time to expect, and write nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    sharding: ShardingArgs,

    #[command(flatten)]
    naming: NamingArgs,

    /// Merge this adapter into the weights: a LoRA file, or for a checkpoint a PEFT folder or hf://owner/repo
    #[arg(long, value_name = "ADAPTER")]
    lora: Option<ModelArg>,

    /// The value of tokenizer.ggml.pre, if the checkpoint's tokenizer is not recognised
    #[arg(long, value_name = "NAME")]
    tokenizer_pre: Option<String>,

    /// How the model gives one vector for a text, in place of what its files say
    #[arg(long, value_parser = crate::pooling::parser())]
    pooling: Option<Pooling>,

    /// Leave out a multimodal model's projector
    #[arg(long)]
    no_mmproj: bool,

    /// Leave out the draft (MTP) blocks
    #[arg(long, conflicts_with = "mtp_from")]
    no_mtp: bool,

    /// For a fine-tune that has lost its draft blocks: take those of this folder or hf://owner/repo
    #[arg(long, value_name = "BASE")]
    mtp_from: Option<ModelArg>,

    #[command(flatten)]
    compute: ComputeArgs,

    #[command(flatten)]
    format: Format,

    #[command(flatten, next_help_heading = "Quality")]
    quality: QualityArgs,

    #[command(flatten, next_help_heading = "Uploading")]
    upload: UploadArgs,

    #[command(flatten, next_help_heading = "Verification")]
    verification: VerifyArgs,
}

#[derive(Debug, clap::Args)]
struct QualityArgs {
    /// Quicker: round with an importance matrix, and do not calibrate
    #[arg(long)]
    no_calibrate: bool,

    /// Quickest: neither calibrate nor collect an importance matrix
    #[arg(long, conflicts_with_all = ["calibration_text", "calibration_chunks"])]
    quick: bool,

    /// The text of the calibration and the importance matrix [default: a built-in mix]
    #[arg(long, value_name = "FILE")]
    calibration_text: Option<PathBuf>,

    /// Use at most this many chunks of 512 tokens of it [default: 64]
    #[arg(long, value_name = "N")]
    calibration_chunks: Option<NonZeroUsize>,

    /// Calibrate this hard [default: high on a GPU, otherwise normal]
    #[arg(long, value_enum, conflicts_with_all = ["no_calibrate", "quick"])]
    effort: Option<EffortArg>,
}

#[derive(Debug, clap::Args)]
struct UploadArgs {
    /// Also send the files to this repository, which is made if need be
    #[arg(long, value_name = "hf://OWNER/REPO")]
    upload: Option<String>,

    /// Make a new repository public [default: private]
    #[arg(long, requires = "upload")]
    public: bool,

    /// Delete each quant from the folder once it is uploaded, for a ladder that is larger than the disk
    #[arg(long, requires = "upload")]
    delete_after_upload: bool,

    /// The repository that the card's links and commands name, if you upload by other means
    #[arg(long, value_name = "OWNER/REPO", conflicts_with = "upload")]
    repo: Option<String>,
}

fn parse_quant(text: &str) -> Result<Quant, String> {
    let text = text.trim();
    let is_size = text.starts_with(|c: char| c.is_ascii_digit()) && text.ends_with(char::is_alphabetic);
    if is_size {
        return size::parse(text).map(Quant::size);
    }
    Quant::named(text).ok_or_else(|| {
        let tiers = Vec::from_iter(Quant::tiers()).join(", ");
        format!("expected a preset that `ggufkit quantize --help` lists, a tier ({tiers}) or a size such as 4.5G")
    })
}

pub fn run(args: Args) -> Result<Outcome> {
    let mut job = Release::new(args.source, args.folder);
    args.naming.apply(&mut job.checkpoint)?;
    job.checkpoint.lora = args.lora.map(Into::into);
    job.checkpoint.tokenizer_pre = args.tokenizer_pre;
    job.checkpoint.pooling = args.pooling;
    job.checkpoint.drafts_from = args.mtp_from.map(Into::into);
    job.checkpoint.drafts = if args.no_mtp { DraftBlocks::Dropped } else { DraftBlocks::Usual };
    job.projector = !args.no_mmproj;

    job.is_partial = !args.only.is_empty();
    job.quants = if job.is_partial { args.only } else { args.quants };
    job.name_template = args.names.unwrap_or(job.name_template);
    if args.sharding.is_given() {
        job.sharding = args.sharding.sharding();
    }
    job.rounding = match (args.quality.quick, args.quality.no_calibrate) {
        (true, _) => Rounding::Plain,
        (_, true) => Rounding::Weighted,
        _ => Rounding::Calibrated,
    };
    job.calibration.text = args.quality.calibration_text;
    job.calibration.chunks = args.quality.calibration_chunks;
    job.calibration.effort = args.quality.effort.map(Into::into);
    job.verification = args.verification.options()?;
    ensure!(
        job.verification.page.is_none(),
        usage!("a release's report is its card; for --report, run `ggufkit verify`")
    );

    job.repository = args.upload.repo.map(|id| id.trim_start_matches("hf://").into());
    job.upload = args.upload.upload.map(Upload::new);
    if let Some(upload) = &mut job.upload {
        upload.is_public = args.upload.public;
        upload.frees_files = args.upload.delete_after_upload;
    }
    job.dry_run = args.dry_run;

    let report = job.run(&args.compute.device()?, &Terminal)?;
    if let Some(obstacle) = &report.obstacle {
        return Err(args.format.print_failed(&report, anyhow!(obstacle.clone())));
    }
    args.format.print(&report)?;
    Ok(Outcome::of_check(report.passed))
}
