//! Listing a model's plain operations, in the order and the words of the papers. Each mechanism has a file.

mod attention;
mod cache;
mod carried;
mod feed_forward;
mod latent;
mod layout;
mod pooled;
mod recurrent;
mod streams;

use std::collections::HashMap;

use ggufkit_gguf::internal::{Activation, Description, FeedForward, Layer, Mixer, NormKind};

use self::carried::Carried;
use super::Extent;
use super::header::Header;
use super::op::{Activate, Add, Factor, Finish, Normalisation, Normalise, Op, Project, Routing, Scale, SoftCap};
use super::taps::tap;
use super::tensors::{Constant, Matrix, Origin};
use super::value::{Value, ValueKind, Values};

const CHECKED: &str = "a model is checked against its description first";

/// Lists one stage after another.
pub(super) struct Builder<'b> {
    header: Header<'b>,
    model: &'b Description,
    extent: Extent,
    indices: HashMap<&'b str, usize>,
    pub values: Values,
    pub residual: Value,
    carried: Carried,
    /// The hidden state of the current stage. It is the residual stream itself, unless that carries more.
    hidden: Value,
    /// The memories so far, and the number of each layer's cache.
    memories: usize,
    caches: HashMap<usize, usize>,
    /// What precedes the names of the current stage's tensors.
    prefix: String,
    ops: Vec<Op>,
}

/// Cuts a fused matrix into runs of these many rows.
fn cut<const N: usize>(whole: Matrix, rows: [usize; N]) -> [Matrix; N] {
    std::array::from_fn(|piece| Matrix { first: rows[..piece].iter().sum(), rows: rows[piece], ..whole })
}

impl<'b> Builder<'b> {
    pub fn new(header: Header<'b>, extent: Extent) -> Self {
        let indices = header.tensors.iter().enumerate().map(|(index, tensor)| (tensor.name(), index)).collect();
        let mut values = Values::default();
        let carried = Carried::of(header.model);
        let residual = values.of_kind(ValueKind::Residual, "residual", carried.width);
        Self {
            header,
            model: header.model,
            extent,
            indices,
            values,
            residual,
            carried,
            hidden: residual,
            memories: 0,
            caches: HashMap::new(),
            prefix: String::new(),
            ops: Vec::new(),
        }
    }

    /// The operations of layer `number`.
    pub fn layer(&mut self, number: usize) -> Vec<Op> {
        let layer = self.model.layers[number];
        self.unpack_hidden();
        if number == 0 {
            self.complete_layer_inputs();
            self.normalise_hidden(self.model.first_norm);
        }
        self.prefix = self.model.layer_prefix(number);
        if self.model.hyper_connections.is_some() {
            self.connected_blocks(number, &layer);
        } else {
            self.blocks(number, &layer);
        }
        self.add_layer_input(number);
        if let Some(factor) = self.constant("layer_output_scale.weight") {
            self.ops.push(Op::Scale(Scale { values: self.hidden, factor: Factor::Constant(factor) }));
        }
        self.pack_hidden();
        self.finish_stage()
    }

    /// The mixer and the feed-forward block, each added to the hidden state.
    fn blocks(&mut self, number: usize, layer: &Layer) {
        let norms = layer.norms;
        let mut parallel_input = None;
        if !matches!(layer.mixer, Mixer::Absent) {
            let input = self.normalise_if(norms.before_mixer, self.hidden);
            let (mixed, output_matrix) = self.mixer(number, layer, input);
            if layer.is_parallel {
                let shares_norm = norms.before_feed_forward == norms.before_mixer;
                let own = |builder: &mut Self| builder.normalise_if(norms.before_feed_forward, builder.hidden);
                parallel_input = Some(if shares_norm { input } else { own(self) });
            }
            let output = self.project(output_matrix, mixed);
            self.join_hidden(norms.after_mixer, norms.are_of_sums, output);
        }
        if !matches!(layer.feed_forward, FeedForward::Absent) {
            let input = parallel_input.unwrap_or_else(|| self.normalise_if(norms.before_feed_forward, self.hidden));
            let output = self.feed_forward(number, layer, input);
            self.join_hidden(norms.after_feed_forward, norms.are_of_sums, output);
        }
    }

