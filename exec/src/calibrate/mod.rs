//! Rounding a model against its own behaviour on a text.
//!
//! The text passes through the original model and through the model as rounded so far, a layer at a
//! time. Both stop before each matrix, which is then rounded to suit the inputs that it will really
//! get. Only one layer's weights are ever held. A high effort adds passes before and after that one; see `course`.

mod assignment;
mod backward;
mod course;
mod distil;
mod embeddings;
mod gradients;
mod layers;
mod lineup;
mod memory;
mod moments;
mod overlay;
mod rounding;
mod rung;
mod store;
mod stream;
mod survey;
mod tap;
mod text;

use std::path::Path;
use std::sync::Arc;

use ggufkit_gguf::TensorType;
use ggufkit_quant::{Costs, Effort, Plan};

pub(crate) use self::assignment::runs_in_ladder;
use self::assignment::{Assignment, Moments};
use self::course::{Course, effort_of};
pub use self::embeddings::embedding_gradients;
use self::memory::worst_refusal;
pub use self::overlay::Calibrated;
use self::store::{Key, Store};
pub use self::survey::survey;
use crate::error::Result;
use crate::eval::Corpus;
use crate::model::Model;
use crate::schedule::Room;

/// Told the share of a job that is done, from 0 to 1.
type Progress<'p> = &'p (dyn Fn(f64) + Sync);

/// The calibration of one model on one text. What it has finished stays in a folder, from which a
/// later run with the same model, text and types goes on.
pub struct Calibrator<'c, 'a> {
    model: &'c Model<'a>,
    corpus: &'c Corpus,
    store: Arc<Store>,
    /// Where the sampled text and its gradients are, which serve every output.
    shared: Arc<Store>,
    /// Stands for the program, the model and the text.
    key: Key,
    /// The host memory that there was at the start. Every pass plans with it, so none is refused late.
    room: u64,
}

impl<'c, 'a> Calibrator<'c, 'a> {
    /// Takes `folder`, which is made if need be, and reads the whole model to know it again.
    pub fn new(model: &'c Model<'a>, corpus: &'c Corpus, folder: &Path) -> Result<Self> {
        Self::open(model, corpus, folder, Room::of(model.device()).host)
    }

    /// The same, but it first refuses if there is too little memory to [calibrate](Self::calibrate) `plan`.
    pub fn for_plan(model: &'c Model<'a>, corpus: &'c Corpus, folder: &Path, plan: &Plan) -> Result<Self> {
        let room = Room::of(model.device()).host;
        Self::check_plan(model, corpus, plan)?;
        Self::open(model, corpus, folder, room)
    }

    /// The same, but it first refuses if there is too little memory for a [survey](Self::survey), or for
    /// calibrating whatever types that leads to with normal effort.
    pub fn for_target(model: &'c Model<'a>, corpus: &'c Corpus, folder: &Path) -> Result<Self> {
        let room = Room::of(model.device()).host;
        Self::check_target(model, corpus, Effort::Normal)?;
        Self::open(model, corpus, folder, room)
    }

    pub(crate) fn check_plan(model: &Model, corpus: &Corpus, plan: &Plan) -> Result<()> {
        let assignment = Assignment::of(model.source(), plan, Moments::Own)?;
        let room = Room::of(model.device()).host;
        Course::reserve(&[assignment], (Moments::Own, plan.effort()), model, corpus, room).map(drop)
    }

    pub(crate) fn check_target(model: &Model, corpus: &Corpus, effort: Effort) -> Result<()> {
        let room = Room::of(model.device()).host;
        let largest = [Assignment::largest(model.source())];
        let of_course = Course::reserve(&largest, (Moments::Own, effort), model, corpus, room);
        let [backward, forward] = survey::reservations(model, corpus, room).map(Result::err);
        worst_refusal([backward, forward, of_course.err()].into_iter().flatten())
    }

    fn open(model: &'c Model<'a>, corpus: &'c Corpus, folder: &Path, room: u64) -> Result<Self> {
        let store = Arc::new(Store::open(folder)?);
        let source = model.source();
        let data = model.device().install(|| store::key_of_tensors(source))?;
        let description = model.description();
        let computation =
            (&description.architecture, &description.layers, description.scales, description.norm_epsilon);
        let settings = (env!("CARGO_PKG_VERSION"), model.device().backend(), computation, source.tensors());
        let described = format!("{data:?} {settings:?} {:?}", text::chunks(corpus));
        Ok(Self { model, corpus, shared: store.clone(), store, key: store::key([described.as_bytes()]), room })
    }

    /// What each type would cost each matrix when it is calibrated. See [`survey()`].
    pub fn survey(&self, progress: Progress) -> Result<Costs> {
        const NAME: &str = "survey";
        if let Some(piece) = self.store.find(&self.key, NAME) {
            let bytes = piece.rest::<u8>(0)?;
            if let Ok(saved) = serde_json::from_slice::<Vec<(String, Vec<(u32, u64)>)>>(&bytes) {
                let cost = |(ty, bits)| (TensorType::from_id(ty), f64::from_bits(bits));
                return Ok(saved
                    .into_iter()
                    .map(|(name, costs)| (name, costs.into_iter().map(cost).collect()))
                    .collect());
            }
        }
        let (costs, _) =
            survey::survey_within(self.model, self.corpus, true, (self.room, self.store.folder()), progress)?;
        let plain = |(ty, cost): &(TensorType, f64)| (ty.id(), cost.to_bits());
        let saved: Vec<_> = costs.iter().map(|(name, costs)| (name, Vec::from_iter(costs.iter().map(plain)))).collect();
        self.store.save(&self.key, NAME, [serde_json::json!(saved).to_string().as_bytes()])?;
        Ok(costs)
    }

    /// Rounds the matrices of `plan`, which is a plan of this model with every layer kept. The result
    /// is for [`Plan::write_from`], and reads from the folder. The plan says with what [effort](Plan::effort).
    pub fn calibrate(&self, plan: &Plan, progress: Progress) -> Result<Calibrated<'a>> {
        let mut rounded = self.model.device().install(|| course::run(&[(self, plan)], Moments::Own, progress))?;
        Ok(rounded.remove(0))
    }

    /// The calibration of the same model and text in another folder.
    pub(crate) fn beside(&self, folder: &Path) -> Result<Self> {
        Ok(Self { store: Arc::new(Store::open(folder)?), shared: self.shared.clone(), ..*self })
    }

    /// Refuses if there is too little memory to calibrate `plans` as one ladder.
    pub(crate) fn check_ladder(model: &Model, corpus: &Corpus, plans: &[&Plan]) -> Result<()> {
        let assignments = plans.iter().map(|plan| Assignment::of(model.source(), plan, Moments::Shared));
        let assignments = assignments.collect::<Result<Vec<_>>>()?;
        let effort = effort_of(plans.iter().copied());
        Course::reserve(&assignments, (Moments::Shared, effort), model, corpus, Room::of(model.device()).host).map(drop)
    }

    /// Rounds several plans in one pass, each into the folder of its calibrator. The original model runs once, and its
    /// moments serve all. No result depends on the other plans.
    pub(crate) fn calibrate_ladder(rungs: &[(&Self, &Plan)], progress: Progress) -> Result<Vec<Calibrated<'a>>> {
        let Some((first, _)) = rungs.first() else { return Ok(Vec::new()) };
        first.model.device().install(|| course::run(rungs, Moments::Shared, progress))
    }

    /// Deletes what the folder holds of this or an earlier calibration, and the folder if that is all.
    pub fn clean_up(self) -> Result<()> {
        Ok(self.store.clear()?)
    }
}
