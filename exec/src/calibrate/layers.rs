//! The pass that rounds every matrix in turn, for one output or for the rungs of a ladder.

use std::time::Instant;

use ggufkit_gguf::TensorSource;
use ggufkit_quant::Plan;
use ggufkit_quant::internal::{Drift, LEAST_SAMPLES, Rounder};

use super::assignment::{Assignment, CHUNKS_PER_NOISE, Moments, reserve};
use super::lineup::Lineup;
use super::overlay::Calibrated;
use super::rung::Rung;
use super::stream::Stream;
use super::tap::{Original, Tap};
use super::{Calibrator, Progress, sequences, store};
use crate::error::Result;

/// After saving the states, a pass works this many times as long as the save took, so saving takes 2% of its time.
const WORK_PER_SAVE: u32 = 50;

struct Pass<'p> {
    lineup: Lineup<'p>,
    moments: Moments,
    original: Stream,
    rungs: Vec<Rung<'p>>,
    /// Experts' matrices that saw too few tokens for feedback.
    scarce: usize,
}

/// The rounded experts of each tensor that a rung takes from one tap.
type Rounded = Vec<(usize, Vec<Vec<u8>>)>;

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

/// Rounds each plan into the folder of its calibrator. All are of one model and text, and there is at least one.
pub(super) fn run<'a>(
    outputs: &[(&Calibrator<'_, 'a>, &Plan)],
    moments: Moments,
    progress: Progress,
) -> Result<Vec<Calibrated<'a>>> {
    let Calibrator { model, corpus, room, .. } = outputs[0].0;
    let source = model.source();
    let assignments = outputs.iter().map(|(_, plan)| Assignment::of(source, plan, moments));
    let assignments = assignments.collect::<Result<Vec<_>>>()?;
    let device = reserve(&assignments, moments, model, corpus, *room)?;
    let results: Vec<_> =
        assignments.iter().map(|it| Calibrated::new(source, it.finished.clone(), device.isa)).collect();
    if assignments.iter().all(|assignment| assignment.wanted.is_empty()) {
        return Ok(results);
    }
    let drafts: Vec<_> = assignments.iter().map(|it| Calibrated::new(source, it.drafted.clone(), device.isa)).collect();

    let running: Vec<_> = drafts.iter().zip(&assignments).filter(|(_, it)| it.runs).map(|(draft, _)| draft).collect();
    let mut lineup = Lineup::open(source, &running, &device, corpus.context())?;
    let is_wanted = |tensor| assignments.iter().any(|assignment| assignment.wanted.contains(&tensor));
    let taps = Tap::by_stage(lineup.original.program(), is_wanted);
    let sequences = with_noise(sequences(corpus), model.description().vocabulary);
    let original = Stream::embed(&mut lineup.original, &sequences)?;

    let mut rungs = Vec::new();
    let mut runners = lineup.altered.iter_mut().enumerate();
    for (index, Assignment { drafted, wanted, runs, .. }) in assignments.iter().enumerate() {
        let Calibrator { store, key, .. } = outputs[index].0;
        let key = store::key([key, format!("{drafted:?} {moments:?}").as_bytes()]);
        let running = match runs.then(|| runners.next()).flatten() {
            Some((number, runner)) => Some((number, Stream::embed(runner, &sequences)?)),
            None => None,
        };
        rungs.push(Rung { draft: &drafts[index], result: &results[index], wanted, store, key, running });
    }
    let mut pass = Pass { lineup, moments, original, rungs, scarce: 0 };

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
    Ok(results)
}

