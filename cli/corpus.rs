//! The flags that turn a text into the chunks that a model is scored on.

use anyhow::{Context, Result, ensure};
use ggufkit_exec::{Corpus, EncodeOptions, Model, Tokenizer, sample_text};
use serde::Serialize;

use crate::text_file::TextArgs;

const DEFAULT_CONTEXT: usize = 512;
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
        self.text.path().is_some() || self.ctx_size.is_some() || self.chunks.is_some() || self.parse_special
    }

    /// Tokenizes the text with the vocabulary of `model`.
    pub fn load(&self, model: &Model) -> Result<(Corpus, CorpusSummary)> {
        ensure!(
            self.chunks.is_none_or(|chunks| chunks > 0 || chunks == -1),
            "--chunks must be at least 1, or -1 for all"
        );
        let source = model.source();
        let tokenizer =
            Tokenizer::from_metadata(source.metadata()).with_context(|| source.path().display().to_string())?;
        let file = self.text.read()?;
        let default_chunks = file.is_none().then_some(BUILT_IN_CHUNKS);
        let options = EncodeOptions { add_special: true, parse_special: self.parse_special };
        let tokens = tokenizer.encode(file.as_deref().unwrap_or(sample_text().as_bytes()), options)?;

        let trained = model.hyperparameters().trained_context;
        let context = self.ctx_size.unwrap_or(DEFAULT_CONTEXT.min(trained));
        if context > trained && model.max_context().is_none() {
            crate::output::warn(format!("the model was trained for a context of {trained}, not {context}"));
        }
        let max_chunks = self.chunks.map_or(default_chunks, |chunks| chunks.try_into().ok());
        let text = self.text.path().map_or("built-in".into(), |path| path.display().to_string());
        let corpus = Corpus::new(tokens, tokenizer.bos_to_add(), context, max_chunks).with_context(|| text.clone())?;
        let chunks = corpus.chunk_count();
        let scored_tokens = chunks * corpus.scored().len();
        Ok((corpus, CorpusSummary { text, context, chunks, scored_tokens, parse_special: self.parse_special }))
    }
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
