//! Vectors for texts, or scores for documents.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ggufkit_gguf::arch::Pooling;
use ggufkit_gguf::limits;
use ggufkit_quant::Precision;
use serde::Serialize;

use super::watch::Watch;
use crate::device::Device;
use crate::embedder::{Inputs, normalise};
use crate::job::{self, Observer, Refusal, Stage};
use crate::model::Model;

/// Gives a vector for each text, or with a reranker its scores against a query.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Embed {
    /// The model to run.
    pub model: PathBuf,
    /// The texts, or a reranker's documents.
    pub texts: Vec<String>,
    /// A file with further ones, a line each.
    pub file: Option<PathBuf>,
    /// What a reranker holds the documents against.
    pub query: Option<String>,
    /// The default is [`Model::pooling`].
    pub pooling: Option<Pooling>,
    /// Whether vectors get a length of one, as they do by default.
    pub normalises: bool,
}

/// What a model made of some texts.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Embeddings {
    /// As it was named.
    pub model: String,
    /// As llama.cpp spells it.
    pub pooling: &'static str,
    /// The ids that the model was given, for each text.
    pub tokens: Vec<Vec<u32>>,
    /// A vector for each text, or without pooling for each token. For a reranker, all of a document's scores.
    pub embeddings: Vec<Vec<f32>>,
    /// For a reranker, the first score of each document. A higher one is more relevant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scores: Option<Vec<f32>>,
}

impl Embed {
    /// With the model's own pooling.
    pub fn new(model: impl Into<PathBuf>, texts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let texts = texts.into_iter().map(Into::into).collect();
        Self { model: model.into(), texts, file: None, query: None, pooling: None, normalises: true }
    }

    /// Does the job.
    pub fn run(&self, device: &Device, observer: &(impl Observer + Clone + 'static)) -> job::Result<Embeddings> {
        Watch::run(observer.clone(), |watch| self.execute(&watch.device(device), watch))
    }

    fn execute(&self, device: &Device, watch: &Watch) -> Result<Embeddings> {
        let read = |path| watch.read_normalised(path, limits::LIST_BYTES, true);
        let listed = self.file.as_deref().map(read).transpose()?.unwrap_or_default();
        let lines = listed.lines().filter(|line| !line.trim().is_empty());
        let texts: Vec<_> = self.texts.iter().map(String::as_str).chain(lines).collect();
        ensure!(!texts.is_empty(), Refusal::NothingToEmbed);

        let source = watch.open(&self.model)?;
        let model = Model::load(&*source.tensors, &device.with_precision(Precision::Exact))?;
        let pooling = self.pooling.unwrap_or(model.pooling());
        let ranks = pooling == Pooling::Rank;
        ensure!(ranks == self.query.is_some(), if ranks { Refusal::NoQuery } else { Refusal::NoReranker });
        let inputs = Inputs::new(watch.tokenizer(model.source())?, model.source().metadata());
        let encode =
            |text: &&str| self.query.as_ref().map_or_else(|| inputs.text(text), |query| inputs.pair(query, text));
        let tokens: Vec<_> = texts.iter().map(encode).collect::<Result<_, _>>()?;

        let (longest, context) =
            tokens.iter().map(Vec::len).enumerate().max_by_key(|&(_, len)| len).unwrap_or_default();
        model.check_context(context).with_context(|| format!("text {} is too long", longest + 1))?;
        let mut embedder = model.embedder(context.max(1), pooling)?;
        let meter = watch.meter(Stage::Scoring, tokens.iter().map(|tokens| tokens.len() as u64).sum());
        let mut embeddings = Vec::new();
        for tokens in &tokens {
            let result = embedder.embed(tokens)?;
            let len = if pooling == Pooling::None { result.len() / tokens.len() } else { result.len() };
            embeddings.extend(result.chunks(len).map(<[f32]>::to_vec));
            meter.add(tokens.len() as u64);
        }
        if self.normalises && !ranks {
            embeddings.iter_mut().for_each(|vector| normalise(vector));
        }
        let scores = ranks.then(|| embeddings.iter().map(|scores| scores[0]).collect());
        Ok(Embeddings { model: source.name.clone(), pooling: pooling.name(), tokens, embeddings, scores })
    }
}
