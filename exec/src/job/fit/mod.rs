//! The memory that a model needs, from its headers alone, and what to change if it is not there.

mod arguments;
mod choice;
pub(super) mod report;
pub(crate) mod wording;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ggufkit_gguf::internal::Modality;
use ggufkit_gguf::validate::check_projector_fits;

use self::report::{FitAnswer, ModelFit};
use super::source::Headers;
use super::watch::Watch;
use crate::device::Device;
use crate::fit::{Allocator, Machine, MemoryPlan, Offload, Settings, Shape, Verdict, predict};
use crate::hardware;
use crate::job::{self, Note, Observer, Refusal};
use crate::schedule::predict_session;

/// Says whether a model fits a machine.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fit {
    /// A model, or a folder or hub repository of several quants.
    pub model: PathBuf,
    /// Files that are loaded with it: projectors, draft models, adapters.
    pub further: Vec<PathBuf>,
    /// The memory that there is. [`hardware::this_machine`] gives this computer's.
    pub machine: Machine,
    /// How the model is run. A context of zero is the one that it was trained for.
    pub settings: Settings,
    /// What runs it.
    pub engine: Engine,
}

/// A program that runs models.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Engine {
    /// llama.cpp, in a build that gets its memory in this way.
    LlamaCpp(Allocator),
    /// This crate's [`Session`](crate::Session).
    Ggufkit,
}

impl Fit {
    /// Under llama.cpp's defaults on Vulkan.
    pub fn new(model: impl Into<PathBuf>, machine: Machine) -> Self {
        let engine = Engine::LlamaCpp(Allocator::default());
        Self { model: model.into(), further: Vec::new(), machine, settings: Settings::new(0), engine }
    }

    /// Does the job.
    pub fn run(&self, observer: &(impl Observer + Clone + 'static)) -> job::Result<FitAnswer> {
        Watch::run(observer.clone(), |watch| self.execute(watch))
    }

    fn execute(&self, watch: &Watch) -> Result<FitAnswer> {
        let further = self.further.iter().map(|file| Component::read(file, watch)).collect::<Result<_>>()?;
        let question = Question { job: self, further, cpu: Device::cpu(None, hardware::isa()?)?, watch };
        let candidates = choice::candidates(&self.model, watch)?;
        let model = match &candidates[..] {
            [] => &self.model,
            [only] => &only.model,
            _ => return Ok(FitAnswer::Several(choice::compare(&question, &candidates)?)),
        };
        Ok(FitAnswer::One(Box::new(question.answer(&Component::read(model, watch)?)?)))
    }
}

/// A model, projector or adapter.
struct Component {
    name: String,
    shape: Shape,
    headers: Headers,
}

impl Component {
    fn read(model: &Path, watch: &Watch) -> Result<Self> {
        let name = model.display().to_string();
        let headers = watch.headers(model)?;
        let shape = Shape::read(&headers.metadata, &headers.tensors).context(name.clone())?;
        Ok(Self { name, shape, headers })
    }
}

/// All of the question but the model.
struct Question<'a> {
    job: &'a Fit,
    further: Vec<Component>,
    cpu: Device,
    watch: &'a Watch,
}

impl Question<'_> {
    fn answer(&self, model: &Component) -> Result<ModelFit> {
        ensure!(model.shape.is_model(), Refusal::NotAModel(model.name.clone()));
        self.warn_of_foreign_projectors(model);
        let mut settings = self.job.settings.clone();
        if settings.context == 0 {
            settings.context = model.shape.trained_context();
        }
        let caching = |settings: &Settings| {
            (settings.flash_attention, settings.key_type, settings.value_type, settings.full_window, settings.sequences)
        };
        let is_as_ours = caching(&settings) == caching(&Settings::new(0)) && self.further.is_empty();
        ensure!(self.job.engine != Engine::Ggufkit || is_as_ours, Refusal::NotOurSettings);

        let machine = &self.job.machine;
        let mut verdict = Verdict::reach(&model.shape, &settings, machine, |settings| self.plan(model, settings))?;
        // The search passes over plans that fail, so it does not notice a cancel itself.
        self.watch.check()?;
        if let Some(limit) = model.shape.max_context().filter(|&limit| limit < settings.context) {
            self.watch.note(Note::LearnedPositions { model: model.name.clone(), limit });
            verdict.max_context = verdict.max_context.min(limit);
        }
        Ok(ModelFit::new(model, &self.further, &settings, machine, verdict))
    }

    fn warn_of_foreign_projectors(&self, model: &Component) {
        for part in self.further.iter().filter(|part| !Modality::all_in(&part.headers.metadata).is_empty()) {
            for finding in check_projector_fits(&part.headers.metadata, &part.headers.tensors, &model.headers.metadata)
            {
                self.watch
                    .note(Note::Source(format!("{} does not suit {}: {}", part.name, model.name, finding.message)));
            }
        }
    }

    /// What the engine allocates for `model` and the further files.
    fn plan(&self, model: &Component, settings: &Settings) -> Result<MemoryPlan> {
        self.watch.check()?;
        let machine = &self.job.machine;
        let Engine::LlamaCpp(allocator) = self.job.engine else {
            let Headers { metadata, tensors, .. } = &model.headers;
            return Ok(predict_session(model.name.as_ref(), metadata, tensors, settings, machine, &self.cpu)?);
        };
        let plan_of =
            |part: &Component, settings| predict(&part.shape, settings, machine, allocator).context(part.name.clone());
        // A draft model has offloading and cache types of its own, which are left at their defaults.
        let Settings { key_type, value_type, .. } = Settings::new(0);
        let beside = Settings { offload: Offload::default(), key_type, value_type, ..settings.clone() };
        let mut plan = plan_of(model, settings)?;
        for part in &self.further {
            plan.add(plan_of(part, &beside)?);
        }
        Ok(plan)
    }
}
