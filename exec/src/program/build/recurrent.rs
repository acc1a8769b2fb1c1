//! Mixers with a state: the gated delta rule, Mamba-2 and the short convolution.

use ggufkit_gguf::internal::{Activation, Delta, StateSpace};

use super::{Builder, CHECKED, cut};
use crate::program::op::{Convolve, DeltaRule, Op, Scan, Span};
use crate::program::tensors::{Constant, Origin};
use crate::program::value::Value;

impl Builder<'_> {
    /// The normalised and gated outputs of all heads, side by side.
    pub(super) fn delta_rule(&mut self, shape: Delta, input: Value) -> Value {
        let [projected, alpha, beta, gate] = match shape.is_grouped {
            true => self.project_groups(shape, input),
            false => ["attn_qkv", "ssm_alpha", "ssm_beta", "attn_gate"].map(|part| self.project(part, input)),
        };
        let output = self.values.intermediate("recalled", shape.value_heads * shape.head_size);
        let memory = self.new_memory();
        self.ops.push(Op::DeltaRule(DeltaRule {
            input: projected,
            alpha,
            beta,
            output,
            memory,
            shape,
            convolution: self.convolution_weights("ssm_conv1d"),
            decay_rates: self.constant("ssm_a").expect(CHECKED),
            time_bias: self.constant("ssm_dt.bias").expect(CHECKED),
            epsilon: self.model.norm_epsilon,
        }));
        let normed = self.normalise("ssm_norm", output);
        self.gate(Activation::Silu, gate, normed)
    }

    /// The four inputs of a delta rule, from matrices whose rows come key head by key head.
    fn project_groups(&mut self, shape: Delta, input: Value) -> [Value; 4] {
        let Delta { key_heads, head_size, .. } = shape;
        let each = shape.value_heads / key_heads;
        let strengths = self.project("ssm_ba", input);
        let [projected, gate] = match self.optional_matrix("ssm_in") {
            None => ["attn_qkv", "attn_gate"].map(|part| self.project(part, input)),
            Some(fused) => {
                let all = self.multiply("heads and gates", fused, input, None);
                let [queries, keys, values, gate] =
                    [(0, 1), (1, 1), (2, each), (2 + each, each)].map(|(first, heads)| {
                        let from = Span::at(all, first * head_size).every(all.width / key_heads);
                        self.take(from, key_heads, heads * head_size)
                    });
                [self.join(1, &[queries, keys, values].map(|part| (Span::at(part, 0), part.width))), gate]
            }
        };
        let [beta, alpha] =
            [0, each].map(|start| self.take(Span::at(strengths, start).every(2 * each), key_heads, each));
        [projected, alpha, beta, gate]
    }

    /// The gated and normalised outputs of all heads, side by side.
    pub(super) fn state_space(&mut self, shape: StateSpace, input: Value) -> Value {
        let pieces = cut(self.matrix("ssm_in"), [shape.inner(), shape.channels(), shape.heads]);
        let [gate, channels, steps] = pieces.map(|matrix| self.multiply("state space input", matrix, input, None));
        let convolved = self.convolve("ssm_conv1d", Activation::Silu, channels);

        let output = self.values.intermediate("scanned", shape.inner());
        let memory = self.new_memory();
        let [decay_rates, time_bias, skips] =
            ["ssm_a", "ssm_dt.bias", "ssm_d"].map(|name| self.constant(name).expect(CHECKED));
        self.ops.push(Op::Scan(Scan { input: convolved, steps, output, memory, shape, decay_rates, time_bias, skips }));

        let gated = self.gate(Activation::Silu, gate, output);
        self.normalise_runs(self.norm("ssm_norm"), shape.inner() / shape.groups, gated)
    }

    pub(super) fn short_convolution(&mut self, input: Value) -> Value {
        let pieces = cut(self.matrix("shortconv.in_proj"), [self.model.width; 3]);
        let [before, after, channels] = pieces.map(|matrix| self.multiply("convolution input", matrix, input, None));
        let gated = self.gate(Activation::Identity, before, channels);
        let convolved = self.convolve("shortconv.conv", Activation::Identity, gated);
        self.gate(Activation::Identity, after, convolved)
    }

    fn convolve(&mut self, part: &str, activation: Activation, input: Value) -> Value {
        let output = self.values.intermediate("convolved", input.width);
        let memory = self.new_memory();
        let weights = self.convolution_weights(part);
        let bias = self.constant(&format!("{part}.bias"));
        self.ops.push(Op::Convolve(Convolve { input, output, memory, weights, bias, activation }));
        output
    }

    fn convolution_weights(&self, part: &str) -> Constant {
        let matrix = self.matrix(part);
        Constant { origin: Origin::Transposed(matrix.tensor), len: matrix.rows * matrix.columns }
    }
}
