//! Where the CPU finds a step's weights: in the source's mapping, or read into one buffer.

use std::collections::HashMap;
use std::ops::Range;

use ggufkit_gguf::TensorSource;
use rayon::prelude::*;

use super::zeroed;
use crate::backend::Share;
use crate::error::Result;
use crate::program::Step;
use crate::program::tensors::Matrix;

/// Bytes that one thread reads at a time.
const READ: usize = 4 << 20;

pub(super) struct Weights<'a> {
    /// Streamed weights are always read, since pages of a mapping would stay resident.
    maps: bool,
    buffer: Vec<u8>,
    filled: usize,
    /// Bytes that are set aside for the constants of the largest stage, when stages come and go.
    reserved: u64,
    steps: HashMap<usize, Loaded<'a>>,
}

struct Loaded<'a> {
    constants: Vec<u32>,
    matrices: Vec<Place<'a>>,
}

enum Place<'a> {
    /// The whole tensor, and the bytes of it that are used.
    Mapped(&'a [u8], usize),
    /// Just the matrix's rows of each expert.
    Read(Range<usize>),
}

fn constant_bytes(step: &Step) -> u64 {
    4 * step.constant_words() as u64
}

impl<'a> Weights<'a> {
    pub fn bytes_for(share: &Share) -> u64 {
        share.loaded(|step| step.op.matrices().map(|matrix| matrix.bytes() as u64).sum()) + share.loaded(constant_bytes)
    }

    pub fn new(share: &Share, source: &dyn TensorSource) -> Result<Self> {
        let is_read =
            |matrix: &&Matrix| share.streamed || matrix.transposes.is_some() || source.mapped(matrix.tensor).is_none();
        let len = share.loaded(|step| step.op.matrices().filter(is_read).map(|matrix| matrix.bytes() as u64).sum());
        let buffer = zeroed(len as usize, "weights")?;
        let reserved = u64::from(share.streamed) * share.loaded(constant_bytes);
        Ok(Self { maps: !share.streamed, buffer, filled: 0, reserved, steps: HashMap::new() })
    }

    pub fn load(&mut self, source: &'a dyn TensorSource, step: &Step) -> Result<()> {
        let matrices = step.op.matrices().map(|matrix| self.place(source, matrix)).collect::<Result<_>>()?;
        self.steps.insert(step.id, Loaded { constants: step.load_constants(source)?, matrices });
        Ok(())
    }

    fn place(&mut self, source: &'a dyn TensorSource, matrix: &Matrix) -> Result<Place<'a>> {
        if let Some(tensor) = source.mapped(matrix.tensor).filter(|_| self.maps && matrix.transposes.is_none()) {
            return Ok(Place::Mapped(tensor, matrix.bytes()));
        }
        let range = self.filled..self.filled + matrix.bytes();
        let reader = matrix.reader(source)?;
        let row_bytes = matrix.row_bytes();
        let rows = READ.div_ceil(matrix.row_bytes());
        self.buffer[range.clone()].par_chunks_mut(matrix.rows * row_bytes).enumerate().try_for_each(
            |(expert, out)| {
                let runs = out.par_chunks_mut(rows * row_bytes).enumerate();
                runs.try_for_each(|(run, out)| reader.read(expert, run * rows, out))
            },
        )?;
        self.filled = range.end;
        Ok(Place::Read(range))
    }

    pub fn clear(&mut self) {
        self.steps.clear();
        self.filled = 0;
    }

    pub fn constants(&self, step: &Step) -> &[u32] {
        &self.steps[&step.id].constants
    }

    /// One expert of `matrix`, which is number `index` in its step.
    pub fn expert(&self, step: &Step, index: usize, matrix: &Matrix, expert: usize) -> ggufkit_quant::Matrix<'_> {
        let len = matrix.rows * matrix.row_bytes();
        let bytes = match &self.steps[&step.id].matrices[index] {
            Place::Mapped(tensor, _) => &tensor[matrix.rows_of(expert).start * matrix.row_bytes()..],
            Place::Read(range) => &self.buffer[range.start + expert * len..],
        };
        ggufkit_quant::Matrix::new(matrix.ty, matrix.columns, &bytes[..len]).expect("types and shapes are checked")
    }

    pub fn bytes(&self) -> u64 {
        let places = self.steps.values().flat_map(|step| &step.matrices);
        let mapped: usize = places.map(|place| if let Place::Mapped(_, used) = place { *used } else { 0 }).sum();
        let constants: usize = self.steps.values().map(|step| 4 * step.constants.capacity()).sum();
        (mapped + self.buffer.capacity()) as u64 + self.reserved.max(constants as u64)
    }
}
