//! Listing a model's plain operations, in the order and the words of the papers. Each mechanism has a file.

mod attention;
mod delta;
mod feed_forward;

use std::collections::HashMap;

use ggufkit_gguf::internal::{Description, FeedForward, Layer, Mixer};

use super::Extent;
use super::header::Header;
use super::op::{Add, Finish, Normalisation, Normalise, Op, Project, Routing, SoftCap};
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
        let residual = values.of_kind(ValueKind::Residual, "residual", header.model.width);
        Self { header, model: header.model, extent, indices, values, residual, prefix: String::new(), ops: Vec::new() }
    }

    /// The operations of layer `number`.
    pub fn layer(&mut self, number: usize) -> Vec<Op> {
        let layer = self.model.layers[number];
        self.prefix = format!("blk.{number}.");

        let input = self.normalise_if(layer.norms.before_mixer, self.residual);
        let (mixed, output_matrix) = match layer.mixer {
            Mixer::Attention(attention) => (self.attention(number, attention, input), "attn_output"),
            Mixer::Delta(delta) => (self.delta_rule(number, delta, input), "ssm_out"),
            Mixer::Foreign { .. } => unreachable!("{CHECKED}"),
        };
        let parallel_input =
            layer.is_parallel.then(|| self.normalise_if(layer.norms.before_feed_forward, self.residual));
        let output = self.project(output_matrix, mixed);
        self.add_to_residual(layer.norms.after_mixer, output);

        let input = parallel_input.unwrap_or_else(|| self.normalise_if(layer.norms.before_feed_forward, self.residual));
        let output = self.feed_forward(&layer, input);
        self.add_to_residual(layer.norms.after_feed_forward, output);
        self.finish_stage()
    }

    /// The operations that watch the input of the output head, if that is wanted.
    pub fn head_tap(&mut self) -> Vec<Op> {
        let taps = self.extent.taps;
        // As in llama-imatrix, a tied embedding gets no sums.
        let tied = || self.optional_matrix("token_embd").filter(|_| taps.pauses);
        if let Some(head) = self.optional_matrix("output").or_else(tied).filter(|_| taps.head) {
            let input = self.normalise("output_norm", self.residual);
            self.ops.push(tap(input, &[head], None, &mut self.values));
        }
        self.finish_stage()
    }

    /// The operations of the output head.
    pub fn head(&mut self) -> Vec<Op> {
        let head = self.optional_matrix("output").unwrap_or_else(|| self.matrix("token_embd"));
        let input = self.normalise("output_norm", self.residual);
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

    fn feed_forward(&mut self, layer: &Layer, input: Value) -> Value {
        match layer.feed_forward {
            FeedForward::Dense(width) => self.dense(width, input),
            FeedForward::Experts(experts) => self.mixture(experts, input),
        }
    }

    fn add_to_residual(&mut self, norm: Option<&'static str>, output: Value) {
        let term = self.normalise_if(norm, output);
        self.ops.push(Op::Add(Add { term, factor: self.model.scales.residual, sum: self.residual }));
    }

    fn normalise_if(&mut self, part: Option<&'static str>, input: Value) -> Value {
        part.map_or(input, |part| self.normalise(part, input))
    }

    fn normalise(&mut self, part: &'static str, input: Value) -> Value {
        let output = self.values.intermediate(part, input.width);
        self.ops.push(Op::Normalise(Normalise { norm: self.norm(part), input, output, finish: Finish::STORE }));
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

    pub fn optional_matrix(&self, part: &str) -> Option<Matrix> {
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

    pub fn matrix(&self, part: &str) -> Matrix {
        self.optional_matrix(part).expect(CHECKED)
    }
}
