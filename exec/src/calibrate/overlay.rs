//! A model with some of its tensors replaced.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{PoisonError, RwLock};

use ggufkit_gguf::{Error, Metadata, Result, TensorInfo, TensorSource};
use ggufkit_quant::Isa;
use ggufkit_quant::internal::{explain, rescale};

use super::store::Saved;
use crate::backend::shelf::Held;
use crate::program::tensors::codec;

/// A rounded tensor.
struct Replacement {
    piece: Saved,
    /// What each of its blocks is then multiplied by.
    factors: Option<Held>,
}

/// A model whose matrices have been rounded by a calibration. The rest are still the source's.
pub struct Calibrated<'a> {
    source: &'a dyn TensorSource,
    isa: Isa,
    tensors: Vec<TensorInfo>,
    replaced: RwLock<HashMap<usize, Replacement>>,
}

impl<'a> Calibrated<'a> {
    /// `source` with the types of `tensors`. One that is not replaced is rounded plainly as it is read.
    pub(super) fn new(source: &'a dyn TensorSource, tensors: Vec<TensorInfo>, isa: Isa) -> Self {
        Self { source, isa, tensors, replaced: RwLock::default() }
    }

    pub(super) fn set(&self, tensor: usize, piece: Saved) {
        let mut replaced = self.replaced.write().unwrap_or_else(PoisonError::into_inner);
        replaced.insert(tensor, Replacement { piece, factors: None });
    }

    pub(super) fn is_replaced(&self, tensor: usize) -> bool {
        self.replaced.read().unwrap_or_else(PoisonError::into_inner).contains_key(&tensor)
    }

    /// Gives the blocks of a replaced `tensor` these factors in place of any that they had.
    pub(super) fn rescale(&self, tensor: usize, factors: Option<Held>) {
        let mut replaced = self.replaced.write().unwrap_or_else(PoisonError::into_inner);
        replaced.get_mut(&tensor).expect("only rounded tensors are rescaled").factors = factors;
    }

    fn read_rescaled(&self, tensor: usize, piece: &Saved, factors: &Held, offset: usize, out: &mut [u8]) -> Result<()> {
        let ty = self.tensors[tensor].ty();
        let first = offset / ty.block_bytes();
        let count = (offset + out.len()).div_ceil(ty.block_bytes()) - first;
        let mut blocks = vec![0; count * ty.block_bytes()];
        piece.read((first * ty.block_bytes()) as u64, &mut blocks)?;
        let factors = factors.part(first, count).map_err(|error| Error::model(self.path(), error))?;
        rescale(ty, &mut blocks, &factors);
        out.copy_from_slice(&blocks[offset % ty.block_bytes()..][..out.len()]);
        Ok(())
    }

    /// `offset` and `out` cover whole blocks.
    fn round(&self, tensor: usize, offset: u64, out: &mut [u8]) -> Result<()> {
        let from = &self.source.tensors()[tensor];
        let ty = self.tensors[tensor].ty();
        let [first, len] = [offset as usize, out.len()].map(|bytes| bytes / ty.block_bytes() * ty.block_len());
        let mut bytes = vec![0; from.ty().bytes_for(len)];
        let mut values = vec![0.0; len];
        self.source.read(tensor, from.ty().bytes_for(first) as u64, &mut bytes)?;
        codec(from.ty()).decode(self.isa, &bytes, &mut values);
        let encoded = codec(ty).encode(self.isa, &values, None, out);
        encoded.map_err(|error| Error::model(self.path(), explain(error, from, ty, first as u64)))
    }
}

impl TensorSource for Calibrated<'_> {
    fn path(&self) -> &Path {
        self.source.path()
    }

    fn files(&self) -> Vec<&Path> {
        self.source.files()
    }

    fn metadata(&self) -> &Metadata {
        self.source.metadata()
    }

    fn tensors(&self) -> &[TensorInfo] {
        &self.tensors
    }

    fn read(&self, tensor: usize, offset: u64, out: &mut [u8]) -> Result<()> {
        match self.replaced.read().unwrap_or_else(PoisonError::into_inner).get(&tensor) {
            Some(Replacement { piece, factors: None }) => piece.read(offset, out)?,
            Some(Replacement { piece, factors: Some(factors) }) => {
                self.read_rescaled(tensor, piece, factors, offset as usize, out)?
            }
            None if self.tensors[tensor].ty() == self.source.tensors()[tensor].ty() => {
                self.source.read(tensor, offset, out)?
            }
            None => self.round(tensor, offset, out)?,
        }
        Ok(())
    }

    fn mapped(&self, _: usize) -> Option<&[u8]> {
        None
    }
}
