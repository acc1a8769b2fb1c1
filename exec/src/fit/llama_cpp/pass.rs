//! The working tensors of a full batch, in the order that llama.cpp makes them on Vulkan.
//!
//! Steps that overwrite their only input, such as biases and most norms, take no room and are left out.

use super::attention::Inputs;
use super::cache::Cache;
use super::graph::{Graph, Id};
use crate::fit::shape::Layer;
use crate::fit::{Location, Placement, Settings, Shape, product};

pub(super) const F32: u64 = 4;
/// From this many tokens, a product with a matrix on the host is done on the first GPU.
const OFFLOADED_BATCH: u64 = 32;
/// Batches in flight when a whole model is spread over several GPUs.
const PIPELINE: u64 = 4;

pub(super) struct Pass<'a> {
    pub shape: &'a Shape,
    pub settings: &'a Settings,
    pub placement: &'a Placement,
    pub cache: &'a Cache<'a>,
    has_gpu: bool,
    pub graph: Graph,
    /// The position of each token.
    pub positions: Id,
    /// Which tokens want logits.
    wanted: Id,
    /// For full layers and for sliding ones, from the first of each on.
    pub attention_inputs: [Option<Inputs>; 2],
}

impl<'a> Pass<'a> {
    pub fn new(shape: &'a Shape, placement: &'a Placement, cache: &'a Cache<'a>, gpus: usize) -> Self {
        let settings = cache.settings;
        let offload = &cache.settings.offload;
        let has_rules = !offload.overrides.is_empty() || offload.cpu_experts > 0 || offload.cpu_feed_forward > 0;
        let is_all_offloaded = placement.of_layer(0) != Location::Host && !has_rules;
        let mut graph = Graph::new(if gpus > 1 && is_all_offloaded { PIPELINE } else { 1 });
        let [positions, wanted] = [(); 2].map(|()| graph.input(product([cache.tokens, size_of::<i32>() as u64])));
        Self {
            shape,
            settings,
            placement,
            cache,
            has_gpu: gpus > 0,
            graph,
            positions,
            wanted,
            attention_inputs: [None; 2],
        }
    }

    pub fn trace(mut self) -> Graph {
        let shape = self.shape;
        // One input takes embeddings in place of tokens. It is allocated whether or not it is used.
        self.graph.input(self.hidden());
        let mut hidden = self.graph.step(self.hidden(), &[]);
        let positions = shape.find("position_embd.weight").map(|_| self.graph.step(self.hidden(), &[]));
        self.go_to(self.placement.of_layer(0));
        if let Some(positions) = positions {
            hidden = self.graph.in_place(&[hidden, positions]);
        }
        for number in 0..shape.layers.len() {
            hidden = self.layer(number, hidden);
        }
        self.go_to(self.placement.of_output());
        if self.gathers_last() {
            // The ungathered rows are kept for the draft layers.
            let kept = hidden;
            self.gather(Some(&mut hidden));
            self.graph.keep(kept);
        }
        let normed = self.graph.in_place(&[hidden]);
        let head = shape.find("output.weight").or_else(|| shape.find("token_embd.weight")).filter(|_| shape.is_causal);
        if let Some(head) = head.map(|index| &shape.tensors[index]) {
            self.multiply(head.byte_len(), self.placement.of_head(), head.rows(), &[normed]);
        }
        self.graph
    }

    fn layer(&mut self, number: usize, mut input: Id) -> Id {
        let layer = &self.shape.layers[number];
        self.go_to(self.placement.of_layer(number));
        let normed = self.graph.in_place(&[input]);
        let recurred = (layer.state > 0).then(|| self.recur(layer, normed));
        let gathers = number + 1 == self.shape.layers.len() && !self.gathers_last();
        let residual = gathers.then_some(&mut input);
        let attended = layer.attention.map(|attention| self.attend(number, &attention, normed, residual));
        if let Some(attended) = attended.filter(|_| layer.is_parallel) {
            let fed = self.feed_forward(layer, input);
            let sum = self.graph.in_place(&[fed, input]);
            let mut mixed = self.project(layer, "attn_output", self.shape.width, &[attended]);
            self.gather(gathers.then_some(&mut mixed));
            return self.graph.in_place(&[sum, mixed]);
        }
        let attended = attended.map(|attended| self.project(layer, "attn_output", self.shape.width, &[attended]));
        let mut mixed: Vec<_> = attended.into_iter().chain(recurred).collect();
        self.gather(mixed.first_mut().filter(|_| gathers));
        mixed.insert(if recurred.is_some() { 0 } else { mixed.len() }, input);
        let residual = self.graph.in_place(&mixed);
        let fed = self.feed_forward(layer, residual);
        // The order of the terms decides which one the sum overwrites.
        self.graph.in_place(&if self.shape.architecture == "phi3" { [residual, fed] } else { [fed, residual] })
    }

    /// Replaces `rows` by those whose logits are wanted, which may be all.
    pub fn gather(&mut self, rows: Option<&mut Id>) {
        if let Some(rows) = rows {
            *rows = self.graph.step(self.hidden(), &[*rows, self.wanted]);
        }
    }

    /// Whether rows are gathered after the last layer, and not within it.
    fn gathers_last(&self) -> bool {
        self.shape.architecture.starts_with("qwen35")
    }

    fn feed_forward(&mut self, layer: &Layer, input: Id) -> Id {
        let normed = self.graph.in_place(&[input]);
        let routed = self.has(layer, "ffn_down_exps").then(|| self.experts(layer, normed));
        let dense = ["", "_shexp"].map(|suffix| self.network(layer, suffix, 1, &[normed]));
        let outputs: Vec<_> = routed.into_iter().chain(dense.into_iter().flatten()).collect();
        if outputs.is_empty() { normed } else { self.graph.in_place(&outputs) }
    }

