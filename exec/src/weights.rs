//! A model's tensors, loaded onto a backend and arranged as the forward pass uses them.

use std::collections::HashMap;
use std::ops::Range;

use ggufkit_gguf::arch::{Hyperparameters, RopeScaling};
use ggufkit_gguf::{Error, TensorSource};
use ggufkit_quant::{Codec, Isa};

use crate::backend::{Backend, Normalisation};
use crate::error::Result;

pub(crate) struct Linear<'a, B: Backend> {
    pub matrix: B::Matrix<'a>,
    pub bias: Option<B::Buffer>,
}

pub(crate) struct Layer<'a, B: Backend> {
    pub attention_norm: Normalisation<B::Buffer>,
    /// Queries, keys and values.
    pub qkv: [Linear<'a, B>; 3],
    pub attention_output: Linear<'a, B>,
    pub feed_forward_norm: Normalisation<B::Buffer>,
    pub gate: Option<Linear<'a, B>>,
    pub up: Linear<'a, B>,
    pub down: Linear<'a, B>,
}

pub(crate) struct Weights<'a, B: Backend> {
    pub model: Hyperparameters,
    /// The angle by which each rotated pair turns from one position to the next.
    pub frequencies: Vec<f64>,
    pub embedding: B::Matrix<'a>,
    pub positions: Option<B::Matrix<'a>>,
    pub layers: Vec<Layer<'a, B>>,
    pub output_norm: Normalisation<B::Buffer>,
    /// Absent when the embedding serves as the output head.
    pub output: Option<B::Matrix<'a>>,
}

impl<'a, B: Backend> Weights<'a, B> {
    /// Loads `source`, which must hold exactly its family's tensors, in types that can be run.
    pub fn load(backend: &B, source: &'a dyn TensorSource) -> Result<Self> {
        let model = Hyperparameters::read(source.metadata()).map_err(|error| Error::model(source.path(), error))?;
        if let Some(mismatch) = model.mismatches(source.tensors()).first() {
            return Err(Error::model(source.path(), mismatch).into());
        }
        if let Some(tensor) = source.tensors().iter().find(|tensor| Codec::of(tensor.ty()).is_none()) {
            let problem = format!("tensor {} has the type {}, which cannot be run", tensor.name(), tensor.ty());
            return Err(Error::model(source.path(), problem).into());
        }
        if model.experts > 0 {
            return Err(Error::model(source.path(), "models with experts cannot be run").into());
        }
        let indices = source.tensors().iter().enumerate().map(|(index, tensor)| (tensor.name(), index)).collect();
        let loader = Loader { backend, source, indices, model: &model };
        let optional =
            |name| loader.has(name).then(|| loader.linear(name, None).map(|linear| linear.matrix)).transpose();
        Ok(Self {
            frequencies: loader.frequencies()?,
            embedding: loader.linear("token_embd", None)?.matrix,
            positions: optional("position_embd")?,
            layers: (0..model.layers).map(|layer| loader.layer(layer)).collect::<Result<_>>()?,
            output_norm: loader.norm("output_norm")?,
            output: optional("output")?,
            model,
        })
    }
}

struct Loader<'l, 'a, B> {
    backend: &'l B,
    source: &'a dyn TensorSource,
    indices: HashMap<&'a str, usize>,
    model: &'l Hyperparameters,
}

impl<'a, B: Backend> Loader<'_, 'a, B> {
    fn find(&self, part: &str, suffix: &str) -> Option<usize> {
        self.indices.get(format!("{part}.{suffix}").as_str()).copied()
    }

    fn has(&self, part: &str) -> bool {
        self.find(part, "weight").is_some()
    }

    fn weight(&self, part: &str) -> Result<usize> {
        let missing = || Error::model(self.source.path(), format!("tensor {part}.weight is missing")).into();
        self.find(part, "weight").ok_or_else(missing)
    }

    fn values(&self, tensor: usize) -> Result<Vec<f32>> {
        let info = &self.source.tensors()[tensor];
        let mut values = vec![0.0; info.elements() as usize];
        let codec = Codec::of(info.ty()).expect("types are checked before loading");
        codec.decode(Isa::best(), &self.source.load(tensor)?, &mut values);
        Ok(values)
    }

    fn frequencies(&self) -> Result<Vec<f64>> {
        let RopeScaling::Linear(factor) = self.model.rope_scaling else {
            return Err(Error::model(self.source.path(), "only models with linear rope scaling can be run").into());
        };
        let (base, dims) = (f64::from(self.model.rope_base), self.model.rope_dims);
        let divisors =
            self.find("rope_freqs", "weight").map_or(Ok(vec![1.0; dims / 2]), |tensor| self.values(tensor))?;
        let frequency =
            |(pair, divisor): (usize, f32)| base.powf(-2.0 * pair as f64 / dims as f64) / f64::from(factor * divisor);
        Ok(divisors.into_iter().enumerate().map(frequency).collect())
    }

    fn vector(&self, tensor: usize, range: Option<Range<usize>>) -> Result<B::Buffer> {
        let (values, mut buffer) = (self.values(tensor)?, B::Buffer::default());
        self.backend.upload(&values[range.unwrap_or(0..values.len())], &mut buffer);
        Ok(buffer)
    }

    fn bias(&self, part: &str, range: Option<Range<usize>>) -> Result<Option<B::Buffer>> {
        self.find(part, "bias").map(|tensor| self.vector(tensor, range)).transpose()
    }

    fn norm(&self, part: &str) -> Result<Normalisation<B::Buffer>> {
        Ok(Normalisation {
            kind: self.model.family.norm,
            epsilon: self.model.norm_epsilon,
            weight: self.vector(self.weight(part)?, None)?,
            bias: self.bias(part, None)?,
        })
    }

    /// A matrix and its bias, or only the given `rows` of both.
    fn linear(&self, part: &str, rows: Option<Range<usize>>) -> Result<Linear<'a, B>> {
        let tensor = self.weight(part)?;
        let all = 0..self.source.tensors()[tensor].rows() as usize;
        let matrix = self.backend.matrix(self.source, tensor, rows.clone().unwrap_or(all))?;
        Ok(Linear { matrix, bias: self.bias(part, rows)? })
    }

    fn layer(&self, layer: usize) -> Result<Layer<'a, B>> {
        let name = |part: &str| format!("blk.{layer}.{part}");
        let linear = |part| self.linear(&name(part), None);
        let qkv = if self.has(&name("attn_qkv")) {
            let (queries, keys) = (self.model.heads * self.model.head_size, self.model.kv_heads * self.model.head_size);
            let rows = |first, count| self.linear(&name("attn_qkv"), Some(first..first + count));
            [rows(0, queries)?, rows(queries, keys)?, rows(queries + keys, keys)?]
        } else {
            [linear("attn_q")?, linear("attn_k")?, linear("attn_v")?]
        };
        Ok(Layer {
            attention_norm: self.norm(&name("attn_norm"))?,
            qkv,
            attention_output: linear("attn_output")?,
            feed_forward_norm: self.norm(&name("ffn_norm"))?,
            gate: self.has(&name("ffn_gate")).then(|| linear("ffn_gate")).transpose()?,
            up: linear("ffn_up")?,
            down: linear("ffn_down")?,
        })
    }
}
