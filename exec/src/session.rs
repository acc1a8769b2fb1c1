//! One growing sequence.

use crate::error::Result;
use crate::fit::MemoryPlan;
use crate::model::Model;
use crate::program::Batch;
use crate::program::op::Op;
use crate::runner::Runner;
use crate::schedule::Request;

/// One growing sequence. Each batch passes through all layers, and every layer keeps its cache.
pub struct Session<'m, 'a> {
    model: &'m Model<'a>,
    runner: Runner<'a>,
    tokens: Vec<u32>,
    /// How many of them the caches reflect.
    cached: usize,
    /// The most that they have reflected since they were last empty.
    furthest: usize,
}

impl<'a> Model<'a> {
    /// Starts a sequence of up to `context` tokens, fed at most `batch` at a time.
    pub fn session(&self, context: usize, batch: usize) -> Result<Session<'_, 'a>> {
        self.check_predicts()?;
        let runner = Runner::open(&[self], &Request::session(context, batch))?.remove(0);
        Ok(Session { model: self, runner, tokens: Vec::new(), cached: 0, furthest: 0 })
    }
}

/// The bytes that `session` holds on the host and then on each GPU, counted from the allocations.
pub fn session_memory(session: &Session) -> Vec<u64> {
    session.runner.allocated()
}

impl Session<'_, '_> {
    /// The memory that the session was planned to take.
    pub fn plan(&self) -> &MemoryPlan {
        &self.runner.schedule().plan
    }

    /// The number of tokens so far.
    pub fn position(&self) -> usize {
        self.tokens.len()
    }

    /// Forgets all tokens from `position` on. A recurrent state cannot be taken back, so a model that
    /// has one forgets everything; [`position`](Self::position) tells what is left.
    pub fn rewind(&mut self, position: usize) {
        if position >= self.position() {
            return;
        }
        self.tokens.truncate(if self.model.description().is_recurrent() { 0 } else { position });
        // Where a sliding layer's ring has moved past the window, the next `feed` fills it again.
        let is_overwritten = self.runner.schedule().program.steps().any(|(step, _)| match step.op {
            Op::Attend(op) => self.furthest > op.shape.cells + position.saturating_sub(op.window.unwrap_or(position)),
            _ => false,
        });
        self.cached = if is_overwritten { 0 } else { self.cached.min(self.position()) };
    }

    /// Appends `tokens`, and returns the logits that follow the last one (none if there is none).
    pub fn feed(&mut self, tokens: &[u32]) -> Result<&[f32]> {
        let position = self.position();
        let context = self.runner.schedule().program.extent.context;
        self.model.check_fits(position + tokens.len(), context)?;
        self.runner.check_tokens(tokens)?;
        self.tokens.extend(tokens);
        let result = self.model.device().install(|| self.catch_up(!tokens.is_empty()));
        if result.is_err() {
            self.tokens.truncate(position);
            self.cached = 0;
        }
        result?;
        if tokens.is_empty() { Ok(&[]) } else { self.runner.logits() }
    }

    /// Runs the tokens that the caches lack, and perhaps the head for the last of them.
    fn catch_up(&mut self, with_logits: bool) -> Result<()> {
        let program = &self.runner.schedule().program;
        let head = program.head();
        let size = program.extent.batch;
        let mut last = 0;
        let is_single = with_logits && self.cached + 1 == self.tokens.len();
        for tokens in self.tokens[self.cached..].chunks(size) {
            let batch = Batch { tokens: tokens.len(), position: self.cached, ..Batch::default() };
            self.runner.embed(tokens, batch)?;
            (self.cached, last) = (self.cached + tokens.len(), tokens.len() - 1);
            self.furthest = if batch.position == 0 { self.cached } else { self.furthest.max(self.cached) };
            if is_single && self.runner.run_token(batch.position)? {
                return self.runner.logits().map(drop);
            }
            (0..head).try_for_each(|stage| self.runner.run_for(Batch { stage, ..batch }, last, &mut Vec::new()))?;
        }
        if !with_logits {
            return self.runner.wait();
        }
        self.runner.run(Batch { stage: head, first: last, tokens: 1, ..Batch::default() }, &mut Vec::new())?;
        self.runner.logits().map(drop)
    }
}
