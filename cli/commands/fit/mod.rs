//! `fit`: the memory that a model needs, from its headers alone, and what to change if it is not there.

mod choice;
mod flags;
mod machine;
mod report;
mod wording;

use anyhow::{Context, Result, ensure};
use ggufkit_exec::plan::{Machine, MemoryPlan, Offload, Settings, Shape, Verdict, predict};
use ggufkit_exec::{Device, predict_session};

use self::flags::RunFlags;
use self::machine::MachineArgs;
use self::report::Fit;
use super::Outcome;
use crate::compute::ComputeArgs;
use crate::headers::Headers;
use crate::model::ModelArg;
use crate::output::{self, Format};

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

/// A model, projector or adapter.
struct Component {
    name: String,
    shape: Shape,
    headers: Headers,
}

impl Component {
    fn read(model: &ModelArg) -> Result<Self> {
        let headers = Headers::read(model)?;
        let shape = Shape::read(&headers.metadata, &headers.tensors).with_context(|| model.to_string())?;
        Ok(Self { name: model.to_string(), shape, headers })
    }
}

/// All of the question but the model.
struct Question<'a> {
    args: &'a Args,
    machine: Machine,
    further: Vec<Component>,
    cpu: Device,
}

impl Question<'_> {
    fn answer(&self, model: &Component) -> Result<Fit> {
        ensure!(model.shape.is_model(), "{} is a projector or an adapter; name its model first", model.name);
        let settings = self.args.flags.settings(&model.shape);
        let usual = Settings::new(0);
        let caching = |settings: &Settings| {
            (settings.flash_attention, settings.key_type, settings.value_type, settings.full_window)
        };
        ensure!(
            self.args.engine == Engine::LlamaCpp || (caching(&settings) == caching(&usual) && self.further.is_empty()),
            "ggufkit runs one file, with tiled attention and an f16 cache; leave out -fa, -ctk, -ctv, --swa-full and further files"
        );
        let mut verdict =
            Verdict::reach(&model.shape, &settings, &self.machine, |settings| self.plan(model, settings))?;
        if let Some(limit) = model.shape.max_context().filter(|&limit| limit < settings.context) {
            output::warn(format!(
                "{} has {} learned positions, so no sequence can be longer, whatever the context",
                model.name,
                wording::grouped(limit)
            ));
            verdict.max_context = verdict.max_context.min(limit);
        }
        Ok(Fit::new(model, &self.further, &settings, &self.machine, verdict))
    }

    /// What the engine allocates for `model` and the further files.
    fn plan(&self, model: &Component, settings: &Settings) -> Result<MemoryPlan> {
        if self.args.engine == Engine::Ggufkit {
            let Headers { metadata, tensors, .. } = &model.headers;
            return Ok(predict_session(model.name.as_ref(), metadata, tensors, settings, &self.machine, &self.cpu)?);
        }
        let plan_of = |part: &Component, settings: &Settings| {
            predict(&part.shape, settings, &self.machine, self.args.machine.allocator())
                .with_context(|| part.name.clone())
        };
        // A draft model has offloading and cache types of its own, which are left at their defaults.
        let (mut beside, usual) = (settings.clone(), Settings::new(settings.context));
        (beside.offload, beside.key_type, beside.value_type) = (Offload::default(), usual.key_type, usual.value_type);
        let mut plan = plan_of(model, settings)?;
        for part in &self.further {
            plan.add(plan_of(part, &beside)?);
        }
        Ok(plan)
    }
}

pub fn run(args: Args) -> Result<Outcome> {
    args.flags.loading.settle()?;
    let further = args.further.iter().chain(&args.mmproj).map(Component::read).collect::<Result<_>>()?;
    let question =
        Question { args: &args, machine: args.machine.machine(), further, cpu: ComputeArgs::default().cpu()? };
    let candidates = choice::candidates(&args.model)?;
    let fits = match &candidates[..] {
        [] | [_] => {
            let fit = question.answer(&Component::read(candidates.first().map_or(&args.model, |only| &only.model))?)?;
            args.format.print(&fit)?;
            fit.fits
        }
        _ => {
            let choice = choice::compare(&question, &candidates)?;
            args.format.print(&choice)?;
            choice.fits
        }
    };
    Ok(if fits { Outcome::Done } else { Outcome::CheckFailed })
}
