//! What plans ask of a calibration, and the memory that it takes.

use std::collections::BTreeSet;

use ggufkit_gguf::{Error as SourceError, TensorInfo, TensorSource, Totals};
use ggufkit_quant::internal::has_choice;
use ggufkit_quant::{Plan, PlannedTensor};

use super::memory::Demand;
use super::tap::Tap;
use crate::device::Device;
use crate::error::Result;
use crate::eval::Corpus;
use crate::model::Model;

/// Chunks of text for each one of random tokens.
pub(super) const CHUNKS_PER_NOISE: usize = 8;
/// A rung of a ladder whose layers have this many bits a weight drifts too little to be worth running.
const FINE_BITS: f64 = 6.5;

/// Whose inputs give the second moments that a matrix is rounded with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Moments {
    /// Those of the model as rounded so far.
    Own,
    /// Those of the original, which are summed once for all rungs of a ladder.
    Shared,
}

/// What one plan asks.
pub(super) struct Assignment {
    /// The tensors as they run meanwhile. Floats stay as they are, and an untied embedding is
    /// rounded plainly, as in the output.
    pub drafted: Vec<TensorInfo>,
    /// The source's tensors, with new types for the `wanted` ones.
    pub finished: Vec<TensorInfo>,
    pub wanted: BTreeSet<usize>,
    /// Whether the rounded model runs, so that its drift can be undone.
    pub runs: bool,
}

/// Whether a ladder runs the model of `plan` as it is rounded.
pub(crate) fn runs_in_ladder(plan: &Plan) -> bool {
    let rounded = plan.tensors().iter().filter(|tensor| tensor.is_calibrated() && tensor.info.layer().is_some());
    let rounded: Vec<_> = rounded.map(|tensor| tensor.info.clone()).collect();
    !rounded.is_empty() && Totals::of(&rounded).bits_per_weight() < FINE_BITS
}

impl Assignment {
    pub fn of(source: &dyn TensorSource, plan: &Plan, moments: Moments) -> Result<Self> {
        if plan.tensors().len() != source.tensors().len() {
            let problem = "layers cannot be pruned in a calibration; prune them first";
            return Err(SourceError::model(source.path(), problem).into());
        }
        let runs = moments == Moments::Own || runs_in_ladder(plan);
        let mut all =
            Self { drafted: source.tensors().into(), finished: source.tensors().into(), wanted: [].into(), runs };
        for tensor in plan.tensors().iter().filter(|tensor| tensor.weighting.is_some()) {
            all.drafted[tensor.source] = tensor.info.clone();
            if tensor.is_calibrated() {
                all.finished[tensor.source] = tensor.info.clone();
                all.wanted.insert(tensor.source);
            }
        }
        let is_matrix = |tensor: &PlannedTensor| tensor.weighting.is_some() && tensor.info.layer().is_some();
        if all.wanted.is_empty() && plan.tensors().iter().any(is_matrix) {
            let problem = "the plan asks for no calibration; set `Recipe::calibration` before planning";
            return Err(SourceError::model(source.path(), problem).into());
        }
        Ok(all)
    }

    /// The most that a target size can ask: any matrix may be rounded, and any may keep its type.
    pub fn largest(source: &dyn TensorSource) -> Self {
        let tensors = source.tensors();
        let wanted = (0..tensors.len()).filter(|&tensor| has_choice(&tensors[tensor])).collect();
        Self { drafted: tensors.into(), finished: tensors.into(), wanted, runs: true }
    }
}

/// The device on which `all` run together in `room` bytes. With nothing to round, they take none.
pub(super) fn reserve(
    all: &[Assignment],
    moments: Moments,
    model: &Model,
    corpus: &Corpus,
    room: u64,
) -> Result<Device> {
    if all.iter().all(|assignment| assignment.wanted.is_empty()) {
        return Ok(model.device().clone());
    }
    let running: Vec<_> = all.iter().filter(|it| it.runs).map(|it| &it.drafted[..]).collect();
    let sequences = corpus.chunk_count() + corpus.chunk_count() / CHUNKS_PER_NOISE;
    // In a ladder the original stops at every tap, and every rung holds its shortfalls and its rounded experts.
    let in_ladder = |tap: &Tap| {
        let shortfalls = tap.adds.map_or(0, |rows| tap.held + running.len() * rows);
        let bytes = |it: &Assignment| tap.op.tensors.iter().map(|&tensor| it.finished[tensor].byte_len()).sum::<u64>();
        let moments = 2 * tap.op.columns * tap.op.columns;
        size_of::<f32>() * (sequences * corpus.context() * shortfalls + moments)
            + all.iter().map(bytes).sum::<u64>() as usize
    };
    let demand = Demand {
        altered: &running,
        wanted: &|tensor| all.iter().any(|assignment| assignment.wanted.contains(&tensor)),
        sequences,
        context: corpus.context(),
        further: &|taps| match moments {
            Moments::Own => 0,
            Moments::Shared => taps.iter().flatten().map(in_ladder).max().unwrap_or(0),
        },
    };
    demand.reserve(model, room)
}
