//! Writing given codes and scales as GGUF's blocks of 32 weights.
//!
//! | Type | Fields | Value |
//! |---|---|---|
//! | Q4_0 | scale, nibbles | `scale · (code − 8)` |
//! | Q5_0 | scale, fifth bits, nibbles | `scale · (code − 16)` |
//! | Q8_0 | scale, signed bytes | `scale · byte` |
//! | Q4_1 | scale, bias, nibbles | `scale · code + bias` |
//! | Q5_1 | scale, bias, fifth bits, nibbles | `scale · code + bias` |

use half::f16;

use crate::tensor::TensorType;

pub(super) const LEN: usize = 32;

/// Packs a row whose groups of `group` codes each have a scale, and a zero or a bias as `ty` needs.
pub(super) fn pack(ty: TensorType, codes: &[u8], group: usize, scales: &[f32], offsets: &[f32], out: &mut [u8]) {
    let row = Row { codes, group, scales, offsets };
    match ty {
        TensorType::Q4_0 => row.pack::<18>(out, Some(8), put_nibbles),
        TensorType::Q5_0 => row.pack::<22>(out, Some(16), put_five_bits),
        TensorType::Q8_0 => row.pack::<34>(out, Some(0), put_bytes),
        TensorType::Q4_1 => row.pack::<20>(out, None, put_nibbles),
        TensorType::Q5_1 => row.pack::<24>(out, None, put_five_bits),
        _ => unreachable!("no grouped matrix is given the type {ty}"),
    }
}

struct Row<'a> {
    codes: &'a [u8],
    group: usize,
    scales: &'a [f32],
    offsets: &'a [f32],
}

impl Row<'_> {
    /// `zero` is the type's code for 0, or `None` if it has a bias. `put` adds a shift to the codes as it stores them.
    fn pack<const BYTES: usize>(&self, out: &mut [u8], zero: Option<u8>, put: impl Fn(&[u8; LEN], u8, &mut [u8])) {
        let groups = out.as_chunks_mut::<BYTES>().0.chunks_mut(self.group / LEN).zip(self.codes.chunks(self.group));
        for ((blocks, codes), (&scale, &offset)) in groups.zip(self.scales.iter().zip(self.offsets)) {
            let scale = f16::from_f32(scale).to_le_bytes();
            let bias = zero.is_none().then(|| f16::from_f32(offset).to_le_bytes());
            let shift = zero.map_or(0, |zero| zero.wrapping_sub(offset as u8));
            for (block, codes) in blocks.iter_mut().zip(codes.as_chunks::<LEN>().0) {
                block[..2].copy_from_slice(&scale);
                match bias {
                    Some(bias) => {
                        block[2..4].copy_from_slice(&bias);
                        put(codes, 0, &mut block[4..]);
                    }
                    None => put(codes, shift, &mut block[2..]),
                }
            }
        }
    }
}

#[inline(always)]
fn put_bytes(codes: &[u8; LEN], shift: u8, out: &mut [u8]) {
    out.copy_from_slice(&codes.map(|code| code.wrapping_add(shift)));
}

/// Byte j holds codes j (low) and j + 16.
#[inline(always)]
fn put_nibbles(codes: &[u8; LEN], shift: u8, out: &mut [u8]) {
    let codes: [u8; LEN] = std::array::from_fn(|j| codes[j].wrapping_add(shift));
    let bytes: [u8; 16] = std::array::from_fn(|j| codes[j] & 15 | codes[j + 16] << 4);
    out.copy_from_slice(&bytes);
}

/// Bit j of the first four bytes is the fifth bit of code j. It works on words, which the compiler keeps whole.
#[inline(always)]
fn put_five_bits(codes: &[u8; LEN], shift: u8, out: &mut [u8]) {
    const ONES: u64 = 0x0101_0101_0101_0101;
    // Five bits and five bits cannot carry into the next byte.
    let word = |index: usize| u64::from_le_bytes(codes.as_chunks().0[index]) + u64::from(shift & 31) * ONES;
    let words = [word(0), word(1), word(2), word(3)];
    for (byte, word) in out.iter_mut().zip(words) {
        // The product moves the lowest bit of byte j to bit 56 + j.
        *byte = ((word >> 4 & ONES).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
    }
    for (half, out) in out[4..20].as_chunks_mut().0.iter_mut().enumerate() {
        *out = ((words[half] & (15 * ONES)) | (words[half + 2] & (15 * ONES)) << 4).to_le_bytes();
    }
}
