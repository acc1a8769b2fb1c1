//! One vector for a text, or scores for a query and a document.

mod head;
mod input;

use ggufkit_gguf::arch::Pooling;

use self::head::Head;
pub(crate) use self::input::Inputs;
use crate::error::{Error, Result};
use crate::model::Model;
use crate::program::Batch;
use crate::runner::Runner;
use crate::schedule::Request;

/// Runs separate sequences through a model, and pools each one's vectors.
pub struct Embedder<'m, 'a> {
    model: &'m Model<'a>,
    runner: Runner<'a>,
    head: Head,
}

impl<'a> Model<'a> {
    /// The pooling that its header states, or else the mean for an encoder and the last token for a decoder.
    pub fn pooling(&self) -> Pooling {
        match self.description().pooling {
            Pooling::None if self.description().predicts_tokens() => Pooling::Last,
            Pooling::None => Pooling::Mean,
            stated => stated,
        }
    }

    /// Prepares for sequences of up to `context` tokens.
    pub fn embedder(&self, context: usize, pooling: Pooling) -> Result<Embedder<'_, 'a>> {
        self.check_context(context)?;
        let head = Head::load(self, pooling)?;
        let request = Request { chunks: Some(1), ..Request::session(context, self.device().batch) };
        Ok(Embedder { model: self, runner: Runner::open(&[self], &request)?.remove(0), head })
    }
}

impl Embedder<'_, '_> {
    /// The vector of `tokens`, not normalised. Without pooling it is that of each token in turn, and for a reranker
    /// it holds the scores.
    pub fn embed(&mut self, tokens: &[u32]) -> Result<Vec<f32>> {
        if tokens.is_empty() {
            return Err(Error::Pooling { path: self.model.source().path().into(), problem: "a text has no tokens" });
        }
        self.model.check_fits(tokens.len(), self.runner.program().extent.context)?;
        let hidden = self.model.device().install(|| self.last_hidden_states(tokens))?;
        Ok(self.head.apply(hidden))
    }

    fn last_hidden_states(&mut self, tokens: &[u32]) -> Result<Vec<f32>> {
        let size = self.runner.program().extent.batch;
        let stride = self.runner.program().residual.width;
        let batch = |lane: usize, tokens: &[u32]| Batch {
            lane,
            position: lane * size,
            tokens: tokens.len(),
            ..Batch::default()
        };
        for (lane, tokens) in tokens.chunks(size).enumerate() {
            self.runner.embed(tokens, batch(lane, tokens))?;
        }
        for stage in 0..self.model.description().layers.len() {
            for (lane, tokens) in tokens.chunks(size).enumerate() {
                self.runner.run(Batch { stage, ..batch(lane, tokens) }, &mut Vec::new())?;
            }
        }
        let width = self.model.description().width;
        let mut hidden = Vec::with_capacity(tokens.len() * width);
        for lane in 0..tokens.len().div_ceil(size) {
            hidden.extend(self.runner.residual(lane)?.chunks(stride).flat_map(|token| &token[..width]));
        }
        Ok(hidden)
    }
}

fn dot(first: &[f32], second: &[f32]) -> f64 {
    first.iter().zip(second).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

/// The cosine of the angle between two vectors. It is zero if either is.
pub(crate) fn cosine(first: &[f32], second: &[f32]) -> f64 {
    dot(first, second) / (dot(first, first) * dot(second, second)).sqrt().max(f64::MIN_POSITIVE)
}

/// Gives `vector` a length of one, unless it is zero.
pub(crate) fn normalise(vector: &mut [f32]) {
    let length = dot(vector, vector).sqrt().max(f64::MIN_POSITIVE);
    vector.iter_mut().for_each(|value| *value = (f64::from(*value) / length) as f32);
}
