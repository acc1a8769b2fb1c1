//! A model with a LoRA file merged into it as it is read.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use ggufkit_gguf::internal::lora::{self, Pair};
use ggufkit_gguf::internal::{EMBEDDING, OUTPUT};
use ggufkit_gguf::validate::{Severity, check_model};
use ggufkit_gguf::{Error, Metadata, Result, TensorInfo, TensorSource, TensorType, keys};
use ggufkit_quant::{Codec, Isa};

/// The values that are summed at once, unless a row is longer.
const WINDOW: u64 = 1 << 18;

/// Sums are made in F32, and rounded once: to the base's type if that is a float, and otherwise to F16.
pub(in crate::job) struct Merged {
    base: Arc<dyn TensorSource>,
    adapter: Arc<dyn TensorSource>,
    alpha: f32,
    tensors: Vec<TensorInfo>,
    /// By the index of their target.
    pairs: HashMap<usize, Pair>,
    isa: Isa,
}

impl Merged {
    /// Refuses an adapter that is not for `base`.
    pub fn new(base: Arc<dyn TensorSource>, adapter: Arc<dyn TensorSource>, isa: Isa) -> Result<Self> {
        let refuse = |problem: String| Error::model(adapter.path(), problem);
        check_header(&*base, &*adapter).map_err(refuse)?;
        let mut tensors = base.tensors().to_vec();
        let mut pairs = HashMap::new();
        for pair in lora::pairs(adapter.tensors()).map_err(refuse)? {
            let index = find_target(&*base, &pair).map_err(refuse)?;
            let target = &mut tensors[index];
            let read = [&*target, &adapter.tensors()[pair.a], &adapter.tensors()[pair.b]];
            if let Some(tensor) = read.into_iter().find(|tensor| Codec::of(tensor.ty()).is_none()) {
                return Err(refuse(format!("tensor {} is {}, which cannot be merged", tensor.name(), tensor.ty())));
            }
            if !target.ty().is_float() {
                *target = target.with_type(TensorType::F16).map_err(|error| refuse(error.to_string()))?;
            }
            pairs.insert(index, pair);
        }
        let alpha = adapter.metadata().optional(lora::ALPHA).map_err(|error| refuse(error.to_string()))?.unwrap_or(0.0);
        Ok(Self { base, adapter, alpha, tensors, pairs, isa })
    }

    /// How many quantized tensors of the base become F16.
    pub fn expanded(&self) -> usize {
        self.pairs.keys().filter(|&&index| self.base.tensors()[index].ty().is_quantized()).count()
    }

    /// `count` rows of a tensor from row `first` on, counted through all of its matrices.
    fn decode(&self, source: &dyn TensorSource, tensor: usize, first: u64, count: u64) -> Result<Vec<f32>> {
        let info = &source.tensors()[tensor];
        let row_bytes = info.byte_len() / info.rows();
        let mut bytes = vec![0; (count * row_bytes) as usize];
        source.read(tensor, first * row_bytes, &mut bytes)?;
        let mut values = vec![0.0; (count * info.row_len()) as usize];
        codec(info).decode(self.isa, &bytes, &mut values);
        Ok(values)
    }

    /// The merged bytes of `count` rows from row `first` on, which lie in one matrix.
    fn merge(&self, tensor: usize, pair: &Pair, first: u64, count: u64) -> Result<Vec<u8>> {
        let rank = pair.rank as usize;
        let columns = pair.columns as usize;
        let adapter = &*self.adapter;
        // The update is left × right, of `[count, rank]` and `[rank, columns]`.
        let (left, right) = if pair.target == EMBEDDING {
            let b = self.decode(adapter, pair.b, 0, pair.columns)?;
            let transposed = (0..rank).flat_map(|k| b.iter().skip(k).step_by(rank).copied()).collect();
            (self.decode(adapter, pair.a, first, count)?, transposed)
        } else {
            let a = self.decode(adapter, pair.a, first / pair.rows * pair.rank, pair.rank)?;
            (self.decode(adapter, pair.b, first, count)?, a)
        };
        let scale = if self.alpha == 0.0 { 1.0 } else { self.alpha / pair.rank as f32 };
        let mut values = self.decode(&*self.base, tensor, first, count)?;
        for (row, factors) in values.chunks_mut(columns).zip(left.chunks(rank)) {
            for (factor, line) in factors.iter().map(|factor| factor * scale).zip(right.chunks(columns)) {
                row.iter_mut().zip(line).for_each(|(value, term)| *value += factor * term);
            }
        }

        let info = &self.tensors[tensor];
        let mut bytes = vec![0; info.ty().bytes_for(values.len())];
        codec(info).encode(self.isa, &values, None, &mut bytes).map_err(|_| {
            Error::model(
                adapter.path(),
                format!("merging gives {} a weight that {} cannot hold", info.name(), info.ty()),
            )
        })?;
        Ok(bytes)
    }
}

