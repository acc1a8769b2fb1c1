//! The half of a layer that passes information between tokens.

use ggufkit_gguf::arch::{Activation, Hyperparameters, LayerKind};

use super::{Input, Products};
use crate::backend::{AttentionOptions, Backend};
use crate::error::Result;
use crate::weights::{Attention, Delta, Mixer};

/// What a layer keeps of earlier tokens.
pub(crate) enum Memory<B: Backend> {
    Cache(B::Cache),
    State(B::State),
}

impl<B: Backend> Memory<B> {
    /// Room for `context` tokens in a layer of `kind`.
    pub fn new(backend: &B, model: &Hyperparameters, kind: LayerKind, context: usize) -> Result<Self> {
        match model.recurrence.filter(|_| kind == LayerKind::Recurrent) {
            Some(shape) => backend.state(shape).map(Self::State),
            None => backend.cache(model, context).map(Self::Cache),
        }
    }
}

/// Where a batch stands in its sequence and its model.
pub(super) struct Place<'p, Buffer> {
    pub model: &'p Hyperparameters,
    pub position: usize,
    pub window: Option<usize>,
    pub turns: Option<&'p Buffer>,
}

#[derive(Default)]
pub(super) struct MixerBuffers<Buffer> {
    projected: [Buffer; 3],
    gate: Buffer,
    /// What the heads give.
    mixed: Buffer,
    spare: Buffer,
}

impl<Buffer> MixerBuffers<Buffer> {
    pub fn run<B: Backend<Buffer = Buffer>>(
        &mut self,
        products: &mut Products<B>,
        mixer: &Mixer<B>,
        place: &Place<Buffer>,
        memory: &mut Memory<B>,
        input: &Input<B>,
        out: &mut Buffer,
    ) {
        let output = match (mixer, memory) {
            (Mixer::Attention(attention), Memory::Cache(cache)) => {
                self.attend(products, attention, place, cache, input);
                &attention.output
            }
            (Mixer::Delta(delta), Memory::State(state)) => {
                self.recur(products, delta, place.position, state, input);
                &delta.output
            }
            _ => unreachable!("a layer's weights and its memory both follow its kind"),
        };
        products.apply([output], &Input::new(&self.mixed, input.tokens), [out]);
    }

    fn attend<B: Backend<Buffer = Buffer>>(
        &mut self,
        products: &mut Products<B>,
        attention: &Attention<B>,
        &Place { model, position, window, turns }: &Place<Buffer>,
        cache: &mut B::Cache,
        input: &Input<B>,
    ) {
        products.apply(attention.qkv.each_ref(), input, self.projected.each_mut());
        if model.family.gated_queries {
            let heads = |first| (first..input.tokens * model.heads * 2).step_by(2).collect::<Vec<_>>();
            products.backend.pick(&self.projected[0], model.head_size, &heads(1), &mut self.gate);
            products.backend.pick(&self.projected[0], model.head_size, &heads(0), &mut self.spare);
            std::mem::swap(&mut self.projected[0], &mut self.spare);
        }
        for (queries_or_keys, norm) in self.projected.iter_mut().zip(&attention.head_norms) {
            products.normalise(norm.as_ref(), queries_or_keys, &mut self.spare);
            if let Some(turns) = turns {
                products.backend.rotate(model, queries_or_keys, turns);
            }
        }
        let options = AttentionOptions { scale: model.scales.attention, window, sinks: attention.sinks.as_ref() };
        products.backend.attend(cache, position, &options, &self.projected, &mut self.mixed);
        if model.family.gated_queries {
            self.apply_gate(&products.backend, Activation::Sigmoid);
        }
    }

    fn recur<B: Backend<Buffer = Buffer>>(
        &mut self,
        products: &mut Products<B>,
        delta: &Delta<B>,
        position: usize,
        state: &mut B::State,
        input: &Input<B>,
    ) {
        let ([channels, alpha, beta], [first, second, third]) = (&delta.inputs, &mut self.projected);
        products.apply([channels, alpha, beta, &delta.gate], input, [first, second, third, &mut self.gate]);
        products.backend.recur(state, position, &delta.parameters, &mut self.projected, &mut self.mixed);
        products.normalise(Some(&delta.head_norm), &mut self.mixed, &mut self.spare);
        self.apply_gate(&products.backend, Activation::Silu);
    }

    fn apply_gate(&mut self, backend: &impl Backend<Buffer = Buffer>, activation: Activation) {
        backend.activate(activation, &mut self.gate, Some(&self.mixed));
        std::mem::swap(&mut self.gate, &mut self.mixed);
    }
}
