//! The pass that rounds every matrix in turn, for one output or for the rungs of a ladder.

use std::time::{Duration, Instant};

use ggufkit_quant::internal::{Drift, LEAST_SAMPLES};

use super::assignment::Moments;
use super::gradients::{Gradients, Guidance};
use super::lineup::Lineup;
use super::memory::Reservation;
use super::moments::Pool;
use super::rounding::Rounding;
use super::rung::Rung;
use super::stream::Stream;
use super::tap::{Original, Sample, Tap};
use super::text::Text;
use super::{Calibrator, Progress};
use crate::backend::shelf::Held;
use crate::error::Result;
use crate::program::op::Routing;

/// After saving the states, a pass works this many times as long as the save took, so saving takes 2% of its time.
const WORK_PER_SAVE: u32 = 50;
/// What the first save is expected to manage.
const FLOATS_A_SECOND: usize = 100_000_000;

/// What all rungs are rounded with.
pub(super) struct Work<'w> {
    pub text: &'w Text,
    pub gradients: Option<&'w Gradients>,
    pub moments: Moments,
}

struct Pass<'p> {
    lineup: Lineup<'p>,
    work: Work<'p>,
    original: Stream,
    rungs: Vec<Rung<'p>>,
    /// Experts' matrices that saw too few tokens for feedback.
    scarce: usize,
}

pub(super) fn run(
    calibrator: &Calibrator,
    reservation: &Reservation,
    work: Work,
    mut rungs: Vec<Rung>,
    progress: Progress,
) -> Result<()> {
    let running: Vec<_> = rungs.iter().filter(|rung| rung.runs).map(|rung| rung.draft).collect();
    let mut lineup = Lineup::open(calibrator.model.source(), &running, reservation, calibrator.store.folder())?;
    lineup.accumulator.effort = work.text.effort;
    let taps =
        Tap::by_stage(lineup.original.program(), |tensor| rungs.iter().any(|rung| rung.wanted.contains(&tensor)));
    let shelf = &lineup.accumulator.shelf;
    let original = Stream::embed(&mut lineup.original, shelf, &work.text.sequences)?;
    for (rung, (number, runner)) in rungs.iter_mut().filter(|rung| rung.runs).zip(lineup.altered.iter_mut().enumerate())
    {
        rung.running = Some((number, Stream::embed(runner, shelf, &work.text.sequences)?));
    }
    let mut pass = Pass { lineup, work, original, rungs, scarce: 0 };

    let device = &reservation.device;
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
    Ok(())
}

/// The inputs of a tap's matrices in one stream.
struct Inputs<'s> {
    original: Original<'s>,
    /// Those of each expert.
    samples: Vec<Vec<Sample<'s>>>,
}

impl<'s> Inputs<'s> {
    fn take(tap: &Tap, stream: &'s Stream, original: Original<'s>, guidance: Option<&Guidance>) -> Result<Self> {
        Ok(Self { original, samples: tap.samples(stream, original, guidance.map(|it| &it.factors[..]))? })
    }

    fn pool(&self, tap: &Tap, lineup: &Lineup) -> Result<Option<Pool>> {
        if !tap.has_common_inputs() {
            return Ok(None);
        }
        lineup.accumulator.pool(&self.samples, Routing::results(tap.op.routing), tap.op.columns, self.original)
    }