    fn experts(&mut self, layer: &Layer, input: Id) -> Id {
        let used = layer.experts_used;
        let scores = self.project(layer, "ffn_gate_inp", used, &[input]);
        let ranking = self.graph.step(self.graph.bytes(scores), &[scores]);
        let weights = self.graph.step(self.activations(used), &[scores, ranking]);
        let each = self.network(layer, "_exps", used, &[input, ranking]).unwrap_or(input);
        let weighted = self.graph.in_place(&[each, weights]);
        self.graph.step(self.hidden(), &[weighted])
    }

    /// Up, through the activation and down again, `repeats` times for each token. `sources[0]` is the input.
    fn network(&mut self, layer: &Layer, suffix: &str, repeats: u64, sources: &[Id]) -> Option<Id> {
        let down = *layer.parts.get(&format!("ffn_down{suffix}.weight"))?;
        let inner = self.activations(product([self.shape.tensors[down].row_len(), repeats]));
        let mut raised = Vec::new();
        for part in ["ffn_gate", "ffn_up", "ffn_gate_up"].map(|part| format!("{part}{suffix}")) {
            if let Some(rows) = self.rows(layer, &part) {
                raised.push(self.project_to(layer, &part, product([rows, repeats]), sources));
            }
        }
        let mut sources = sources.to_vec();
        sources[0] = match raised[..] {
            [only] if self.graph.bytes(only) == inner => only,
            _ => self.graph.step(inner, &raised),
        };
        Some(self.project_to(layer, &format!("ffn_down{suffix}"), product([self.shape.width, repeats]), &sources))
    }

    /// A gated delta layer. Other recurrent layers hold much the same: a wide projection, its convolution, a scan.
    fn recur(&mut self, layer: &Layer, input: Id) -> Id {
        let named = |parts: &[&'static str]| parts.iter().copied().find(|part| self.has(layer, part));
        let entry = named(&["attn_qkv", "ssm_in", "shortconv.in_proj"]).unwrap_or_default();
        let exit = named(&["ssm_out", "shortconv.out_proj", "time_mix_output"]).unwrap_or_default();
        let inner = self.matrix(layer, exit).map_or(self.shape.width, |index| self.shape.tensors[index].row_len());
        let inner = self.activations(inner);
        let state = product([layer.state, F32]);

        // The convolution also reads the last three tokens of the batch before.
        let recent = product([self.rows(layer, entry).unwrap_or(0), 3, F32]);
        let state = state.saturating_sub(recent);
        let earlier = self.graph.step(recent, &[]);
        let wide = self.project(layer, entry, product([3, self.shape.width]), &[input]);
        let channels = self.graph.bytes(wide);
        let before = self.graph.step(state, &[]);
        let extended = self.graph.step(channels.saturating_add(recent), &[earlier, wide]);
        let convolved = self.graph.step(channels, &[extended]);
        let [queries, keys] = [(); 2].map(|()| self.graph.step(channels.saturating_sub(inner) / 2, &[convolved]));
        let scanned = self.graph.step(inner.saturating_add(state), &[queries, keys, convolved, before]);
        let gate = self.graph.step(inner, &[input]);
        let normed = self.graph.step(inner, &[scanned]);
        let gate = self.graph.step(inner, &[gate]);
        let gated = self.graph.in_place(&[normed, gate]);
        self.project(layer, exit, self.shape.width, &[gated])
    }

    /// The bytes of `width` values for each token.
    pub fn activations(&self, width: u64) -> u64 {
        product([width, self.cache.tokens, F32])
    }

    fn hidden(&self) -> u64 {
        self.activations(self.shape.width)
    }

    fn matrix(&self, layer: &Layer, part: &str) -> Option<usize> {
        layer.parts.get(&format!("{part}.weight")).copied()
    }

    pub fn has(&self, layer: &Layer, part: &str) -> bool {
        self.matrix(layer, part).is_some()
    }

    /// The outputs of a matrix, or of one expert's.
    pub fn rows(&self, layer: &Layer, part: &str) -> Option<u64> {
        self.shape.tensors[self.matrix(layer, part)?].shape().get(1).copied()
    }

    /// The product with a matrix of `layer`. If there is none of that name, the result has `usual` rows.
    pub fn project(&mut self, layer: &Layer, part: &str, usual: u64, sources: &[Id]) -> Id {
        self.project_to(layer, part, self.rows(layer, part).unwrap_or(usual), sources)
    }

    fn project_to(&mut self, layer: &Layer, part: &str, rows: u64, sources: &[Id]) -> Id {
        match self.matrix(layer, part) {
            Some(index) => {
                self.multiply(self.shape.tensors[index].byte_len(), self.placement.of_tensor(index), rows, sources)
            }
            None => self.graph.step(self.activations(rows), sources),
        }
    }

    fn multiply(&mut self, matrix_bytes: u64, home: Location, rows: u64, sources: &[Id]) -> Id {
        self.go_to(home);
        let sources: Vec<_> =
            self.graph.borrow(matrix_bytes, home).into_iter().chain(sources.iter().copied()).collect();
        self.graph.step(self.activations(rows), &sources)
    }

    /// Moves to the device that works on weights at `home`.
    pub fn go_to(&mut self, home: Location) {
        let is_offloaded = home == Location::Host && self.has_gpu && self.cache.tokens >= OFFLOADED_BATCH;
        self.graph.run_on(if is_offloaded { Location::Gpu(0) } else { home });
    }
}
