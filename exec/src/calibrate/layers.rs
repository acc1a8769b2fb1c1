//! The pass that rounds every matrix in turn.

use std::collections::BTreeSet;
use std::time::Instant;

use ggufkit_gguf::{Error as SourceError, TensorInfo, TensorSource};
use ggufkit_quant::internal::{LEAST_SAMPLES, has_choice};
use ggufkit_quant::{Plan, PlannedTensor};

use super::memory::Demand;
use super::overlay::{Bytes, Calibrated};
use super::pair::Pair;
use super::store::{self, Key, Saved, Store};
use super::stream::Stream;
use super::tap::{Original, Tap};
use super::{Calibrator, Progress, sequences};
use crate::device::Device;
use crate::error::Result;
use crate::eval::Corpus;
use crate::model::Model;

/// The name of the piece with both models' hidden states, which spares a resumed run the finished layers.
const STATES: &str = "states";
/// After saving the states, a pass works this many times as long as the save took, so saving takes 2% of its time.
const WORK_PER_SAVE: u32 = 50;
/// Chunks of text for each one of random tokens.
const CHUNKS_PER_NOISE: usize = 8;

struct Pass<'p> {
    pair: Pair<'p>,
    draft: &'p Calibrated<'p>,
    result: &'p Calibrated<'p>,
    store: &'p Store,
    key: Key,
    original: Stream,
    rounded: Stream,
    /// Experts' matrices that saw too few tokens for feedback.
    scarce: usize,
}

fn piece_name(tensor: usize) -> String {
    format!("tensor-{tensor}")
}

/// Adds sequences of random tokens, mostly early and so common ones. They wake the parts of a model
/// that a narrow text leaves idle, and into which feedback would otherwise move its errors.
fn with_noise(mut sequences: Vec<Vec<u32>>, vocabulary: usize) -> Vec<Vec<u32>> {
    let mut random = fastrand::Rng::with_seed(1);
    for index in 0..sequences.len() / CHUNKS_PER_NOISE {
        let mut noise = sequences[index].clone();
        noise[1..].fill_with(|| (random.f64().powi(2) * vocabulary as f64) as u32);
        sequences.push(noise);
    }
    sequences
}

/// What a plan asks of a calibration.
pub(super) struct Assignment {
    /// The tensors as they run meanwhile. Floats stay as they are, and an untied embedding is
    /// rounded plainly, as in the output.
    drafted: Vec<TensorInfo>,
    /// The source's tensors, with new types for the `wanted` ones.
    finished: Vec<TensorInfo>,
    wanted: BTreeSet<usize>,
}

impl Assignment {
    pub fn of(source: &dyn TensorSource, plan: &Plan) -> Result<Self> {
        if plan.tensors().len() != source.tensors().len() {
            let problem = "layers cannot be pruned in a calibration; prune them first";
            return Err(SourceError::model(source.path(), problem).into());
        }
        let mut all = Self { drafted: source.tensors().into(), finished: source.tensors().into(), wanted: [].into() };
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
        Self { drafted: tensors.into(), finished: tensors.into(), wanted }
    }

    /// The device on which this runs in `room` bytes. With nothing to round, it takes none.
    pub fn reserve(&self, model: &Model, corpus: &Corpus, room: u64) -> Result<Device> {
        if self.wanted.is_empty() {
            return Ok(model.device().clone());
        }
        let demand = Demand {
            altered: &self.drafted,
            wanted: &|tensor| self.wanted.contains(&tensor),
            sequences: corpus.chunk_count() + corpus.chunk_count() / CHUNKS_PER_NOISE,
            context: corpus.context(),
            further: &|_| 0,
        };
        demand.reserve(model, room)
    }
}

pub(super) fn run<'a>(calibrator: &Calibrator<'_, 'a>, plan: &Plan, progress: Progress) -> Result<Calibrated<'a>> {
    let Calibrator { model, corpus, store, key, room } = calibrator;
    let source = model.source();
    let assignment = Assignment::of(source, plan)?;
    let device = assignment.reserve(model, corpus, *room)?;
    let Assignment { drafted, finished, wanted } = assignment;
    let result = Calibrated::new(source, finished, device.isa);
    if wanted.is_empty() {
        return Ok(result);
    }
    let key = store::key([key, format!("{drafted:?}").as_bytes()]);
    let draft = Calibrated::new(source, drafted, device.isa);

    let mut pair = Pair::open(source, &draft, &device, corpus.context())?;
    let taps = Tap::by_stage(pair.original.program(), |tensor| wanted.contains(&tensor));
    let sequences = with_noise(sequences(corpus), model.description().vocabulary);
    let original = Stream::embed(&mut pair.original, &sequences)?;
    let rounded = Stream::embed(&mut pair.altered, &sequences)?;
    let mut pass = Pass { pair, draft: &draft, result: &result, store, key, original, rounded, scarce: 0 };

    let done = pass.take_stored(&taps);
    if done > 0 {
        let count = taps.iter().flatten().count();
        device.note(&format!("resuming the calibration, of whose {count} steps {done} are done"));
    }
    pass.round_rest(&taps, done, progress)?;
    if pass.scarce > 0 {
        device.note(&format!(
            "{} matrices saw fewer than {LEAST_SAMPLES} tokens, and got plain weighted rounding; more chunks may reach them",
            pass.scarce
        ));
    }
    Ok(result)
}

