//! `quantize`: llama-quantize's arguments, from a GGUF file or straight from a checkpoint.

mod recipe;
mod tuning;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ggufkit_exec::job::{Output, Quantize};
use ggufkit_gguf::FileType;
use ggufkit_quant::{Recipe, Target};

use self::recipe::RecipeArgs;
pub use self::tuning::EffortArg;
use self::tuning::{NamedSize, TuningArgs};
use super::Outcome;
use super::conversion::ConversionArgs;
use crate::model::ModelArg;
use crate::output::{self, usage};
use crate::placeholders::{self, TYPE as PLACEHOLDER};

const EXAMPLE: &str = "\
Examples:
  ggufkit quantize hf://openai-community/gpt2 gpt2-Q4_K_M.gguf Q4_K_M --verify
  ggufkit quantize model-F16.gguf model-IQ4_XS.gguf IQ4_XS --calibrate
  ggufkit quantize model-F16.gguf model.gguf --target-size 4.5G --calibration-text notes.txt
  ggufkit quantize model-F16.gguf model.gguf --target-memory 8GiB --target-context 16384 --effort high
  ggufkit quantize model-F16.gguf model-Q8_0.gguf Q8_0 --split-max-size 2G
  ggufkit quantize --imatrix imatrix.gguf model-F16.gguf 'model-{type}.gguf' Q3_K_M,Q4_K_M,Q6_K
  ggufkit quantize fine-tune-F16.gguf fine-tune.gguf --recipe-from base-Q4_K_M.gguf";

/// Write a model in a smaller type
#[derive(Debug, clap::Args)]
#[command(
    after_help = format!("Types: {}\n\n{EXAMPLE}", preset_names()),
    override_usage = "ggufkit quantize [OPTIONS] <IN> [OUT] <TYPE>[,TYPE...] [THREADS]\n       ggufkit quantize [OPTIONS] <IN> <OUT> --target-size <SIZE>"
)]
pub struct Args {
    /// GGUF file, shard, checkpoint folder or hf://owner/repo
    #[arg(value_name = "IN")]
    input: ModelArg,

    /// The output [default: ggml-model-{type}.gguf beside IN], one or more types, and a number of threads
    #[arg(value_name = "OUT TYPE THREADS", required_unless_present = "recipe_from")]
    rest: Vec<OsString>,

    /// Write the same shards as the input has
    #[arg(long, conflicts_with_all = ["split_max_size", "split_max_tensors", "no_tensor_first_split"])]
    keep_split: bool,

    /// llama-quantize's limit on the rows that it holds at once
    #[arg(long, value_name = "MIB", hide = true, value_parser = clap::value_parser!(u32).range(1..))]
    max_buffer_size: Option<u32>,

    #[command(flatten)]
    conversion: ConversionArgs,

    #[command(flatten, next_help_heading = "Recipe")]
    recipe: RecipeArgs,

    #[command(flatten, next_help_heading = "Quality")]
    tuning: TuningArgs,
}

fn preset_names() -> String {
    Recipe::presets().map(FileType::name).chain(["COPY"]).collect::<Vec<_>>().join(", ")
}

/// Reads a preset's name or number. `COPY` gives `None`.
pub fn parse_preset(text: &str) -> Result<Option<FileType>> {
    match FileType::parse(text) {
        Some(preset) if Recipe::presets().any(|known| known == preset) => Ok(Some(preset)),
        _ if text.eq_ignore_ascii_case("COPY") => Ok(None),
        _ => bail!(usage!("{text} is not a type that can be written; choose from {}", preset_names())),
    }
}

fn parse_presets(list: &OsStr) -> Result<Vec<Option<FileType>>> {
    let mut presets = Vec::new();
    for name in list.to_string_lossy().split(',') {
        let preset = parse_preset(name.trim())?;
        ensure!(!presets.contains(&preset), usage!("the type {name} is given twice"));
        presets.push(preset);
    }
    Ok(presets)
}

