//! How much an error in each column of a matrix costs the model.

use std::collections::HashMap;

use ggufkit_gguf::{Result, TensorInfo, TensorSource};

use crate::codec::Codec;
use crate::recipe::Role;
use crate::simd::Isa;

/// The mean square of the input to each column, up to a constant factor. A tensor of experts has
/// one set of columns for each.
#[derive(Clone, Debug)]
pub(crate) struct Importance {
    values: Vec<f32>,
    row_len: u64,
    /// Weights that share one set of columns.
    matrix_len: u64,
}

impl Importance {
    /// `values` holds one or more sets of columns, which divide the tensor's rows evenly.
    pub fn new(values: Vec<f32>, tensor: &TensorInfo) -> Self {
        let sets = values.len() as u64 / tensor.row_len();
        Self { values, row_len: tensor.row_len(), matrix_len: tensor.elements() / sets }
    }

    /// Fills `out` with the importance of the tensor's weights from `start` on.
    pub fn fill(&self, mut start: u64, mut out: &mut [f32]) {
        while !out.is_empty() {
            let (set, column) = (start / self.matrix_len, start % self.row_len);
            let (run, rest) = out.split_at_mut(out.len().min((self.row_len - column) as usize));
            run.copy_from_slice(&self.values[(set * self.row_len + column) as usize..][..run.len()]);
            (start, out) = (start + run.len() as u64, rest);
        }
    }
}

/// Estimates of importance that need no text, for matrices that read the output of a norm.
///
/// A channel that the norm amplifies carries large inputs. The reverse does not hold, since norms
/// damp the channels that are huge to begin with, so no column counts less than the median.
pub(crate) struct Norms<'a> {
    source: &'a dyn TensorSource,
    indices: HashMap<&'a str, usize>,
}

impl<'a> Norms<'a> {
    pub fn new(source: &'a dyn TensorSource) -> Self {
        Self { source, indices: source.tensors().iter().map(TensorInfo::name).zip(0..).collect() }
    }

    /// The name of the norm whose output `tensor` multiplies.
    fn feeding(&self, tensor: &TensorInfo) -> Option<String> {
        let norm = match Role::of(tensor)? {
            Role::Embedding if self.indices.contains_key("output.weight") => return None,
            Role::Embedding | Role::Output => return Some("output_norm".into()),
            Role::Query | Role::Key | Role::Value => "attn_norm",
            Role::Gate | Role::Up => "ffn_norm",
            _ => return None,
        };
        Some(format!("blk.{}.{norm}", tensor.layer()?))
    }

    /// The squared gain plus the squared bias of the norm that feeds `tensor`, if there is one.
    pub fn estimate(&self, tensor: &TensorInfo) -> Result<Option<Importance>> {
        let Some(norm) = self.feeding(tensor).filter(|_| tensor.elements() > 0) else { return Ok(None) };
        let mut squares = Vec::new();
        for &index in ["weight", "bias"].iter().filter_map(|suffix| self.indices.get(&*format!("{norm}.{suffix}"))) {
            let info = &self.source.tensors()[index];
            let Some(codec) = Codec::of(info.ty()).filter(|_| info.elements() == tensor.row_len()) else { continue };
            let (mut bytes, mut values) = (vec![0; info.byte_len() as usize], vec![0.0; info.elements() as usize]);
            self.source.read(index, 0, &mut bytes)?;
            codec.decode(Isa::best(), &bytes, &mut values);
            squares.resize(values.len(), 0.0);
            squares.iter_mut().zip(values).for_each(|(square, value)| *square += value * value);
        }
        let mut sorted = squares.clone();
        sorted.sort_by(f32::total_cmp);
        let median = sorted.get(sorted.len() / 2).copied().unwrap_or(0.0);
        let usable = median > 0.0 && squares.iter().all(|square| square.is_finite());
        Ok(usable.then(|| Importance::new(squares.into_iter().map(|square| square.max(median)).collect(), tensor)))
    }
}
