//! Feed-forward blocks: dense, or a mixture of experts.

use ggufkit_gguf::arch::Experts;
use ggufkit_gguf::internal::Activation;

use super::{Builder, CHECKED, cut};
use crate::program::op::{Activate, Add, Combine, Factor, Finish, Normalisation, Op, Route, Routing, Scale, Span};
use crate::program::tensors::Matrix;
use crate::program::value::Value;

impl Builder<'_> {
    pub(super) fn dense(&mut self, width: usize, input: Value) -> Value {
        let inner = self.expand("ffn_gate", "ffn_up", width, input, None);
        self.project("ffn_down", inner)
    }

    /// The sum of the two, each with norms of its own. `input` is the dense block's.
    pub(super) fn dense_beside_mixture(&mut self, layer: usize, width: usize, experts: Experts, input: Value) -> Value {
        let dense = self.dense(width, input);
        let sum = self.normalise("post_ffw_norm_1", dense);

        // Here the router's `.scale` is the weight of a norm, and no factor of its matrix.
        let weight = self.constant("ffn_gate_inp.scale").expect(CHECKED);
        let norm = Normalisation { weight, ..self.unweighted_norm(weight.len) };
        let normed = self.normalise_runs(norm, weight.len, self.hidden);
        let router = Matrix { scale: None, ..self.matrix("ffn_gate_inp") };
        let scores = self.multiply_scaled("scores", router, normed, (weight.len as f32).sqrt().recip());

        let input = self.normalise("pre_ffw_norm_2", self.hidden);
        let mixture = self.mixture(layer, experts, scores, input);
        let term = self.normalise("post_ffw_norm_2", mixture);
        self.ops.push(Op::Add(Add { term, factor: 1.0, sum }));
        sum
    }

    pub(super) fn mixture(&mut self, layer: usize, experts: Experts, scores: Value, input: Value) -> Value {
        // In this order the shared gate joins the router's product, and the sum joins the experts' last.
        let gate_matrix = self.optional_matrix("ffn_down_shexp").and(self.optional_matrix("ffn_gate_inp_shexp"));
        let shared_gate = gate_matrix.map(|matrix| self.multiply("shared gate", matrix, input, None));
        let routes = self.route(layer, experts, scores);
        let shared_output = self.optional_matrix("ffn_down_shexp").map(|down| {
            let inner = self.expand("ffn_gate_shexp", "ffn_up_shexp", experts.shared_width, input, None);
            self.multiply("shared output", down, inner, None)
        });

        let is_narrowed = self.optional_matrix("ffn_latent_down").is_some();
        let expert_input = if is_narrowed { self.project("ffn_latent_down", input) } else { input };
        let expert_outputs = self.routed_experts(experts, routes, expert_input);

        let output = self.values.intermediate("mixture", expert_input.width);
        let weighs = !self.model.router.weighs_input;
        let combine =
            Combine { routes, expert_outputs, weighs, shared_output, shared_gate, output, finish: Finish::STORE };
        if !is_narrowed {
            self.ops.push(Op::Combine(combine));
            return output;
        }
        // The shared expert is as wide as the hidden state, so it joins last.
        self.ops.push(Op::Combine(Combine { shared_output: None, ..combine }));
        let term = self.project("ffn_latent_up", output);
        let sum = shared_output.expect(CHECKED);
        self.ops.push(Op::Add(Add { term, factor: 1.0, sum }));
        sum
    }

    fn route(&mut self, layer: usize, experts: Experts, scores: Value) -> Value {
        let start = self.carried.experts.get(&layer).copied();
        let given = start.map(|start| self.take(Span::at(self.residual, start), 1, experts.used));
        let routes = self.values.intermediate("routes", 2 * experts.used);
        let bias = self.constant("exp_probs_b.bias");
        self.ops.push(Op::Route(Route { scores, routes, router: self.model.router, bias, given }));
        routes
    }

    /// A result for each route.
    fn routed_experts(&mut self, experts: Experts, routes: Value, mut input: Value) -> Value {
        let by_route = Routing::along(routes, 1);
        let mut routing = Routing::along(routes, experts.used);
        if self.model.router.weighs_input {
            input = self.take(Span::at(input, 0), experts.used, input.width);
            self.ops.push(Op::Scale(Scale { values: input, factor: Factor::Routes(routes) }));
            routing = by_route;
        }
        let up = if self.optional_matrix("ffn_gate_up_exps").is_some() { "ffn_gate_up_exps" } else { "ffn_up_exps" };
        let inner = self.expand("ffn_gate_exps", up, experts.width, input, Some(routing));
        self.multiply("expert outputs", self.matrix("ffn_down_exps"), inner, Some(by_route))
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
        let is_first_t5 = gate.is_none() && self.model.attentions().any(|attention| attention.distance_buckets > 0);
        let activation = if is_first_t5 { Activation::Relu } else { self.model.activation };
        self.ops.push(Op::Activate(Activate { activation, values, linear }));
        values
    }
}
