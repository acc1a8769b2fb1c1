//! Mixers that keep a state.

use super::launch::{Context, Launch, Resource, Scratch};
use crate::program::op::{Convolve, DeltaRule, Scan};

impl Context<'_> {
    pub(super) fn delta_rule(&self, op: &DeltaRule) -> Vec<Launch> {
        let shape = op.shape;
        let channels = op.shape.channels();
        let tokens = self.batch.tokens;
        let state = Resource::Memory { number: op.memory, piece: 0 };
        let convolved = Resource::Scratch(Scratch::Bulk, tokens * channels);
        let launch = |name| {
            self.launch(name)
                .with([("KERNEL", shape.kernel), ("CHANNELS", channels), ("SIZE", shape.head_size)])
                .with([("KEY_HEADS", shape.key_heads), ("VALUE_HEADS", shape.value_heads)])
                .with([("GROUPED", usize::from(shape.is_grouped))])
                .reads("input", self.buffer(op.input))
        };
        let convolve = launch("delta_input")
            .optional("TAPS_AT", self.at(op.convolution))
            .real("EPSILON", op.epsilon)
            .reads("state", state)
            .writes("convolved", convolved)
            .by_teams(channels / shape.head_size, tokens);
        let delta = launch("delta")
            .optional("RATES_AT", self.at(op.decay_rates))
            .optional("TIME_BIAS_AT", self.at(op.time_bias))
            .reads("convolved", convolved)
            .reads("alphas", self.buffer(op.alpha))
            .reads("betas", self.buffer(op.beta))
            .with([("KEEPS", 1)])
            .writes("state", state)
            .writes("out", self.buffer(op.output))
            .threads(128)
            .by_threads(4 * shape.head_size, shape.value_heads)
            // Each token reads the state, updates it and reads it again.
            .summing([3, tokens, shape.value_heads, shape.head_size, shape.head_size]);
        vec![convolve, delta]
    }

    pub(super) fn convolve(&self, op: &Convolve) -> Vec<Launch> {
        let channels = op.input.width;
        let state = Resource::Memory { number: op.memory, piece: 0 };
        let launch = || {
            let launch = self.launch("convolve").with([("KERNEL", op.kernel()), ("CHANNELS", channels)]);
            launch.reads("input", self.buffer(op.input))
        };
        let convolve = launch()
            .optional("TAPS_AT", self.at(op.weights))
            .optional("BIAS_AT", self.at(op.bias))
            .activation(Some(op.activation))
            .reads("state", state)
            .writes("out", self.buffer(op.output))
            .by_threads(channels, self.batch.tokens);
        vec![convolve, launch().with([("KEEPS", 1)]).writes("state", state).by_threads(channels, 1)]
    }

    pub(super) fn scan(&self, op: &Scan) -> Launch {
        let shape = op.shape;
        self.launch("scan")
            .with([
                ("HEADS", shape.heads),
                ("SIZE", shape.head_size),
                ("STATE", shape.state_size),
                ("GROUPS", shape.groups),
            ])
            .optional("RATES_AT", self.at(op.decay_rates))
            .optional("TIME_BIAS_AT", self.at(op.time_bias))
            .optional("SKIPS_AT", self.at(op.skips))
            .reads("input", self.buffer(op.input))
            .reads("steps", self.buffer(op.steps))
            .writes("state", Resource::Memory { number: op.memory, piece: 0 })
            .writes("out", self.buffer(op.output))
            .threads(128)
            .by_threads(4 * shape.inner(), 1)
            .summing([2, self.batch.tokens, shape.inner(), shape.state_size])
    }
}