impl Pass<'_> {
    /// Takes the tensors of the first taps from an earlier run, as far as every rung has them, and counts those taps.
    fn take_stored(&self, taps: &[Vec<Tap>]) -> usize {
        let stored: Vec<_> = self.rungs.iter().map(|rung| rung.find_stored(taps)).collect();
        let done = stored.iter().map(Vec::len).min().unwrap_or(0);
        self.rungs.iter().zip(&stored).for_each(|(rung, stored)| rung.take(&stored[..done]));
        done
    }

    /// Rounds at every tap but the first `done`.
    fn round_rest(&mut self, taps: &[Vec<Tap>], done: usize, progress: Progress) -> Result<()> {
        let mut left = taps.iter().flatten().skip(done).peekable();
        let Some(next) = left.peek() else { return Ok(()) };
        let first = self.restore(next.stage)?;
        let mut next_save = Instant::now();
        let tensors = self.lineup.source.tensors();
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
            self.original.finish(&mut self.lineup.original, stage)?;
            for (runner, stream) in self.rungs.iter_mut().filter_map(|rung| rung.running.as_mut()) {
                stream.finish(&mut self.lineup.altered[*runner], stage)?;
            }
            let now = Instant::now();
            if now >= next_save {
                self.rungs.iter().try_for_each(|rung| rung.save_states(stage + 1, &self.original))?;
                next_save = now + now.elapsed() * WORK_PER_SAVE;
            }
        }
        Ok(())
    }

    /// Rounds the tensors of `tap`, and stores them.
    fn round(&mut self, tap: &Tap) -> Result<()> {
        for (runner, stream) in self.rungs.iter_mut().filter_map(|rung| rung.running.as_mut()) {
            stream.advance(&mut self.lineup.altered[*runner], tap.stage, tap.step)?;
        }
        let empty = |rung: &Rung| rung.tensors(tap).into_iter().map(|tensor| (tensor, Vec::new())).collect();
        let mut rounded: Vec<Rounded> = self.rungs.iter().map(empty).collect();
        // A tied head is the embedding too, which must stay what the layers were fitted to.
        let may_move = tap.op.tensors != [self.lineup.original.program().start.embedding.tensor];
        match self.moments {
            Moments::Own => self.round_alone(tap, may_move, &mut rounded[0])?,
            Moments::Shared => self.round_together(tap, may_move, &mut rounded)?,
        }
        for (rung, rounded) in self.rungs.iter().zip(rounded) {
            rounded.iter().try_for_each(|(tensor, experts)| rung.finish(*tensor, experts))?;
        }
        Ok(())
    }

    /// Rounds the only rung with the moments of its own inputs.
    fn round_alone(&mut self, tap: &Tap, may_move: bool, rounded: &mut Rounded) -> Result<()> {
        let lineup = &mut self.lineup;
        let rung = &self.rungs[0];
        let stream = rung.stream().expect("a rung with moments of its own runs");
        let outputs;
        let original = if !may_move {
            Original::Nothing
        } else if tap.adds.is_some() {
            outputs = tap.wanted_outputs(lineup.source, &mut lineup.original, &mut self.original, stream)?;
            Original::Outputs(&outputs)
        } else {
            self.original.advance(&mut lineup.original, tap.stage, tap.step)?;
            Original::Inputs(&self.original)
        };
        for expert in 0..tap.op.experts {
            let samples = tap.samples(expert, stream, original);
            let rounder = lineup.accumulator.rounder(&samples, tap.op.columns, original)?;
            self.scarce += if samples.len() < LEAST_SAMPLES { rounded.len() } else { 0 };
            round_expert(lineup, tap, expert, &rounder, rung, rounded)?;
        }
        Ok(())
    }

    /// Rounds all rungs with the moments of the original's inputs. One that runs adds its own drift.
    fn round_together(&mut self, tap: &Tap, may_move: bool, rounded: &mut [Rounded]) -> Result<()> {
        let lineup = &mut self.lineup;
        self.original.advance(&mut lineup.original, tap.stage, tap.step)?;
        let mut shortfalls = vec![Vec::new(); self.rungs.len()];
        if tap.adds.is_some() && !lineup.altered.is_empty() {
            let wanted = tap.gains(&mut lineup.original, &self.original)?;
            for (rung, shortfalls) in self.rungs.iter().zip(&mut shortfalls) {
                if let Some(stream) = rung.stream() {
                    *shortfalls = tap.shortfalls(&mut lineup.original, &wanted, stream)?;
                }
            }
        }
        for expert in 0..tap.op.experts {
            let unmoved = tap.samples(expert, &self.original, Original::Nothing);
            self.scarce += if unmoved.len() < LEAST_SAMPLES { tap.op.tensors.len() } else { 0 };
            // An expert gets other tokens in each rung.
            let can_share = tap.op.routing.is_none() && unmoved.len() >= LEAST_SAMPLES;
            let accumulator = &lineup.accumulator;
            let shared = can_share.then(|| accumulator.moments(&unmoved, tap.op.columns)).transpose()?;
            // What rounds every rung that has no drift to undo.
            let mut common = None;
            for ((rung, shortfalls), rounded) in self.rungs.iter().zip(&shortfalls).zip(&mut *rounded) {
                if rounded.is_empty() {
                    continue;
                }
                let own;
                let rounder = if let Some(stream) = rung.stream().filter(|_| may_move) {
                    let original = match tap.adds {
                        Some(_) => Original::Shortfalls(shortfalls),
                        None => Original::Inputs(&self.original),
                    };
                    let samples = tap.samples(expert, stream, original);
                    own = match &shared {
                        Some(shared) => accumulator.follow(shared, &unmoved, &samples, original)?,
                        None => accumulator.rounder(&samples, tap.op.columns, original)?,
                    };
                    &own
                } else {
                    let rounder = match (common.take(), &shared) {
                        (Some(rounder), _) => rounder,
                        (None, Some(shared)) => accumulator.factored(shared.clone(), Drift::None, unmoved.len()),
                        (None, None) => accumulator.rounder(&unmoved, tap.op.columns, Original::Nothing)?,
                    };
                    &*common.insert(rounder)
                };
                round_expert(lineup, tap, expert, rounder, rung, rounded)?;
            }
        }
        Ok(())
    }

    /// Takes the stored streams if all are at one stage that is not past `latest`. Gives the stage that is entered next.
    fn restore(&mut self, latest: usize) -> Result<usize> {
        let stored = self.rungs.iter().map(Rung::find_states).collect::<Result<Option<Vec<_>>>>()?;
        let Some(stored) = stored else { return Ok(0) };
        let stage = stored[0].0;
        if stage > latest || stored.iter().any(|(other, _)| *other != stage) {
            return Ok(0);
        }
        for (rung, (_, states)) in self.rungs.iter_mut().zip(&stored) {
            rung.restore_states(states, &mut self.original)?;
        }
        Ok(stage)
    }
}

/// Adds one expert to each of the tensors in `rounded`.
fn round_expert(
    lineup: &Lineup,
    tap: &Tap,
    expert: usize,
    rounder: &Rounder,
    rung: &Rung,
    rounded: &mut Rounded,
) -> Result<()> {
    for (tensor, experts) in rounded {
        let rows = lineup.read(*tensor, expert, tap.op.experts)?;
        let ty = rung.draft.tensors()[*tensor].ty();
        experts.push(lineup.round(rounder, *tensor, expert, &rows, ty)?.0);
    }
    Ok(())
}