    /// The mixer's result, and the name of the matrix that takes it to the hidden state's width.
    fn mixer(&mut self, number: usize, layer: &Layer, input: Value) -> (Value, &'static str) {
        match layer.mixer {
            Mixer::Attention(attention) => match (attention.latent, attention.compression) {
                (Some(latent), _) => (self.latent_attention(number, attention, latent, input), "attn_output"),
                (_, Some(compression)) => (self.pooled_attention(attention, compression, input), "attn_output_b"),
                (None, None) if attention.distance_buckets > 0 => (self.attention(number, attention, input), "attn_o"),
                (None, None) => (self.attention(number, attention, input), "attn_output"),
            },
            Mixer::Delta(delta) => (self.delta_rule(delta, input), "ssm_out"),
            Mixer::StateSpace(space) => (self.state_space(space, input), "ssm_out"),
            Mixer::Convolution { .. } => (self.short_convolution(input), "shortconv.out_proj"),
            Mixer::Absent | Mixer::Foreign { .. } => unreachable!("{CHECKED}"),
        }
    }

    /// The operations that watch the input of the output head, if that is wanted.
    pub fn head_tap(&mut self) -> Vec<Op> {
        let taps = self.extent.taps;
        // As in llama-imatrix, a tied embedding gets no sums.
        let tied = || self.optional_matrix("token_embd").filter(|_| taps.pauses);
        if let Some(head) =
            self.optional_matrix("output").or_else(tied).filter(|_| taps.head && self.model.predicts_tokens())
        {
            let input = self.head_input();
            self.ops.push(tap(input, &[head], None, &mut self.values));
        }
        self.finish_stage()
    }

    /// The operations of the output head. An encoder has none: its results are pooled on the host.
    pub fn head(&mut self) -> Vec<Op> {
        if !self.model.predicts_tokens() {
            return Vec::new();
        }
        let head = self.optional_matrix("output").unwrap_or_else(|| self.matrix("token_embd"));
        let input = self.head_input();
        let logits = self.values.of_kind(ValueKind::Logits, "logits", head.rows);
        let finish = Finish { factor: self.model.scales.logits, adds: false };
        self.ops.push(Op::Project(Project { finish, ..Project::plain(input, vec![(head, logits)], None) }));
        if let Some(cap) = self.model.scales.logit_cap {
            self.ops.push(Op::SoftCap(SoftCap { logits, cap }));
        }
        self.finish_stage()
    }

    fn finish_stage(&mut self) -> Vec<Op> {
        self.prefix.clear();
        std::mem::take(&mut self.ops)
    }

    fn head_input(&mut self) -> Value {
        self.unpack_hidden();
        let joined = if self.model.hyper_connections.is_some() { self.join_streams() } else { self.hidden };
        self.normalise_if(self.model.final_norm, joined)
    }

    fn feed_forward(&mut self, number: usize, layer: &Layer, input: Value) -> Value {
        match layer.feed_forward {
            FeedForward::Dense(width) => self.dense(width, input),
            FeedForward::Experts(experts) => {
                let scores = self.project("ffn_gate_inp", input);
                self.mixture(number, experts, scores, input)
            }
            FeedForward::Both(width, experts) => self.dense_beside_mixture(number, width, experts, input),
            FeedForward::Absent => unreachable!("{CHECKED}"),
        }
    }

    /// Adds a block's `output` to the hidden state, with a `norm` of the one or of the sum.
    fn join_hidden(&mut self, norm: Option<&'static str>, is_of_sum: bool, output: Value) {
        self.add_to_hidden(norm.filter(|_| !is_of_sum), output);
        self.normalise_hidden(norm.filter(|_| is_of_sum));
    }

    fn normalise_hidden(&mut self, norm: Option<&'static str>) {
        if let Some(norm) = norm {
            let normed = self.normalise(norm, self.hidden);
            self.put(normed, 0, Finish::STORE);
        }
    }

