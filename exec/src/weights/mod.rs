//! A model's tensors, loaded onto a backend and arranged as the forward pass uses them.
//!
//! The architecture table has said which tensors there are, so here presence alone decides.

mod loader;

use ggufkit_gguf::TensorSource;
use ggufkit_gguf::arch::{Experts, Hyperparameters, LayerKind, Recurrence};

use self::loader::Loader;
use crate::backend::{Backend, DeltaParameters, Normalisation};
use crate::error::Result;

pub(crate) struct Linear<'a, B: Backend> {
    pub matrix: B::Matrix<'a>,
    /// Multiplies the product, before the bias.
    pub scale: Option<f32>,
    pub bias: Option<B::Buffer>,
    /// The source's tensor of which this is some or all rows.
    pub tensor: usize,
}

pub(crate) struct Attention<'a, B: Backend> {
    /// Queries, keys and values.
    pub qkv: [Linear<'a, B>; 3],
    /// Of each query head and each key head.
    pub head_norms: [Option<Normalisation<B::Buffer>>; 2],
    pub sinks: Option<B::Buffer>,
    pub output: Linear<'a, B>,
}

pub(crate) struct Delta<'a, B: Backend> {
    /// The convolution's channels, each head's decay input, and each head's write strength.
    pub inputs: [Linear<'a, B>; 3],
    pub gate: Linear<'a, B>,
    pub parameters: DeltaParameters<B::Buffer>,
    pub head_norm: Normalisation<B::Buffer>,
    pub output: Linear<'a, B>,
}

/// What passes information between tokens.
pub(crate) enum Mixer<'a, B: Backend> {
    Attention(Attention<'a, B>),
    Delta(Delta<'a, B>),
}

pub(crate) struct FeedForward<'a, B: Backend> {
    pub gate: Option<Linear<'a, B>>,
    pub up: Linear<'a, B>,
    pub down: Linear<'a, B>,
}

pub(crate) struct Mixture<'a, B: Backend> {
    pub router: Linear<'a, B>,
    pub experts: Vec<FeedForward<'a, B>>,
    pub used: usize,
    pub shared: Option<FeedForward<'a, B>>,
    /// One row, whose sigmoid weighs the shared expert.
    pub shared_gate: Option<Linear<'a, B>>,
}

/// What transforms each token by itself.
pub(crate) enum Transform<'a, B: Backend> {
    Dense(FeedForward<'a, B>),
    Mixture(Mixture<'a, B>),
}

/// A block with the norms around it.
pub(crate) struct Branch<Block, Buffer> {
    pub before: Normalisation<Buffer>,
    pub block: Block,
    pub after: Option<Normalisation<Buffer>>,
}

pub(crate) struct Layer<'a, B: Backend> {
    pub mixer: Branch<Mixer<'a, B>, B::Buffer>,
    pub transform: Branch<Transform<'a, B>, B::Buffer>,
}

pub(crate) struct Weights<'a, B: Backend> {
    pub model: Hyperparameters,
    /// Divisors of the rotary frequencies: within the original context, and beyond it.
    pub rope_divisors: [Option<Vec<f32>>; 2],
    pub embedding: Linear<'a, B>,
    pub positions: Option<Linear<'a, B>>,
    pub layers: Vec<Layer<'a, B>>,
    pub output_norm: Normalisation<B::Buffer>,
    /// Absent when the embedding serves as the output head.
    pub output: Option<Linear<'a, B>>,
}

impl<'a, B: Backend> Weights<'a, B> {
    /// Loads `source`, which must hold exactly its family's tensors, in types that can be run.
    pub fn load(backend: &B, source: &'a dyn TensorSource) -> Result<Self> {
        let mut loader = Loader::new(backend, source)?;
        let divisors = |own| Ok::<_, crate::Error>(loader.values("rope_freqs.weight")?.or(loader.values(own)?));
        Ok(Self {
            rope_divisors: [divisors("rope_factors_short.weight")?, divisors("rope_factors_long.weight")?],
            embedding: loader.linear("token_embd")?,
            positions: loader.optional("position_embd", Loader::linear)?,
            output_norm: loader.norm("output_norm")?,
            output: loader.optional("output", Loader::linear)?,
            layers: (0..loader.model.layers).map(|layer| loader.layer(layer)).collect::<Result<_>>()?,
            model: loader.model,
        })
    }
}

