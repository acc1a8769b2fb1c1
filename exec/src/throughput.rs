//! Tokens a second, measured as llama-bench does: random tokens, and no sampling.

use std::time::{Duration, Instant};

use crate::error::Result;
use crate::model::Model;
use crate::program::DEFAULT_BATCH;
use crate::session::Session;

/// One throughput test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Workload {
    /// Tokens fed in batches.
    pub prompt: usize,
    /// Tokens then fed one at a time.
    pub generation: usize,
    /// Tokens already in the context, untimed.
    pub depth: usize,
    /// The most tokens in a batch.
    pub batch: usize,
    /// Whether an untimed prompt and token come first.
    pub warm_up: bool,
}

impl Workload {
    /// A warmed-up test from an empty context.
    pub fn new(prompt: usize, generation: usize) -> Self {
        Self { prompt, generation, depth: 0, batch: DEFAULT_BATCH, warm_up: true }
    }

    /// Runs the test `repetitions` times and returns how long each took.
    pub fn time(&self, model: &Model, repetitions: usize) -> Result<Vec<Duration>> {
        let context = self.depth.saturating_add(self.prompt).saturating_add(self.generation);
        let mut session = model.session(context, self.batch)?;
        let mut random = fastrand::Rng::with_seed(0);
        let tokens: Vec<u32> = (0..context).map(|_| random.usize(..model.description().vocabulary) as u32).collect();
        let (filler, rest) = tokens.split_at(self.depth);
        let (prompt, generated) = rest.split_at(self.prompt);
        let run = |session: &mut Session, generated: &[u32]| -> Result<Duration> {
            session.rewind(self.depth);
            session.feed(&filler[session.position()..])?;
            let start = Instant::now();
            session.feed(prompt)?;
            generated.chunks(1).try_for_each(|token| session.feed(token).map(drop))?;
            Ok(start.elapsed())
        };
        model.device().install(|| {
            if self.warm_up {
                run(&mut session, &generated[..self.generation.min(1)])?;
            }
            (0..repetitions).map(|_| run(&mut session, generated)).collect()
        })
    }

    /// The tokens a second of a run that took `time`.
    pub fn rate(&self, time: Duration) -> f64 {
        (self.prompt + self.generation) as f64 / time.as_secs_f64()
    }
}
