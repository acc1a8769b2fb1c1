//! Measuring what each type would cost each matrix.
//!
//! A probe is the model with one matrix rounded to four bits. Its KL divergence from the original,
//! over the cost that the rounding itself reported, is that matrix's gain. Other types' costs are
//! found on a sample of rows, and multiplied by the gain.

mod finding;
mod sampling;

use ggufkit_quant::internal::{Rounder, has_choice};
use ggufkit_quant::{Costs, Imatrix, Precision};

use self::finding::{Finding, costs};
use self::sampling::Sampling;
use super::Progress;
use super::lineup::Lineup;
use super::memory::Demand;
use super::moments::squares;
use super::overlay::{Bytes, Calibrated};
use super::stream::Stream;
use super::tap::{Original, Tap};
use crate::device::Device;
use crate::error::Result;
use crate::eval::{Corpus, add_sums};
use crate::model::Model;
use crate::program::residual_width;
use crate::program::tensors::Matrix;
use crate::schedule::Room;

/// What each type would cost each matrix of `model`, for [`Target::choose`](ggufkit_quant::Target::choose), and an importance matrix.
///
/// With `feedback` the costs are those of a calibration; without, those of rounding with that matrix.
pub fn survey(model: &Model, corpus: &Corpus, feedback: bool, progress: Progress) -> Result<(Costs, Imatrix)> {
    survey_within(model, corpus, feedback, Room::of(model.device()).host, progress)
}

/// The same, in `room` bytes of memory.
pub(super) fn survey_within(
    model: &Model,
    corpus: &Corpus,
    feedback: bool,
    room: u64,
    progress: Progress,
) -> Result<(Costs, Imatrix)> {
    let source = model.source();
    let device = reserve(model, corpus, room)?;
    let altered = Calibrated::new(source, source.tensors().into(), device.isa);
    device.install(|| {
        let lineup = Lineup::open(source, &[&altered], &device, corpus.context())?;
        let imatrix = Imatrix::new(corpus.context() as u32);
        let mut survey = Survey { lineup, altered: &altered, feedback, imatrix, findings: Vec::new() };
        let divergences = survey.probe(&Sampling::new(model, corpus), progress)?;
        Ok((costs(source.tensors(), &survey.findings, &divergences), survey.imatrix))
    })
}

/// The device on which a survey runs in `room` bytes.
pub(super) fn reserve(model: &Model, corpus: &Corpus, room: u64) -> Result<Device> {
    // Rounding activations would drown a single matrix's effect.
    let model = Model::load(model.source(), &model.device().with_precision(Precision::Exact))?;
    let tensors = model.source().tensors();
    let sampling = Sampling::new(&model, corpus);
    let stream_bytes = sampling.probe_tokens * residual_width(model.description()) * size_of::<f32>();
    let demand = Demand {
        altered: &[tensors],
        wanted: &|tensor| has_choice(&tensors[tensor]),
        sequences: sampling.guiding.len(),
        context: corpus.context(),
        // Beside the layers' probes are the reference, the embedding's probe, and one in the making.
        further: &|taps| (3 + probes_per_layer(taps) * sampling.most_layers) * stream_bytes,
    };
    demand.reserve(&model, room)
}

fn probes_per_layer(taps: &[Vec<Tap>]) -> usize {
    taps.iter().map(|layer| layer.iter().map(|tap| tap.op.tensors.len()).sum()).max().unwrap_or(0)
}

struct Survey<'s> {
    lineup: Lineup<'s>,
    altered: &'s Calibrated<'s>,
    feedback: bool,
    imatrix: Imatrix,
    findings: Vec<Finding>,
}

