//! The flags that `verify` and `quantize --verify` share.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::{PathBufValueParser, TypedValueParser};
use ggufkit_exec::job::{Chats, VerifyOptions};
use ggufkit_quant::Precision;

use crate::cache::CacheArgs;
use crate::corpus::CorpusArgs;

/// What `--chats` takes in place of a file.
const BUILT_IN: &str = "built-in";

#[derive(Debug, clap::Args)]
pub struct VerifyArgs {
    #[command(flatten)]
    corpus: CorpusArgs,

    /// Score the assistant's tokens in JSON Lines conversations, by category, in place of a text; without FILE, a
    /// built-in set. -c cuts each conversation [default: 8192], and --chunks counts conversations
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = BUILT_IN)]
    #[arg(conflicts_with_all = ["text", "escape"], value_parser = PathBufValueParser::new().try_map(chats))]
    chats: Option<Chats>,

    #[command(flatten)]
    cache: CacheArgs,

    /// Exit with status 1 if a model's mean KL divergence is above this
    #[arg(long, value_name = "KLD")]
    max_kld: Option<f64>,

    /// For an embedding model: exit with status 1 if the mean cosine with the reference's vectors is below this
    #[arg(long, value_name = "COSINE")]
    min_cosine: Option<f64>,

    /// Accept a difference made on purpose: a setting's key, such as llama.context_length, or a check, such as
    /// chat_template; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    accept: Vec<String>,

    /// Round activations to 8 bits, as llama.cpp's CPU backend does: faster, but the divergence then
    /// includes that rounding
    #[arg(long)]
    fast: bool,

    /// Keep the CPU's products in f32, where quantized models would otherwise be compared in 16 bits
    #[arg(long, conflicts_with = "fast")]
    exact: bool,

    /// Also write a page with a chart: FILE.html with every figure, or a short FILE.md with FILE.svg
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

impl VerifyArgs {
    /// Whether any of the flags was given.
    pub fn is_given(&self) -> bool {
        self.corpus.is_given()
            || self.chats.is_some()
            || self.cache.is_given()
            || self.max_kld.is_some()
            || self.min_cosine.is_some()
            || !self.accept.is_empty()
            || self.fast
            || self.exact
            || self.report.is_some()
    }

    pub fn options(&self) -> Result<VerifyOptions> {
        let mut options = VerifyOptions::default();
        options.text = self.corpus.options()?;
        options.chats = self.chats.clone();
        options.cache = self.cache.types();
        options.max_kld = self.max_kld;
        options.min_cosine = self.min_cosine;
        options.accept = self.accept.clone();
        options.precision = self.fast.then_some(Precision::Fast).or(self.exact.then_some(Precision::Exact));
        options.page = self.report.clone();
        Ok(options)
    }
}

fn chats(path: PathBuf) -> Result<Chats> {
    let is_model = path.extension().is_some_and(|extension| extension == "gguf");
    ensure!(!is_model, "--chats took a model as its file; put it after the models, or write --chats={BUILT_IN}");
    Ok(if path.as_os_str() == BUILT_IN { Chats::BuiltIn } else { Chats::File(path) })
}
