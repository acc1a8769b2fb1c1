//! The forward pass, for every family and backend. Its unit is one layer over a batch of tokens.

mod mixer;
mod rotation;
mod transform;

use std::ops::Range;

use ggufkit_gguf::arch::LayerKind;

pub(crate) use self::mixer::Memory;
use self::mixer::MixerBuffers;
use self::rotation::Rotation;
use self::transform::TransformBuffers;
use crate::backend::{Backend, Normalisation};
use crate::tap::Tap;
use crate::weights::{Linear, Weights};

/// A backend, and the tap that sees what its matrices multiply.
pub(crate) struct Products<B: Backend> {
    pub backend: B,
    pub tap: Tap<B>,
}

/// The vectors of some tokens, on their way into matrices.
struct Input<'i, B: Backend> {
    values: &'i B::Buffer,
    tokens: usize,
    /// The expert that they were routed to; zero for any other matrix.
    expert: usize,
}

impl<'i, B: Backend> Input<'i, B> {
    fn new(values: &'i B::Buffer, tokens: usize) -> Self {
        Self { values, tokens, expert: 0 }
    }
}

impl<B: Backend> Products<B> {
    /// Applies each of several matrices to one input.
    fn apply<const N: usize>(&mut self, linears: [&Linear<B>; N], input: &Input<B>, outputs: [&mut B::Buffer; N]) {
        self.tap.observe(&self.backend, &linears.map(|linear| linear.tensor), input.expert, input.values, input.tokens);
        for (linear, out) in linears.into_iter().zip(outputs) {
            self.apply_unseen(linear, input.values, out);
        }
    }

    fn apply_unseen(&mut self, linear: &Linear<B>, input: &B::Buffer, out: &mut B::Buffer) {
        self.backend.multiply(&linear.matrix, input, out);
        self.scale(out, linear.scale.unwrap_or(1.0));
        if let Some(bias) = &linear.bias {
            self.backend.add(out, bias);
        }
    }

    fn scale(&self, values: &mut B::Buffer, factor: f32) {
        if factor != 1.0 {
            self.backend.scale(values, factor);
        }
    }

    /// Normalises `values` if there is a norm, with the help of `spare`.
    fn normalise(&self, norm: Option<&Normalisation<B::Buffer>>, values: &mut B::Buffer, spare: &mut B::Buffer) {
        if let Some(norm) = norm {
            self.backend.normalise(norm, values, spare);
            std::mem::swap(values, spare);
        }
    }
}

/// The working buffers of one batch.
pub(crate) struct Pass<B: Backend> {
    pub products: Products<B>,
    normed: B::Buffer,
    /// What a block adds to the hidden states.
    branch: B::Buffer,
    spare: B::Buffer,
    mixer: MixerBuffers<B::Buffer>,
    transform: TransformBuffers<B::Buffer>,
    /// For full and for sliding layers.
    rotations: [Rotation<B::Buffer>; 2],
}

impl<B: Backend> Pass<B> {
    /// A pass over sequences of up to `context` tokens.
    pub fn new(backend: B, weights: &Weights<B>, context: usize) -> Self {
        let (model, (normed, branch, spare, mixer, transform)) = (&weights.model, Default::default());
        let divisors = weights.rope_divisors[usize::from(context > model.rope.original_context)].as_deref();
        let rotations = [&model.rope, &model.sliding_rope].map(|rope| Rotation::new(rope, divisors));
        Self { products: Products { backend, tap: Tap::closed() }, normed, branch, spare, mixer, transform, rotations }
    }

    /// The first hidden states of `tokens`, which start at `position`.
    pub fn embed(&mut self, weights: &Weights<B>, tokens: &[u32], position: usize, hidden: &mut B::Buffer) {
        let backend = &self.products.backend;
        backend.gather(&weights.embedding.matrix, tokens, hidden);
        self.products.scale(hidden, weights.model.scales.embedding);
        if let Some(table) = &weights.positions {
            let positions: Vec<u32> = (position as u32..).take(tokens.len()).collect();
            backend.gather(&table.matrix, &positions, &mut self.branch);
            backend.add(hidden, &self.branch);
        }
    }

    /// Takes the hidden states of the tokens at `positions` through one layer.
    pub fn layer(
        &mut self,
        weights: &Weights<B>,
        index: usize,
        memory: &mut Memory<B>,
        positions: Range<usize>,
        hidden: &mut B::Buffer,
    ) {
        let (model, layer, products) = (&weights.model, &weights.layers[index], &mut self.products);
        let window = match model.layer_kind(index) {
            LayerKind::Sliding(window) => Some(window),
            LayerKind::Full | LayerKind::Recurrent => None,
        };
        let mut add = |products: &Products<B>, norm: &Option<_>, branch: &mut B::Buffer, hidden: &mut B::Buffer| {
            products.normalise(norm.as_ref(), branch, &mut self.spare);
            products.scale(branch, model.scales.residual);
            products.backend.add(hidden, branch);
        };

        products.backend.normalise(&layer.mixer.before, hidden, &mut self.normed);
        let turns = self.rotations[usize::from(window.is_some())].turns(&products.backend, model, &positions);
        let place = mixer::Place { model, position: positions.start, window, turns };
        let input = Input::new(&self.normed, positions.len());
        self.mixer.run(products, &layer.mixer.block, &place, memory, &input, &mut self.branch);

        if model.parallel_residual {
            products.backend.normalise(&layer.transform.before, hidden, &mut self.normed);
        }
        add(products, &layer.mixer.after, &mut self.branch, hidden);
        if !model.parallel_residual {
            products.backend.normalise(&layer.transform.before, hidden, &mut self.normed);
        }
        let input = Input::new(&self.normed, positions.len());
        self.transform.run(products, model, &layer.transform.block, &input, &mut self.branch);
        add(products, &layer.transform.after, &mut self.branch, hidden);
    }

    /// Shows the tap what an untied output head would multiply, from the last hidden states.
    pub fn observe_head(&mut self, weights: &Weights<B>, hidden: &B::Buffer, tokens: usize) {
        let (Some(head), Products { backend, tap }) = (&weights.output, &mut self.products) else { return };
        backend.normalise(&weights.output_norm, hidden, &mut self.normed);
        tap.observe(backend, &[head.tensor], 0, &self.normed, tokens);
    }

    /// The logits of some of the tokens of a batch, from their last hidden states.
    pub fn logits(&mut self, weights: &Weights<B>, hidden: &B::Buffer, tokens: Range<usize>, logits: &mut B::Buffer) {
        let (model, products) = (&weights.model, &mut self.products);
        products.backend.select(hidden, tokens.start * model.width..tokens.end * model.width, &mut self.branch);
        products.backend.normalise(&weights.output_norm, &self.branch, &mut self.normed);
        products.apply_unseen(weights.output.as_ref().unwrap_or(&weights.embedding), &self.normed, logits);
        products.scale(logits, model.scales.logits);
        if let Some(cap) = model.scales.logit_cap {
            products.backend.soft_cap(logits, cap);
        }
    }
}
