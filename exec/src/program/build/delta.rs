//! The gated delta rule.

use ggufkit_gguf::internal::{Activation, Delta};

use super::{Builder, CHECKED};
use crate::program::op::{Activate, DeltaRule, Op};
use crate::program::tensors::{Constant, Origin};
use crate::program::value::Value;

impl Builder<'_> {
    /// The normalised and gated outputs of all heads, side by side.
    pub(super) fn delta_rule(&mut self, layer: usize, shape: Delta, input: Value) -> Value {
        let projected = self.project("attn_qkv", input);
        let alpha = self.project("ssm_alpha", input);
        let beta = self.project("ssm_beta", input);
        let gate = self.project("attn_gate", input);

        let output = self.values.intermediate("recalled", shape.value_heads * shape.head_size);
        let origin = Origin::Transposed(self.matrix("ssm_conv1d").tensor);
        self.ops.push(Op::DeltaRule(DeltaRule {
            input: projected,
            alpha,
            beta,
            output,
            memory: layer,
            shape,
            convolution: Constant { origin, len: shape.kernel * shape.channels() },
            decay_rates: self.constant("ssm_a").expect(CHECKED),
            time_bias: self.constant("ssm_dt.bias").expect(CHECKED),
            epsilon: self.model.norm_epsilon,
        }));

        let normed = self.normalise("ssm_norm", output);
        self.ops.push(Op::Activate(Activate { activation: Activation::Silu, values: gate, linear: Some(normed) }));
        gate
    }
}
