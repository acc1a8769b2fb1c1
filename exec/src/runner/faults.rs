//! Finding out why a value went out of range. The weights are read again, so that only damaged ones are blamed.

use std::collections::BTreeSet;

use ggufkit_quant::Statistics;

use super::Runner;
use crate::backend::{Fault, FaultKind, LARGEST_HALF, gpu};
use crate::error::{Error, Result};
use crate::fit::Location;
use crate::program::Stage;
use crate::program::tensors::Origin;

/// What a tensor holds.
struct Scan {
    tensor: usize,
    is_finite: bool,
    /// The largest finite magnitude.
    largest: f32,
}

fn tensors_of(stage: &Stage) -> impl Iterator<Item = usize> {
    stage.steps.iter().flat_map(|step| {
        let constants = step.op.constants().into_iter().filter_map(|constant| match constant.origin {
            Origin::Tensor(tensor) | Origin::Transposed(tensor) | Origin::DistanceBias(tensor) => Some(tensor),
            Origin::Ones | Origin::RopeRates { .. } => None,
        });
        step.op.matrices().map(|matrix| matrix.tensor).chain(constants)
    })
}

impl Runner<'_> {
    /// The error for an embedding that is not finite.
    pub(super) fn explain_embedding(&self) -> Error {
        let place = "the embedding".to_string();
        match self.scan(self.program().start.tensors()) {
            Ok(scans) => self.damage(&place, &scans).unwrap_or_else(|| self.overflow(place, &scans)),
            Err(error) => error,
        }
    }

    /// The error for `fault`.
    pub(super) fn explain(&self, Fault { stage, kind }: Fault) -> Error {
        let program = self.program();
        let layers = program.head() - 1;
        let stage = program.reversals.iter().find(|reversal| reversal.stage == stage).map_or(stage, |it| it.of);
        let place = if stage < layers { format!("layer {stage}") } else { "the output head".into() };
        // Hidden states that are finite but huge overflow only in the next norm.
        let earlier: Vec<_> = match stage.min(layers).checked_sub(1) {
            Some(layer) => tensors_of(&program.stages[layer]).collect(),
            None => program.start.tensors().collect(),
        };
        let scans = match self.scan(tensors_of(&program.stages[stage]).chain(earlier)) {
            Ok(scans) => scans,
            Err(error) => return error,
        };
        self.damage(&place, &scans).unwrap_or_else(|| match kind {
            FaultKind::BeyondHalf => Error::CacheRange { path: self.source.path().into(), place },
            FaultKind::NotFinite => self.wide_weight(stage, &scans).unwrap_or_else(|| self.overflow(place, &scans)),
        })
    }

    fn scan(&self, tensors: impl Iterator<Item = usize>) -> Result<Vec<Scan>> {
        let mut scans = Vec::new();
        for tensor in BTreeSet::from_iter(tensors) {
            let values = Statistics::of(self.source, tensor, self.isa)?.expect("types are checked before loading");
            scans.push(Scan { tensor, is_finite: values.not_finite == 0, largest: values.max.max(-values.min) });
        }
        Ok(scans)
    }

    fn name(&self, scan: &Scan) -> String {
        self.source.tensors()[scan.tensor].name().into()
    }

    fn damage(&self, place: &str, scans: &[Scan]) -> Option<Error> {
        let damaged = scans.iter().find(|scan| !scan.is_finite)?;
        let place = format!("{place}, and tensor {} holds one", self.name(damaged));
        Some(Error::NotFinite { path: self.source.path().into(), place })
    }

    /// A weight of `stage` that a GPU rounds to f16, which cannot hold it.
    fn wide_weight(&self, stage: usize, scans: &[Scan]) -> Option<Error> {
        let stage = &self.program().stages[stage];
        let on_gpus = stage.steps.iter().filter(|step| step.location != Location::Host);
        let matrices = on_gpus.flat_map(|step| step.op.matrices());
        let rounded = matrices.filter(|matrix| gpu::takes_tiles(matrix, stage.tokens, self.schedule.exact));
        let rounded: Vec<_> = rounded.map(|matrix| matrix.tensor).collect();
        let wide = scans.iter().find(|scan| scan.largest > LARGEST_HALF && rounded.contains(&scan.tensor))?;
        Some(Error::WeightRange { path: self.source.path().into(), tensor: self.name(wide), largest: wide.largest })
    }

    fn overflow(&self, place: String, scans: &[Scan]) -> Error {
        let widest = scans.iter().max_by(|a, b| a.largest.total_cmp(&b.largest)).expect("every stage follows weights");
        Error::Overflow { path: self.source.path().into(), place, tensor: self.name(widest), largest: widest.largest }
    }
}
