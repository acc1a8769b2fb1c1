//! `verify`: how far models are from a reference.

use anyhow::{Result, ensure};
use ggufkit_gguf::CheckpointOptions;
use ggufkit_gguf::repository::Reach;

use super::Outcome;
use crate::compute::ComputeArgs;
use crate::model::{self, ModelArg};
use crate::output::Format;
use crate::verification::VerifyArgs;

const EXAMPLE: &str = "\
Examples:
  ggufkit verify model-Q4_K_M.gguf model-Q8_0.gguf --against model-F16.gguf --report quants.html
  ggufkit verify gpt2-Q4_K_M.gguf --against hf://openai-community/gpt2 -f notes.txt --max-kld 0.2";

/// Compare models with a reference: KL divergence, top-token agreement, perplexity, settings, token ids and templates
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// The models to judge
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<ModelArg>,

    /// The model that they were made from: a GGUF file or a checkpoint
    #[arg(long, value_name = "REFERENCE")]
    against: ModelArg,

    /// For a checkpoint as the reference: the PEFT adapter that was merged into the models
    #[arg(long, value_name = "ADAPTER")]
    lora: Option<ModelArg>,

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
    let device = args.compute.device()?;
    let mut options = CheckpointOptions::default();
    options.lora = args.lora.as_ref().map(|adapter| adapter.as_path().into());
    let (reference, origin) = model::open_reference(&args.against.locate(Reach::Whole)?, &options)?;
    ensure!(
        args.lora.is_none() || origin.is_some(),
        "--lora merges into a checkpoint, and {} is a file; give the checkpoint that it was made from",
        args.against
    );
    let models = args.models.iter().map(|model| Ok((model.to_string(), model.open()?))).collect::<Result<Vec<_>>>()?;
    let verifier = args.verify.prepare(&*reference, origin, args.against.to_string(), &device)?;
    let verification = verifier.run(&models, args.speed)?;
    args.format.print(&verification)?;
    Ok(verification.outcome())
}
