//! `convert`: a checkpoint to GGUF.

use std::path::PathBuf;

use anyhow::Result;
use ggufkit_exec::job::{ConvertVocabulary, Output, Quantize};
use ggufkit_gguf::FileType;
use ggufkit_quant::Recipe;

use super::Outcome;
use super::conversion::ConversionArgs;
use super::quantize::parse_preset;
use crate::model::ModelArg;
use crate::placeholders;

const EXAMPLE: &str = "\
Examples:
  ggufkit convert hf://HuggingFaceTB/SmolLM2-135M-Instruct -o smollm2.gguf
  ggufkit convert hf://HuggingFaceTB/SmolVLM-256M-Instruct -o mmproj.gguf --mmproj
  ggufkit convert ./my-fine-tune -o 'out/model-{FTYPE}.gguf' --outtype F16 --model-name My-Model --split-max-size 2G";

#[rustfmt::skip]
const NEED_TENSORS: [&str; 11] = [
    "mmproj", "lora", "base", "mtp", "mtp_from", "verify",
    "split_max_size", "split_max_tensors", "no_tensor_first_split", "only_shard", "resume",
];

/// Turn a Hugging Face checkpoint, or a PEFT adapter, into a GGUF file
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// Checkpoint folder, or hf://owner/repo[@revision][/path]
    source: ModelArg,

    /// The file to write, or the name from which shards take theirs; {ftype} and {FTYPE} stand for the type
    #[arg(short, long, visible_alias = "outfile", value_name = "OUT")]
    output: PathBuf,

    /// F32, F16, BF16 or any preset of `quantize`; `auto` keeps the source's precision
    #[arg(long, value_name = "TYPE", default_value = "auto")]
    outtype: String,

    /// Write the projector of a multimodal checkpoint in place of its text model, as F32, F16, BF16 or Q8_0
    #[arg(long, conflicts_with_all = ["lora", "mtp", "mtp_from", "no_mtp", "tokenizer_pre", "verify"])]
    mmproj: bool,

    /// Write only the settings and the tokenizer; the weights may be absent
    #[arg(long, conflicts_with_all = NEED_TENSORS)]
    vocab_only: bool,

    /// Write the matrices of a text model that are stored as FP8 in Q8_0, whatever the other tensors get
    #[arg(long)]
    fp8_as_q8: bool,

    /// Write the file for a big-endian machine, such as IBM Z
    #[arg(long)]
    bigendian: bool,

    #[command(flatten)]
    conversion: ConversionArgs,
}

pub fn run(args: Args) -> Result<Outcome> {
    let preset = if args.outtype.eq_ignore_ascii_case("auto") { None } else { parse_preset(&args.outtype)? };
    if args.vocab_only {
        let output = placeholders::fill(&args.output, preset.unwrap_or(FileType::F16).name());
        let mut job = ConvertVocabulary::new(args.source, output);
        job.big_endian = args.bigendian;
        return args.conversion.run_vocabulary(job);
    }
    let mut recipe = Recipe::new(preset);
    recipe.keep_mxfp4 = true;
    recipe.big_endian = args.bigendian;
    let mut job = Quantize::with_outputs(args.source, vec![Output::new(args.output, recipe)]);
    job.projector = args.mmproj;
    job.fp8_as_q8 = args.fp8_as_q8;
    args.conversion.run(job)
}
