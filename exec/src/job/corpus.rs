//! From a text to the chunks that a model is scored on.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ggufkit_gguf::TensorSource;
use serde::Serialize;

use super::watch::{Meter, Watch};
use super::{Note, Refusal, Stage};
use crate::eval::{Corpus, LogitsFile};
use crate::job::text_file::ANY_LENGTH;
use crate::model::Model;
use crate::render::counted;
use crate::text::{EncodeOptions, Tokenizer, built_in_calibration, sample_text, unescape};

pub(super) const DEFAULT_CONTEXT: usize = 512;
/// The name of a text that comes with this crate.
pub(super) const BUILT_IN: &str = "built-in";

/// The texts that come with this crate. They share no passage, so that what is tuned on one is judged on the other.
#[derive(Clone, Copy)]
pub(super) enum BuiltIn {
    Sample,
    Calibration,
}

impl BuiltIn {
    fn default_chunks(self) -> usize {
        match self {
            Self::Sample => 8,
            Self::Calibration => 64,
        }
    }
}

/// The text that a model is scored on. The default is eight chunks of a built-in one.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TextOptions {
    /// The text file. Its encoding and line ends are normalised, and one final newline is removed.
    pub file: Option<PathBuf>,
    /// Takes the file byte for byte instead.
    pub is_binary: bool,
    /// Tokens in a chunk. The default is 512, or the model's context if that is shorter.
    pub context: Option<usize>,
    /// The most chunks. The default is all of a file.
    pub chunks: Option<NonZeroUsize>,
    /// Reads chat markers and other control tokens in the text as those tokens.
    pub parse_special: bool,
    /// Reads `\n`, `\xHH` and the like as the bytes that they stand for.
    pub escape: bool,
}

/// What was scored, for reports.
#[allow(missing_docs, reason = "the fields are those of the JSON")]
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CorpusSummary {
    /// The file, or `built-in`.
    pub text: String,
    pub context: usize,
    pub chunks: usize,
    pub scored_tokens: usize,
    pub parse_special: bool,
    /// Present if conversations were scored. The context is then that of the longest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversations: Option<usize>,
}