impl<'a, B: Backend> Loader<'_, 'a, B> {
    fn layer(&mut self, layer: usize) -> Result<Layer<'a, B>> {
        self.enter(layer);
        let mixer = match self.model.recurrence.filter(|_| self.model.layer_kind(layer) == LayerKind::Recurrent) {
            Some(shape) => Mixer::Delta(self.delta(shape)?),
            None => Mixer::Attention(self.attention()?),
        };
        let transform = match self.model.experts {
            Some(experts) => Transform::Mixture(self.mixture(experts)?),
            None => Transform::Dense(self.dense()?),
        };
        // Without an `ffn_norm`, the norm named for following attention is the one before the next block.
        let (after_mixer, before_transform) = match self.optional("ffn_norm", Self::norm)? {
            Some(norm) => (self.optional("post_attention_norm", Self::norm)?, norm),
            None => (None, self.norm("post_attention_norm")?),
        };
        Ok(Layer {
            mixer: Branch { before: self.norm("attn_norm")?, block: mixer, after: after_mixer },
            transform: Branch {
                before: before_transform,
                block: transform,
                after: self.optional("post_ffw_norm", Self::norm)?,
            },
        })
    }

    fn attention(&self) -> Result<Attention<'a, B>> {
        let qkv = if self.has("attn_qkv") {
            let heads = [self.model.query_heads_with_gates(), self.model.kv_heads, self.model.kv_heads];
            self.pieces("attn_qkv", heads.map(|count| count * self.model.head_size))?
        } else {
            [self.linear("attn_q")?, self.linear("attn_k")?, self.linear("attn_v")?]
        };
        Ok(Attention {
            qkv,
            head_norms: [self.optional("attn_q_norm", Self::norm)?, self.optional("attn_k_norm", Self::norm)?],
            sinks: self.values("attn_sinks.weight")?.map(|sinks| self.upload(&sinks)),
            output: self.linear("attn_output")?,
        })
    }

    fn delta(&self, shape: Recurrence) -> Result<Delta<'a, B>> {
        // Stored channel by channel; the backend wants one tap of all channels after another.
        let by_channel = self.required_values("ssm_conv1d.weight")?;
        let taps = (0..shape.kernel).flat_map(|tap| by_channel.iter().skip(tap).step_by(shape.kernel).copied());
        Ok(Delta {
            inputs: [self.linear("attn_qkv")?, self.linear("ssm_alpha")?, self.linear("ssm_beta")?],
            gate: self.linear("attn_gate")?,
            parameters: DeltaParameters {
                kernel: self.upload(&taps.collect::<Vec<_>>()),
                time_bias: self.upload(&self.required_values("ssm_dt.bias")?),
                decay_rates: self.upload(&self.required_values("ssm_a")?),
                epsilon: self.model.norm_epsilon,
            },
            head_norm: self.norm("ssm_norm")?,
            output: self.linear("ssm_out")?,
        })
    }

    fn dense(&self) -> Result<FeedForward<'a, B>> {
        let (width, down) = (self.model.feed_forward, self.linear("ffn_down")?);
        if self.rows("ffn_up")? > width {
            let [gate, up] = self.pieces("ffn_up", [width; 2])?;
            return Ok(FeedForward { gate: Some(gate), up, down });
        }
        Ok(FeedForward { gate: self.optional("ffn_gate", Self::linear)?, up: self.linear("ffn_up")?, down })
    }

    fn mixture(&self, Experts { count, used, width, .. }: Experts) -> Result<Mixture<'a, B>> {
        let each =
            |part, rows| self.stacked(part, count, [rows]).map(|experts| experts.into_iter().map(|[linear]| linear));
        let gates_and_ups: Vec<_> = if self.has("ffn_gate_up_exps") {
            self.stacked("ffn_gate_up_exps", count, [width; 2])?
        } else {
            each("ffn_gate_exps", width)?.zip(each("ffn_up_exps", width)?).map(Into::into).collect()
        };
        let experts = gates_and_ups.into_iter().zip(each("ffn_down_exps", self.model.width)?);
        let shared = |loader: &Self, up: &str| {
            let (gate, down) = (loader.linear("ffn_gate_shexp")?, loader.linear("ffn_down_shexp")?);
            Ok(FeedForward { gate: Some(gate), up: loader.linear(up)?, down })
        };
        Ok(Mixture {
            router: self.linear("ffn_gate_inp")?,
            experts: experts.map(|([gate, up], down)| FeedForward { gate: Some(gate), up, down }).collect(),
            used,
            shared: self.optional("ffn_up_shexp", shared)?,
            shared_gate: self.optional("ffn_gate_inp_shexp", Self::linear)?,
        })
    }
}
