//! Verifying the quants of a release, and ranking those that passed.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ggufkit_gguf::TensorSource;
use ggufkit_gguf::arch::Pooling;
use ggufkit_quant::Precision;

use super::manifest::{Judgement, Part};
use super::outline::Outline;
use crate::device::Device;
use crate::fit::{Allocator, Machine, Settings, Shape, predict};
use crate::job::source::Source;
use crate::job::verify::Verifier;
use crate::job::verify::report::{Verification, VerifiedModel};
use crate::job::watch::Watch;
use crate::job::{Chats, Refusal, VerifyOptions};
use crate::model::Model;

/// Beyond these, a quant is broken and not merely small.
const MOST_DIVERGENCE: f64 = 2.0;
const LEAST_COSINE: f64 = 0.8;
/// The context for which a quant's memory is given, if the model was trained for so much.
const MEMORY_CONTEXT: u64 = 8192;
/// The recommended quant is the smallest within this distance: a KL divergence or a reranker's score, or a cosine.
const GOOD_DIVERGENCE: f64 = 0.03;
const GOOD_COSINE_DISTANCE: f64 = 0.002;

pub(super) struct Judge<'a> {
    options: VerifyOptions,
    key: &'a str,
    source: &'a Source,
    device: &'a Device,
    watch: &'a Watch,
}

/// To six digits, which JSON gives back exactly. What is not a number becomes the worst figure.
fn figure(value: f64) -> f64 {
    format!("{value:.5e}").parse().ok().filter(|value: &f64| value.is_finite()).unwrap_or(1e9)
}

impl<'a> Judge<'a> {
    /// Refuses a source for which no quant could pass.
    pub fn new(
        options: &VerifyOptions,
        outline: &'a Outline,
        source: &'a Source,
        device: &'a Device,
        watch: &'a Watch,
    ) -> Result<Self> {
        let mut options = options.clone();
        let description = &outline.description;
        if description.predicts_tokens() {
            options.max_kld.get_or_insert(MOST_DIVERGENCE);
        }
        if description.embeds() && Model::load(&*source.tensors, device)?.pooling() != Pooling::Rank {
            options.min_cosine.get_or_insert(LEAST_COSINE);
        }
        // A quant's figures must not depend on which others are verified with it.
        options.precision.get_or_insert(Precision::Fine);
        options.page = None;

        let failures = Verifier::new(&options, source.clone(), device, watch)?.failures_of_reference(watch)?;
        ensure!(failures.is_empty(), Refusal::SourceFails(failures));
        Ok(Self { options, key: &outline.judgement_key, source, device, watch })
    }

    /// Verifies the quants that start with these files. The reference runs once.
    pub fn run(&self, firsts: &[PathBuf]) -> Result<Vec<Judgement>> {
        // These files will be moved or deleted, so they do not join the job's inputs.
        self.watch.apart(|watch| {
            let models = firsts.iter().map(|path| watch.open(path)).collect::<Result<Vec<_>>>()?;
            let verifier = Verifier::new(&self.options, self.source.clone(), self.device, watch)?;
            let verification = verifier.run(&models, false, watch)?;
            let rows = verification.models.iter().zip(&models);
            Ok(rows.map(|(row, model)| self.judgement(&verification, row, &*model.tensors)).collect())
        })
    }

    /// What the quants were scored on, for a reader who does not have its folder.
    fn scored_text(&self, path: &str) -> String {
        let name = Path::new(path).file_name().unwrap_or_default().to_string_lossy();
        let text = match (&self.options.chats, &self.options.text.file) {
            (Some(Chats::BuiltIn), _) => "the answers in ggufkit's built-in conversations".into(),
            (Some(_), _) => format!("the answers in {name}"),
            (None, None) => "ggufkit's built-in text".into(),
            (None, Some(_)) => name.into_owned(),
        };
        let cache = self.options.cache;
        if cache == Default::default() { text } else { format!("{text}, with the cache's {cache}") }
    }

    fn judgement(&self, verification: &Verification, row: &VerifiedModel, model: &dyn TensorSource) -> Judgement {
        let (distance, measure) = row.distance();
        let failed = verification.checks.iter().filter(|check| check.fails(&row.path));
        let mut failures: Vec<_> = failed.map(|check| format!("{}: {}", check.name, check.verdict.detail)).collect();
        if !row.passed && failures.is_empty() {
            failures.push(format!("its {measure} of {:.4} is beyond the limit", distance.value));
        }
        let same_top = row.agreement.map(|it| it.same_best).or(row.predictions.map(|it| it.same_top));
        let has = |prefix| model.metadata().iter().any(|(key, _)| key.starts_with(prefix));
        let rounding = match (has("quantize.calibration."), has("quantize.imatrix.")) {
            _ if !model.tensors().iter().any(|tensor| tensor.ty().is_quantized()) => "plain",
            (true, _) => "calibrated",
            (_, true) => "importance matrix",
            _ => "plain",
        };
        let memory = memory(model);
        Judgement {
            key: self.key.into(),
            failures,
            rounding: rounding.into(),
            bpw: figure(row.bpw),
            measure: measure.into(),
            distance: figure(distance.value),
            distance_error: figure(distance.error),
            same_top: figure(same_top.unwrap_or_default()),
            text: self.scored_text(&verification.corpus.text),
            memory_bytes: memory.map(|(bytes, _)| bytes),
            memory_context: memory.map_or(0, |(_, context)| context),
        }
    }
}

/// The bytes that llama.cpp needs for `model` on the CPU, and the context that they are for.
fn memory(model: &dyn TensorSource) -> Option<(u64, u64)> {
    let shape = Shape::read(model.metadata(), model.tensors()).ok()?;
    let context = MEMORY_CONTEXT.min(shape.trained_context());
    let plan = predict(&shape, &Settings::new(context), &Machine::new(None, Vec::new()), Allocator::default()).ok()?;
    Some((plan.host.total(), context))
}

fn distance(part: &Part) -> f64 {
    part.judgement.as_ref().map_or(f64::INFINITY, |judgement| judgement.distance)
}

/// The best of `quants` that is both smaller than `part` and closer to the source.
pub(super) fn beaten_by<'p>(part: &Part, quants: &[&'p Part]) -> Option<&'p Part> {
    let better =
        quants.iter().filter(|other| other.size_bytes() < part.size_bytes() && distance(other) < distance(part));
    better.copied().min_by(|first, second| distance(first).total_cmp(&distance(second)))
}

/// The smallest of `quants` that is good, or else the best.
pub(super) fn recommended<'p>(quants: &[&'p Part]) -> Option<&'p Part> {
    let is_good = |part: &&Part| {
        let is_cosine = part.judgement.as_ref().is_some_and(|judgement| judgement.measure == "cosine distance");
        distance(part) < if is_cosine { GOOD_COSINE_DISTANCE } else { GOOD_DIVERGENCE }
    };
    let best = || quants.iter().copied().min_by(|first, second| distance(first).total_cmp(&distance(second)));
    quants.iter().copied().filter(is_good).min_by_key(|part| part.size_bytes()).or_else(best)
}
