//! The working tensors of an attention layer.

use ggufkit_gguf::internal::Attention;

use super::Allocator;
use super::graph::Id;
use super::pass::Pass;
use crate::fit::shape::Layer;
use crate::fit::{Location, product};

const CELL_INDEX: u64 = size_of::<i64>() as u64;
const F16: u64 = 2;

/// What all layers with one kind of cache share.
#[derive(Clone, Copy)]
pub(super) struct Inputs {
    /// Where new keys and new values go.
    cells: [Id; 2],
    mask: Id,
}

struct Projections {
    queries: Id,
    keys: Id,
    values: Id,
    /// The matrix of queries, if it holds a gate beside each head.
    gates: Option<Id>,
}

impl Pass<'_> {
    /// The heads' outputs, side by side. If there is a `residual`, its wanted rows are gathered on the way.
    pub fn attend(&mut self, number: usize, attention: &Attention, input: Id, mut residual: Option<&mut Id>) -> Id {
        let layer = &self.shape.layers[number];
        let home = self.placement.of_layer(number);
        let is_flash = self.settings.flash_attention;
        let (Projections { queries, keys, values, gates }, inputs) = self.projections(layer, attention, input);

        // New keys and values are written where the cache is. If the work is done elsewhere, all of it then travels.
        self.graph.run_on(home);
        self.graph.read(&[keys, inputs.cells[0]]);
        let is_strided = !is_flash && self.has(layer, "attn_qkv");
        let values =
            if is_strided { self.graph.step(self.activations(attention.value_width()), &[values]) } else { values };
        self.graph.read(&[values, inputs.cells[1]]);
        self.go_to(home);
        let [keys, values] = self.cache.bytes(attention).map(|bytes| self.graph.borrow(bytes, home));

        let gathers_early = self.has(layer, "attn_q_norm") || self.has(layer, "attn_qkv");
        self.gather(residual.take_if(|_| gathers_early));
        let output = self.activations(output_width(attention));
        let cells = self.attended_cells(attention);
        let transposed = (attention.has_values_in_keys() && !is_flash)
            .then(|| self.graph.step(product([cells, attention.value_size as u64, F16]), &[]));
        let first = match is_flash {
            true => self.graph.step(output, &present([Some(queries), keys, values, Some(inputs.mask)])),
            false => self.scores(product([attention.heads as u64, cells]), &present([Some(queries), keys])),
        };
        self.gather(residual);
        let gates = gates.map(|gates| self.graph.step(output, &[gates]));
        let mut attended = first;
        if !is_flash {
            let weights = self.graph.in_place(&[first, inputs.mask]);
            attended = self.graph.step(output, &present([Some(weights), values, transposed]));
        }
        if let Some(rows) = self.rows(layer, "attn_v_b").filter(|_| attention.has_values_in_keys()) {
            attended = self.graph.step(self.activations(product([rows, attention.heads as u64])), &[attended]);
        }
        if !is_flash {
            attended = self.graph.step(self.graph.bytes(attended), &[attended]);
        }
        self.graph.in_place(&present(if is_flash { [gates, Some(attended)] } else { [Some(attended), gates] }))
    }

    fn attended_cells(&self, attention: &Attention) -> u64 {
        if self.shape.is_causal { self.cache.cells(attention) } else { self.cache.tokens }
    }

    fn scores(&mut self, per_token: u64, sources: &[Id]) -> Id {
        // Vulkan leaves the product with a quantized cache to the host.
        let device = self.graph.device();
        let falls_back = self.cache.allocator == Allocator::Blocks && self.settings.key_type.is_quantized();
        self.graph.run_on(if falls_back { Location::Host } else { device });
        let scores = self.graph.step(self.activations(per_token), sources);
        self.graph.run_on(device);
        scores
    }

    fn projections(&mut self, layer: &Layer, attention: &Attention, input: Id) -> (Projections, Inputs) {
        let query_width = product([attention.heads as u64, attention.key_size as u64]);
        let [query_bytes, key_bytes] = [query_width, attention.key_width()].map(|width| self.activations(width));
        let positions = self.positions;
        if attention.has_values_in_keys() {
            let plain = self.project(layer, "attn_q", self.rows(layer, "attn_q_b").unwrap_or(query_width), &[input]);
            let latent = self.project(layer, "attn_kv_a_mqa", attention.key_width(), &[input]);
            let absorbed = self.graph.step(self.activations(output_width(attention)), &[plain]);
            let rotated = self.graph.step(query_bytes.saturating_sub(self.graph.bytes(absorbed)), &[plain, positions]);
            let inputs = self.inputs(attention);
            let normed = self.graph.step(key_bytes, &[latent]);
            let queries = self.graph.step(query_bytes, &[absorbed, rotated]);
            let keys = self.graph.step(key_bytes, &[normed]);
            return (Projections { queries, keys, values: keys, gates: None }, inputs);
        }
        if self.has(layer, "attn_qkv") {
            let fused = self.project(layer, "attn_qkv", 0, &[input]);
            self.graph.read(&[positions]);
            let inputs = self.inputs(attention);
            let rotates = self.shape.find("position_embd.weight").is_none();
            let [queries, keys] =
                [query_bytes, key_bytes].map(|bytes| if rotates { self.graph.step(bytes, &[fused]) } else { fused });
            return (Projections { queries, keys, values: fused, gates: None }, inputs);
        }
        let queries = self.project(layer, "attn_q", query_width, &[input]);
        let keys_first = ["gemma", "gpt-oss"].iter().any(|name| self.shape.architecture.starts_with(name));
        let keys = keys_first.then(|| self.project(layer, "attn_k", attention.key_width(), &[input]));
        let values = self.project(layer, "attn_v", attention.value_width(), &[input]);
        let keys = keys.unwrap_or_else(|| self.project(layer, "attn_k", attention.key_width(), &[input]));
        let gates = (self.graph.bytes(queries) > query_bytes).then_some(queries);
        self.graph.read(&[positions]);
        let early = (!self.has(layer, "attn_q_norm")).then(|| self.inputs(attention));
        // Split into heads, these are views, and a view is never overwritten.
        let queries = self.graph.step(query_bytes, &[queries]);
        let keys = self.graph.step(key_bytes, &[keys]);
        let inputs = early.unwrap_or_else(|| self.inputs(attention));
        (Projections { queries, keys, values, gates }, inputs)
    }

    fn inputs(&mut self, attention: &Attention) -> Inputs {
        let slides = attention.window.is_some();
        let is_flash = self.settings.flash_attention;
        if let Some(inputs) = self.attention_inputs[usize::from(slides)] {
            return inputs;
        }
        // Transposed values are placed one by one, and not by the row.
        let indices = [1, if is_flash || attention.has_values_in_keys() { 1 } else { self.cache.widest_values }];
        let cells = indices.map(|count| self.graph.input(product([count, self.cache.tokens, CELL_INDEX])));
        if self.placement.of_layer(0) == self.graph.device() {
            self.graph.read(&cells);
        }
        let mut mask = self.graph.input(self.activations(self.attended_cells(attention)));
        if is_flash {
            mask = self.graph.step(self.graph.bytes(mask) / 2, &[mask]);
        }
        *self.attention_inputs[usize::from(slides)].insert(Inputs { cells, mask })
    }
}

fn output_width(attention: &Attention) -> u64 {
    attention.heads as u64 * attention.value_size as u64
}

fn present<const N: usize>(sources: [Option<Id>; N]) -> Vec<Id> {
    sources.into_iter().flatten().collect()
}
