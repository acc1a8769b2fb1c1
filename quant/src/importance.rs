//! How much an error in each column of a matrix costs the model.

use std::collections::HashMap;
use std::sync::Arc;

use ggufkit_gguf::internal::{Description, EMBEDDING, Norms, OUTPUT, Role, split_layer};
use ggufkit_gguf::{Error, Result, TensorInfo, TensorSource};

use crate::codec::Codec;
use crate::imatrix::{Entry, Imatrix};
use crate::simd::Isa;

/// What tells the encoder which of a tensor's columns matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Weighting {
    /// Nothing: all count alike.
    Neutral,
    /// An estimate from the norm that feeds the tensor.
    Norm,
    /// The importance matrix.
    Imatrix {
        /// Experts that saw no input, whose columns all count alike.
        unseen: usize,
    },
    /// The inputs that a calibration sees.
    Calibration,
}

/// The mean square of the input to each column, up to a constant factor. A tensor of experts has
/// one set of columns for each.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Importance {
    entry: Arc<Entry>,
    row_len: u64,
    /// Weights that share one set of columns.
    matrix_len: u64,
    pub weighting: Weighting,
}

impl Importance {
    /// `entry` holds one or more sets of columns, which divide the tensor's rows evenly.
    fn new(entry: Arc<Entry>, tensor: &TensorInfo, weighting: Weighting) -> Self {
        let sets = entry.sums().len() as u64 / tensor.row_len();
        Self { entry, row_len: tensor.row_len(), matrix_len: tensor.elements() / sets, weighting }
    }

    pub fn entry(&self) -> &Entry {
        &self.entry
    }

    /// Fills `out` with the importance of the tensor's weights from `start` on.
    pub fn fill(&self, mut start: u64, mut out: &mut [f32]) {
        while !out.is_empty() {
            let set = start / self.matrix_len;
            let column = start % self.row_len;
            let (run, rest) = out.split_at_mut(out.len().min((self.row_len - column) as usize));
            self.entry.fill_means((set * self.row_len + column) as usize, run);
            (start, out) = (start + run.len() as u64, rest);
        }
    }
}

/// Finds the importance of a model's tensors.
pub(crate) struct Evidence<'a> {
    source: &'a dyn TensorSource,
    imatrix: Option<&'a Imatrix>,
    indices: HashMap<&'a str, usize>,
    /// `None` if the source is not laid out as a language model.
    description: Option<Description>,
}

impl<'a> Evidence<'a> {
    /// Refuses an `imatrix` that says nothing of `source`.
    pub fn new(source: &'a dyn TensorSource, imatrix: Option<&'a Imatrix>) -> Result<Self> {
        let indices = source.tensors().iter().map(TensorInfo::name).zip(0..).collect();
        let description = Description::outline(source.metadata(), source.tensors()).ok();
        let evidence = Self { source, imatrix, indices, description };
        if imatrix.is_some() && source.tensors().iter().all(|tensor| evidence.entry(tensor).is_none()) {
            return Err(evidence.mismatch("none of its entries is named after a tensor of the model".into()));
        }
        Ok(evidence)
    }

    /// The model, if its header describes one.
    pub fn description(&self) -> Option<&Description> {
        self.description.as_ref()
    }

    fn mismatch(&self, problem: String) -> Error {
        let path = self.imatrix.and_then(Imatrix::path).unwrap_or(self.source.path());
        let model = self.source.path().display();
        Error::model(path, format!("the importance matrix was not made for {model}: {problem}"))
    }

    pub fn is_tied(&self) -> bool {
        !self.indices.contains_key(OUTPUT) && self.description().is_none_or(|model| model.predicts_tokens())
    }