    fn add_to_hidden(&mut self, norm: Option<&'static str>, output: Value) {
        let norm = norm.map(|part| Normalisation { epsilon: self.model.after_norm_epsilon, ..self.norm(part) });
        let term = norm.map_or(output, |norm| self.normalise_runs(norm, output.width, output));
        self.ops.push(Op::Add(Add { term, factor: self.model.scales.residual, sum: self.hidden }));
    }

    fn new_memory(&mut self) -> usize {
        self.memories += 1;
        self.memories - 1
    }

    /// Sets `values` to their activation times `linear`.
    fn gate(&mut self, activation: Activation, values: Value, linear: Value) -> Value {
        self.ops.push(Op::Activate(Activate { activation, values, linear: Some(linear) }));
        values
    }

    fn normalise_if(&mut self, part: Option<&'static str>, input: Value) -> Value {
        part.map_or(input, |part| self.normalise(part, input))
    }

    /// Normalises each run of `input` that is as long as the weight called `part`.
    fn normalise(&mut self, part: &str, input: Value) -> Value {
        let norm = self.norm(part);
        self.normalise_runs(norm, norm.weight.len, input)
    }

    /// Divides each run of `input` by its root mean square.
    fn normalise_unweighted(&mut self, run: usize, input: Value) -> Value {
        self.normalise_runs(self.unweighted_norm(run), run, input)
    }

    fn normalise_runs(&mut self, norm: Normalisation, run: usize, input: Value) -> Value {
        let output = self.values.intermediate("normalised", input.width);
        self.ops.push(Op::Normalise(Normalise::plain(norm, run, input, output)));
        output
    }

    /// The product of `input` with the matrix called `part`.
    fn project(&mut self, part: &'static str, input: Value) -> Value {
        self.multiply(part, self.matrix(part), input, None)
    }

    fn multiply(&mut self, name: &'static str, matrix: Matrix, input: Value, routing: Option<Routing>) -> Value {
        let output = self.values.intermediate(name, matrix.rows * Routing::results(routing));
        self.ops.push(Op::Project(Project::plain(input, vec![(matrix, output)], routing)));
        output
    }

    /// A product of `input`, times `factor`.
    fn multiply_scaled(&mut self, name: &'static str, matrix: Matrix, input: Value, factor: f32) -> Value {
        let output = self.values.intermediate(name, matrix.rows);
        let finish = Finish { factor, adds: false };
        self.ops.push(Op::Project(Project { finish, ..Project::plain(input, vec![(matrix, output)], None) }));
        output
    }

    fn find(&self, name: &str) -> Option<usize> {
        self.indices.get(format!("{}{name}", self.prefix).as_str()).copied()
    }

    fn constant(&self, name: &str) -> Option<Constant> {
        let tensor = self.find(name)?;
        Some(Constant { origin: Origin::Tensor(tensor), len: self.header.tensors[tensor].elements() as usize })
    }

    fn norm(&self, part: &str) -> Normalisation {
        Normalisation {
            kind: self.model.norm,
            epsilon: self.model.norm_epsilon,
            weight: self.constant(&format!("{part}.weight")).expect(CHECKED),
            bias: self.constant(&format!("{part}.bias")),
        }
    }

    fn unweighted_norm(&self, len: usize) -> Normalisation {
        let weight = Constant { origin: Origin::Ones, len };
        Normalisation { kind: NormKind::Rms, epsilon: self.model.norm_epsilon, weight, bias: None }
    }

    fn optional_matrix(&self, part: &str) -> Option<Matrix> {
        let tensor = self.find(&format!("{part}.weight"))?;
        let info = &self.header.tensors[tensor];
        let experts = info.shape().get(2).map_or(1, |&count| count as usize);
        let shape = [info.row_len() as usize, info.rows() as usize / experts, experts];
        Some(Matrix {
            scale: self.constant(&format!("{part}.scale")),
            bias: self.constant(&format!("{part}.bias")),
            ..Matrix::whole(tensor, info.ty(), shape)
        })
    }

    fn matrix(&self, part: &str) -> Matrix {
        self.optional_matrix(part).expect(CHECKED)
    }
}