impl TextOptions {
    /// All of this file.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { file: Some(path.into()), ..Self::default() }
    }

    /// The text in the vocabulary of `model`, without the chunks before `first`.
    pub(super) fn load(&self, model: &Model, first: usize, watch: &Watch) -> Result<(Corpus, CorpusSummary)> {
        self.load_or(BuiltIn::Sample, model, first, watch)
    }

    /// The same, with the text that stands in for a file.
    pub(super) fn load_or(
        &self,
        built_in: BuiltIn,
        model: &Model,
        first: usize,
        watch: &Watch,
    ) -> Result<(Corpus, CorpusSummary)> {
        let trained = model.description().trained_context;
        let context = self.context.unwrap_or(DEFAULT_CONTEXT.min(trained));
        if context > trained && model.max_context().is_none() {
            watch.note(Note::BeyondTrainedContext { trained, asked: context });
        }
        let max_chunks =
            self.chunks.map(NonZeroUsize::get).or(self.file.is_none().then_some(built_in.default_chunks()));
        // A corpus needs two chunks, however few are scored.
        let needed =
            max_chunks.map_or(usize::MAX, |chunks| chunks.max(2).saturating_add(first).saturating_mul(context));
        let tokenizer = watch.tokenizer(model.source())?;
        let bos = tokenizer.bos_to_add();
        let end = closing_token(model, &tokenizer)?;
        let mut tokens = match (&self.file, built_in) {
            (None, BuiltIn::Calibration) => built_in_calibration(&tokenizer, model.source().metadata())?,
            _ => self.encode(tokenizer, needed, watch)?,
        };
        tokens.drain(..first.saturating_mul(context).min(tokens.len()));

        let text = self.file.as_ref().map_or(BUILT_IN.into(), |path| path.display().to_string());
        let place = || if first == 0 { text.clone() } else { format!("{text}, from chunk {first}") };
        let corpus = Corpus::new(tokens, bos, context, max_chunks).with_context(place)?.ending_in(end);
        let summary = self.summary(text, context, corpus.chunk_count());
        Ok((corpus, summary))
    }

    /// Checks the options against `reference`, whose tokens are the ones scored. Gives the token that
    /// starts each chunk, if there is one.
    pub(super) fn match_reference(
        &self,
        model: &Model,
        reference: &LogitsFile,
        watch: &Watch,
    ) -> Result<(Option<u32>, CorpusSummary)> {
        let tokenizer = watch.tokenizer(model.source())?;
        let bos = tokenizer.bos_to_add();
        let context = reference.context();
        if let Some(asked) = self.context.filter(|&asked| asked != context) {
            watch.note(Note::ContextOfLogits { file: reference.path().into(), made: context, asked });
        }
        if self.file.is_some() {
            let tokens = self.encode(tokenizer, reference.tokens().len(), watch)?;
            ensure!(tokens == reference.tokens(), Refusal::OtherText(reference.path().into()));
        } else {
            ensure!(!self.parse_special && !self.escape, Refusal::NoText);
        }
        let chunks = self.chunks.map_or(usize::MAX, NonZeroUsize::get).min(reference.tokens().len() / context);
        Ok((bos, self.summary(reference.path().display().to_string(), context, chunks)))
    }

    fn summary(&self, text: String, context: usize, chunks: usize) -> CorpusSummary {
        let scored_tokens = chunks * (context - 1 - context / 2);
        CorpusSummary { text, context, chunks, scored_tokens, parse_special: self.parse_special, conversations: None }
    }

    /// The first `count` tokens of the text.
    fn encode(&self, tokenizer: Tokenizer, count: usize, watch: &Watch) -> Result<Vec<u32>> {
        let Self { file, is_binary, parse_special, escape, .. } = self.clone();
        watch.abandonable(move |watch| {
            let text = match &file {
                Some(path) if is_binary => watch.read_bytes(path, ANY_LENGTH)?,
                Some(path) => watch.read_normalised(path, ANY_LENGTH, true)?.into(),
                None => sample_text().into(),
            };
            let text = if escape { unescape(&text) } else { text };
            Ok(tokenizer.encode_start(&text, count, EncodeOptions { add_special: true, parse_special })?)
        })
    }
}

/// The token that ends every input of an encoder.
pub(super) fn closing_token(model: &Model, tokenizer: &Tokenizer) -> Result<Option<u32>> {
    let marks = tokenizer.encode(b"", EncodeOptions { add_special: true, parse_special: false })?;
    let closing = marks.get(usize::from(tokenizer.bos_to_add().is_some())).copied();
    Ok(closing.filter(|_| !model.description().predicts_tokens()))
}

impl Watch {
    pub fn tokenizer(&self, source: &dyn TensorSource) -> Result<Tokenizer> {
        let tokenizer =
            Tokenizer::from_metadata(source.metadata()).with_context(|| source.path().display().to_string());
        self.check().and(tokenizer)
    }
}

impl CorpusSummary {
    pub(super) fn meter<'w>(&self, stage: Stage, watch: &'w Watch) -> Meter<'w> {
        watch.meter(stage, (self.chunks * self.context) as u64)
    }
}

impl std::fmt::Display for CorpusSummary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { text, context, chunks, scored_tokens, .. } = self;
        if let Some(count) = self.conversations {
            let counted = counted(count, "conversation");
            return write!(f, "{text}, {counted} of up to {context} tokens, {scored_tokens} of the assistant's scored");
        }
        let markers = if self.parse_special { "parsed as special tokens" } else { "read as plain text" };
        let chunks = counted(chunks, "chunk");
        write!(f, "{text}, {chunks} of {context} tokens, {scored_tokens} scored, chat markers {markers}")
    }
}
