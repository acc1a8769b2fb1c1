//! `run`: continue a text or answer a message, as a quick look at a model.

use anyhow::{Context, Result, ensure};
use ggufkit_exec::{ChatTemplate, Conversation, DEFAULT_BATCH, EncodeOptions, Model, Sampler, Tokenizer};
use ggufkit_gguf::{Metadata, keys};
use serde::Serialize;

use super::Outcome;
use crate::compute::ComputeArgs;
use crate::model::ModelArg;
use crate::output::{self, Format, Report, escape_lines};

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
    compute: ComputeArgs,

    #[command(flatten)]
    format: Format,
}

#[derive(Default, Serialize)]
struct Completion {
    /// With `--chat`, as the template wrote it.
    prompt: String,
    prompt_tokens: Vec<u32>,
    text: String,
    tokens: Vec<u32>,
    /// Whether the model ended the text itself.
    stopped: bool,
    stop_token: Option<String>,
}

impl Report for Completion {
    /// Only the last line break: the text itself is printed as it comes.
    fn text(&self) -> String {
        "\n".into()
    }
}

impl Args {
    /// The text that the model is given, and its ids.
    fn input(&self, metadata: &Metadata, tokenizer: &Tokenizer) -> Result<(String, Vec<u32>)> {
        if !self.chat {
            let options = EncodeOptions { add_special: true, parse_special: true };
            return Ok((self.prompt.clone(), tokenizer.encode(self.prompt.as_bytes(), options)?));
        }
        let template = ChatTemplate::from_metadata(metadata)?.with_context(|| {
            let key = keys::CHAT_TEMPLATE;
            format!("it has no chat template; leave out --chat, or add one with `ggufkit edit --set-file {key}=FILE`")
        })?;
        let system = self.system.as_deref().map(|text| ("system", text));
        let prompt = template.render(&Conversation::new(system.into_iter().chain([("user", &*self.prompt)])))?;
        let ids = tokenizer.encode_prompt(&prompt)?;
        Ok((prompt, ids))
    }
}

pub fn run(args: Args) -> Result<Outcome> {
    ensure!(args.temp >= 0.0 && args.temp.is_finite(), "--temp must be a number, zero or more");
    let source = args.model.open()?;
    let model = Model::load(&*source, &args.compute.device()?)?;
    let tokenizer = Tokenizer::from_metadata(source.metadata()).with_context(|| args.model.to_string())?;
    let (prompt, mut input) = args.input(source.metadata(), &tokenizer).with_context(|| args.model.to_string())?;
    ensure!(!input.is_empty(), "the prompt is empty, and this model has no start token to begin from");

    model.check_context(input.len())?;
    let room = model.max_context().map_or(args.n_predict, |limit| args.n_predict.min(limit - input.len()));
    let mut session = model.session(input.len().saturating_add(room), DEFAULT_BATCH)?;
    let mut sampler = Sampler::new(args.temp, args.top_k, args.seed);
    let show = |text: &str| if args.format.json { Ok(()) } else { output::print(escape_lines(text)) };

    show(if args.chat { "" } else { &prompt })?;
    let mut completion = Completion { prompt, prompt_tokens: input.clone(), ..Completion::default() };
    let mut pending = Vec::new();
    while completion.tokens.len() < room && !completion.stopped {
        let token = sampler.sample(session.feed(&input)?).context("the model gave no logits")?;
        completion.tokens.push(token);
        completion.stopped = tokenizer.is_stop(token);
        completion.stop_token = completion.stopped.then(|| String::from_utf8_lossy(tokenizer.spelling(token)).into());
        pending.extend_from_slice(tokenizer.piece(token));
        let text = take_whole_characters(&mut pending);
        show(&text)?;
        completion.text += &text;
        input = vec![token];
    }
    args.format.print(&completion)?;
    let count = completion.tokens.len();
    match completion.stop_token {
        Some(token) if args.chat => output::note(format!("the model ended its answer with {token}, as token {count}")),
        None if room < args.n_predict => output::note("stopped at the end of the model's context"),
        None if args.chat => output::warn(format!("the model did not stop within {count} tokens; -n allows more")),
        _ => {}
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
