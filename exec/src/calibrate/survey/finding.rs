//! What rounding costs one tensor, and how that becomes a divergence.

use std::collections::BTreeMap;

use ggufkit_gguf::{Error as SourceError, TensorInfo, TensorType};
use ggufkit_quant::Costs;
use ggufkit_quant::internal::{Rounder, candidate_types};
use rayon::prelude::*;

use super::sampling::spread;
use crate::calibrate::lineup::Lineup;
use crate::calibrate::stream::Stream;
use crate::error::Result;
use crate::program::tensors::codec;

const PROBE_TYPE: TensorType = TensorType::Q4_0;
/// Rows of a tensor, and the least of each expert, that are rounded to every type.
const SAMPLED_ROWS: (usize, usize) = (64, 8);

/// One use of a tensor. A tied embedding has two.
pub(super) struct Finding {
    pub tensor: usize,
    /// The cost of the probe's rounding, and of each candidate type's.
    probed: f64,
    costs: Vec<(TensorType, f64)>,
    /// The probe's tokens, if the tensor has one.
    pub stream: Option<Stream>,
}

impl Finding {
    pub fn new(tensor: usize, tensors: &[TensorInfo]) -> Self {
        let costs = candidate_types(&tensors[tensor]).into_iter().map(|ty| (ty, 0.0)).collect();
        Self { tensor, probed: 0.0, costs, stream: None }
    }

    /// Adds one expert's costs, and to `probe` its rounded weights, in the tensor's own type.
    pub fn add(
        &mut self,
        lineup: &Lineup,
        rounder: &Rounder,
        (expert, experts): (usize, usize),
        probe: Option<&mut Vec<u8>>,
    ) -> Result<()> {
        let tensor = self.tensor;
        let info = &lineup.source.tensors()[tensor];
        let mut rows = lineup.read(tensor, expert, experts)?;
        let columns = info.row_len() as usize;
        let row_bytes = info.ty().bytes_for(info.row_len() as usize);
        let sampled = spread((SAMPLED_ROWS.0 / experts).max(SAMPLED_ROWS.1), rows.len() / row_bytes);
        let sample: Vec<_> = sampled.flat_map(|row| &rows[row * row_bytes..][..row_bytes]).copied().collect();
        let (rounded, whole) = lineup.round(rounder, tensor, expert, &rows, PROBE_TYPE)?;
        let part = lineup.round(rounder, tensor, expert, &sample, PROBE_TYPE)?.1;
        self.probed += whole;
        self.costs.par_iter_mut().filter(|(ty, _)| *ty != info.ty()).try_for_each(|(ty, cost)| {
            let of_sample = lineup.round(rounder, tensor, expert, &sample, *ty)?.1;
            *cost += of_sample * if part > 0.0 { whole / part } else { (rows.len() / sample.len()) as f64 };
            Result::<()>::Ok(())
        })?;
        let Some(probe) = probe else { return Ok(()) };
        let stored = rows.par_chunks_mut(row_bytes).zip(rounded.par_chunks(PROBE_TYPE.bytes_for(columns)));
        let stored = stored.try_for_each_init(
            || vec![0.0; columns],
            |values, (out, rounded)| {
                codec(PROBE_TYPE).decode(lineup.accumulator.device.isa, rounded, values);
                codec(info.ty()).encode(lineup.accumulator.device.isa, values, None, out)
            },
        );
        stored.map_err(|error| SourceError::model(lineup.source.path(), format!("tensor {}: {error}", info.name())))?;
        probe.append(&mut rows);
        Ok(())
    }
}

/// Each finding's costs times its gain. One without a probe takes the gain of its like in the
/// nearest probed layers, or failing those of all matrices there.
pub(super) fn costs(tensors: &[TensorInfo], findings: &[Finding], divergences: &[Option<f64>]) -> Costs {
    let place =
        |finding: &Finding| (tensors[finding.tensor].layer(), tensors[finding.tensor].name().splitn(3, '.').nth(2));
    let gain = |finding: &Finding, divergence: f64| (divergence.max(1e-9) / finding.probed.max(1e-30)).ln();
    let measured: Vec<_> = findings
        .iter()
        .zip(divergences)
        .filter_map(|(finding, found)| Some((place(finding), gain(finding, (*found)?))))
        .collect();
    let mut costs = Costs::new();
    for (finding, divergence) in findings.iter().zip(divergences) {
        let (layer, kind) = place(finding);
        let among = |is_like: &dyn Fn(Option<&str>) -> bool| {
            let gains: BTreeMap<_, _> = measured
                .iter()
                .filter(|(place, _)| is_like(place.1))
                .filter_map(|(place, gain)| Some((place.0?, *gain)))
                .collect();
            let before = gains.range(..layer?).next_back();
            let after = gains.range(layer?..).next();
            let (&low, &first) = before.or(after)?;
            let (&high, &second) = after.or(before)?;
            Some(first + (second - first) * layer?.saturating_sub(low) as f64 / (high - low).max(1) as f64)
        };
        let own = divergence.map(|divergence| gain(finding, divergence));
        let gain = own.or_else(|| among(&|other| other == kind)).or_else(|| among(&|_| true)).unwrap_or(0.0).exp();
        let blank = || finding.costs.iter().map(|&(ty, _)| (ty, 0.0)).collect();
        let total = costs.entry(tensors[finding.tensor].name().into()).or_insert_with(blank);
        total.iter_mut().zip(&finding.costs).for_each(|((_, total), (_, cost))| *total += gain * cost);
    }
    costs
}
