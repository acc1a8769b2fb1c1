//! Finding a model's tensors by name, and putting them on a backend.

use std::collections::HashMap;

use ggufkit_gguf::arch::Hyperparameters;
use ggufkit_gguf::{Error, TensorSource};
use ggufkit_quant::{Codec, Isa};

use super::Linear;
use crate::backend::{Backend, Normalisation};
use crate::error::Result;

pub(super) struct Loader<'l, 'a, B> {
    backend: &'l B,
    source: &'a dyn TensorSource,
    indices: HashMap<&'a str, usize>,
    /// What precedes the names that are asked for.
    prefix: String,
    pub model: Hyperparameters,
}

impl<'l, 'a, B: Backend> Loader<'l, 'a, B> {
    /// Checks `source` against its family, so that every shape can be trusted from here on.
    pub fn new(backend: &'l B, source: &'a dyn TensorSource) -> Result<Self> {
        let model = Hyperparameters::read(source.metadata()).map_err(|error| Error::model(source.path(), error))?;
        if let Some(mismatch) = model.mismatches(source.tensors()).first() {
            return Err(Error::model(source.path(), mismatch).into());
        }
        if let Some(tensor) = source.tensors().iter().find(|tensor| Codec::of(tensor.ty()).is_none()) {
            let problem = format!("tensor {} has the type {}, which cannot be run", tensor.name(), tensor.ty());
            return Err(Error::model(source.path(), problem).into());
        }
        let indices = source.tensors().iter().enumerate().map(|(index, tensor)| (tensor.name(), index)).collect();
        Ok(Self { backend, source, indices, prefix: String::new(), model })
    }

    /// Makes names refer to the tensors of `layer`.
    pub fn enter(&mut self, layer: usize) {
        self.prefix = format!("blk.{layer}.");
    }

    fn find(&self, name: &str) -> Option<usize> {
        self.indices.get(format!("{}{name}", self.prefix).as_str()).copied()
    }

    fn missing(&self, name: &str) -> crate::Error {
        Error::model(self.source.path(), format!("tensor {}{name} is missing", self.prefix)).into()
    }

    pub fn has(&self, part: &str) -> bool {
        self.find(&format!("{part}.weight")).is_some()
    }

    /// Calls `load` if the model has `part`.
    pub fn optional<T>(&self, part: &str, load: impl Fn(&Self, &str) -> Result<T>) -> Result<Option<T>> {
        self.has(part).then(|| load(self, part)).transpose()
    }

    fn weight(&self, part: &str) -> Result<usize> {
        let name = format!("{part}.weight");
        self.find(&name).ok_or_else(|| self.missing(&name))
    }

    pub fn rows(&self, part: &str) -> Result<usize> {
        Ok(self.source.tensors()[self.weight(part)?].rows() as usize)
    }

    /// The decoded values of the tensor `name`, if there is one.
    pub fn values(&self, name: &str) -> Result<Option<Vec<f32>>> {
        let Some(tensor) = self.find(name) else { return Ok(None) };
        let info = &self.source.tensors()[tensor];
        let mut values = vec![0.0; info.elements() as usize];
        let codec = Codec::of(info.ty()).expect("types are checked before loading");
        codec.decode(Isa::best(), &self.source.load(tensor)?, &mut values);
        Ok(Some(values))
    }

    pub fn required_values(&self, name: &str) -> Result<Vec<f32>> {
        self.values(name)?.ok_or_else(|| self.missing(name))
    }

    pub fn upload(&self, values: &[f32]) -> B::Buffer {
        let mut buffer = B::Buffer::default();
        self.backend.upload(values, &mut buffer);
        buffer
    }

    pub fn norm(&self, part: &str) -> Result<Normalisation<B::Buffer>> {
        Ok(Normalisation {
            kind: self.model.family.norm,
            epsilon: self.model.norm_epsilon,
            weight: self.upload(&self.required_values(&format!("{part}.weight"))?),
            bias: self.values(&format!("{part}.bias"))?.map(|bias| self.upload(&bias)),
        })
    }

    pub fn linear(&self, part: &str) -> Result<Linear<'a, B>> {
        self.pieces(part, [self.rows(part)?]).map(|[whole]| whole)
    }

    /// A matrix cut into runs of these many rows.
    pub fn pieces<const N: usize>(&self, part: &str, rows: [usize; N]) -> Result<[Linear<'a, B>; N]> {
        Ok(self.stacked(part, 1, rows)?.remove(0))
    }

    /// A stack of `count` matrices, each cut into runs of these many rows.
    pub fn stacked<const N: usize>(
        &self,
        part: &str,
        count: usize,
        rows: [usize; N],
    ) -> Result<Vec<[Linear<'a, B>; N]>> {
        let tensor = self.weight(part)?;
        let (bias, scales) = (self.values(&format!("{part}.bias"))?, self.values(&format!("{part}.scale"))?);
        let (mut stack, mut first) = (Vec::new(), 0);
        for index in 0..count {
            let mut pieces = Vec::new();
            for len in rows {
                pieces.push(Linear {
                    matrix: self.backend.matrix(self.source, tensor, first..first + len)?,
                    scale: scales.as_ref().map(|scales| scales[index]),
                    bias: bias.as_ref().map(|bias| self.upload(&bias[first..][..len])),
                    tensor,
                });
                first += len;
            }
            stack.extend(pieces.try_into().ok());
        }
        Ok(stack)
    }
}
