//! Measuring what each type would cost each matrix.
//!
//! A probe is the model with one matrix rounded to four bits. Its KL divergence from the original,
//! over the cost that the rounding itself reported, is that matrix's gain. Other types' costs are
//! found on a sample of rows, and multiplied by the gain.

mod finding;

use ggufkit_gguf::TensorInfo;
use ggufkit_quant::feedback::Rounder;
use ggufkit_quant::{Costs, Imatrix, Precision, Target};

use self::finding::{Finding, costs};
use super::moments::squares;
use super::overlay::{Bytes, Calibrated};
use super::pair::Pair;
use super::stream::Stream;
use super::tap::{Original, Tap};
use super::{Progress, sequences};
use crate::error::Result;
use crate::eval::{Corpus, add_sums};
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
fn spread(count: usize, all: usize) -> impl Iterator<Item = usize> {
    (0..count.min(all)).map(move |index| (2 * index + 1) * all / (2 * count.min(all)))
}

/// What each type would cost each matrix of `model`, for [`Target::choose`], and an importance matrix.
///
/// With `feedback` the costs are those of a calibration; without, those of rounding with that matrix.
pub fn survey(model: &Model, corpus: &Corpus, feedback: bool, progress: Progress) -> Result<(Costs, Imatrix)> {
    // Rounding activations would drown a single matrix's effect.
    let (source, device) = (model.source(), model.device().with_precision(Precision::Exact));
    let (model, altered) =
        (Model::load(source, &device)?, Calibrated::new(source, source.tensors().into(), device.isa));
    device.install(|| {
        let (pair, imatrix) = (Pair::open(&model, &altered, corpus.context())?, Imatrix::new(corpus.context() as u32));
        let mut survey = Survey { pair, altered: &altered, feedback, imatrix, findings: Vec::new() };
        let divergences = survey.probe(corpus, effort(&model), progress)?;
        Ok((costs(source.tensors(), &survey.findings, &divergences), survey.imatrix))
    })
}

struct Survey<'s> {
    pair: Pair<'s>,
    altered: &'s Calibrated<'s>,
    feedback: bool,
    imatrix: Imatrix,
    findings: Vec<Finding>,
}

