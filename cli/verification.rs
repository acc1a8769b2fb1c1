//! The flags that `verify` and `quantize --verify` share.

use std::path::PathBuf;

use anyhow::Result;
use ggufkit_exec::job::VerifyOptions;
use ggufkit_quant::Precision;

use crate::corpus::CorpusArgs;

#[derive(Debug, clap::Args)]
pub struct VerifyArgs {
    #[command(flatten)]
    corpus: CorpusArgs,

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
        options.max_kld = self.max_kld;
        options.min_cosine = self.min_cosine;
        options.accept = self.accept.clone();
        options.precision = self.fast.then_some(Precision::Fast).or(self.exact.then_some(Precision::Exact));
        options.page = self.report.clone();
        Ok(options)
    }
}
