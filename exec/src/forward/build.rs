//! Listing a model's operations.
//!
//! The architecture table has said which tensors there are and in what shapes, so here presence
//! alone decides.

use std::collections::HashMap;

use ggufkit_gguf::TensorInfo;
use ggufkit_gguf::arch::{Activation, Experts, Hyperparameters, LayerKind, Norm, Position, Recurrence};

use super::op::*;
use super::tensors::{Constant, Matrix, Origin};
use super::{Extent, Program, Stage, Step};
use crate::plan::{Location, Placement};

const CHECKED: &str = "a model is checked against its family first";

impl Program {
    /// `tensors` must have no mismatch with `model`.
    pub fn new(model: &Hyperparameters, tensors: &[TensorInfo], placement: &Placement, extent: Extent) -> Self {
        let indices = tensors.iter().enumerate().map(|(index, tensor)| (tensor.name(), index)).collect();
        let header = Header { model, tensors, indices, placement, extent };
        let ends = header.builder(None);
        let layers = (0..model.layers).map(|layer| (extent.batch, header.builder(Some(layer)).layer(layer)));
        let last = [(extent.batch, header.builder(None).head_tap()), (extent.logit_rows, header.builder(None).head())];
        let mut ids = 0..;
        let stage = |(tokens, ops): (usize, Vec<_>)| Stage {
            tokens,
            steps: ops.into_iter().zip(&mut ids).map(|((op, location), id)| Step::new(id, op, location)).collect(),
        };
        Self {
            extent,
            embedding: ends.matrix("token_embd"),
            embedding_scale: model.scales.embedding,
            positions: ends.optional("position_embd"),
            stages: layers.chain(last).map(stage).collect(),
        }
    }
}

struct Header<'h> {
    model: &'h Hyperparameters,
    tensors: &'h [TensorInfo],
    indices: HashMap<&'h str, usize>,
    placement: &'h Placement,
    extent: Extent,
}

impl Header<'_> {
    fn builder(&self, layer: Option<usize>) -> Builder<'_> {
        Builder {
            header: self,
            model: self.model,
            prefix: layer.map_or(String::new(), |layer| format!("blk.{layer}.")),
            home: layer.map_or(self.placement.of_output(), |layer| self.placement.of_layer(layer)),
            ops: Vec::new(),
        }
    }
}

/// A slot, and the norm that it passes on its way into matrices.
type Input = (Slot, Option<Normalisation>);

/// Lists one stage.
struct Builder<'b> {
    header: &'b Header<'b>,
    model: &'b Hyperparameters,
    /// What precedes the names that are asked for.
    prefix: String,
    /// Where operations without matrices run.
    home: Location,
    ops: Vec<(Op, Location)>,
}

fn project((input, norm): Input, outputs: impl IntoIterator<Item = (Matrix, Slot)>) -> Project {
    let outputs = outputs.into_iter().collect();
    Project { input, norm, outputs, routing: None, finish: Finish::STORE, activation: None }
}

/// Cuts a fused matrix into runs of these many rows.
fn cut<const N: usize>(whole: Matrix, rows: [usize; N]) -> [Matrix; N] {
    std::array::from_fn(|piece| Matrix { first: rows[..piece].iter().sum(), rows: rows[piece], ..whole })
}