impl Survey<'_> {
    /// Gives the divergence of each finding that has a probe.
    fn probe(
        &mut self,
        corpus: &Corpus,
        (layers, count): (usize, usize),
        progress: Progress,
    ) -> Result<Vec<Option<f64>>> {
        let (program, tensors, all) = (self.pair.original.program(), self.pair.source.tensors(), sequences(corpus));
        let is_open = |tensor: usize| Target::is_open(&tensors[tensor]);
        let taps: Vec<_> = (0..program.head()).map(|stage| Tap::list(program, stage, is_open)).collect();
        let (embedding, depth) = (program.embedding, taps.len() - 1);
        // The outer layers differ most from their neighbours.
        let inner = spread(layers.saturating_sub(4), depth.saturating_sub(4)).map(|layer| layer + 2);
        let probed: Vec<_> =
            [0, 1, depth.saturating_sub(2), depth.saturating_sub(1)].into_iter().chain(inner).collect();

        // Statistics come from the even chunks, and probes run on odd ones.
        let guiding: Vec<_> = spread(CHUNKS, all.len().div_ceil(2)).map(|index| all[2 * index].clone()).collect();
        let start = |index: usize| Vec::from_iter(all[(2 * index + 1) % all.len()].iter().copied().take(PROBE_CONTEXT));
        let texts: Vec<_> = spread(count, (all.len() / 2).max(1)).map(start).collect();
        let per_layer = taps[0].iter().map(|tap| tap.op.tensors.len()).sum::<usize>();
        let held = (3 + per_layer * layers.min(depth)) * count * PROBE_CONTEXT * embedding.columns * 4;
        self.pair.check_memory(taps.iter().flatten(), guiding.len(), held)?;
        self.imatrix.chunk_count = guiding.len() as u32;

        let mut guide = Stream::embed(&mut self.pair.original, &guiding)?;
        let mut reference = Stream::embed(&mut self.pair.original, &texts)?;
        if is_open(embedding.tensor) {
            let (mut finding, mut bytes) = (Finding::new(embedding.tensor, tensors), Vec::new());
            finding.add(&self.pair, &Rounder::weighted(vec![1.0; embedding.columns]), (0, 1), Some(&mut bytes))?;
            finding.stream = Some(self.with(finding.tensor, bytes, |pair| Stream::embed(&mut pair.altered, &texts))?);
            self.findings.push(finding);
        }
        // In layers passed by one token.
        let work = |stage: usize| {
            let probes = per_layer * (0..=stage).filter(|layer| probed.contains(layer)).count();
            (2 * guiding.len() * corpus.context() + probes * count * PROBE_CONTEXT) as f64
        };
        for (stage, taps) in taps[..depth].iter().enumerate() {
            let (earlier, steps) = (self.findings.len(), 0..self.pair.original.program().stages[stage].steps.len());
            self.pair.original.load_steps(stage, steps)?;
            for tap in taps {
                for (mut finding, bytes) in self.examine(tap, &mut guide, probed.contains(&stage))? {
                    if probed.contains(&stage) {
                        let mut stream = reference.clone();
                        self.with(finding.tensor, bytes, |pair| stream.finish(&mut pair.altered, stage))?;
                        finding.stream = Some(stream);
                    }
                    self.findings.push(finding);
                }
            }
            let probes = self.findings[..earlier].iter_mut().filter_map(|finding| finding.stream.as_mut());
            probes
                .chain([&mut guide, &mut reference])
                .try_for_each(|stream| stream.finish(&mut self.pair.original, stage))?;
            progress((0..=stage).map(work).sum::<f64>() / (0..=depth).map(work).sum::<f64>());
        }

        let streams: Vec<_> = self.findings.iter().filter_map(|finding| finding.stream.as_ref()).collect();
        let mut found = self.pair.divergences(&reference, &streams)?.into_iter();
        let mut all: Vec<_> =
            self.findings.iter().map(|finding| finding.stream.as_ref().and_then(|_| found.next())).collect();
        for tap in &taps[depth] {
            for (finding, bytes) in self.examine(tap, &mut guide, true)? {
                all.push(self.with(finding.tensor, bytes, |pair| pair.divergences(&reference, &[&reference]))?.pop());
                self.findings.push(finding);
            }
        }
        Ok(all)
    }

    /// Runs `work` while the altered model has `bytes` for `tensor`.
    fn with<T>(&mut self, tensor: usize, bytes: Vec<u8>, work: impl FnOnce(&mut Pair) -> Result<T>) -> Result<T> {
        self.altered.set(tensor, Some(Bytes::Held(bytes)));
        self.pair.altered.forget_weights();
        let result = work(&mut self.pair);
        self.altered.set(tensor, None);
        self.pair.altered.forget_weights();
        result
    }

    /// Rounds the tensors of `tap`. If they are `probed`, each comes with its probe's bytes.
    fn examine(&mut self, tap: &Tap, guide: &mut Stream, probed: bool) -> Result<Vec<(Finding, Vec<u8>)>> {
        guide.advance(&mut self.pair.original, tap.stage, tap.step)?;
        let (tensors, columns, mut sums, mut counts) =
            (self.pair.source.tensors(), tap.op.columns, Vec::new(), Vec::new());
        let mut found: Vec<_> =
            tap.op.tensors.iter().map(|&tensor| (Finding::new(tensor, tensors), Vec::new())).collect();
        for expert in 0..tap.op.experts {
            let samples = tap.samples(expert, guide, Original::Nothing);
            let squares = squares(&samples, columns);
            sums.extend(&squares);
            counts.push(samples.len() as u64);
            let rounder = match self.feedback {
                true => self.pair.summer.rounder(&samples, columns, Original::Nothing)?,
                false => Rounder::weighted(squares),
            };
            for (finding, bytes) in &mut found {
                finding.add(&self.pair, &rounder, (expert, tap.op.experts), probed.then_some(bytes))?;
            }
        }
        add_sums(&mut self.imatrix, self.pair.source, &tap.op.tensors, &sums, &counts)?;
        Ok(found)
    }
}
