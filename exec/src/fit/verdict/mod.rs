//! Whether a plan fits, why not, and what would. The engine is only a function from settings to a plan.

mod remedies;

pub use self::remedies::{Change, Remedy};
use super::{Limit, Machine, MemoryPlan, Settings, Shape, Shortfall};
use crate::bisect::last_where;

/// Contexts are tried in multiples of this.
const CONTEXT_STEP: u64 = 256;
/// Below this, llama.cpp no longer hands the host's layers to a GPU.
const SMALLEST_BATCH: u64 = 32;

/// How a model and a machine go together.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verdict {
    /// The plan for the settings that were asked for.
    pub plan: MemoryPlan,
    /// The first limit that it exceeds, and why. `None` if it fits.
    pub problem: Option<(Shortfall, Cause)>,
    /// The largest context that fits with the other settings unchanged, or zero. It is above the trained
    /// context only if that was asked for.
    pub max_context: u64,
    /// Settings that fit, those that give up least first. Empty if the plan fits, or if nothing does.
    pub remedies: Vec<Remedy>,
}

/// What takes the room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// The weights leave no room for the smallest context and batch; or one tensor is above the cap.
    Weights,
    /// The cache and whatever else grows with the context.
    Context,
    /// The scores that attention keeps without flash attention, which grow as context × batch.
    AttentionScores,
    /// Working buffers that grow with the batch.
    Batch,
}

/// The question that every search asks.
struct Trial<'a> {
    machine: &'a Machine,
    engine: &'a dyn Fn(&Settings) -> Option<MemoryPlan>,
}

impl Verdict {
    /// Judges `settings` for `model`. `engine` gives the plan of everything that is loaded; where it refuses
    /// settings other than the given ones, they are passed over.
    pub fn reach<E>(
        model: &Shape,
        settings: &Settings,
        machine: &Machine,
        engine: impl Fn(&Settings) -> Result<MemoryPlan, E>,
    ) -> Result<Self, E> {
        let plan = engine(settings)?;
        let trial = Trial { machine, engine: &|settings| engine(settings).ok() };
        let problem =
            machine.shortfalls(&plan).first().map(|&shortfall| (shortfall, trial.cause(model, settings, shortfall)));
        Ok(match problem {
            None => {
                let max_context = trial.largest_context(settings, settings.context, model.trained_context());
                Self { plan, problem, max_context, remedies: Vec::new() }
            }
            Some((_, cause)) => {
                let max_context = trial.largest_context(settings, 0, settings.context);
                Self { plan, problem, max_context, remedies: remedies::find(&trial, model, settings, cause) }
            }
        })
    }
}

impl Trial<'_> {
    fn fits(&self, settings: &Settings) -> bool {
        (self.engine)(settings).is_some_and(|plan| self.machine.shortfalls(&plan).is_empty())
    }

    /// The first thing whose removal lifts `shortfall`.
    fn cause(&self, model: &Shape, settings: &Settings, shortfall: Shortfall) -> Cause {
        let cures = |settings: Settings| {
            let is_same = |other: &Shortfall| (other.location, other.limit) == (shortfall.location, shortfall.limit);
            (self.engine)(&settings).is_some_and(|plan| !self.machine.shortfalls(&plan).iter().any(is_same))
        };
        let with = |context: u64, batch: u64| Settings {
            context: context.min(settings.context),
            batch: batch.min(settings.batch),
            ..settings.clone()
        };
        let is_buffer = shortfall.limit == Limit::Buffer;
        // A context that was merely left at its trained length is to blame before its scores are.
        let is_chosen = settings.context != model.trained_context();
        if !settings.flash_attention
            && (is_buffer || is_chosen)
            && cures(Settings { flash_attention: true, ..settings.clone() })
        {
            Cause::AttentionScores
        } else if cures(with(u64::MAX, if is_buffer { SMALLEST_BATCH } else { Settings::DEFAULT_BATCH })) {
            Cause::Batch
        } else if cures(with(Settings::DEFAULT_BATCH, Settings::DEFAULT_BATCH)) {
            Cause::Context
        } else if cures(with(CONTEXT_STEP, SMALLEST_BATCH)) && !is_buffer {
            Cause::Batch
        } else {
            Cause::Weights
        }
    }

    /// The largest context up to `most` that fits, given that `known` does.
    ///
    /// A larger context can need less, when its tensors happen to pack better. So the search climbs in small strides
    /// and stops at the first failure, and does not halve the whole range.
    fn largest_context(&self, settings: &Settings, mut known: u64, most: u64) -> u64 {
        let fits = |context| self.fits(&Settings { context, ..settings.clone() });
        while known < most {
            let next = (known.saturating_add(known / 4) / CONTEXT_STEP + 1).saturating_mul(CONTEXT_STEP).min(most);
            if !fits(next) {
                let steps = known / CONTEXT_STEP + 1..next.div_ceil(CONTEXT_STEP);
                return last_where(steps, |steps| fits(steps * CONTEXT_STEP))
                    .map_or(known, |steps| steps * CONTEXT_STEP);
            }
            known = next;
        }
        known
    }
}
