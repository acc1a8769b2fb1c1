//! Comparing models with a reference.

pub(super) mod breakdown;
pub(in crate::job) mod chart;
pub(crate) mod chats;
mod page;
pub(in crate::job) mod quality;
pub(super) mod report;
mod retrieval;
mod seal;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use ggufkit_gguf::arch::Pooling;
use ggufkit_gguf::repository::Reach;
use ggufkit_gguf::{CheckpointOptions, TensorSource};
use ggufkit_quant::{Precision, Recipe};

use self::breakdown::ScoredSet;
use self::chats::Chats;
use self::page::Destination;
use self::report::{Predictions, Reference, Speed, Verification, VerifiedModel};
use self::retrieval::RetrievalSet;
use super::checks::Checker;
use super::corpus::CorpusSummary;
use super::selection::{companion_kind, one_of_each_set};
use super::source::Source;
use super::watch::Watch;
use crate::device::Device;
use crate::job::{self, Note, Observer, Refusal, TextOptions};
use crate::model::Model;
use crate::program::CacheTypes;

/// Measures how far models are from their reference, and checks their settings, tokenizers and templates.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verify {
    /// The models to judge. A LoRA file stands for the reference with that file, and no other adapter, merged into it.
    ///
    /// A set of shards counts once. Among several, importance matrices, projectors and draft blocks are passed over.
    pub models: Vec<PathBuf>,
    /// What they were made from.
    pub reference: PathBuf,
    /// How a reference that is a checkpoint was read, such as the adapter that was merged into it.
    pub checkpoint: CheckpointOptions,
    /// How they are compared.
    pub options: VerifyOptions,
    /// Also runs a short throughput test of each.
    pub speed: bool,
}

/// How models are compared with a reference.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct VerifyOptions {
    /// What they are scored on.
    pub text: TextOptions,
    /// A model fails if its mean KL divergence is above this.
    pub max_kld: Option<f64>,
    /// An embedding model fails if the mean cosine of its vectors with the reference's is below this.
    pub min_cosine: Option<f64>,
    /// Differences that were made on purpose: keys of settings, or names of checks.
    pub accept: Vec<String>,
    /// The default is [`Precision::Fine`] if every model is quantized, and otherwise [`Precision::Exact`].
    pub precision: Option<Precision>,
    /// Also writes a page: FILE.html, or FILE.md with FILE.svg.
    pub page: Option<PathBuf>,
    /// The cache of the judged models, whatever the device says. The reference keeps a full one.
    pub cache: CacheTypes,
    /// Scores the assistant's tokens in these, in place of a text. The context of `text` then cuts each conversation,
    /// and its chunks count conversations.
    pub chats: Option<Chats>,
}

impl VerifyOptions {
    fn admits(&self, row: &VerifiedModel) -> bool {
        let divergence = self.max_kld.zip(row.predictions);
        let cosine = self.min_cosine.zip(row.agreement.and_then(|agreement| agreement.cosine_mean));
        divergence.is_none_or(|(max, found)| found.kld_mean <= max) && cosine.is_none_or(|(min, found)| found >= min)
    }
}

impl Verify {
    /// On the built-in text.
    pub fn new(models: impl IntoIterator<Item = impl Into<PathBuf>>, reference: impl Into<PathBuf>) -> Self {
        Self {
            models: models.into_iter().map(Into::into).collect(),
            reference: reference.into(),
            checkpoint: CheckpointOptions::default(),
            options: VerifyOptions::default(),
            speed: false,
        }
    }

    /// Does the job.
    pub fn run(&self, device: &Device, observer: &(impl Observer + Clone + 'static)) -> job::Result<Verification> {
        Watch::run(observer.clone(), |watch| self.execute(&watch.device(device), watch))
    }

    fn execute(&self, device: &Device, watch: &Watch) -> Result<Verification> {
        ensure!(!self.models.is_empty(), Refusal::NoModel);
        let reference =
            watch.open_in(&self.reference, &watch.locate(&self.reference, Reach::Whole)?, &self.checkpoint)?;
        let mut models = Vec::new();
        for path in one_of_each_set(&self.models) {
            let model = watch.open_judged(&path, &self.reference)?;
            match companion_kind(&*model.tensors).filter(|_| self.models.len() > 1) {
                Some(kind) => watch.note(Note::PassedOver { path, kind }),
                None => models.push(model),
            }
        }
        ensure!(!models.is_empty(), Refusal::NoModel);
        Verifier::new(&self.options, reference, device, watch)?.run(&models, self.speed, watch)
    }
}

/// A reference and a text that are known to work together.
pub(super) struct Verifier<'o> {
    options: &'o VerifyOptions,
    device: Device,
    reference: Source,
    checker: Checker,
    /// For a model that predicts tokens.
    corpus: Option<ScoredSet>,
    /// For one that embeds or ranks.
    retrieval: Option<RetrievalSet>,
    summary: CorpusSummary,
    page: Option<Destination>,
}