fn codec(tensor: &TensorInfo) -> &'static Codec {
    Codec::of(tensor.ty()).expect("the types were checked when the adapter was opened")
}

fn check_header(base: &dyn TensorSource, adapter: &dyn TensorSource) -> Result<(), String> {
    let metadata = adapter.metadata();
    if !lora::is_adapter(metadata) {
        return Err("this is not a LoRA file; make one from a PEFT folder with `ggufkit convert`".into());
    }
    let findings = check_model(metadata, adapter.tensors());
    if let Some(fault) = findings.into_iter().find(|finding| finding.severity == Severity::Error) {
        return Err(format!("{}; {}", fault.message, fault.remedy));
    }
    if metadata.get(lora::INVOCATION).is_some() {
        return Err("this is an activated LoRA, which applies to only a part of a text and so cannot be merged".into());
    }
    let [own, theirs] = [metadata, base.metadata()].map(|keys| keys.text(keys::ARCHITECTURE).unwrap_or_default());
    if own != theirs {
        return Err(format!("it is for the architecture {own}, and {} is of {theirs}", base.path().display()));
    }
    Ok(())
}

fn find_target(base: &dyn TensorSource, pair: &Pair) -> Result<usize, String> {
    let name = &pair.target;
    let model = base.path().display();
    if [EMBEDDING, OUTPUT].contains(&name.as_str()) && base.find(OUTPUT).is_none() {
        return Err(format!(
            "it adapts {name}, and the embedding of {model} is also its head; merge the PEFT folder into the checkpoint"
        ));
    }
    let index =
        base.find(name).ok_or_else(|| format!("it adapts {name}, which {model} lacks; is it for another model?"))?;
    let found = base.tensors()[index].shape();
    if !base.tensors()[index].has_shape(&pair.shape()) {
        let expected = pair.shape();
        return Err(format!("it is for a {name} of {expected:?}, and {model} has {found:?}; is it for another model?"));
    }
    Ok(index)
}

impl TensorSource for Merged {
    fn path(&self) -> &Path {
        self.base.path()
    }

    fn files(&self) -> Vec<&Path> {
        [self.base.files(), self.adapter.files()].concat()
    }

    fn metadata(&self) -> &Metadata {
        self.base.metadata()
    }

    fn tensors(&self) -> &[TensorInfo] {
        &self.tensors
    }

    fn read(&self, tensor: usize, mut offset: u64, mut out: &mut [u8]) -> Result<()> {
        let Some(pair) = self.pairs.get(&tensor) else { return self.base.read(tensor, offset, out) };
        let info = &self.tensors[tensor];
        if offset.saturating_add(out.len() as u64) > info.byte_len() {
            return Err(Error::model(self.path(), format!("a read runs past the end of tensor {}", info.name())));
        }
        let row_bytes = info.byte_len() / info.rows();
        while !out.is_empty() {
            let first = offset / row_bytes;
            let skip = offset % row_bytes;
            let wanted = (skip + out.len() as u64).div_ceil(row_bytes);
            let count = wanted.min(pair.rows - first % pair.rows).min(WINDOW.div_ceil(pair.columns));
            let bytes = self.merge(tensor, pair, first, count)?;
            let available = &bytes[skip as usize..];
            let (now, later) = out.split_at_mut(available.len().min(out.len()));
            now.copy_from_slice(&available[..now.len()]);
            offset += now.len() as u64;
            out = later;
        }
        Ok(())
    }

    fn mapped(&self, tensor: usize) -> Option<&[u8]> {
        self.base.mapped(tensor).filter(|_| !self.pairs.contains_key(&tensor))
    }

    fn version(&self) -> u32 {
        self.base.version()
    }

    fn check_unchanged(&self) -> Result<()> {
        self.base.check_unchanged()?;
        self.adapter.check_unchanged()
    }
}
