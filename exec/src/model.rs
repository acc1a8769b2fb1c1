//! A loaded model, and the two orders in which its layers are run.

use std::ops::Range;

use ggufkit_gguf::TensorSource;
use ggufkit_gguf::arch::Hyperparameters;

use crate::backend::Backend;
use crate::cpu::Cpu;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::forward::Pass;
use crate::tap::{Site, Tap};
use crate::weights::Weights;

/// Tokens that go through a layer together, unless a session asks otherwise.
pub const DEFAULT_BATCH: usize = 512;

type Buffer = <Cpu as Backend>::Buffer;
type Cache = <Cpu as Backend>::Cache;

/// A model that is ready to run. Its weights stay in the source's mapping where they can.
pub struct Model<'a> {
    source: &'a dyn TensorSource,
    device: Device,
    weights: Weights<'a, Cpu>,
}

impl<'a> Model<'a> {
    /// Checks `source` against its family and loads it onto `device`.
    pub fn load(source: &'a dyn TensorSource, device: &Device) -> Result<Self> {
        Ok(Self { source, device: device.clone(), weights: Weights::load(&Cpu::new(device), source)? })
    }

    /// What the model was loaded from.
    pub fn source(&self) -> &'a dyn TensorSource {
        self.source
    }

    /// The model's dimensions.
    pub fn hyperparameters(&self) -> &Hyperparameters {
        &self.weights.model
    }

    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    /// The longest context that can run. Only learned positions set a hard limit.
    pub fn max_context(&self) -> Option<usize> {
        self.weights.positions.as_ref().map(|_| self.weights.model.trained_context)
    }

    /// Checks that a sequence of `context` tokens can run.
    pub fn check_context(&self, context: usize) -> Result<()> {
        self.check_fits(context, self.max_context().unwrap_or(usize::MAX))
    }

    /// Starts a sequence of up to `context` tokens, fed at most `batch` at a time.
    pub fn session(&self, context: usize, batch: usize) -> Result<Session<'_, 'a>> {
        let pass = self.pass(context)?;
        let caches = self.weights.layers.iter().map(|_| pass.backend.cache(&self.weights.model, context));
        let caches = caches.collect::<Result<_>>()?;
        let (hidden, logits) = Default::default();
        Ok(Session { model: self, pass, caches, hidden, logits, context, batch: batch.max(1), position: 0 })
    }

    /// Starts evaluating separate sequences of `context` tokens.
    pub(crate) fn evaluator(&self, context: usize) -> Result<Evaluator<'_, 'a>> {
        let pass = self.pass(context)?;
        let cache = pass.backend.cache(&self.weights.model, context)?;
        Ok(Evaluator { model: self, pass, cache, batches: Vec::new(), logits: Buffer::default() })
    }

    fn pass(&self, context: usize) -> Result<Pass<Cpu>> {
        self.check_context(context)?;
        Ok(Pass::new(Cpu::new(&self.device)))
    }

    fn check_fits(&self, asked: usize, limit: usize) -> Result<()> {
        if asked <= limit { Ok(()) } else { Err(Error::Context { path: self.source.path().into(), asked, limit }) }
    }

    fn embed(&self, pass: &mut Pass<Cpu>, tokens: &[u32], position: usize, hidden: &mut Buffer) -> Result<()> {
        let vocabulary = self.weights.model.vocabulary;
        if let Some(&token) = tokens.iter().find(|&&token| token as usize >= vocabulary) {
            return Err(Error::Token { path: self.source.path().into(), token, vocabulary });
        }
        pass.embed(&self.weights, tokens, position, hidden);
        self.check_finite(pass, hidden, || "the embedding".into())
    }

    fn layer(
        &self,
        pass: &mut Pass<Cpu>,
        layer: usize,
        cache: &mut Cache,
        positions: Range<usize>,
        hidden: &mut Buffer,
    ) -> Result<()> {
        pass.layer(&self.weights, layer, cache, positions, hidden);
        self.check_finite(pass, hidden, || format!("layer {layer}"))
    }

    fn logits(&self, pass: &mut Pass<Cpu>, hidden: &Buffer, tokens: Range<usize>, logits: &mut Buffer) -> Result<()> {
        pass.logits(&self.weights, hidden, tokens, logits);
        self.check_finite(pass, logits, || "the output head".into())
    }

    fn check_finite(&self, pass: &Pass<Cpu>, buffer: &Buffer, place: impl Fn() -> String) -> Result<()> {
        if pass.backend.is_finite(buffer) {
            return Ok(());
        }
        Err(Error::NotFinite { path: self.source.path().into(), place: place() })
    }
}

