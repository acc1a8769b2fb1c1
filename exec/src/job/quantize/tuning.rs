//! The parts of a conversion that run the model: calibration, and choosing types for a size.

use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::{Context, Result};
use ggufkit_gguf::internal::sibling;
use ggufkit_gguf::{Sharding, Writer};
use ggufkit_quant::internal::{size_in_terms_of, taken_and_allowed};
use ggufkit_quant::{Calibration, Costs, Plan, Precision, Target};

use super::rounds::bytes_read;
use super::{CalibrationOptions, Output, Quantize};
use crate::calibrate::{Calibrator, survey};
use crate::device::Device;
use crate::eval::Corpus;
use crate::job::corpus::{BUILT_IN, DEFAULT_CONTEXT, closing_token};
use crate::job::source::{Cancellable, Source};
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
    target: Option<Target>,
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
            let text = watch.read_normalised(&path, false)?;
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
    pub fn new(job: &Quantize, source: &'a Source, device: &Device, watch: &'a Watch) -> Result<Self> {
        let purpose = if job.calibration.is_some() { "a calibration" } else { "a target size" };
        let model = Model::load(&*source.tensors, &device.with_precision(Precision::Fast));
        let model = model.with_context(|| format!("{purpose} needs a model that ggufkit can run"))?;
        let context = DEFAULT_CONTEXT.min(model.description().trained_context);
        let (dataset, corpus) = job.calibration.clone().unwrap_or_default().load(source, &model, context, watch)?;
        let calibration = Calibration { dataset, chunks: corpus.chunk_count(), context, backend: device.backend() };
        let calibration = job.calibration.is_some().then_some(calibration);
        Ok(Self { model, corpus, calibration, target: job.target, watch })
    }

    /// Makes the recipe of `output` all that is known before the model has run: with a target, the smallest it allows.
    pub fn outline(&self, Output { path, recipe }: &mut Output, sharding: &Sharding) -> Result<()> {
        recipe.calibration = self.calibration.clone();
        if recipe.calibration.is_some() && recipe.imatrix.take().is_some() {
            self.watch.note(Note::ImatrixSuperseded);
        }
        if let Some(target) = self.target {
            *recipe = target.choose(self.model.source(), recipe, &Costs::new(), path, sharding)?;
        }
        Ok(())
    }

    /// Opens the folder beside each output in which its calibration is kept, if there is memory for all the work.
    pub fn calibrators(&self, outputs: &[Output], plans: &[Plan]) -> Result<Vec<Calibrator<'_, 'a>>> {
        let mut calibrators = Vec::new();
        for (output, plan) in outputs.iter().zip(plans).filter(|_| self.calibration.is_some()) {
            let folder = sibling(&output.path, "calibration");
            self.watch.note(Note::KeepsCalibration(folder.clone()));
            calibrators.push(match self.target {
                Some(_) => Calibrator::for_target(&self.model, &self.corpus, &folder)?,
                None => Calibrator::for_plan(&self.model, &self.corpus, &folder, plan)?,
            });
        }
        Ok(calibrators)
    }

    /// Measures the model, and gives an outlined `output` the types that are best for `target`. Returns its plan.
    pub fn survey(
        &self,
        target: Target,
        calibrator: Option<&Calibrator>,
        Output { path, recipe }: &mut Output,
        sharding: &Sharding,
    ) -> Result<Plan<'a>> {
        let meter = self.watch.share_meter(Stage::MeasuringSensitivity);
        let progress = |share| meter.set_share(share);
        let costs = match calibrator {
            Some(calibrator) => calibrator.survey(&progress)?,
            None => {
                let (costs, mut imatrix) = survey(&self.model, &self.corpus, self.calibration.is_some(), &progress)?;
                imatrix.datasets = vec![BUILT_IN.into()];
                if self.calibration.is_none() {
                    recipe.imatrix.get_or_insert_with(|| Arc::new(imatrix));
                }
                costs
            }
        };
        *recipe = target.choose(self.model.source(), recipe, &costs, path, sharding)?;
        let plan = Plan::new(self.model.source(), recipe, path, sharding)?;
        let (taken, allowed) = taken_and_allowed(target, &plan);
        if taken < allowed - allowed / 100 {
            self.watch.note(Note::BelowTarget { taken: size_in_terms_of(target, &plan), target });
        }
        Ok(plan)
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
