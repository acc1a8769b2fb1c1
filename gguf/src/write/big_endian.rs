//! Turning a little-endian header and little-endian tensor data into big-endian ones, in place.

use std::ops::Range;

use crate::header::MAGIC;
use crate::tensor::TensorType;
use crate::value::ValueType;

/// The numbers of more than one byte in a block of tensor data.
pub(super) struct BlockNumbers {
    block_bytes: usize,
    /// Where they lie in the block.
    place: Range<usize>,
    /// The bytes in each.
    width: usize,
}

impl BlockNumbers {
    /// `None` for the quantized types to which llama.cpp's `gguf` package gives no big-endian form.
    pub fn of(ty: TensorType) -> Option<Self> {
        use TensorType::*;
        let block_bytes = ty.block_bytes();
        let (place, width) = match ty {
            F16 | BF16 | F32 | F64 | I8 | I16 | I32 | I64 => (0..block_bytes, block_bytes),
            Q4_0 | Q8_0 => (0..2, 2),
            Q4_K => (0..4, 2),
            Q6_K => (208..210, 2),
            MXFP4 | NVFP4 => (0..0, 1),
            _ => return None,
        };
        Some(Self { block_bytes, place, width })
    }

    /// Whether `len` bytes at `offset` in a tensor are whole blocks.
    pub fn are_whole(&self, offset: u64, len: usize) -> bool {
        offset.is_multiple_of(self.block_bytes as u64) && len.is_multiple_of(self.block_bytes)
    }

    pub fn swap(&self, blocks: &mut [u8]) {
        for block in blocks.chunks_exact_mut(self.block_bytes) {
            block[self.place.clone()].chunks_exact_mut(self.width).for_each(<[u8]>::reverse);
        }
    }
}

/// `header` must be well formed. Nothing in it moves, and its texts stay as they are.
pub(super) fn swap_header(header: &mut [u8]) {
    let mut fields = Fields { header, position: MAGIC.len() };
    let _version = fields.number(4);
    let tensors = fields.number(8);
    let keys = fields.number(8);
    for _ in 0..keys {
        fields.text();
        let ty = fields.value_type();
        fields.value(ty);
    }
    for _ in 0..tensors {
        fields.text();
        for _ in 0..fields.number(4) {
            let _dimension = fields.number(8);
        }
        let _type = fields.number(4);
        let _offset = fields.number(8);
    }
}

/// Steps through a header, and swaps each number that it passes.
struct Fields<'a> {
    header: &'a mut [u8],
    position: usize,
}

impl Fields<'_> {
    fn number(&mut self, width: usize) -> usize {
        let bytes = &mut self.header[self.position..][..width];
        self.position += width;
        bytes.reverse();
        bytes.iter().fold(0, |number, &byte| number << 8 | usize::from(byte))
    }

    fn text(&mut self) {
        let len = self.number(8);
        self.position += len;
    }

    fn value_type(&mut self) -> ValueType {
        ValueType::ALL[self.number(4)]
    }

    fn value(&mut self, ty: ValueType) {
        if let Some(width) = ty.size() {
            self.number(width);
        } else if ty == ValueType::String {
            self.text();
        } else {
            let element = self.value_type();
            for _ in 0..self.number(8) {
                self.value(element);
            }
        }
    }
}
