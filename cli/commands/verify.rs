//! `verify`: how far models are from a reference.

use anyhow::Result;
use ggufkit_exec::job::Verify;
use ggufkit_gguf::arch::Pooling;

use super::Outcome;
use crate::compute::ComputeArgs;
use crate::model::ModelArg;
use crate::output::{Format, NewFolders, Terminal};
use crate::verification::VerifyArgs;

const EXAMPLE: &str = "\
Examples:
  ggufkit verify model-Q4_K_M.gguf model-Q8_0.gguf --against model-F16.gguf --report quants.html
  ggufkit verify gpt2-Q4_K_M.gguf --against hf://openai-community/gpt2 -f notes.txt --max-kld 0.2";

/// Compare models with a reference: KL divergence, top-token agreement, perplexity, settings, token ids and templates
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// The models to judge; a LoRA file is judged on the reference without --lora
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<ModelArg>,

    /// The model that they were made from: a GGUF file or a checkpoint
    #[arg(long, value_name = "REFERENCE")]
    against: ModelArg,

    /// Merge this adapter into the reference: a LoRA file, or for a checkpoint a PEFT folder
    #[arg(long, value_name = "ADAPTER")]
    lora: Option<ModelArg>,

    /// For a checkpoint as the reference: the pooling that was chosen when the models were converted
    #[arg(long, value_parser = crate::pooling::parser())]
    pooling: Option<Pooling>,

    #[command(flatten)]
    verify: VerifyArgs,

    /// Also run a short throughput test of each model
    #[arg(long)]
    speed: bool,

    #[command(flatten)]
    compute: ComputeArgs,

    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Result<Outcome> {
    let mut job = Verify::new(args.models, args.against);
    job.checkpoint.lora = args.lora.map(Into::into);
    job.checkpoint.pooling = args.pooling;
    job.options = args.verify.options()?;
    job.speed = args.speed;
    let _folders = NewFolders::for_files(&job.options.page)?;
    let verification = job.run(&args.compute.device()?, &Terminal)?;
    args.format.print(&verification)?;
    Ok(Outcome::of_check(verification.passed))
}
