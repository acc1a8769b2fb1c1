//! The half of a layer that transforms each token by itself: one feed-forward block, or a mixture.

use ggufkit_gguf::arch::{Activation, Hyperparameters};

use super::{Input, Products};
use crate::backend::Backend;
use crate::weights::{FeedForward, Mixture, Transform};

#[derive(Default)]
pub(super) struct TransformBuffers<Buffer> {
    block: BlockBuffers<Buffer>,
    scores: Buffer,
    /// The inputs and outputs of one expert.
    routed: Buffer,
    answer: Buffer,
    /// For each expert, its tokens and their weights.
    routes: Vec<Route>,
}

#[derive(Default)]
struct BlockBuffers<Buffer> {
    inner: Buffer,
    linear: Buffer,
}

#[derive(Clone, Default)]
struct Route {
    tokens: Vec<usize>,
    weights: Vec<f32>,
}

impl<Buffer> BlockBuffers<Buffer> {
    fn run<B: Backend<Buffer = Buffer>>(
        &mut self,
        products: &mut Products<B>,
        activation: Activation,
        block: &FeedForward<B>,
        input: &Input<B>,
        out: &mut Buffer,
    ) {
        match &block.gate {
            Some(gate) => products.apply([gate, &block.up], input, [&mut self.inner, &mut self.linear]),
            None => products.apply([&block.up], input, [&mut self.inner]),
        }
        products.backend.activate(activation, &mut self.inner, block.gate.as_ref().and(Some(&self.linear)));
        products.apply([&block.down], &Input { values: &self.inner, ..*input }, [out]);
    }
}

impl<Buffer> TransformBuffers<Buffer> {
    pub fn run<B: Backend<Buffer = Buffer>>(
        &mut self,
        products: &mut Products<B>,
        model: &Hyperparameters,
        transform: &Transform<B>,
        input: &Input<B>,
        out: &mut Buffer,
    ) {
        match transform {
            Transform::Dense(block) => self.block.run(products, model.family.activation, block, input, out),
            Transform::Mixture(mixture) => self.mix(products, model, mixture, input, out),
        }
    }

    /// Tokens are grouped by expert, so that each expert's weights are read once for the batch.
    fn mix<B: Backend<Buffer = Buffer>>(
        &mut self,
        products: &mut Products<B>,
        model: &Hyperparameters,
        mixture: &Mixture<B>,
        input: &Input<B>,
        out: &mut Buffer,
    ) {
        let activation = model.family.activation;
        products.apply([&mixture.router], input, [&mut self.scores]);
        self.routes.resize(mixture.experts.len(), Route::default());
        route(products.backend.download(&mut self.scores), mixture.used, &mut self.routes);

        products.backend.zero(out, input.tokens * model.width);
        for (expert, (block, Route { tokens, weights })) in mixture.experts.iter().zip(&self.routes).enumerate() {
            if !tokens.is_empty() {
                products.backend.pick(input.values, model.width, tokens, &mut self.routed);
                let routed = Input { values: &self.routed, tokens: tokens.len(), expert };
                self.block.run(products, activation, block, &routed, &mut self.answer);
                products.backend.add_weighted(out, tokens, weights, &self.answer);
            }
        }

        let Some(shared) = &mixture.shared else { return };
        self.block.run(products, activation, shared, input, &mut self.answer);
        let Some(gate) = &mixture.shared_gate else { return products.backend.add(out, &self.answer) };
        products.apply([gate], input, [&mut self.scores]);
        products.backend.activate(Activation::Sigmoid, &mut self.scores, None);
        let tokens: Vec<_> = (0..input.tokens).collect();
        products.backend.add_weighted(out, &tokens, products.backend.download(&mut self.scores), &self.answer);
    }
}

/// Sends each token to the `used` experts with its highest scores, weighted by their softmax.
fn route(scores: &[f32], used: usize, routes: &mut [Route]) {
    for route in routes.iter_mut() {
        route.tokens.clear();
        route.weights.clear();
    }
    let mut ranked: Vec<usize> = (0..routes.len()).collect();
    for (token, scores) in scores.chunks_exact(routes.len()).enumerate() {
        ranked.select_nth_unstable_by(used - 1, |&a, &b| scores[b].total_cmp(&scores[a]).then(a.cmp(&b)));
        ranked[..used].sort_unstable();
        // A NaN score must reach the output, whichever experts it pushes aside.
        let highest = if scores.iter().any(|score| score.is_nan()) {
            f32::NAN
        } else {
            scores.iter().copied().fold(f32::MIN, f32::max)
        };
        let total: f32 = ranked[..used].iter().map(|&expert| (scores[expert] - highest).exp()).sum();
        for &expert in &ranked[..used] {
            routes[expert].tokens.push(token);
            routes[expert].weights.push((scores[expert] - highest).exp() / total);
        }
    }
}
