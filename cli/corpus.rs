//! The flags that turn a text into the chunks that a model is scored on.

use anyhow::{Context, Result, ensure};
use ggufkit_exec::{Corpus, EncodeOptions, LogitsFile, Model, Tokenizer, sample_text};
use serde::Serialize;

use crate::llama_flags::unescape;
use crate::text_file::TextArgs;

pub const DEFAULT_CONTEXT: usize = 512;
/// Chunks of the built-in text that are scored unless `--chunks` says otherwise.
const BUILT_IN_CHUNKS: usize = 8;

#[derive(Debug, clap::Args)]
pub struct CorpusArgs {
    #[command(flatten)]
    text: TextArgs,

    /// Tokens in a chunk [default: 512, or the model's context if that is shorter]
    #[arg(short, long, value_name = "N")]
    ctx_size: Option<usize>,

    /// Chunks to score; -1 means all [default: all of a file, 8 of the built-in text]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    chunks: Option<i64>,

    /// Read chat markers and other control tokens in the text as those tokens
    #[arg(long)]
    parse_special: bool,

    /// Read \n, \r, \t, \', \", \\ and \xHH in the text as the bytes they stand for
    #[arg(short, long, overrides_with = "no_escape")]
    escape: bool,

    #[arg(long, hide = true)]
    no_escape: bool,
}

/// What was scored, for reports.
#[derive(Debug, Serialize)]
pub struct CorpusSummary {
    /// The file, or `built-in`.
    pub text: String,
    pub context: usize,
    pub chunks: usize,
    pub scored_tokens: usize,
    pub parse_special: bool,
}

impl CorpusArgs {
    /// Whether any of the flags was given.
    pub fn is_given(&self) -> bool {
        self.text.path().is_some()
            || self.ctx_size.is_some()
            || self.chunks.is_some()
            || self.parse_special
            || self.escape
    }

    /// The text file, if one was named.
    pub fn text(&self) -> Option<&std::path::Path> {
        self.text.path()
    }

    /// The tokens in a chunk, if that was given.
    pub fn context(&self) -> Option<usize> {
        self.ctx_size
    }

    /// Tokenizes the text with the vocabulary of `model`.
    pub fn load(&self, model: &Model) -> Result<(Corpus, CorpusSummary)> {
        self.load_from(model, 0)
    }

    /// As [`load`](Self::load), without the chunks before `first`.
    pub fn load_from(&self, model: &Model, first: usize) -> Result<(Corpus, CorpusSummary)> {
        let tokenizer = tokenizer_of(model)?;
        let file = self.text.read()?;
        let max_chunks = self.max_chunks(file.is_none().then_some(BUILT_IN_CHUNKS))?;

        let trained = model.hyperparameters().trained_context;
        let context = self.ctx_size.unwrap_or(DEFAULT_CONTEXT.min(trained));
        if context > trained && model.max_context().is_none() {
            crate::output::warn(format!("the model was trained for a context of {trained}, not {context}"));
        }
        let text = self.text.path().map_or("built-in".into(), |path| path.display().to_string());
        // A corpus needs two chunks, however few are scored.
        let needed =
            max_chunks.map_or(usize::MAX, |chunks| chunks.max(2).saturating_add(first).saturating_mul(context));
        let mut tokens = self.encode(&tokenizer, file.as_deref().unwrap_or(sample_text().as_bytes()), needed)?;
        tokens.drain(..first.saturating_mul(context).min(tokens.len()));
        let place = || if first == 0 { text.clone() } else { format!("{text}, from chunk {first}") };
        let corpus = Corpus::new(tokens, tokenizer.bos_to_add(), context, max_chunks).with_context(place)?;
        let chunks = corpus.chunk_count();
        let scored_tokens = chunks * corpus.scored().len();
        Ok((corpus, CorpusSummary { text, context, chunks, scored_tokens, parse_special: self.parse_special }))
    }

    /// Checks the flags against `reference`, whose tokens are the ones scored. Gives the token that
    /// starts each chunk, if there is one.
    pub fn match_reference(&self, model: &Model, reference: &LogitsFile) -> Result<(Option<u32>, CorpusSummary)> {
        let (tokenizer, context, text) = (tokenizer_of(model)?, reference.context(), reference.path().display());
        if let Some(asked) = self.ctx_size.filter(|&asked| asked != context) {
            crate::output::note(format!("-c {asked}: no effect, since {text} was made with a context of {context}"));
        }
        match self.text.read()? {
            Some(file) => ensure!(
                self.encode(&tokenizer, &file, reference.tokens().len())? == reference.tokens(),
                "{text} was made from another text, or with another vocabulary; leave out -f to score its own tokens"
            ),
            None => ensure!(!self.parse_special && !self.escape, "-e and --parse-special need a text; give it with -f"),
        }
        let chunks = self.max_chunks(None)?.unwrap_or(usize::MAX).min(reference.tokens().len() / context);
        let (text, scored_tokens) = (text.to_string(), chunks * (context - 1 - context / 2));
        let summary = CorpusSummary { text, context, chunks, scored_tokens, parse_special: self.parse_special };
        Ok((tokenizer.bos_to_add(), summary))
    }

    fn max_chunks(&self, default: Option<usize>) -> Result<Option<usize>> {
        ensure!(
            self.chunks.is_none_or(|chunks| chunks > 0 || chunks == -1),
            "--chunks must be at least 1, or -1 for all"
        );
        Ok(self.chunks.map_or(default, |chunks| chunks.try_into().ok()))
    }

    /// The first `count` tokens of `text`.
    fn encode(&self, tokenizer: &Tokenizer, text: &[u8], count: usize) -> Result<Vec<u32>> {
        let options = EncodeOptions { add_special: true, parse_special: self.parse_special };
        Ok(tokenizer.encode_start(self.escape.then(|| unescape(text)).as_deref().unwrap_or(text), count, options)?)
    }
}

pub fn tokenizer_of(model: &Model) -> Result<Tokenizer> {
    Tokenizer::from_metadata(model.source().metadata()).with_context(|| model.source().path().display().to_string())
}

impl CorpusSummary {
    /// A bar that counts tokens.
    pub fn progress(&self, label: &str) -> indicatif::ProgressBar {
        crate::output::progress::count(label, (self.chunks * self.context) as u64, "tokens")
    }
}

impl std::fmt::Display for CorpusSummary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { text, context, chunks, scored_tokens, .. } = self;
        let markers = if self.parse_special { "parsed as special tokens" } else { "read as plain text" };
        write!(f, "{text}, {chunks} chunks of {context} tokens, {scored_tokens} scored, chat markers {markers}")
    }
}
