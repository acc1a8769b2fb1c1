//! What plans ask of a calibration.

use std::collections::BTreeSet;

use ggufkit_gguf::{Error as SourceError, TensorInfo, TensorSource, TensorType, Totals};
use ggufkit_quant::internal::has_choice;
use ggufkit_quant::{Plan, PlannedTensor};

use crate::error::Result;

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
    /// Whether it is coarse enough to gain from a distillation of its scales.
    pub is_coarse: bool,
}

/// Whether `tensor` is a router that stays in floats, and can follow the drift of its inputs.
fn is_router(tensor: &TensorInfo) -> bool {
    let is_whole = tensor.ty() == TensorType::F32 && tensor.row_len().is_multiple_of(32);
    is_whole && tensor.name().ends_with(".ffn_gate_inp.weight")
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
        let is_coarse = runs_in_ladder(plan);
        let runs = moments == Moments::Own || is_coarse;
        let tensors = source.tensors();
        let mut all = Self { drafted: tensors.into(), finished: tensors.into(), wanted: [].into(), runs, is_coarse };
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
        if is_coarse {
            let routers = plan.tensors().iter().filter(|it| is_router(&it.info) && is_router(&tensors[it.source]));
            all.wanted.extend(routers.map(|router| router.source));
        }
        Ok(all)
    }

    /// The most that a target size can ask: any matrix may be rounded, and any may keep its type.
    pub fn largest(source: &dyn TensorSource) -> Self {
        let tensors = source.tensors();
        let wanted = (0..tensors.len()).filter(|&tensor| has_choice(&tensors[tensor])).collect();
        Self { drafted: tensors.into(), finished: tensors.into(), wanted, runs: true, is_coarse: true }
    }
}
