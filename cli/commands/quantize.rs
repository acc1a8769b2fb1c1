//! `quantize`: llama-quantize's arguments, from a GGUF file or straight from a checkpoint.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use ggufkit_gguf::FileType;
use ggufkit_quant::Recipe;

use super::Outcome;
use crate::conversion::ConversionArgs;
use crate::model::ModelArg;

const EXAMPLE: &str = "\
Examples:
  ggufkit quantize hf://openai-community/gpt2 gpt2-Q4_K_M.gguf Q4_K_M --verify
  ggufkit quantize model-F16.gguf model-Q8_0.gguf Q8_0 --split-max-size 2G";

/// Write a model in a smaller type
#[derive(Debug, clap::Args)]
#[command(
    after_help = format!("Types: {}\n\n{EXAMPLE}", preset_names()),
    override_usage = "ggufkit quantize [OPTIONS] <IN> [OUT] <TYPE> [THREADS]"
)]
pub struct Args {
    /// GGUF file, shard, checkpoint folder or hf://owner/repo
    #[arg(value_name = "IN")]
    input: ModelArg,

    /// The output [default: ggml-model-TYPE.gguf beside IN], the type, and a number of threads
    #[arg(value_name = "OUT TYPE THREADS", required = true)]
    rest: Vec<OsString>,

    /// Accept tensors that are quantized already; rounding twice loses quality
    #[arg(long)]
    allow_requantize: bool,

    #[command(flatten)]
    conversion: ConversionArgs,
}

fn preset_names() -> String {
    Recipe::presets().map(FileType::name).chain(["COPY"]).collect::<Vec<_>>().join(", ")
}

/// Reads a preset's name or number. `COPY` gives `None`.
pub fn parse_preset(text: &str) -> Result<Option<FileType>> {
    match FileType::parse(text) {
        Some(preset) if Recipe::presets().any(|known| known == preset) => Ok(Some(preset)),
        _ if text.eq_ignore_ascii_case("COPY") => Ok(None),
        _ => bail!("{text} is not a type that can be written; choose from {}", preset_names()),
    }
}

pub fn run(mut args: Args) -> Result<Outcome> {
    let is_type = |text: &OsString| parse_preset(&text.to_string_lossy()).is_ok();
    let (output, preset, threads) = match &args.rest[..] {
        [preset] => (None, preset, None),
        [preset, threads] if is_type(preset) => (None, preset, Some(threads)),
        [output, preset] => (Some(output), preset, None),
        [output, preset, threads] => (Some(output), preset, Some(threads)),
        _ => bail!("too many arguments; the form is IN [OUT] TYPE [THREADS]"),
    };
    let mut recipe = Recipe::new(parse_preset(&preset.to_string_lossy())?);
    recipe.allow_requantize = args.allow_requantize;
    if let Some(threads) = threads.map(|threads| threads.to_string_lossy()) {
        let count: usize = threads.parse().with_context(|| format!("the number of threads is {threads}"))?;
        // As in llama-quantize, zero means the default.
        args.conversion.compute.threads = count.try_into().ok().or(args.conversion.compute.threads);
    }
    let default_name = format!("ggml-model-{}.gguf", recipe.preset.map_or("COPY", FileType::name));
    let output = output.map_or_else(|| args.input.folder().join(default_name), PathBuf::from);
    args.conversion.run(&args.input, &output, &recipe)
}
