//! A loaded model, and the two orders in which its layers are run.

use std::collections::BTreeMap;
use std::ops::Range;

use ggufkit_gguf::TensorSource;
use ggufkit_gguf::arch::{Hyperparameters, LayerKind};

use crate::backend::Backend;
use crate::cpu::Cpu;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::forward::{Memory, Pass};
use crate::tap::{Squares, Tap};
use crate::weights::Weights;

/// Tokens that go through a layer together, unless a session asks otherwise.
pub const DEFAULT_BATCH: usize = 512;

type Buffer = <Cpu as Backend>::Buffer;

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
        let model = &self.weights.model;
        let memory = |layer| Memory::new(&pass.products.backend, model, model.layer_kind(layer), context);
        let memories = (0..model.layers).map(memory).collect::<Result<_>>()?;
        let (hidden, logits) = Default::default();
        Ok(Session { model: self, pass, memories, hidden, logits, context, batch: batch.max(1), position: 0 })
    }

    /// Starts evaluating separate sequences of `context` tokens.
    pub(crate) fn evaluator(&self, context: usize) -> Result<Evaluator<'_, 'a>> {
        let pass = self.pass(context)?;
        let memory = |kind| Memory::new(&pass.products.backend, &self.weights.model, kind, context);
        let state = self.weights.model.recurrence.map(|_| memory(LayerKind::Recurrent)).transpose()?;
        Ok(Evaluator {
            model: self,
            cache: memory(LayerKind::Full)?,
            state,
            pass,
            batches: Vec::new(),
            logits: Buffer::default(),
        })
    }

    fn pass(&self, context: usize) -> Result<Pass<Cpu>> {
        self.check_context(context)?;
        Ok(Pass::new(Cpu::new(&self.device), &self.weights, context))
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
        memory: &mut Memory<Cpu>,
        positions: Range<usize>,
        hidden: &mut Buffer,
    ) -> Result<()> {
        pass.layer(&self.weights, layer, memory, positions, hidden);
        self.check_finite(pass, hidden, || format!("layer {layer}"))
    }

    fn logits(&self, pass: &mut Pass<Cpu>, hidden: &Buffer, tokens: Range<usize>, logits: &mut Buffer) -> Result<()> {
        pass.logits(&self.weights, hidden, tokens, logits);
        self.check_finite(pass, logits, || "the output head".into())
    }

    fn check_finite(&self, pass: &Pass<Cpu>, buffer: &Buffer, place: impl Fn() -> String) -> Result<()> {
        if pass.products.backend.is_finite(buffer) {
            return Ok(());
        }
        Err(Error::NotFinite { path: self.source.path().into(), place: place() })
    }
}

/// One growing sequence. Each batch passes through all layers, and every layer keeps its cache.
pub struct Session<'m, 'a> {
    model: &'m Model<'a>,
    pass: Pass<Cpu>,
    memories: Vec<Memory<Cpu>>,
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

    /// Forgets all tokens from `position` on. A recurrent state cannot be taken back, so a model that
    /// has one forgets everything; [`position`](Self::position) tells what is left.
    pub fn rewind(&mut self, position: usize) {
        if position < self.position {
            self.position = if self.model.weights.model.recurrence.is_some() { 0 } else { position };
        }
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
                for (layer, memory) in self.memories.iter_mut().enumerate() {
                    model.layer(&mut self.pass, layer, memory, positions.clone(), &mut self.hidden)?;
                }
                self.position = positions.end;
            }
            model.logits(&mut self.pass, &self.hidden, last..last + 1, &mut self.logits)
        })?;
        Ok(self.pass.products.backend.download(&mut self.logits))
    }
}

/// Scores whole sequences. All batches pass through one layer before any enters the next, so a
/// single layer's cache serves the whole model.
pub(crate) struct Evaluator<'m, 'a> {
    model: &'m Model<'a>,
    pass: Pass<Cpu>,
    cache: Memory<Cpu>,
    /// For recurrent layers, if the model has any.
    state: Option<Memory<Cpu>>,
    /// The hidden states of each [`DEFAULT_BATCH`] tokens.
    batches: Vec<Buffer>,
    logits: Buffer,
}

impl Evaluator<'_, '_> {
    /// Makes runs sum the squares of the inputs to the layers' matrices.
    pub fn tapped(mut self) -> Self {
        self.pass.products.tap = Tap::open();
        self
    }

    /// Does the same for the output head, after a run of `tokens` tokens.
    pub fn observe_head(&mut self, tokens: usize) {
        for (start, hidden) in (0..tokens).step_by(DEFAULT_BATCH).zip(&self.batches) {
            self.pass.observe_head(&self.model.weights, hidden, DEFAULT_BATCH.min(tokens - start));
        }
    }

    /// Takes what was summed so far: tensors, and for each of their experts the sums and the tokens.
    pub fn observed(&mut self) -> Vec<(Vec<usize>, Vec<f32>, Vec<u64>)> {
        let (seen, backend) = (self.pass.products.tap.drain(), &self.pass.products.backend);
        let gather = |(tensors, experts): (Vec<usize>, BTreeMap<usize, Squares<Buffer>>)| {
            let info = &self.model.source.tensors()[tensors[0]];
            let (columns, count) = (info.row_len() as usize, info.shape().get(2).map_or(1, |&count| count as usize));
            let (mut sums, mut counts) = (vec![0.0; columns * count], vec![0; count]);
            for (expert, mut squares) in experts {
                sums[expert * columns..][..columns].copy_from_slice(backend.download(&mut squares.sums));
                counts[expert] = squares.tokens;
            }
            (tensors, sums, counts)
        };
        seen.into_iter().map(gather).collect()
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
            let is_recurrent = model.weights.model.layer_kind(layer) == LayerKind::Recurrent;
            let memory = self.state.as_mut().filter(|_| is_recurrent).unwrap_or(&mut self.cache);
            for (span, hidden) in spans().zip(&mut self.batches) {
                model.layer(&mut self.pass, layer, memory, span, hidden)?;
            }
        }
        Ok(())
    }

    /// The logits at `positions` of the last run, which must lie within one batch.
    pub fn logits(&mut self, positions: Range<usize>) -> Result<&[f32]> {
        let (hidden, first) = (&self.batches[positions.start / DEFAULT_BATCH], positions.start % DEFAULT_BATCH);
        self.model.logits(&mut self.pass, hidden, first..first + positions.len(), &mut self.logits)?;
        Ok(self.pass.products.backend.download(&mut self.logits))
    }
}
