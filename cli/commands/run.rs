//! `run`: continue a text or answer a message, as a quick look at a model.

use std::ops::ControlFlow;

use anyhow::Result;
use ggufkit_exec::job::Generate;
use ggufkit_exec::job::report::Completion;

use super::Outcome;
use crate::cache::CacheArgs;
use crate::compute::ComputeArgs;
use crate::model::ModelArg;
use crate::output::{self, Format, Report, Terminal, escape_lines};

const EXAMPLE: &str = "\
Examples:
  ggufkit run -m model.gguf -p 'The capital of France is' -n 16
  ggufkit run -m model.gguf --chat --system 'Be brief.' -p 'What is the capital of France?'";

/// Continue a text, or answer a chat message
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// GGUF file, shard, checkpoint folder or hf://owner/repo
    #[arg(short, long)]
    model: ModelArg,

    /// The text to continue, or with --chat the user's message
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: String,

    /// Put the prompt in the model's chat template, and say whether the answer ends by itself
    #[arg(long)]
    chat: bool,

    /// A system message to go before the prompt
    #[arg(long, value_name = "TEXT", requires = "chat", allow_hyphen_values = true)]
    system: Option<String>,

    /// The most tokens to add
    #[arg(short = 'n', long, visible_alias = "predict", value_name = "N", default_value_t = 64)]
    n_predict: usize,

    /// Sampling temperature; 0 always takes the most likely token
    #[arg(long, default_value_t = 0.0)]
    temp: f32,

    /// Sample among this many tokens; 0 allows all
    #[arg(long, value_name = "N", default_value_t = 40)]
    top_k: usize,

    /// Seed for sampling
    #[arg(short, long, default_value_t = 0)]
    seed: u64,

    #[command(flatten)]
    cache: CacheArgs,

    #[command(flatten)]
    compute: ComputeArgs,

    #[command(flatten)]
    format: Format,
}

impl Report for Completion {
    /// Only the last line break: the text itself is printed as it comes.
    fn text(&self) -> String {
        "\n".into()
    }
}

pub fn run(args: Args) -> Result<Outcome> {
    let mut job = Generate::new(args.model, &args.prompt);
    job.chat = args.chat;
    job.system = args.system;
    job.max_tokens = args.n_predict;
    job.temperature = args.temp;
    job.top_k = args.top_k;
    job.seed = args.seed;

    let mut unshown = if args.chat { String::new() } else { args.prompt };
    let mut printed = Ok(());
    let device = args.compute.device()?.with_cache(args.cache.types());
    let completion = job.stream(&device, &Terminal, |text| {
        if !args.format.json {
            printed = output::print(escape_lines(&(std::mem::take(&mut unshown) + text)));
        }
        if printed.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    printed?;
    args.format.print(&completion)?;
    let count = completion.tokens.len();
    match completion.stop_token {
        Some(token) if args.chat => output::note(format!("the model ended its answer with {token}, as token {count}")),
        None if completion.is_context_short => output::note("stopped at the end of the model's context"),
        None if args.chat => output::warn(format!("the model did not stop within {count} tokens; -n allows more")),
        _ => {}
    }
    Ok(Outcome::Done)
}
