//! Mixers that keep a state.

use super::launch::{Context, Launch, Resource, Scratch};
use crate::program::op::{Convolve, DeltaRule, Scan};

/// The most tokens in a chunk of a recurrence, and the most values in their keys, which stay in registers. A workgroup
/// must have a column for each key and each query.
const CHUNK_TOKENS: usize = 8;
const CHUNK_VALUES: usize = 1024;

impl Context<'_> {
    /// Gives `launch` what `recur.wgsl` needs, for states of `[heads, columns, depth]`.
    fn recurring(&self, launch: Launch, [heads, columns, depth]: [usize; 3]) -> Launch {
        let parts = self.traits.team.min(8);
        let chunk = if self.batch.tokens == 1 { 1 } else { (CHUNK_VALUES / depth).clamp(2, CHUNK_TOKENS) };
        launch
            .with([("HEADS", heads), ("COLUMNS", columns), ("DEPTH", depth), ("PARTS", parts), ("CHUNK", chunk)])
            .threads(128)
            .by_threads(parts * columns, heads)
    }

    pub(super) fn delta_rule(&self, op: &DeltaRule) -> Vec<Launch> {
        let shape = op.shape;
        let channels = op.shape.channels();
        let tokens = self.batch.tokens;
        let state = Resource::Memory { number: op.memory, piece: 0 };
        let convolved = Resource::Scratch(Scratch::Bulk, tokens * channels);
        let launch = |name| {
            self.launch(name)
                .with([("KERNEL", shape.kernel), ("CHANNELS", channels), ("SIZE", shape.head_size)])
                .with([("KEY_HEADS", shape.key_heads), ("GROUPED", usize::from(shape.is_grouped))])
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
            .reads("source", convolved)
            .reads("alphas", self.buffer(op.alpha))
            .reads("betas", self.buffer(op.beta))
            .with([("KEEPS", 1), ("RECALLS", 1)])
            .writes("state", state)
            .writes("out", self.buffer(op.output))
            // Each token reads the state, updates it and reads it again.
            .summing([3, tokens, shape.value_heads, shape.head_size, shape.head_size]);
        vec![convolve, self.recurring(delta, [shape.value_heads, shape.head_size, shape.head_size])]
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
        self.recurring(self.launch("scan"), [shape.heads, shape.head_size, shape.state_size])
            .with([("GROUPS", shape.groups), ("RECALLS", 0)])
            .optional("RATES_AT", self.at(op.decay_rates))
            .optional("TIME_BIAS_AT", self.at(op.time_bias))
            .optional("SKIPS_AT", self.at(op.skips))
            .reads("source", self.buffer(op.input))
            .reads("times", self.buffer(op.steps))
            .writes("state", Resource::Memory { number: op.memory, piece: 0 })
            .writes("out", self.buffer(op.output))
            .summing([2, self.batch.tokens, shape.inner(), shape.state_size])
    }
}
