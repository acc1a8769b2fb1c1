//! What follows the last layer: a norm, the pooling, and dense modules or a reranker's head.
//!
//! All but the norm is done once for a text, so it runs on the host in plain floats.

use ggufkit_gguf::TensorSource;
use ggufkit_gguf::arch::Pooling;
use ggufkit_gguf::internal::{NormKind, Ranking};

use super::dot;
use crate::error::{Error, Result};
use crate::model::Model;
use crate::program::tensors::values;

pub(super) struct Head {
    width: usize,
    norm: NormKind,
    epsilon: f32,
    final_norm: Option<Module>,
    /// Never [`Pooling::Rank`].
    pooling: Pooling,
    /// What the pooled vector goes through.
    steps: Vec<Step>,
}

struct Module {
    weight: Vec<f32>,
    bias: Vec<f32>,
}

enum Step {
    Multiply(Module),
    Activate(fn(f32) -> f32),
    Normalise(Module),
    Softmax,
}

impl Module {
    fn load(source: &dyn TensorSource, name: &str) -> Result<Option<Self>> {
        let read = |end| source.find(&format!("{name}.{end}")).map(|tensor| values(source, tensor)).transpose();
        let bias = read("bias")?.unwrap_or_default();
        let Some(weight) = read("weight")? else { return Ok(None) };
        if !weight.iter().chain(&bias).all(|value| value.is_finite()) {
            return Err(Error::NotFinite { path: source.path().into(), place: name.into() });
        }
        Ok(Some(Self { weight, bias }))
    }

    fn add_bias(&self, vector: &mut [f32]) {
        vector.iter_mut().zip(&self.bias).for_each(|(value, bias)| *value += bias);
    }
}

impl Head {
    pub fn load(model: &Model, pooling: Pooling) -> Result<Self> {
        let source = model.source();
        let description = model.description();
        let refuse = |problem| Err(Error::Pooling { path: source.path().into(), problem });
        if description.hyper_connections.is_some() || (description.predicts_tokens() && !description.is_causal) {
            return refuse("ggufkit cannot embed with a model of this kind");
        }
        let load = |name| Module::load(source, name);
        let mut steps = Vec::new();
        if pooling == Pooling::Rank {
            if let Some(pooler) = load("cls")? {
                let activation = if description.ranking == Ranking::ModernBert { gelu } else { f32::tanh };
                steps.extend([Step::Multiply(pooler), Step::Activate(activation)]);
                steps.extend(load("cls.norm")?.map(Step::Normalise));
            }
            let Some(classifier) = load("cls.output")? else { return refuse("it has no head to rank with") };
            steps.push(Step::Multiply(classifier));
            steps.extend((description.ranking == Ranking::Qwen).then_some(Step::Softmax));
        } else if pooling != Pooling::None {
            if source.find("dense_3.weight").is_some_and(|last| {
                let rows =
                    source.find("dense_2.weight").map_or(description.width as u64, |it| source.tensors()[it].rows());
                source.tensors()[last].row_len() != rows
            }) {
                return refuse("its dense modules do not fit one another");
            }
            steps.extend([load("dense_2")?, load("dense_3")?].into_iter().flatten().map(Step::Multiply));
        }
        let pooling = match (pooling, description.ranking) {
            (Pooling::Rank, Ranking::Bert) => Pooling::First,
            (Pooling::Rank, Ranking::ModernBert) => Pooling::Mean,
            (Pooling::Rank, Ranking::Qwen) => Pooling::Last,
            (pooling, _) => pooling,
        };
        let final_norm = description.final_norm.map(load).transpose()?.flatten();
        Ok(Self {
            width: description.width,
            norm: description.norm,
            epsilon: description.norm_epsilon,
            final_norm,
            pooling,
            steps,
        })
    }

    /// `hidden` holds a vector for each token.
    pub fn apply(&self, mut hidden: Vec<f32>) -> Vec<f32> {
        if let Some(norm) = &self.final_norm {
            hidden.chunks_mut(self.width).for_each(|token| self.normalise(norm, token));
        }
        let tokens = hidden.len() / self.width;
        let mean = |column: usize| hidden[column..].iter().step_by(self.width).sum::<f32>() / tokens as f32;
        let mut vector = match self.pooling {
            Pooling::Mean => (0..self.width).map(mean).collect(),
            Pooling::First => hidden[..self.width].to_vec(),
            Pooling::Last => hidden[hidden.len() - self.width..].to_vec(),
            _ => return hidden,
        };
        for step in &self.steps {
            match step {
                Step::Multiply(matrix) => {
                    vector = matrix.weight.chunks(vector.len()).map(|row| dot(row, &vector) as f32).collect();
                    matrix.add_bias(&mut vector);
                }
                Step::Activate(activation) => vector.iter_mut().for_each(|value| *value = activation(*value)),
                Step::Normalise(norm) => self.normalise(norm, &mut vector),
                Step::Softmax => softmax(&mut vector),
            }
        }
        vector
    }

    fn normalise(&self, norm: &Module, vector: &mut [f32]) {
        let len = vector.len() as f32;
        if self.norm == NormKind::Layer {
            let mean = vector.iter().sum::<f32>() / len;
            vector.iter_mut().for_each(|value| *value -= mean);
        }
        let divisor = (dot(vector, vector) / f64::from(len) + f64::from(self.epsilon)).sqrt() as f32;
        vector.iter_mut().zip(&norm.weight).for_each(|(value, weight)| *value *= weight / divisor);
        norm.add_bias(vector);
    }
}

fn gelu(x: f32) -> f32 {
    0.5 * x * (1.0 + ((2.0 / std::f32::consts::PI).sqrt() * (x + 0.044_715 * x.powi(3))).tanh())
}

fn softmax(values: &mut [f32]) {
    let highest = values.iter().copied().fold(f32::MIN, f32::max);
    values.iter_mut().for_each(|value| *value = (*value - highest).exp());
    let total: f32 = values.iter().sum();
    values.iter_mut().for_each(|value| *value /= total);
}
