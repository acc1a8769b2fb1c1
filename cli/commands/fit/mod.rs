//! `fit`: the memory that a model needs, from its headers alone, and what to change if it is not there.

mod choice;
mod flags;
mod machine;
mod report;

use anyhow::Result;
use ggufkit_exec::job::report::FitAnswer;
use ggufkit_exec::job::{self, Fit};

use self::flags::RunFlags;
use self::machine::MachineArgs;
use super::Outcome;
use crate::model::ModelArg;
use crate::output::{Format, Report, Terminal};

const EXAMPLE: &str = "\
Examples:
  ggufkit fit model.gguf --memory 8GiB -c 32768
  ggufkit fit hf://owner/repo-GGUF --memory 24GiB -c 16384
  ggufkit fit model.gguf mmproj.gguf --memory 16GiB --memory 16GiB --max-buffer 2GiB";

/// Say whether a model fits in memory under llama.cpp, and what to change if not
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// GGUF file, shard, checkpoint folder or https:// address; or a folder or hf://owner/repo of several quants
    model: ModelArg,

    /// Files that are loaded with it: projectors, draft models, adapters
    #[arg(value_name = "FILE")]
    further: Vec<ModelArg>,

    /// The same, under llama.cpp's names
    #[arg(long, visible_aliases = ["model-draft", "lora"], value_name = "FILE")]
    mmproj: Vec<ModelArg>,

    /// The program to plan for
    #[arg(long, value_enum, default_value = "llama.cpp")]
    engine: Engine,

    #[command(flatten)]
    format: Format,

    #[command(flatten, next_help_heading = "The machine")]
    machine: MachineArgs,

    #[command(flatten, next_help_heading = "llama.cpp's settings")]
    flags: RunFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Engine {
    #[value(name = "llama.cpp")]
    LlamaCpp,
    /// As in `run` and `bench`
    Ggufkit,
}

impl Report for FitAnswer {
    fn text(&self) -> String {
        match self {
            Self::One(model) => model.text(),
            Self::Several(choice) => choice.text(),
        }
    }
}

pub fn run(args: Args) -> Result<Outcome> {
    args.flags.loading.settle()?;
    let mut job = Fit::new(args.model, args.machine.machine());
    job.further = args.further.into_iter().chain(args.mmproj).map(Into::into).collect();
    job.settings = args.flags.settings();
    job.engine = match args.engine {
        Engine::LlamaCpp => job::Engine::LlamaCpp(args.machine.allocator()),
        Engine::Ggufkit => job::Engine::Ggufkit,
    };
    let answer = job.run(&Terminal)?;
    args.format.print(&answer)?;
    Ok(Outcome::of_check(answer.fits()))
}
