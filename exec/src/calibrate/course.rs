//! The passes of a calibration, in order. Memory for all of them is reserved before the first.

use ggufkit_gguf::TensorInfo;
use ggufkit_quant::internal::Interleaving;
use ggufkit_quant::{Effort, Plan};

use super::assignment::{Assignment, Moments};
use super::gradients::Gradients;
use super::layers::{self, Work};
use super::memory::{Demand, Reservation, worst_refusal};
use super::overlay::Calibrated;
use super::rung::Rung;
use super::tap::Tap;
use super::text::Text;
use super::{Calibrator, Progress, distil, store};
use crate::error::Result;
use crate::eval::Corpus;
use crate::model::Model;
use crate::program::{Goal, Purpose};

/// With high effort: the shares of the time that have passed after sampling, after the gradients, and after rounding.
const MILESTONES: [f64; 3] = [0.12, 0.5, 0.88];

/// The memory of each pass that there is.
pub(super) struct Course {
    gradients: Option<Reservation>,
    rounding: Reservation,
    /// For each output.
    distillations: Vec<Option<Reservation>>,
}

/// Reports the progress of a part that goes from one share of the whole to another.
pub(super) fn within(progress: Progress, from: f64, to: f64) -> impl Fn(f64) + Sync {
    move |share| progress(from + share * (to - from))
}

/// High if any of `plans` asks for that.
pub(super) fn effort_of<'p>(plans: impl IntoIterator<Item = &'p Plan<'p>>) -> Effort {
    if plans.into_iter().any(|plan| plan.effort() == Effort::High) { Effort::High } else { Effort::Normal }
}

impl Course {
    /// How `all` run together in `room` bytes. There is no course if they have nothing to round.
    pub fn reserve(
        all: &[Assignment],
        (moments, effort): (Moments, Effort),
        model: &Model,
        corpus: &Corpus,
        room: u64,
    ) -> Result<Option<Self>> {
        if all.iter().all(|assignment| assignment.wanted.is_empty()) {
            return Ok(None);
        }
        let is_high = effort == Effort::High;
        let further = |tap: &Tap| {
            let tensors = tap.op.tensors.iter().map(|&tensor| &model.source().tensors()[tensor]);
            let weights = tensors.map(|tensor| tensor.elements() as usize).sum::<usize>() / tap.op.experts;
            // Targets and errors of whole matrices, the moments of their rows, and what those pass on.
            let two_sided =
                if is_high { 2 * weights + 2 * Interleaving::MOST_SIDE * weights / tap.op.columns } else { 0 };
            // In a ladder the original's moments stay, and every rung holds its rounded experts.
            let bytes =
                |it: &Assignment| tap.op.tensors.iter().map(|&tensor| it.finished[tensor].byte_len()).sum::<u64>();
            let of_ladder = 2 * size_of::<f32>() * tap.op.columns.pow(2) + all.iter().map(bytes).sum::<u64>() as usize;
            size_of::<f32>() * two_sided + if moments == Moments::Shared { of_ladder } else { 0 }
        };
        let running: Vec<_> = all.iter().filter(|it| it.runs).map(|it| &it.drafted[..]).collect();
        let rounding = Demand {
            altered: &running,
            purpose: Purpose::Forward,
            wanted: &|tensor| all.iter().any(|assignment| assignment.wanted.contains(&tensor)),
            sequences: Text::sequence_count(model, corpus, effort),
            context: corpus.context(),
            further: &further,
        };
        let backward = |altered: &[&[TensorInfo]], goal| {
            Demand { altered, purpose: Purpose::Backward(goal), ..rounding }.reserve(model, room)
        };
        let distillation = |assignment: &Assignment| {
            let is_worth_it = is_high && assignment.is_coarse && model.description().predicts_tokens();
            is_worth_it.then(|| backward(&[&assignment.drafted[..]], Goal::Scales)).transpose()
        };
        let mut errors = Vec::new();
        let mut note =
            |reserved: Result<Option<Reservation>>| reserved.map_err(|error| errors.push(error)).ok().flatten();
        let gradients = note(is_high.then(|| backward(&[], Goal::Moments)).transpose());
        let distillations = all.iter().map(|assignment| note(distillation(assignment))).collect();
        let rounding = note(rounding.reserve(model, room).map(Some));
        worst_refusal(errors).map(|()| rounding.map(|rounding| Self { gradients, rounding, distillations }))
    }
}

/// Rounds each plan into the folder of its calibrator. All are of one model and text, and there is at least one.
pub(super) fn run<'a>(
    outputs: &[(&Calibrator<'_, 'a>, &Plan)],
    moments: Moments,
    progress: Progress,
) -> Result<Vec<Calibrated<'a>>> {
    let calibrator = outputs[0].0;
    let Calibrator { model, corpus, room, .. } = calibrator;
    let source = model.source();
    let effort = effort_of(outputs.iter().map(|&(_, plan)| plan));
    let assignments = outputs.iter().map(|(_, plan)| Assignment::of(source, plan, moments));
    let assignments = assignments.collect::<Result<Vec<_>>>()?;
    let overlay = |tensors: &Vec<_>| Calibrated::new(source, tensors.clone(), model.device().isa);
    let results: Vec<_> = assignments.iter().map(|it| overlay(&it.finished)).collect();
    let drafts: Vec<_> = assignments.iter().map(|it| overlay(&it.drafted)).collect();
    let Some(course) = Course::reserve(&assignments, (moments, effort), model, corpus, *room)? else {
        return Ok(results);
    };

    let [sampled, measured, rounded] = if effort == Effort::High { MILESTONES } else { [0.0, 0.0, 1.0] };
    let text = Text::of(calibrator, effort, &within(progress, 0.0, sampled))?;
    let measure =
        |reservation| Gradients::measure(calibrator, reservation, &text, &within(progress, sampled, measured));
    let gradients = course.gradients.as_ref().map(measure).transpose()?;

    let rung = |index: usize| {
        let Assignment { drafted, wanted, runs, .. } = &assignments[index];
        let key = store::key([&text.key, format!("{drafted:?} {moments:?}").as_bytes()]);
        let store = &*outputs[index].0.store;
        Rung { draft: &drafts[index], result: &results[index], wanted, store, key, runs: *runs, running: None }
    };
    let work = Work { text: &text, gradients: gradients.as_ref(), moments };
    let rungs = (0..outputs.len()).map(rung).collect();
    layers::run(calibrator, &course.rounding, work, rungs, &within(progress, measured, rounded))?;

    let distilled: Vec<_> =
        course.distillations.iter().enumerate().filter_map(|(index, it)| Some((index, it.as_ref()?))).collect();
    let share = |count: usize| rounded + (1.0 - rounded) * count as f64 / distilled.len() as f64;
    for (count, &(index, reservation)) in distilled.iter().enumerate() {
        distil::run(source, reservation, &text, &rung(index), &within(progress, share(count), share(count + 1)))?;
    }
    progress(1.0);
    Ok(results)
}
