//! How rows are laid out on a GPU.
//!
//! Blocks of 18, 34 or 210 bytes suit neither aligned loads nor neighbouring threads. So a row is
//! stored as planes, each holding one field of every block and starting on a multiple of 16 bytes.
//! No bit is added, except that TQ1_0's codes take two bits each.

use ggufkit_gguf::TensorType;

use crate::codec::Codec;
use crate::formats::{UNIT, tabled};
use crate::lattice::codebook;
use crate::simd::Isa;

const ALIGNMENT: usize = 16;
/// Weights that one thread unpacks together. Float rows are padded with zeros to a multiple.
pub const GROUP: usize = 32;

#[derive(Clone, Copy, Debug)]
enum Plane {
    /// These bytes of each block, from a start and of a length.
    Bytes(usize, usize),
    /// This many bits of each code, from a bit up. A group of 32 takes as many words as there are
    /// bits. Its codes go four at a time, one to each byte of a word, through all words at one
    /// field before the next field.
    Codes(usize, u32),
}

use Plane::{Bytes, Codes};

fn planes(ty: TensorType) -> &'static [Plane] {
    match ty {
        TensorType::F32 => &[Bytes(0, 4)],
        TensorType::F16 | TensorType::BF16 => &[Bytes(0, 2)],
        TensorType::Q4_0 | TensorType::IQ4_NL => &[Bytes(2, 16), Bytes(0, 2)],
        TensorType::Q4_1 => &[Bytes(4, 16), Bytes(0, 4)],
        TensorType::Q5_0 => &[Bytes(6, 16), Bytes(0, 2), Codes(1, 4)],
        TensorType::Q5_1 => &[Bytes(8, 16), Bytes(0, 4), Codes(1, 4)],
        TensorType::Q8_0 => &[Bytes(2, 32), Bytes(0, 2)],
        TensorType::Q2_K => &[Codes(2, 0), Bytes(0, 16), Bytes(80, 4)],
        TensorType::Q3_K => &[Codes(2, 0), Codes(1, 2), Bytes(96, 12), Bytes(108, 2)],
        TensorType::Q4_K => &[Codes(4, 0), Bytes(0, 16)],
        TensorType::Q5_K => &[Codes(4, 0), Bytes(0, 16), Codes(1, 4)],
        TensorType::Q6_K => &[Codes(4, 0), Codes(2, 4), Bytes(192, 16), Bytes(208, 2)],
        TensorType::IQ4_XS => &[Bytes(8, 128), Bytes(0, 8)],
        TensorType::MXFP4 => &[Bytes(1, 16), Bytes(0, 1)],
        TensorType::NVFP4 => &[Bytes(4, 32), Bytes(0, 4)],
        TensorType::TQ1_0 => &[Codes(2, 0), Bytes(52, 2)],
        TensorType::TQ2_0 => &[Codes(2, 0), Bytes(64, 2)],
        TensorType::Q2_0 => &[Codes(2, 0), Bytes(0, 2)],
        TensorType::Q1_0 => &[Codes(1, 1), Bytes(0, 2)],
        TensorType::IQ1_S => &[Bytes(2, 32), Bytes(34, 16), Bytes(0, 2)],
        TensorType::IQ1_M => &[Bytes(0, 32), Bytes(32, 16), Bytes(48, 8)],
        TensorType::IQ2_XXS => &[Bytes(2, 64), Bytes(0, 2)],
        TensorType::IQ2_XS => &[Bytes(2, 64), Bytes(66, 8), Bytes(0, 2)],
        TensorType::IQ2_S => &[Bytes(2, 32), Bytes(34, 32), Bytes(66, 8), Bytes(74, 8), Bytes(0, 2)],
        TensorType::IQ3_XXS => &[Bytes(2, 64), Bytes(66, 32), Bytes(0, 2)],
        TensorType::IQ3_S => &[Bytes(2, 64), Bytes(66, 8), Bytes(74, 32), Bytes(106, 4), Bytes(0, 2)],
        _ => &[],
    }
}

/// The layout of rows of one type and length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RowLayout {
    pub ty: TensorType,
    pub columns: usize,
}

impl RowLayout {
    fn plane_bytes(&self, plane: Plane) -> usize {
        let columns = self.columns.next_multiple_of(GROUP);
        let bytes = match plane {
            Bytes(_, len) => columns / self.ty.block_len() * len,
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
        let unpack = Codec::of(self.ty).and_then(|codec| codec.codes).filter(|_| has_codes);
        let mut codes = vec![[0; UNIT]; self.columns.div_ceil(UNIT)];
        for (row, out) in rows.chunks_exact(self.ty.bytes_for(self.columns)).zip(out.chunks_exact_mut(self.bytes())) {
            if let Some(unpack) = unpack {
                unpack(isa, row, &mut codes);
            }
            let codes = &codes.as_flattened()[..self.columns];
            for (&plane, start) in planes(self.ty).iter().zip(self.starts()) {
                let out = &mut out[start..];
                match plane {
                    Bytes(..) if self.ty.block_len() == 1 => out[..row.len()].copy_from_slice(row),
                    Bytes(first, len) => {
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

/// What a type's codes index, as signed bytes: its codebook, or for each byte of two nibbles a word
/// with their levels in its first and third bytes.
pub fn table(ty: TensorType) -> Vec<i8> {
    let pairs = |levels: [i8; 16]| (0..256).flat_map(|byte| [levels[byte & 15], 0, levels[byte >> 4], 0]).collect();
    match ty {
        TensorType::IQ4_NL | TensorType::IQ4_XS => pairs(tabled::IQ4_LEVELS),
        TensorType::MXFP4 | TensorType::NVFP4 => pairs(tabled::FP4_LEVELS),
        TensorType::IQ1_S | TensorType::IQ1_M => codebook::IQ1.coordinates().collect(),
        TensorType::IQ2_XXS => codebook::IQ2_XXS.coordinates().collect(),
        TensorType::IQ2_XS => codebook::IQ2_XS.coordinates().collect(),
        TensorType::IQ2_S => codebook::IQ2_S.coordinates().collect(),
        TensorType::IQ3_XXS => codebook::IQ3_XXS.coordinates().collect(),
        TensorType::IQ3_S => codebook::IQ3_S.coordinates().collect(),
        _ => Vec::new(),
    }
}
