//! `run`: continue a text, as a quick look at a model.

use anyhow::{Context, Result, ensure};
use ggufkit_exec::{DEFAULT_BATCH, EncodeOptions, Model, Sampler, Tokenizer};
use serde::Serialize;

use super::Outcome;
use crate::compute::ComputeArgs;
use crate::model::ModelArg;
use crate::output::{self, Format, Report, escape_lines};

const EXAMPLE: &str = "\
Example:
  ggufkit run -m model.gguf -p 'The capital of France is' -n 16";

/// Continue a text
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// GGUF file, shard, checkpoint folder or hf://owner/repo
    #[arg(short, long)]
    model: ModelArg,

    /// The text to continue
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: String,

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
    compute: ComputeArgs,

    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Completion {
    prompt: String,
    text: String,
    tokens: Vec<u32>,
    /// Whether the model ended the text itself.
    stopped: bool,
}

impl Report for Completion {
    /// Only the last line break: the text itself is printed as it comes.
    fn text(&self) -> String {
        "\n".into()
    }
}

pub fn run(args: Args) -> Result<Outcome> {
    ensure!(args.temp >= 0.0 && args.temp.is_finite(), "--temp must be a number, zero or more");
    let source = args.model.open()?;
    let model = Model::load(&*source, &args.compute.device()?)?;
    let tokenizer = Tokenizer::from_metadata(source.metadata()).with_context(|| args.model.to_string())?;
    let mut input =
        tokenizer.encode(args.prompt.as_bytes(), EncodeOptions { add_special: true, parse_special: true })?;
    ensure!(!input.is_empty(), "the prompt is empty, and this model has no start token to begin from");

    model.check_context(input.len())?;
    let room = model.max_context().map_or(args.n_predict, |limit| args.n_predict.min(limit - input.len()));
    let mut session = model.session(input.len().saturating_add(room), DEFAULT_BATCH)?;
    let mut sampler = Sampler::new(args.temp, args.top_k, args.seed);
    let show = |text: &str| if args.format.json { Ok(()) } else { output::print(escape_lines(text)) };

    show(&args.prompt)?;
    let mut completion = Completion { prompt: args.prompt, text: String::new(), tokens: Vec::new(), stopped: false };
    let mut pending = Vec::new();
    while completion.tokens.len() < room && !completion.stopped {
        let token = sampler.sample(session.feed(&input)?).context("the model gave no logits")?;
        completion.tokens.push(token);
        completion.stopped = tokenizer.is_stop(token);
        pending.extend_from_slice(tokenizer.piece(token));
        let text = take_whole_characters(&mut pending);
        show(&text)?;
        completion.text += &text;
        input = vec![token];
    }
    args.format.print(&completion)?;
    if room < args.n_predict && !completion.stopped {
        output::note("stopped at the end of the model's context");
    }
    Ok(Outcome::Done)
}

/// Removes and returns the text of `bytes`, leaving a character that the next token will complete.
fn take_whole_characters(bytes: &mut Vec<u8>) -> String {
    let last_invalid = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    let is_unfinished = str::from_utf8(last_invalid).is_err_and(|error| error.error_len().is_none());
    let end = bytes.len() - if is_unfinished { last_invalid.len() } else { 0 };
    String::from_utf8_lossy(bytes.drain(..end).as_slice()).into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_character_split_between_tokens_waits_for_its_end() {
        let mut bytes = b"a\xff\xe2\x82".to_vec();
        assert_eq!(super::take_whole_characters(&mut bytes), "a\u{fffd}");
        bytes.push(0xac);
        assert_eq!(super::take_whole_characters(&mut bytes), "€");
        assert!(bytes.is_empty());
    }
}
