//! How rows are laid out on a GPU.
//!
//! Blocks of 18, 34 or 210 bytes suit neither aligned loads nor neighbouring threads. So a row is
//! stored as planes, each holding one field of every block and starting on a multiple of 16 bytes.
//! No bit is added, except that TQ1_0's codes take two bits each.

use ggufkit_gguf::TensorType;

use crate::block::UNIT;
use crate::codec::Codec;
use crate::formats::Plane::{self, Codes, Field};
use crate::simd::Isa;

const ALIGNMENT: usize = 16;
/// Weights that one thread unpacks together. Float rows are padded with zeros to a multiple.
const GROUP: usize = 32;

fn codec(ty: TensorType) -> &'static Codec {
    Codec::of(ty).expect("only types that can run are laid out")
}

fn planes(ty: TensorType) -> &'static [Plane] {
    codec(ty).planes
}

/// The layout of rows of one type and length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RowLayout {
    /// How the values are stored.
    pub ty: TensorType,
    /// The values in a row.
    pub columns: usize,
}

impl RowLayout {
    fn plane_bytes(&self, plane: Plane) -> usize {
        let columns = self.columns.next_multiple_of(GROUP);
        let bytes = match plane {
            Field(_, len) => columns / self.ty.block_len() * len,
            Codes(bits, _) => columns * bits / 8,
        };
        bytes.next_multiple_of(ALIGNMENT)
    }

    /// Where each plane starts in a row.
    pub fn starts(&self) -> impl Iterator<Item = usize> {
        planes(self.ty).iter().scan(0, |next, &plane| Some(std::mem::replace(next, *next + self.plane_bytes(plane))))
    }

    /// The bytes of a row.
    pub fn bytes(&self) -> usize {
        planes(self.ty).iter().map(|&plane| self.plane_bytes(plane)).sum()
    }

    /// Lays out whole stored rows. Padding is left as it is in `out`.
    pub fn repack(&self, isa: Isa, rows: &[u8], out: &mut [u8]) {
        let has_codes = planes(self.ty).iter().any(|plane| matches!(plane, Codes(..)));
        let unpack = codec(self.ty).codes.filter(|_| has_codes);
        let mut codes = vec![[0; UNIT]; self.columns.div_ceil(UNIT)];
        for (row, out) in rows.chunks_exact(self.ty.bytes_for(self.columns)).zip(out.chunks_exact_mut(self.bytes())) {
            if let Some(unpack) = unpack {
                unpack(isa, row, &mut codes);
            }
            let codes = &codes.as_flattened()[..self.columns];
            for (&plane, start) in planes(self.ty).iter().zip(self.starts()) {
                let out = &mut out[start..];
                match plane {
                    Field(..) if self.ty.block_len() == 1 => out[..row.len()].copy_from_slice(row),
                    Field(first, len) => {
                        let fields = row.chunks_exact(self.ty.block_bytes()).map(|block| &block[first..][..len]);
                        out.chunks_exact_mut(len).zip(fields).for_each(|(out, field)| out.copy_from_slice(field));
                    }
                    Codes(4, shift) => pack::<4>(codes, shift, out),
                    Codes(2, shift) => pack::<2>(codes, shift, out),
                    Codes(_, shift) => pack::<1>(codes, shift, out),
                }
            }
        }
    }
}

fn pack<const BITS: usize>(codes: &[u8], shift: u32, out: &mut [u8]) {
    let mask = u32::from_ne_bytes([(1 << BITS) - 1; 4]);
    for (group, out) in codes.as_chunks::<GROUP>().0.iter().zip(out.as_chunks_mut::<4>().0.as_chunks_mut::<BITS>().0) {
        let mut words = [0; BITS];
        for (index, four) in group.as_chunks().0.iter().enumerate() {
            words[index % BITS] |= (u32::from_le_bytes(*four) >> shift & mask) << (index / BITS * BITS);
        }
        *out = words.map(u32::to_le_bytes);
    }
}

/// What the codes of `ty` index on a GPU.
pub fn table(ty: TensorType) -> Vec<i8> {
    (codec(ty).gpu_table)()
}