    /// Rounds each expert of all `roundings` with the moments of these inputs. Counts the experts that have too few.
    fn round(&self, tap: &Tap, lineup: &Lineup, roundings: &mut [&mut Rounding]) -> Result<usize> {
        let pool = self.pool(tap, lineup)?;
        for (expert, samples) in self.samples.iter().enumerate() {
            let fitting = lineup.accumulator.fitting(samples, tap.op.columns, self.original, pool.as_ref())?;
            roundings.iter_mut().try_for_each(|rounding| rounding.add(lineup, &fitting, expert))?;
        }
        Ok(self.samples.iter().filter(|samples| pool.is_none() && samples.len() < LEAST_SAMPLES).count())
    }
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
        let floats = self.original.residuals().map(Held::len).sum::<usize>() * (1 + self.rungs.len());
        let mut next_save = Instant::now() + Duration::from_secs((floats / FLOATS_A_SECOND) as u64) * WORK_PER_SAVE;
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
        let guidance = self.work.gradients.map(|gradients| gradients.guidance(tap)).transpose()?.flatten();
        let rows = guidance.as_ref().and_then(|guidance| guidance.rows.as_ref());
        let mut roundings: Vec<_> =
            self.rungs.iter().map(|rung| Rounding::new(&self.lineup, tap, rung, rows)).collect();
        // A tied head is the embedding too, which must stay what the layers were fitted to.
        let may_move = tap.op.tensors != [self.lineup.original.program().start.embedding.tensor];
        let scarce = match self.work.moments {
            Moments::Own => self.round_alone(tap, may_move, guidance.as_ref(), &mut roundings[0])?,
            Moments::Shared => self.round_together(tap, may_move, guidance.as_ref(), &mut roundings)?,
        };
        self.scarce += scarce * tap.op.tensors.len();
        self.rungs.iter().zip(roundings).try_for_each(|(rung, rounding)| rounding.store(rung))
    }

    /// Rounds the only rung with the moments of its own inputs. Counts the experts that have too few.
    fn round_alone(
        &mut self,
        tap: &Tap,
        may_move: bool,
        guidance: Option<&Guidance>,
        rounding: &mut Rounding,
    ) -> Result<usize> {
        let lineup = &mut self.lineup;
        let stream = self.rungs[0].stream().expect("a rung with moments of its own runs");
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
        Inputs::take(tap, stream, original, guidance)?.round(tap, lineup, &mut [rounding])
    }

    /// The same for all rungs, with the moments of the original's inputs. One that runs adds its own drift.
    fn round_together(
        &mut self,
        tap: &Tap,
        may_move: bool,
        guidance: Option<&Guidance>,
        roundings: &mut [Rounding],
    ) -> Result<usize> {
        let lineup = &mut self.lineup;
        self.original.advance(&mut lineup.original, tap.stage, tap.step)?;
        let undoes_gains = tap.adds.is_some() && !lineup.altered.is_empty();
        let gains = if undoes_gains { tap.gains(&mut lineup.original, &self.original)? } else { Vec::new() };
        let unmoved = Inputs::take(tap, &self.original, Original::Nothing, guidance)?;
        // An expert gets other tokens in each rung.
        let of_all =
            Some(&unmoved.samples[0]).filter(|samples| tap.op.routing.is_none() && samples.len() >= LEAST_SAMPLES);
        let shared = of_all.map(|samples| lineup.accumulator.statistics(samples, tap.op.columns, Original::Nothing));
        let shared = shared.transpose()?.map(|(moments, _)| moments).zip(of_all);

        let mut scarce = 0;
        let mut without_drift = Vec::new();
        for (rung, rounding) in self.rungs.iter().zip(roundings).filter(|(_, rounding)| !rounding.is_empty()) {
            let Some(stream) = rung.stream().filter(|_| may_move) else {
                without_drift.push(rounding);
                continue;
            };
            let shortfalls =
                if undoes_gains { tap.shortfalls(&mut lineup.original, &gains, stream)? } else { Vec::new() };
            let original =
                if undoes_gains { Original::Shortfalls(&shortfalls) } else { Original::Inputs(&self.original) };
            let inputs = Inputs::take(tap, stream, original, guidance)?;
            match &shared {
                Some((moments, unmoved)) => {
                    let fitting = lineup.accumulator.follow(moments, unmoved, &inputs.samples[0], original)?;
                    rounding.add(lineup, &fitting, 0)?;
                }
                None => scarce = inputs.round(tap, lineup, &mut [rounding])?,
            }
        }
        match shared {
            _ if without_drift.is_empty() => {}
            Some((moments, samples)) => {
                let fitting = lineup.accumulator.factored(moments, Drift::None, samples.len())?;
                without_drift.into_iter().try_for_each(|rounding| rounding.add(lineup, &fitting, 0))?;
            }
            None => scarce = unmoved.round(tap, lineup, &mut without_drift)?,
        }
        Ok(scarce)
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