impl Survey<'_> {
    /// Gives the divergence of each finding that has a probe.
    fn probe(&mut self, sampling: &Sampling, progress: Progress) -> Result<Vec<Option<f64>>> {
        let program = self.lineup.original.program();
        let tensors = self.lineup.source.tensors();
        let taps = Tap::by_stage(program, |tensor| has_choice(&tensors[tensor]));
        let embedding = program.start.embedding;
        let depth = taps.len() - 1;
        let per_layer = probes_per_layer(&taps);
        self.imatrix.chunk_count = sampling.guiding.len() as u32;

        let mut guide = Stream::embed(&mut self.lineup.original, &sampling.guiding)?;
        let mut reference = Stream::embed(&mut self.lineup.original, &sampling.texts)?;
        if has_choice(&tensors[embedding.tensor]) {
            self.probe_embedding(&embedding, &sampling.texts)?;
        }
        let work_until = |last: usize| (0..=last).map(|stage| sampling.work(stage, per_layer)).sum::<f64>();
        for (stage, taps) in taps[..depth].iter().enumerate() {
            self.pass_layer(stage, taps, sampling.layers.contains(&stage), &mut guide, &mut reference)?;
            progress(work_until(stage) / work_until(depth));
        }
        self.score(&taps[depth], &mut guide, &reference)
    }

    fn probe_embedding(&mut self, embedding: &Matrix, texts: &[Vec<u32>]) -> Result<()> {
        let mut finding = Finding::new(embedding.tensor, self.lineup.source.tensors());
        let mut bytes = Vec::new();
        let rounder = Rounder::weighted(vec![1.0; embedding.columns], &self.lineup.accumulator.device.cancel);
        finding.add(&self.lineup, &rounder, (0, 1), Some(&mut bytes))?;
        finding.stream = Some(self.with(finding.tensor, bytes, |lineup| Stream::embed(&mut lineup.altered[0], texts))?);
        self.findings.push(finding);
        Ok(())
    }

    /// Examines a layer's matrices, starts their probes if it is `probed`, and takes every stream through it.
    fn pass_layer(
        &mut self,
        stage: usize,
        taps: &[Tap],
        probed: bool,
        guide: &mut Stream,
        reference: &mut Stream,
    ) -> Result<()> {
        let earlier = self.findings.len();
        let steps = 0..self.lineup.original.program().stages[stage].steps.len();
        self.lineup.original.load_steps(stage, steps)?;
        for tap in taps {
            for (mut finding, bytes) in self.examine(tap, guide, probed)? {
                if probed {
                    let mut stream = reference.clone();
                    self.with(finding.tensor, bytes, |lineup| stream.finish(&mut lineup.altered[0], stage))?;
                    finding.stream = Some(stream);
                }
                self.findings.push(finding);
            }
        }
        let probes = self.findings[..earlier].iter_mut().filter_map(|finding| finding.stream.as_mut());
        probes.chain([guide, reference]).try_for_each(|stream| stream.finish(&mut self.lineup.original, stage))
    }

    /// Scores the probes, which have passed the last layer, and then probes the `head` itself.
    fn score(&mut self, head: &[Tap], guide: &mut Stream, reference: &Stream) -> Result<Vec<Option<f64>>> {
        let streams: Vec<_> = self.findings.iter().filter_map(|finding| finding.stream.as_ref()).collect();
        let mut found = self.lineup.divergences(reference, &streams)?.into_iter();
        let mut all: Vec<_> =
            self.findings.iter().map(|finding| finding.stream.as_ref().and_then(|_| found.next())).collect();
        for tap in head {
            for (finding, bytes) in self.examine(tap, guide, true)? {
                all.push(self.with(finding.tensor, bytes, |lineup| lineup.divergences(reference, &[reference]))?.pop());
                self.findings.push(finding);
            }
        }
        Ok(all)
    }

    /// Runs `work` while the altered model has `bytes` for `tensor`.
    fn with<T>(&mut self, tensor: usize, bytes: Vec<u8>, work: impl FnOnce(&mut Lineup) -> Result<T>) -> Result<T> {
        self.altered.set(tensor, Some(Bytes::Held(bytes)));
        self.lineup.altered[0].forget_weights();
        let result = work(&mut self.lineup);
        self.altered.set(tensor, None);
        self.lineup.altered[0].forget_weights();
        result
    }

    /// Rounds the tensors of `tap`. If they are `probed`, each comes with its probe's bytes.
    fn examine(&mut self, tap: &Tap, guide: &mut Stream, probed: bool) -> Result<Vec<(Finding, Vec<u8>)>> {
        guide.advance(&mut self.lineup.original, tap.stage, tap.step)?;
        let tensors = self.lineup.source.tensors();
        let columns = tap.op.columns;
        let mut sums = Vec::new();
        let mut counts = Vec::new();
        let mut found: Vec<_> =
            tap.op.tensors.iter().map(|&tensor| (Finding::new(tensor, tensors), Vec::new())).collect();
        for expert in 0..tap.op.experts {
            let samples = tap.samples(expert, guide, Original::Nothing);
            let squares = squares(&samples, columns);
            sums.extend(&squares);
            counts.push(samples.len() as u64);
            let rounder = match self.feedback {
                true => self.lineup.accumulator.rounder(&samples, columns, Original::Nothing)?,
                false => Rounder::weighted(squares, &self.lineup.accumulator.device.cancel),
            };
            for (finding, bytes) in &mut found {
                finding.add(&self.lineup, &rounder, (expert, tap.op.experts), probed.then_some(bytes))?;
            }
        }
        add_sums(&mut self.imatrix, self.lineup.source, &tap.op.tensors, &sums, &counts)?;
        Ok(found)
    }
}
