//! Layers with hyper-connections.

use ggufkit_gguf::internal::Layer;

use super::{Builder, CHECKED};
use crate::program::op::{Connect, Finish, Mix, Op};
use crate::program::value::Value;

impl Builder<'_> {
    /// The mixer and the feed-forward block, each between the streams.
    pub(super) fn connected_blocks(&mut self, number: usize, layer: &Layer) {
        self.connected("hc_attn", |builder, joined| {
            let input = builder.normalise_if(layer.norms.before_mixer, joined);
            let (mixed, output_matrix) = builder.mixer(number, layer, input);
            builder.project(output_matrix, mixed)
        });
        self.connected("hc_ffn", |builder, joined| {
            let input = builder.normalise_if(layer.norms.before_feed_forward, joined);
            builder.feed_forward(number, layer, input)
        });
    }

    /// The one hidden state that the output head reads.
    pub(super) fn join_streams(&mut self) -> Value {
        let weights = self.connection_weights("output_hc");
        self.weigh_streams(weights)
    }

    fn connected(&mut self, name: &str, block: impl FnOnce(&mut Self, Value) -> Value) {
        let weights = self.connection_weights(name);
        let joined = self.weigh_streams(weights);
        let result = block(self, joined);

        let len = self.model.width;
        let streams = self.hidden.width / len;
        let output = self.values.intermediate("streams", self.hidden.width);
        let mixed = Mix { input: self.hidden, output, len, weights, first: 2 * streams, finish: Finish::STORE };
        let added = Mix { input: result, first: streams, finish: Finish { factor: 1.0, adds: true }, ..mixed };
        self.ops.extend([Op::Mix(mixed), Op::Mix(added)]);
        self.hidden = output;
    }

    fn connection_weights(&mut self, name: &str) -> Value {
        let normed = self.normalise_unweighted(self.hidden.width, self.hidden);
        let values = self.multiply("connections", self.matrix(&format!("{name}_fn")), normed, None);
        self.ops.push(Op::Connect(Connect {
            values,
            shape: self.model.hyper_connections.expect(CHECKED),
            scales: self.constant(&format!("{name}_scale.weight")).expect(CHECKED),
            biases: self.constant(&format!("{name}_base.weight")).expect(CHECKED),
        }));
        values
    }

    fn weigh_streams(&mut self, weights: Value) -> Value {
        let len = self.model.width;
        let output = self.values.intermediate("joined streams", len);
        self.ops.push(Op::Mix(Mix { input: self.hidden, output, len, weights, first: 0, finish: Finish::STORE }));
        output
    }
}
