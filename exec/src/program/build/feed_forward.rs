//! Feed-forward blocks: dense, or a mixture of experts.

use ggufkit_gguf::arch::Experts;

use super::{Builder, cut};
use crate::program::op::{Activate, Combine, Finish, Op, Route, Routing};
use crate::program::value::Value;

impl Builder<'_> {
    pub(super) fn dense(&mut self, width: usize, input: Value) -> Value {
        let inner = self.expand("ffn_gate", "ffn_up", width, input, None);
        self.project("ffn_down", inner)
    }

    pub(super) fn mixture(&mut self, experts: Experts, input: Value) -> Value {
        let scores = self.project("ffn_gate_inp", input);
        let routes = self.values.intermediate("routes", 2 * experts.used);
        self.ops.push(Op::Route(Route { scores, routes }));

        let by_token = Some(Routing { routes, sharing: experts.used });
        let by_route = Some(Routing { routes, sharing: 1 });
        let up = if self.optional_matrix("ffn_gate_up_exps").is_some() { "ffn_gate_up_exps" } else { "ffn_up_exps" };
        let inner = self.expand("ffn_gate_exps", up, experts.width, input, by_token);
        let expert_outputs = self.multiply("expert outputs", self.matrix("ffn_down_exps"), inner, by_route);

        let shared_output = self.optional_matrix("ffn_down_shexp").map(|down| {
            let inner = self.expand("ffn_gate_shexp", "ffn_up_shexp", experts.shared_width, input, None);
            self.multiply("shared output", down, inner, None)
        });
        let gate_matrix = shared_output.and(self.optional_matrix("ffn_gate_inp_shexp"));
        let shared_gate = gate_matrix.map(|matrix| self.multiply("shared gate", matrix, input, None));

        let output = self.values.intermediate("mixture", self.model.width);
        let finish = Finish::STORE;
        self.ops.push(Op::Combine(Combine { routes, expert_outputs, shared_output, shared_gate, output, finish }));
        output
    }

    /// The first half of a block: activation(gate) · up, or activation(up) if there is no gate.
    fn expand(&mut self, gate: &str, up: &str, width: usize, input: Value, routing: Option<Routing>) -> Value {
        let up = self.matrix(up);
        let (gate, up) = if up.rows > width {
            // A fused matrix has the gate's rows first.
            let [gate, up] = cut(up, [width; 2]);
            (Some(gate), up)
        } else {
            (self.optional_matrix(gate), up)
        };
        let gate = gate.map(|gate| self.multiply("gate", gate, input, routing));
        let up = self.multiply("up", up, input, routing);

        let values = gate.unwrap_or(up);
        let linear = gate.and(Some(up));
        self.ops.push(Op::Activate(Activate { activation: self.model.activation, values, linear }));
        values
    }
}
