//! The parts of a conversion that run the model: calibration, and choosing types for a size.

use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::{Context, Result};
use ggufkit_gguf::internal::sibling;
use ggufkit_gguf::{Sharding, Writer};
use ggufkit_quant::internal::{size_in_terms_of, taken_and_allowed};
use ggufkit_quant::{Calibration, Costs, Effort, Plan, Precision};

use super::aim::Aim;
use super::rounds::bytes_read;
use super::{CalibrationOptions, Output, Quantize};
use crate::calibrate::{Calibrator, survey};
use crate::device::Device;
use crate::eval::Corpus;
use crate::job::corpus::{BUILT_IN, DEFAULT_CONTEXT, closing_token};
use crate::job::source::{Cancellable, Source};
use crate::job::text_file::ANY_LENGTH;
use crate::job::watch::Watch;
use crate::job::{Note, Stage};
use crate::model::Model;
use crate::text::{EncodeOptions, built_in_calibration};

const DEFAULT_CHUNKS: usize = 64;
/// Below this many tokens, the statistics of most matrices are mostly chance.
const FEW_TOKENS: usize = 4096;
/// A mean length in bytes that tokens stay under. It spares tokenizing the unused part of a huge text.
const LONGEST_TOKEN: usize = 64;

/// A model and a text that are known to work together.
pub(super) struct Tuner<'a> {
    model: Model<'a>,
    corpus: Corpus,
    calibration: Option<Calibration>,
    effort: Effort,
    job: &'a Quantize,
    watch: &'a Watch,
}

impl CalibrationOptions {
    /// The name of the text, and its chunks.
    pub(in crate::job) fn load(
        &self,
        source: &Source,
        model: &Model,
        context: usize,
        watch: &Watch,
    ) -> Result<(String, Corpus)> {
        let most = self.chunks.map_or(DEFAULT_CHUNKS, NonZeroUsize::get);
        let tokenizer = watch.tokenizer(&*source.tensors)?;
        let bos = tokenizer.bos_to_add();
        let closing = closing_token(model, &tokenizer)?;
        let path = self.text.clone();
        let model = Arc::clone(&source.tensors);
        let tokens = watch.abandonable(move |watch| {
            let Some(path) = path else { return Ok(built_in_calibration(&tokenizer, model.metadata())?) };
            let text = watch.read_normalised(&path, ANY_LENGTH, false)?;
            let end = text.floor_char_boundary(most.saturating_add(2).saturating_mul(context * LONGEST_TOKEN));
            // Chat markers count as such, so that a text can hold conversations.
            Ok(tokenizer.encode(&text.as_bytes()[..end], EncodeOptions { add_special: true, parse_special: true })?)
        })?;

        let dataset = self.text.as_ref().map_or(BUILT_IN.into(), |path| path.display().to_string());
        let corpus = Corpus::new(tokens, bos, context, Some(most)).context(dataset.clone())?.ending_in(closing);
        let chunks = corpus.chunk_count();
        if chunks < most && self.chunks.is_some() {
            watch.note(Note::ShortCalibrationText { dataset: dataset.clone(), chunks, asked: most });
        }
        if chunks * context < FEW_TOKENS {
            watch.note(Note::FewCalibrationTokens(chunks * context));
        }
        Ok((dataset, corpus))
    }
}

impl<'a> Tuner<'a> {
    pub fn new(job: &'a Quantize, source: &'a Source, device: &Device, watch: &'a Watch) -> Result<Self> {
        let purpose = if job.calibration.is_some() { "a calibration" } else { "a target size" };
        let model = Model::load(&*source.tensors, &device.with_precision(Precision::Fast));
        let model = model.with_context(|| format!("{purpose} needs a model that ggufkit can run"))?;
        let context = DEFAULT_CONTEXT.min(model.description().trained_context);
        let (dataset, corpus) = job.calibration.clone().unwrap_or_default().load(source, &model, context, watch)?;
        let calibration = Calibration { dataset, chunks: corpus.chunk_count(), context, backend: device.backend() };
        let calibration = job.calibration.is_some().then_some(calibration);
        let effort = job.calibration.as_ref().and_then(|options| options.effort).unwrap_or_default();
        Ok(Self { model, corpus, calibration, effort, job, watch })
    }

