//! Integers that are packed into streams of bits.

use std::sync::Arc;

use super::{Node, View, for_each_group};
use crate::error::Result;
use crate::repository::DataFile;
use crate::tensor::TensorType;

/// The nibble of a word in which AWQ keeps each of eight neighbours.
pub(super) const AWQ_NIBBLES: [u32; 8] = [0, 4, 1, 5, 2, 6, 3, 7];

/// Fills `codes` from a `stream` of `bits` each, lowest bits first.
pub(super) fn unpack(stream: &[u8], bits: u32, codes: &mut [u8]) {
    match bits {
        8 => codes.copy_from_slice(&stream[..codes.len()]),
        4 if codes.len().is_multiple_of(2) => {
            for (pair, &byte) in codes.as_chunks_mut::<2>().0.iter_mut().zip(stream) {
                let byte = u16::from(byte);
                *pair = ((byte | byte << 4) & 0x0f0f).to_le_bytes();
            }
        }
        // Eight codes are `bits` whole bytes.
        _ => {
            for (codes, bytes) in codes.chunks_mut(8).zip(stream.chunks(bits as usize)) {
                let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
                for (code, index) in codes.iter_mut().zip(0..) {
                    *code = (word >> (index * bits) & ((1 << bits) - 1)) as u8;
                }
            }
        }
    }
}

/// A matrix of small integers, such as zero points, each row of which is a stream of bits.
#[derive(Debug)]
pub(crate) struct Integers {
    pub streams: View,
    /// From 1 to 8.
    pub bits: u32,
    /// The integers in a row.
    pub columns: u64,
    /// Whether each eight are in AWQ's order. The columns are then a multiple of eight.
    pub is_interleaved: bool,
    /// Added to each, modulo the range of `bits`.
    pub addend: u8,
}

impl Integers {
    /// The integers as F32.
    pub fn view(self) -> View {
        View::new(vec![self.streams.matrix_shape().0, self.columns], TensorType::F32, Node::Integers(Box::new(self)))
    }

    pub(super) fn read(&self, files: &[Arc<DataFile>], first: u64, values: &mut [f32]) -> Result<()> {
        let row_bytes = self.streams.ty.bytes_for(self.streams.matrix_shape().1 as usize) as u64;
        let bits = u64::from(self.bits);
        let mask = ((1u32 << self.bits) - 1) as u8;
        for_each_group(first, self.columns, values, 1, |row, column, values| {
            let start = column / 8 * 8;
            let end = (column + values.len() as u64).next_multiple_of(8).min(self.columns);
            let mut stream = vec![0; ((end - start) * bits).div_ceil(8) as usize];
            self.streams.read(files, row * row_bytes + start / 8 * bits, &mut stream)?;
            let mut codes = vec![0; (end - start) as usize];
            unpack(&stream, self.bits, &mut codes);
            for (value, index) in values.iter_mut().zip((column - start) as usize..) {
                let place = if self.is_interleaved { index / 8 * 8 + AWQ_NIBBLES[index % 8] as usize } else { index };
                *value = f32::from(codes[place].wrapping_add(self.addend) & mask);
            }
            Ok(())
        })
    }
}
