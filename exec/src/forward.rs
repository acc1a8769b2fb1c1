//! The forward pass, for every family and backend. Its unit is one layer over a batch of tokens.

use std::ops::Range;

use ggufkit_gguf::arch::Position;

use crate::backend::Backend;
use crate::tap::{Site, Tap};
use crate::weights::{Linear, Weights};

/// A backend and the working buffers of one batch.
pub(crate) struct Pass<B: Backend> {
    pub backend: B,
    pub tap: Tap<B>,
    normed: B::Buffer,
    qkv: [B::Buffer; 3],
    attended: B::Buffer,
    inner: B::Buffer,
    linear: B::Buffer,
    /// What a block adds to the hidden states.
    branch: B::Buffer,
    turns: B::Buffer,
    /// The positions that `turns` was computed for.
    turned: Range<usize>,
}

impl<B: Backend> Pass<B> {
    pub fn new(backend: B) -> Self {
        let (normed, qkv, attended, inner, linear, branch, turns, turned) = Default::default();
        Self { backend, tap: Tap::closed(), normed, qkv, attended, inner, linear, branch, turns, turned }
    }

    /// The first hidden states of `tokens`, which start at `position`.
    pub fn embed(&mut self, weights: &Weights<B>, tokens: &[u32], position: usize, hidden: &mut B::Buffer) {
        self.backend.gather(&weights.embedding, tokens, hidden);
        if let Some(table) = &weights.positions {
            let positions: Vec<u32> = (position as u32..).take(tokens.len()).collect();
            self.backend.gather(table, &positions, &mut self.branch);
            self.backend.add(hidden, &self.branch);
        }
    }

    /// Takes the hidden states of the tokens at `positions` through one layer.
    pub fn layer(
        &mut self,
        weights: &Weights<B>,
        index: usize,
        cache: &mut B::Cache,
        positions: Range<usize>,
        hidden: &mut B::Buffer,
    ) {
        let (backend, model, layer) = (&mut self.backend, &weights.model, &weights.layers[index]);
        let mut observe =
            |backend: &B, site, input: &B::Buffer| self.tap.observe(backend, site, input, positions.len());

        backend.normalise(&layer.attention_norm, hidden, &mut self.normed);
        observe(backend, Site::Attention(index), &self.normed);
        for (linear, out) in layer.qkv.iter().zip(&mut self.qkv) {
            apply(backend, linear, &self.normed, out);
        }
        if model.family.position != Position::Learned {
            if self.turned != positions {
                backend.upload(&turns(&weights.frequencies, positions.clone()), &mut self.turns);
                self.turned = positions.clone();
            }
            for queries_or_keys in &mut self.qkv[..2] {
                backend.rotate(model, queries_or_keys, &self.turns);
            }
        }
        backend.attend(cache, positions.start, &self.qkv, &mut self.attended);
        observe(backend, Site::Attended(index), &self.attended);
        apply(backend, &layer.attention_output, &self.attended, &mut self.branch);
        backend.add(hidden, &self.branch);

        backend.normalise(&layer.feed_forward_norm, hidden, &mut self.normed);
        observe(backend, Site::FeedForward(index), &self.normed);
        apply(backend, layer.gate.as_ref().unwrap_or(&layer.up), &self.normed, &mut self.inner);
        if layer.gate.is_some() {
            apply(backend, &layer.up, &self.normed, &mut self.linear);
        }
        backend.activate(model.family.activation, &mut self.inner, layer.gate.as_ref().and(Some(&self.linear)));
        observe(backend, Site::Inner(index), &self.inner);
        apply(backend, &layer.down, &self.inner, &mut self.branch);
        backend.add(hidden, &self.branch);
    }

    /// Shows the tap what the output head would multiply, from the last hidden states of `tokens` tokens.
    pub fn observe_head(&mut self, weights: &Weights<B>, hidden: &B::Buffer, tokens: usize) {
        self.backend.normalise(&weights.output_norm, hidden, &mut self.normed);
        self.tap.observe(&self.backend, Site::Head, &self.normed, tokens);
    }

    /// The logits of some of the tokens of a batch, from their last hidden states.
    pub fn logits(&mut self, weights: &Weights<B>, hidden: &B::Buffer, tokens: Range<usize>, logits: &mut B::Buffer) {
        let width = weights.model.width;
        self.backend.select(hidden, tokens.start * width..tokens.end * width, &mut self.branch);
        self.backend.normalise(&weights.output_norm, &self.branch, &mut self.normed);
        self.backend.multiply(weights.output.as_ref().unwrap_or(&weights.embedding), &self.normed, logits);
    }
}

fn apply<B: Backend>(backend: &mut B, linear: &Linear<B>, input: &B::Buffer, out: &mut B::Buffer) {
    backend.multiply(&linear.matrix, input, out);
    if let Some(bias) = &linear.bias {
        backend.add(out, bias);
    }
}

/// The cosine and sine of each rotated pair at each position. Angles are f64, since an f32 loses
/// the phase of the fast pairs within a long context.
fn turns(frequencies: &[f64], positions: Range<usize>) -> Vec<f32> {
    let angles = positions.flat_map(|position| frequencies.iter().map(move |frequency| position as f64 * frequency));
    angles.flat_map(|angle| [angle.cos() as f32, angle.sin() as f32]).collect()
}