    fn entry(&self, tensor: &TensorInfo) -> Option<&'a Arc<Entry>> {
        let imatrix = self.imatrix?;
        let is_head = tensor.name() == EMBEDDING && self.is_tied();
        imatrix.shared(OUTPUT).filter(|_| is_head).or_else(|| imatrix.shared(tensor.name()))
    }

    /// What the importance matrix says of `tensor`.
    pub fn measured(&self, tensor: &TensorInfo) -> Result<Option<Importance>> {
        let Some(entry) = self.entry(tensor).filter(|_| tensor.elements() > 0) else { return Ok(None) };
        let columns = tensor.row_len() as usize;
        let matrices = tensor.shape().iter().skip(2).product::<u64>() as usize;
        if entry.sums().len() == columns * matrices && entry.columns().is_multiple_of(columns) {
            let weighting = Weighting::Imatrix { unseen: entry.unseen(matrices) };
            return Ok(Some(Importance::new(entry.clone(), tensor, weighting)));
        }
        // Old files hold an entry of another size for the embedding, which llama-quantize passes over.
        if Role::of(tensor) == Some(Role::Embedding) {
            return Ok(None);
        }
        let name = tensor.name();
        let found = format!("{} × {}", entry.columns(), entry.counts().len());
        Err(self.mismatch(format!("it has {found} values for tensor {name}, which needs {columns} × {matrices}")))
    }

    /// The name of the norm whose output `tensor` multiplies.
    fn feeding(&self, tensor: &TensorInfo) -> Option<String> {
        let role = Role::of(tensor)?;
        if role == Role::Output || (role == Role::Embedding && self.is_tied()) {
            return Some("output_norm".into());
        }
        let (layer, _) = split_layer(tensor.name())?;
        let has = |norm: &str| self.indices.contains_key(&*format!("blk.{layer}.{norm}.weight"));
        let described = self.description.as_ref().and_then(|model| model.layers.get(layer));
        let norms = described.map_or_else(|| Norms::inferred(has), |layer| layer.norms);
        Some(format!("blk.{layer}.{}", role.input_norm(&norms)?))
    }

    /// The norm that feeds `tensor`, if there is one.
    pub fn norm(&self, tensor: &TensorInfo) -> Option<Norm> {
        let name = self.feeding(tensor).filter(|_| tensor.elements() > 0)?;
        let part = |suffix| {
            let index = *self.indices.get(&*format!("{name}.{suffix}"))?;
            let info = &self.source.tensors()[index];
            (Codec::of(info.ty()).is_some() && info.elements() == tensor.row_len()).then_some(index)
        };
        let parts: Vec<_> = ["weight", "bias"].into_iter().filter_map(part).collect();
        (!parts.is_empty()).then_some(Norm { parts })
    }
}

/// The gain and bias of a norm, as indices of source tensors. They are read only when a matrix is written, so that a
/// plan, or one shard of it, reads no other shard's data.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Norm {
    parts: Vec<usize>,
}

/// Estimates from norms. The matrices that share a norm share its estimate.
#[derive(Default)]
pub(crate) struct Estimates(HashMap<Norm, Option<Arc<Entry>>>);

impl Estimates {
    /// What `norm` suggests for `tensor`. A norm that is mostly zero suggests nothing.
    pub fn get(&mut self, source: &dyn TensorSource, norm: &Norm, tensor: &TensorInfo) -> Result<Option<Importance>> {
        if !self.0.contains_key(norm) {
            self.0.insert(norm.clone(), norm.estimate(source)?.map(Arc::new));
        }
        Ok(self.0[norm].clone().map(|entry| Importance::new(entry, tensor, Weighting::Norm)))
    }
}

impl Norm {
    /// An estimate that needs no text: the squared gain plus the squared bias.
    ///
    /// A channel that the norm amplifies carries large inputs. The reverse does not hold, since
    /// norms damp the channels that are huge to begin with, so no column counts less than the median.
    fn estimate(&self, source: &dyn TensorSource) -> Result<Option<Entry>> {
        let mut squares = Vec::new();
        for &index in &self.parts {
            let info = &source.tensors()[index];
            let Some(codec) = Codec::of(info.ty()) else { continue };
            let mut bytes = vec![0; info.byte_len() as usize];
            source.read(index, 0, &mut bytes)?;
            let mut values = vec![0.0; info.elements() as usize];
            codec.decode(Isa::best(), &bytes, &mut values);
            squares.resize(values.len(), 0.0);
            squares.iter_mut().zip(values).for_each(|(square, value)| *square += value * value);
        }
        let mut sorted = squares.clone();
        sorted.sort_by(f32::total_cmp);
        let Some(&median) = sorted.get(sorted.len() / 2).filter(|&&median| median > 0.0) else { return Ok(None) };
        let raised = squares.into_iter().map(|square| if square < median { median } else { square }).collect();
        Ok(Entry::new("norm", raised, vec![1]).ok())
    }
}