impl Pass<'_> {
    fn keep(&self, tensor: usize, piece: &Saved) {
        self.draft.set(tensor, Some(Bytes::Stored(piece.clone())));
        self.result.set(tensor, Some(Bytes::Stored(piece.clone())));
    }

    /// Takes the tensors of the first taps from an earlier run, and counts those taps.
    fn take_stored(&self, taps: &[Vec<Tap>]) -> usize {
        let find = |&tensor: &usize| Some((tensor, self.store.find(&self.key, &piece_name(tensor))?));
        let found: Vec<Vec<_>> =
            taps.iter().flatten().map_while(|tap| tap.op.tensors.iter().map(find).collect()).collect();
        found.iter().flatten().for_each(|(tensor, piece)| self.keep(*tensor, piece));
        found.len()
    }

    /// Rounds at every tap but the first `done`.
    fn round_rest(&mut self, taps: &[Vec<Tap>], done: usize, progress: Progress) -> Result<()> {
        let mut left = taps.iter().flatten().skip(done).peekable();
        let Some(next) = left.peek() else { return Ok(()) };
        let first = self.restore(next.stage)?;
        let mut next_save = Instant::now();
        let tensors = self.pair.source.tensors();
        let weights = |tap: &Tap| tap.op.tensors.iter().map(|&tensor| tensors[tensor].elements() as f64).sum::<f64>();
        for stage in first..taps.len() {
            let all = taps[stage].iter().map(weights).sum::<f64>();
            let mut share = 0.0;
            while let Some(tap) = left.next_if(|tap| tap.stage == stage) {
                self.round(tap)?;
                share += weights(tap) / all;
                progress(((stage - first) as f64 + share) / (taps.len() - first) as f64);
            }
            if left.peek().is_none() {
                break;
            }
            self.original.finish(&mut self.pair.original, stage)?;
            self.rounded.finish(&mut self.pair.altered, stage)?;
            let now = Instant::now();
            if now >= next_save {
                self.save(stage + 1)?;
                next_save = now + now.elapsed() * WORK_PER_SAVE;
            }
        }
        Ok(())
    }

    /// Rounds the tensors of `tap`, and stores them.
    fn round(&mut self, tap: &Tap) -> Result<()> {
        let pair = &mut self.pair;
        let outputs = &mut Vec::new();
        self.rounded.advance(&mut pair.altered, tap.stage, tap.step)?;
        // A tied head is the embedding too, which must stay what the layers were fitted to.
        let original = if tap.op.tensors == [pair.original.program().start.embedding.tensor] {
            Original::Nothing
        } else if tap.adds.is_some() {
            *outputs = tap.wanted_outputs(pair.source, &mut pair.original, &mut self.original, &self.rounded)?;
            Original::Outputs(outputs)
        } else {
            self.original.advance(&mut pair.original, tap.stage, tap.step)?;
            Original::Inputs(&self.original)
        };
        let mut results = vec![Vec::new(); tap.op.tensors.len()];
        for expert in 0..tap.op.experts {
            let samples = tap.samples(expert, &self.rounded, original);
            let rounder = pair.accumulator.rounder(&samples, tap.op.columns, original)?;
            self.scarce += if samples.len() < LEAST_SAMPLES { results.len() } else { 0 };
            for (&tensor, result) in tap.op.tensors.iter().zip(&mut results) {
                let rows = pair.read(tensor, expert, tap.op.experts)?;
                let ty = self.draft.tensors()[tensor].ty();
                result.push(pair.round(&rounder, tensor, expert, &rows, ty)?.0);
            }
        }
        for (&tensor, experts) in tap.op.tensors.iter().zip(results) {
            self.keep(tensor, &self.store.save(&self.key, &piece_name(tensor), experts.iter().map(Vec::as_slice))?);
        }
        Ok(())
    }

    /// Stores the streams, which are about to enter `stage`.
    fn save(&self, stage: usize) -> Result<()> {
        let stage = (stage as u64).to_le_bytes();
        let hidden = self.original.residuals().chain(self.rounded.residuals());
        Ok(self
            .store
            .save(&self.key, STATES, [&stage[..]].into_iter().chain(hidden.map(bytemuck::cast_slice)))
            .map(drop)?)
    }

    /// Takes the stored streams if they are not past `latest`, and gives the stage that the streams then enter.
    fn restore(&mut self, latest: usize) -> Result<usize> {
        let Some(piece) = self.store.find(&self.key, STATES) else { return Ok(0) };
        let mut stage = [0; 8];
        piece.read(0, &mut stage)?;
        let mut offset = stage.len();
        let stage = u64::from_le_bytes(stage) as usize;
        if stage > latest {
            return Ok(0);
        }
        let batches = self.original.batches.iter_mut().chain(&mut self.rounded.batches);
        for values in batches.map(|batch| &mut batch.residual) {
            piece.read(offset as u64, bytemuck::cast_slice_mut(values))?;
            offset += size_of_val(&values[..]);
        }
        Ok(stage)
    }
}