    /// Makes the recipe of `output` all that is known before the model has run: with a target, the smallest it allows.
    pub fn outline(&self, output: &mut Output, sharding: &Sharding) -> Result<()> {
        let recipe = &mut output.recipe;
        recipe.calibration = self.calibration.clone();
        recipe.effort = self.effort;
        if recipe.calibration.is_some() && recipe.imatrix.take().is_some() {
            self.watch.note(Note::ImatrixSuperseded);
        }
        if let Some(aim) = self.job.aim(output) {
            output.recipe = aim.choose(self.model.source(), output, &Costs::new(), sharding)?;
        }
        Ok(())
    }

    /// Opens the folder beside each output in which its calibration is kept, if there is memory for all the work.
    pub fn calibrators(&self, outputs: &[Output], plans: &[Plan]) -> Result<Vec<Calibrator<'_, 'a>>> {
        let mut calibrators: Vec<Calibrator> = Vec::new();
        for (output, plan) in outputs.iter().zip(plans).filter(|_| self.calibration.is_some()) {
            let folder = sibling(&output.path, "calibration");
            self.watch.note(Note::KeepsCalibration(folder.clone()));
            match self.job.aim(output) {
                Some(_) => Calibrator::check_target(&self.model, &self.corpus, self.effort)?,
                None => Calibrator::check_plan(&self.model, &self.corpus, plan)?,
            }
            calibrators.push(match calibrators.first() {
                Some(first) => first.beside(&folder)?,
                None => Calibrator::new(&self.model, &self.corpus, &folder)?,
            });
        }
        Ok(calibrators)
    }

    /// Measures the model, and gives each outlined output that has an aim the types that are best for it. Returns the
    /// plans of all.
    pub fn survey(
        &self,
        calibrator: Option<&Calibrator>,
        outputs: &mut [Output],
        sharding: &Sharding,
    ) -> Result<Vec<Plan<'a>>> {
        let meter = self.watch.share_meter(Stage::MeasuringSensitivity);
        let progress = |share| meter.set_share(share);
        let (costs, imatrix) = match calibrator {
            Some(calibrator) => (calibrator.survey(&progress)?, None),
            None => {
                let (costs, mut imatrix) = survey(&self.model, &self.corpus, self.calibration.is_some(), &progress)?;
                imatrix.datasets = vec![BUILT_IN.into()];
                (costs, self.calibration.is_none().then(|| Arc::new(imatrix)))
            }
        };
        let source = self.model.source();
        let mut plans = Vec::new();
        for output in outputs {
            let aim = self.job.aim(output);
            if let Some(aim) = aim {
                output.recipe.imatrix = output.recipe.imatrix.take().or(imatrix.clone());
                output.recipe = aim.choose(source, output, &costs, sharding)?;
            }
            let plan = Plan::new(source, &output.recipe, &output.path, sharding)?;
            if let Some(Aim::Size(target)) = aim {
                let (taken, allowed) = taken_and_allowed(target, &plan);
                if taken < allowed - allowed / 100 {
                    self.watch.note(Note::BelowTarget { taken: size_in_terms_of(target, &plan), target });
                }
            }
            plans.push(plan);
        }
        Ok(plans)
    }
}

/// No file appears until all are whole, and every calibration is kept until then, so that a resumed run repeats none.
pub(super) fn write_calibrated(
    calibrators: Vec<Calibrator>,
    plans: &[Plan],
    device: &Device,
    watch: &Watch,
) -> Result<()> {
    let mut models = Vec::new();
    for (calibrator, plan) in calibrators.iter().zip(plans) {
        if !plan.tensors().iter().any(|tensor| tensor.is_calibrated()) {
            watch.note(Note::NothingToCalibrate(plan.layout().files()[0].path.clone()));
        }
        let meter = watch.share_meter(Stage::Calibrating);
        models
            .push(Cancellable(Box::new(calibrator.calibrate(plan, &|share| meter.set_share(share))?), watch.cancel()));
    }
    let mut writers = Vec::new();
    for (rounded, plan) in models.iter().zip(plans) {
        let meter = watch.meter(Stage::Writing, bytes_read(rounded, std::slice::from_ref(plan)));
        writers.push(device.install(|| plan.stage_from(rounded, device.isa(), &|bytes| meter.add(bytes)))?);
    }
    Writer::finish_all(writers)?;
    Ok(calibrators.into_iter().try_for_each(Calibrator::clean_up)?)
}