impl<'o> Verifier<'o> {
    pub fn new(options: &'o VerifyOptions, reference: Source, device: &Device, watch: &Watch) -> Result<Self> {
        ensure!(options.max_kld.is_none_or(|max| max >= 0.0), Refusal::BadDivergenceLimit);
        watch.protect(options.text.file.as_deref());
        let page = options.page.as_deref().map(Destination::new).transpose()?;

        let device = &device.with_cache(CacheTypes::default());
        let model = Model::load(&*reference.tensors, device)?;
        let description = model.description();
        options.cache.check(model.source().path(), description)?;
        let has_vectors = description.embeds() && model.pooling() != Pooling::Rank;
        ensure!(options.max_kld.is_none() || description.predicts_tokens(), Refusal::NoDivergence);
        ensure!(options.min_cosine.is_none() || has_vectors, Refusal::NoCosine);
        options.chats.iter().try_for_each(|_| model.check_predicts())?;
        let (corpus, retrieval, summary) = if description.predicts_tokens() {
            let (corpus, summary) = ScoredSet::load(options, &model, watch)?;
            // The user's text is taken for the divergence, so it cannot be a set of queries.
            let retrieval = description.embeds().then(|| RetrievalSet::load(&TextOptions::default(), &model, watch));
            (Some(corpus), retrieval.transpose()?, summary)
        } else {
            let retrieval = RetrievalSet::load(&options.text, &model, watch)?;
            let summary = retrieval.summary.clone();
            (None, Some(retrieval), summary)
        };

        let Source { tensors, origin, .. } = reference.clone();
        let mut checker = watch.abandonable(move |_| Checker::new(tensors, origin))?;
        options.accept.iter().try_for_each(|name| checker.accept(name))?;
        Ok(Self { options, device: device.clone(), reference, checker, corpus, retrieval, summary, page })
    }

    /// Accepts the differences from the reference that `recipe` asks for, such as overridden keys.
    pub fn accept_recipe(&mut self, recipe: &Recipe) {
        self.checker.accept_recipe(recipe);
    }

    /// The checks that the reference fails against its own files, and that any model made from it would fail too.
    pub fn failures_of_reference(self, watch: &Watch) -> Result<Vec<String>> {
        let Self { checker, reference, .. } = self;
        let name = reference.name.clone();
        let checks = watch.abandonable(move |_| Ok(checker.run(&[(reference.name, reference.tensors)])))?;
        let failed = checks.iter().filter(|check| check.fails(&name));
        Ok(failed.map(|check| format!("{}: {}", check.name, check.verdict.detail)).collect())
    }

    /// Compares `models` with the reference, which runs only once, and perhaps times them.
    pub fn run(self, models: &[Source], with_speed: bool, watch: &Watch) -> Result<Verification> {
        let sources: Vec<&dyn TensorSource> = models.iter().map(|model| &*model.tensors).collect();
        let device = self.device.with_precision(self.options.precision.unwrap_or_else(|| least_precision(&sources)));
        let reference = Model::load(&*self.reference.tensors, &device)?;
        let judged = device.with_cache(self.options.cache);
        let loaded = sources.iter().map(|&source| Model::load(source, &judged)).collect::<Result<Vec<_>, _>>()?;
        let mut results = Vec::new();
        if let Some(corpus) = &self.corpus {
            results = corpus.compare(&reference, &loaded, watch)?;
        }
        let agreements = self.retrieval.as_ref().map(|set| set.compare(&reference, &loaded, watch)).transpose()?;

        let checker = self.checker;
        let named: Vec<_> = models.iter().map(|model| (model.name.clone(), Arc::clone(&model.tensors))).collect();
        let checks = watch.abandonable(move |_| Ok(checker.run(&named)))?;

        let mut verified = Vec::new();
        let is_timed = (with_speed || self.page.is_some()) && self.corpus.is_some();
        for (index, model) in models.iter().enumerate() {
            let mut row = VerifiedModel::new(&model.name, &*model.tensors);
            if let Some(result) = results.get(index) {
                row.predictions = Some(Predictions::of(&result.overall));
                row.categories = result.categories.clone();
                row.positions = result.positions.clone();
            }
            row.agreement = agreements.as_ref().map(|all| all[index]);
            row.speed = is_timed.then(|| Speed::measure(&*model.tensors, &device)).transpose()?;
            row.passed = self.options.admits(&row) && !checks.iter().any(|check| check.fails(&model.name));
            verified.push(row);
        }
        let perplexity = results.first().map(|result| result.overall.reference_perplexity());
        let verification = Verification {
            reference: Reference::new(self.reference.name.clone(), reference.source(), perplexity),
            corpus: self.summary,
            backend: reference.backend(),
            cache: self.options.cache,
            max_kld: self.options.max_kld,
            min_cosine: self.options.min_cosine,
            passed: verified.iter().all(|row| row.passed),
            models: verified,
            checks,
        };
        if let Some(page) = &self.page {
            device.install(|| page.write(&verification, reference.source(), &sources, device.isa()))?;
        }
        Ok(verification)
    }
}

/// Rounding to 16 bits is lost in the error of any quantized type, and would hide that of a float type.
fn least_precision(models: &[&dyn TensorSource]) -> Precision {
    let is_quantized = |model: &&dyn TensorSource| model.tensors().iter().any(|tensor| tensor.ty().is_quantized());
    if models.iter().all(is_quantized) { Precision::Fine } else { Precision::Exact }
}