impl Args {
    /// Tells apart OUT, TYPE and THREADS, any of which may be absent.
    fn positionals(&self) -> Result<[Option<&OsString>; 3]> {
        let is_type = |text: &OsString| parse_presets(text).is_ok();
        let is_number = |text: &OsString| text.to_string_lossy().parse::<usize>().is_ok();
        if self.tuning.has_target() {
            let is_list = self.tuning.sizes().len() > 1;
            let is_name = |text: &OsString| !is_type(text) && (is_list || !placeholders::are_in(text.as_ref()));
            return match &self.rest[..] {
                [output] if is_name(output) => Ok([Some(output), None, None]),
                [output, threads] if is_name(output) && is_number(threads) => Ok([Some(output), None, Some(threads)]),
                _ => bail!(usage!(
                    "a target size chooses the types, so the form is IN OUT [THREADS], with no TYPE, and with \
                     {PLACEHOLDER} only for several sizes"
                )),
            };
        }
        Ok(match &self.rest[..] {
            [] => [None; 3],
            [output] if self.recipe.names_a_model() && !is_type(output) => [Some(output), None, None],
            [presets] => [None, Some(presets), None],
            [presets, threads] if is_type(presets) => [None, Some(presets), Some(threads)],
            [output, presets] => [Some(output), Some(presets), None],
            [output, presets, threads] => [Some(output), Some(presets), Some(threads)],
            _ => bail!(usage!("too many arguments; the form is IN [OUT] TYPE [THREADS]")),
        })
    }
}

/// One output for each of `sizes`, with that in its name.
fn sized_outputs(sizes: &[NamedSize], template: &Path, recipe: &Recipe) -> Result<Vec<Output>> {
    ensure!(
        sizes.len() == 1 || placeholders::are_in(template),
        usage!("several sizes need {PLACEHOLDER} in the output's name, as in 'model-{PLACEHOLDER}.gguf'")
    );
    let mut outputs: Vec<Output> = Vec::new();
    for NamedSize { name, bytes } in sizes {
        let mut output = Output::new(placeholders::fill(template, name), recipe.clone());
        output.target = Some(Target::Bytes(*bytes));
        ensure!(outputs.iter().all(|other| other.target != output.target), usage!("the size {name} is given twice"));
        outputs.push(output);
    }
    Ok(outputs)
}

pub fn run(mut args: Args) -> Result<Outcome> {
    let [output, presets, threads] = args.positionals()?.map(Option::<&OsString>::cloned);
    let presets = presets.as_deref().map(parse_presets).transpose()?;
    if let Some(threads) = threads.as_deref().map(OsStr::to_string_lossy) {
        let count: usize = threads.parse().with_context(|| usage!("the number of threads is {threads}"))?;
        // As in llama-quantize, zero means the default.
        args.conversion.compute.threads = count.try_into().ok().or(args.conversion.compute.threads);
    }
    if let Some(mebibytes) = args.max_buffer_size {
        output::note(format!(
            "--max-buffer-size {mebibytes}: no effect, since each thread holds only a few rows at once"
        ));
    }
    let default = || args.input.folder().join(format!("ggml-model-{PLACEHOLDER}.gguf"));
    let template = output.map_or_else(default, PathBuf::from);
    ensure!(
        presets.as_ref().is_none_or(|presets| presets.len() == 1) || placeholders::are_in(&template),
        usage!("several types need {PLACEHOLDER} in the output's name, as in 'model-{PLACEHOLDER}.gguf'")
    );

    let common = args.recipe.load()?;
    let output_of = |preset: Option<FileType>| {
        let mut recipe = common.clone();
        recipe.preset = preset;
        Output::new(placeholders::fill(&template, preset.map_or("COPY", FileType::name)), recipe)
    };
    let outputs = match args.tuning.sizes() {
        [] => presets.unwrap_or(vec![common.preset]).into_iter().map(output_of).collect(),
        sizes => sized_outputs(sizes, &template, &common)?,
    };
    let mut job = Quantize::with_outputs(args.input, outputs);
    job.keep_split = args.keep_split;
    job.calibration = args.tuning.calibration();
    job.target = args.tuning.bits_target();
    job.memory_target = args.tuning.memory_target();
    args.conversion.run(job)
}