/// One growing sequence. Each batch passes through all layers, and every layer keeps its cache.
pub struct Session<'m, 'a> {
    model: &'m Model<'a>,
    pass: Pass<Cpu>,
    caches: Vec<Cache>,
    hidden: Buffer,
    logits: Buffer,
    context: usize,
    batch: usize,
    position: usize,
}

impl Session<'_, '_> {
    /// The number of tokens so far.
    pub fn position(&self) -> usize {
        self.position
    }

    /// Forgets all tokens from `position` on.
    pub fn rewind(&mut self, position: usize) {
        self.position = self.position.min(position);
    }

    /// Appends `tokens`, and returns the logits that follow the last one (none if there is none).
    pub fn feed(&mut self, tokens: &[u32]) -> Result<&[f32]> {
        let model = self.model;
        model.check_fits(self.position + tokens.len(), self.context)?;
        let Some(last) = tokens.len().checked_sub(1).map(|last| last % self.batch) else { return Ok(&[]) };
        model.device.install(|| {
            for batch in tokens.chunks(self.batch) {
                let positions = self.position..self.position + batch.len();
                model.embed(&mut self.pass, batch, positions.start, &mut self.hidden)?;
                for (layer, cache) in self.caches.iter_mut().enumerate() {
                    model.layer(&mut self.pass, layer, cache, positions.clone(), &mut self.hidden)?;
                }
                self.position = positions.end;
            }
            model.logits(&mut self.pass, &self.hidden, last..last + 1, &mut self.logits)
        })?;
        Ok(self.pass.backend.download(&mut self.logits))
    }
}

/// Scores whole sequences. All batches pass through one layer before any enters the next, so a
/// single layer's cache serves the whole model.
pub(crate) struct Evaluator<'m, 'a> {
    model: &'m Model<'a>,
    pass: Pass<Cpu>,
    cache: Cache,
    /// The hidden states of each [`DEFAULT_BATCH`] tokens.
    batches: Vec<Buffer>,
    logits: Buffer,
}

impl Evaluator<'_, '_> {
    /// Makes runs sum the squares of the inputs to the layers' matrices.
    pub fn tapped(mut self) -> Self {
        self.pass.tap = Tap::open();
        self
    }

    /// Does the same for the output head, after a run of `tokens` tokens.
    pub fn observe_head(&mut self, tokens: usize) {
        for (start, hidden) in (0..tokens).step_by(DEFAULT_BATCH).zip(&self.batches) {
            self.pass.observe_head(&self.model.weights, hidden, DEFAULT_BATCH.min(tokens - start));
        }
    }

    /// Takes the sums of each site so far, with the number of tokens in them.
    pub fn observed(&mut self) -> impl Iterator<Item = (Site, Vec<f32>, u64)> {
        let (sites, backend) = (self.pass.tap.drain(), &self.pass.backend);
        sites.into_iter().map(|(site, mut squares)| (site, backend.download(&mut squares.sums).into(), squares.tokens))
    }

    /// Computes the last hidden states of `tokens`.
    pub fn run(&mut self, tokens: &[u32]) -> Result<()> {
        let model = self.model;
        let spans =
            || (0..tokens.len()).step_by(DEFAULT_BATCH).map(|start| start..tokens.len().min(start + DEFAULT_BATCH));
        self.batches.resize_with(spans().len(), Buffer::default);
        for (span, hidden) in spans().zip(&mut self.batches) {
            model.embed(&mut self.pass, &tokens[span.clone()], span.start, hidden)?;
        }
        for layer in 0..model.weights.layers.len() {
            for (span, hidden) in spans().zip(&mut self.batches) {
                model.layer(&mut self.pass, layer, &mut self.cache, span, hidden)?;
            }
        }
        Ok(())
    }

    /// The logits at `positions` of the last run, which must lie within one batch.
    pub fn logits(&mut self, positions: Range<usize>) -> Result<&[f32]> {
        let (hidden, first) = (&self.batches[positions.start / DEFAULT_BATCH], positions.start % DEFAULT_BATCH);
        self.model.logits(&mut self.pass, hidden, first..first + positions.len(), &mut self.logits)?;
        Ok(self.pass.backend.download(&mut self.logits))
    }
}