impl Builder<'_> {
    fn constant(&self, name: &str) -> Option<Constant> {
        let tensor = *self.header.indices.get(format!("{}{name}", self.prefix).as_str())?;
        Some(Constant { origin: Origin::Tensor(tensor), len: self.header.tensors[tensor].elements() as usize })
    }

    fn norm(&self, part: &str) -> Option<Normalisation> {
        let (weight, bias) = (self.constant(&format!("{part}.weight"))?, self.constant(&format!("{part}.bias")));
        Some(Normalisation { kind: self.model.family.norm, epsilon: self.model.norm_epsilon, weight, bias })
    }

    fn optional(&self, part: &str) -> Option<Matrix> {
        let tensor = *self.header.indices.get(format!("{}{part}.weight", self.prefix).as_str())?;
        let info = &self.header.tensors[tensor];
        let experts = info.shape().get(2).map_or(1, |&count| count as usize);
        let (ty, columns, rows) = (info.ty(), info.row_len() as usize, info.rows() as usize / experts);
        let (scale, bias) = (self.constant(&format!("{part}.scale")), self.constant(&format!("{part}.bias")));
        Some(Matrix { tensor, ty, columns, first: 0, rows, experts, stride: rows, scale, bias })
    }

    fn matrix(&self, part: &str) -> Matrix {
        self.optional(part).expect(CHECKED)
    }

    fn push(&mut self, op: Op) {
        self.ops.push((op, self.home));
    }

    fn normalise(&mut self, norm: Normalisation, from: Slot, to: Slot, finish: Finish) {
        self.push(Op::Normalise(Normalise { norm, vectors: 1, from, to, finish }));
    }

    /// The hidden states under `norm`. Products apply it themselves where one is enough and nothing
    /// else needs the result.
    fn normed(&mut self, norm: Normalisation, is_shared: bool) -> Input {
        if norm.kind == Norm::Rms && norm.bias.is_none() && !is_shared && !self.header.extent.taps.layers {
            return (Slot::Hidden, Some(norm));
        }
        self.normalise(norm, Slot::Hidden, Slot::Normed, Finish::STORE);
        (Slot::Normed, None)
    }

    fn tap(&mut self, op: &Project, location: Location) {
        let mut tensors: Vec<_> = op.outputs.iter().map(|(matrix, _)| matrix.tensor).collect();
        // The pieces of a fused matrix are one tensor.
        tensors.dedup();
        let (columns, experts) = (op.columns(), op.outputs[0].0.experts);
        self.ops
            .push((Op::Squares(Squares { input: op.input, columns, experts, routing: op.routing, tensors }), location));
    }

    /// Runs each matrix where it is placed: all as one operation if they are together.
    fn multiply(&mut self, op: Project) {
        let places: Vec<_> =
            op.outputs.iter().map(|(matrix, _)| self.header.placement.of_tensor(matrix.tensor)).collect();
        if self.header.extent.taps.layers {
            self.tap(&op, places[0]);
        }
        if places.iter().all(|place| *place == places[0]) {
            return self.ops.push((Op::Project(op), places[0]));
        }
        for (&output, place) in op.outputs.iter().zip(places) {
            self.ops.push((Op::Project(Project { outputs: vec![output], activation: None, ..op }), place));
        }
        self.ops.extend(op.activate().map(|activate| (Op::Activate(activate), self.home)));
    }

    /// Ends a block with `last`, which is told where its result goes, and adds that to the hidden states.
    fn add_block(&mut self, norm: Option<Normalisation>, last: impl FnOnce(&mut Self, Slot, Finish)) {
        let finish = Finish { factor: self.model.scales.residual, adds: true };
        let Some(norm) = norm else { return last(self, Slot::Hidden, finish) };
        last(self, Slot::Branch, Finish::STORE);
        self.normalise(norm, Slot::Branch, Slot::Hidden, finish);
    }

    fn add_product(&mut self, matrix: Matrix, input: Slot, norm: Option<Normalisation>) {
        self.add_block(norm, |this, to, finish| {
            this.multiply(Project { finish, ..project((input, None), [(matrix, to)]) })
        });
    }

    fn layer(mut self, layer: usize) -> Vec<(Op, Location)> {
        // Without an `ffn_norm`, the norm named for following attention is the one before the next block.
        let (after_mixer, before_transform) = match self.norm("ffn_norm") {
            Some(norm) => (self.norm("post_attention_norm"), norm),
            None => (None, self.norm("post_attention_norm").expect(CHECKED)),
        };
        let input = self.normed(self.norm("attn_norm").expect(CHECKED), false);
        let output = match self.model.recurrence.filter(|_| self.model.layer_kind(layer) == LayerKind::Recurrent) {
            Some(shape) => self.recur(layer, shape, input),
            None => self.attend(layer, input),
        };
        let input = if self.model.parallel_residual {
            let input = self.normed(before_transform, true);
            self.add_product(output, Slot::Mixed, after_mixer);
            input
        } else {
            self.add_product(output, Slot::Mixed, after_mixer);
            self.normed(before_transform, self.constant("ffn_up_shexp.weight").is_some())
        };
        let after = self.norm("post_ffw_norm");
        match self.model.experts {
            Some(experts) => self.mixture(experts, input, after),
            None => {
                self.expand(["ffn_gate", "ffn_up"], self.model.feed_forward, input, None);
                self.add_product(self.matrix("ffn_down"), Slot::Inner, after);
            }
        }
        self.ops
    }

    /// The number of the memory that `layer` keeps.
    fn memory(&self, layer: usize) -> usize {
        match self.model.layer_kind(layer) {
            _ if !self.header.extent.by_layer => layer,
            LayerKind::Full => 0,
            LayerKind::Sliding(_) => 1,
            LayerKind::Recurrent => 2,
        }
    }

    /// Fills `Mixed`, and gives the matrix that follows.
    fn attend(&mut self, layer: usize, input: Input) -> Matrix {
        let (model, Extent { context, batch, .. }) = (self.model, self.header.extent);
        let rows =
            [model.query_heads_with_gates(), model.kv_heads, model.kv_heads].map(|heads| heads * model.head_size);
        let qkv = match self.optional("attn_qkv") {
            Some(fused) => cut(fused, rows),
            None => ["attn_q", "attn_k", "attn_v"].map(|part| self.matrix(part)),
        };
        self.multiply(project(input, qkv.into_iter().zip([Slot::Queries, Slot::Keys, Slot::Values])));

        let window = if let LayerKind::Sliding(window) = model.layer_kind(layer) { Some(window) } else { None };
        // A ring holds a batch and the window before it.
        let cells = window.map_or(context, |window| context.min(window + batch)).max(1);
        let cells = cells.div_ceil(Heads::BLOCK).saturating_mul(Heads::BLOCK);
        let rope = if window.is_some() { model.sliding_rope } else { model.rope };
        let own = if context > model.rope.original_context {
            "rope_factors_long.weight"
        } else {
            "rope_factors_short.weight"
        };
        let divisors = ["rope_freqs.weight", own].into_iter().find_map(|name| self.header.indices.get(name).copied());
        let rotation = Rotation {
            turns: Constant { origin: Origin::Turns { rope, divisors }, len: rope.dims / 2 * 2 },
            adjacent: model.family.position == Position::RopeAdjacent,
            magnitude: rope.magnitude,
        };
        self.push(Op::Attend(Attend {
            memory: self.memory(layer),
            shape: Heads { heads: model.heads, kv_heads: model.kv_heads, size: model.head_size, cells },
            gated: model.family.gated_queries,
            norms: [self.norm("attn_q_norm"), self.norm("attn_k_norm")],
            rotation: (model.family.position != Position::Learned && rope.dims > 1).then_some(rotation),
            scale: model.scales.attention,
            window,
            sinks: self.constant("attn_sinks.weight"),
        }));
        self.matrix("attn_output")
    }

    /// Fills `Mixed`, and gives the matrix that follows.
    fn recur(&mut self, layer: usize, shape: Recurrence, input: Input) -> Matrix {
        let matrices = ["attn_qkv", "ssm_alpha", "ssm_beta", "attn_gate"].map(|part| self.matrix(part));
        self.multiply(project(input, matrices.into_iter().zip([Slot::Queries, Slot::Keys, Slot::Values, Slot::Mixed])));
        let origin = Origin::Transposed(self.matrix("ssm_conv1d").tensor);
        self.push(Op::Recur(Recur {
            memory: self.memory(layer),
            shape,
            taps: Constant { origin, len: shape.kernel * channels(shape) },
            decay_rates: self.constant("ssm_a").expect(CHECKED),
            time_bias: self.constant("ssm_dt.bias").expect(CHECKED),
            epsilon: self.model.norm_epsilon,
        }));
        let (norm, vectors) = (self.norm("ssm_norm").expect(CHECKED), shape.value_heads);
        self.push(Op::Normalise(Normalise {
            norm,
            vectors,
            from: Slot::Branch,
            to: Slot::Gate,
            finish: Finish::STORE,
        }));
        let (activation, width) = (Activation::Silu, vectors * shape.head_size);
        self.push(Op::Activate(Activate { activation, values: Slot::Mixed, linear: Some(Slot::Gate), width }));
        self.matrix("ssm_out")
    }

    /// The first half of a feed-forward block, into `Inner`. Its gate may be absent, or lead a fused `up`.
    fn expand(&mut self, [gate, up]: [&str; 2], width: usize, input: Input, routing: Option<Routing>) {
        let up = self.matrix(up);
        let matrices = if up.rows > width {
            cut(up, [width; 2]).into()
        } else {
            Vec::from_iter(self.optional(gate).into_iter().chain([up]))
        };
        let outputs = matrices.into_iter().zip([Slot::Inner, Slot::Linear]);
        self.multiply(Project { routing, activation: Some(self.model.family.activation), ..project(input, outputs) });
    }

    fn mixture(
        &mut self,
        Experts { count, used, width, shared_width, .. }: Experts,
        input: Input,
        after: Option<Normalisation>,
    ) {
        self.multiply(project(input, [(self.matrix("ffn_gate_inp"), Slot::Scores)]));
        self.push(Op::Route { experts: count, used });
        let up = if self.optional("ffn_gate_up_exps").is_some() { "ffn_gate_up_exps" } else { "ffn_up_exps" };
        self.expand(["ffn_gate_exps", up], width, input, Some(Routing { used, sharing: used }));
        let down = project((Slot::Inner, None), [(self.matrix("ffn_down_exps"), Slot::Answers)]);
        self.multiply(Project { routing: Some(Routing { used, sharing: 1 }), ..down });

        let shared = self.optional("ffn_down_shexp");
        let gate = shared.and(self.optional("ffn_gate_inp_shexp"));
        if let Some(down) = shared {
            self.expand(["ffn_gate_shexp", "ffn_up_shexp"], shared_width, input, None);
            self.multiply(project((Slot::Inner, None), [(down, Slot::Mixed)]));
        }
        if let Some(gate) = gate {
            self.multiply(project(input, [(gate, Slot::Scores)]));
        }
        let (width, shared, gated) = (self.model.width, shared.is_some(), gate.is_some());
        self.add_block(after, |this, to, finish| {
            this.push(Op::Combine(Combine { used, width, shared, gated, to, finish }))
        });
    }

    /// As in llama-imatrix, a tied embedding gets no sums.
    fn head_tap(mut self) -> Vec<(Op, Location)> {
        let taps = self.header.extent.taps;
        let tied = || self.optional("token_embd").filter(|_| taps.pauses);
        if let Some(head) = self.optional("output").or_else(tied).filter(|_| taps.head) {
            let input = self.normed(self.norm("output_norm").expect(CHECKED), true);
            self.tap(&project(input, [(head, Slot::Logits)]), self.home);
        }
        self.ops
    }

    fn head(mut self) -> Vec<(Op, Location)> {
        self.home = self.header.placement.of_head();
        let head = self.optional("output").unwrap_or_else(|| self.matrix("token_embd"));
        let input = self.normed(self.norm("output_norm").expect(CHECKED), false);
        let finish = Finish { factor: self.model.scales.logits, adds: false };
        self.push(Op::Project(Project { finish, ..project(input, [(head, Slot::Logits)]) }));
        if let Some(cap) = self.model.scales.logit_cap {
            self.push(Op::Cap { cap, width: head.rows });
        }
        self.ops
    }
}
