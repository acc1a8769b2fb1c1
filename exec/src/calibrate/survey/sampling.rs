//! The layers that a survey probes, and the text that it uses.

use ggufkit_gguf::TensorInfo;

use crate::calibrate::sequences;
use crate::eval::Corpus;
use crate::model::Model;

/// Chunks whose statistics guide the rounding of probes.
const CHUNKS: usize = 8;
/// The tokens in a sequence that probes run on. Many short ones cover more kinds of text.
const PROBE_CONTEXT: usize = 128;

/// How many layers get probes, and how many sequences those run on. A probe costs half a pass on average.
fn effort(model: &Model) -> (usize, usize) {
    let weights: u64 = model.source().tensors().iter().map(TensorInfo::elements).sum();
    match weights {
        _ if !model.device().gpus.is_empty() => (32, 8),
        ..500_000_000 => (12, 6),
        _ => (8, 3),
    }
}

/// Up to `count` of `0..all`, evenly spaced.
pub(super) fn spread(count: usize, all: usize) -> impl Iterator<Item = usize> {
    (0..count.min(all)).map(move |index| (2 * index + 1) * all / (2 * count.min(all)))
}

pub(super) struct Sampling {
    /// The sequences that give statistics.
    pub guiding: Vec<Vec<u32>>,
    /// The sequences that probes run on.
    pub texts: Vec<Vec<u32>>,
    pub layers: Vec<usize>,
    /// Of all guiding sequences, and at most of one probe.
    pub guiding_tokens: usize,
    pub probe_tokens: usize,
    /// A bound on the number of probed layers.
    pub most_layers: usize,
}

impl Sampling {
    pub fn new(model: &Model, corpus: &Corpus) -> Self {
        let (most_layers, count) = effort(model);
        let depth = model.description().layers.len();
        // The outer layers differ most from their neighbours.
        let outer = [0, 1, depth.saturating_sub(2), depth.saturating_sub(1)];
        let inner = spread(most_layers.saturating_sub(outer.len()), depth.saturating_sub(outer.len()));
        let layers = outer.into_iter().chain(inner.map(|layer| layer + 2)).collect();

        // Statistics come from the even chunks, and probes run on odd ones.
        let all = sequences(corpus);
        let guiding: Vec<_> = spread(CHUNKS, all.len().div_ceil(2)).map(|index| all[2 * index].clone()).collect();
        let start = |index: usize| Vec::from_iter(all[(2 * index + 1) % all.len()].iter().copied().take(PROBE_CONTEXT));
        Self {
            texts: spread(count, (all.len() / 2).max(1)).map(start).collect(),
            layers,
            guiding_tokens: guiding.len() * corpus.context(),
            probe_tokens: count * PROBE_CONTEXT,
            most_layers: most_layers.min(depth),
            guiding,
        }
    }

    /// The work of one stage, in layers passed by one token, if a probed layer has `per_layer` probes.
    pub fn work(&self, stage: usize, per_layer: usize) -> f64 {
        let probes = per_layer * (0..=stage).filter(|layer| self.layers.contains(layer)).count();
        (2 * self.guiding_tokens + probes * self.probe_tokens) as f64
    }
}
