//! NVFP4: four-bit floats, with an FP8 scale for each 16 and a factor for the matrix.

use std::sync::Arc;

use super::{Byte, Node, SCRATCH_BYTES, View};
use crate::error::{Error, Result};
use crate::repository::DataFile;
use crate::tensor::TensorType;

/// The values that share a scale.
const GROUP: usize = 16;
/// What E2M1 stands for.
const LEVELS: [f32; 16] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, -0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0];

#[derive(Debug)]
pub(crate) struct Nvfp4 {
    /// Bytes, of which byte j holds codes 2j (low) and 2j + 1.
    pub codes: View,
    /// Bytes of E4M3, `[rows, columns / 16]`.
    pub scales: View,
    /// One F32.
    pub factor: View,
    /// The file and the name of the codes, for an error.
    pub origin: (usize, Arc<str>),
}

impl Nvfp4 {
    /// GGUF's blocks, which leave out the [factor](View::factor). Rows that are not whole blocks become BF16.
    pub fn view(self) -> View {
        let (rows, groups) = self.scales.matrix_shape();
        let columns = groups * GROUP as u64;
        let is_whole = self.has_whole_blocks();
        View::new(
            vec![rows, columns],
            if is_whole { TensorType::NVFP4 } else { TensorType::BF16 },
            Node::Nvfp4(Box::new(self)),
        )
    }

    pub(super) fn has_whole_blocks(&self) -> bool {
        (self.scales.matrix_shape().1 * GROUP as u64).is_multiple_of(TensorType::NVFP4.block_len() as u64)
    }

    fn read_groups(&self, files: &[Arc<DataFile>], first: u64, count: usize) -> Result<(Vec<[u8; 8]>, Vec<u8>)> {
        let mut codes = vec![[0; 8]; count];
        let mut scales = vec![0; count];
        self.codes.read_items(files, first * 8, codes.as_flattened_mut())?;
        self.scales.read_items(files, first, &mut scales)?;
        Ok((codes, scales))
    }

    /// A block is four scales, then for each of them bytes that hold codes j (low) and j + 8.
    pub(super) fn repack(&self, files: &[Arc<DataFile>], first: u64, out: &mut [u8]) -> Result<()> {
        const STEP: usize = SCRATCH_BYTES / 36;
        for (blocks, first) in out.as_chunks_mut::<36>().0.chunks_mut(STEP).zip((first..).step_by(STEP)) {
            let (codes, scales) = self.read_groups(files, 4 * first, 4 * blocks.len())?;
            // GGUF's scales have no sign, and runtimes read the code of NaN as zero.
            if scales.iter().fold(0, |largest, &scale| scale.max(largest)) >= 0x7f {
                let (file, name) = &self.origin;
                let problem = format!("the weight_scale of tensor {name} holds a scale that is negative or NaN");
                return Err(Error::model(files[*file].path(), problem));
            }
            let groups = codes.as_chunks::<4>().0.iter().zip(scales.as_chunks::<4>().0);
            for (block, (codes, scales)) in blocks.iter_mut().zip(groups) {
                block[..4].copy_from_slice(scales);
                for (out, &stored) in block[4..].as_chunks_mut().0.iter_mut().zip(codes) {
                    let stored = u64::from_le_bytes(stored);
                    *out = (spread(stored & 0xffff_ffff) | spread(stored >> 32) << 4).to_le_bytes();
                }
            }
        }
        Ok(())
    }

    pub(super) fn expand(&self, files: &[Arc<DataFile>], first: u64, values: &mut [f32]) -> Result<()> {
        let mut factor = [0.0];
        self.factor.read_floats(files, 0, &mut factor)?;
        let skip = first as usize % GROUP;
        let (codes, scales) = self.read_groups(files, first / GROUP as u64, (skip + values.len()).div_ceil(GROUP))?;
        let mut groups = vec![[0.0; GROUP]; codes.len()];
        for ((group, codes), scale) in groups.iter_mut().zip(codes).zip(scales) {
            let scale = Byte::E4M3.value(scale) * factor[0];
            let codes = u64::from_le_bytes(codes);
            *group = std::array::from_fn(|j| LEVELS[(codes >> (4 * j) & 15) as usize] * scale);
        }
        values.copy_from_slice(&groups.as_flattened()[skip..][..values.len()]);
        Ok(())
    }
}

/// Moves each of eight nibbles into a byte of its own.
fn spread(nibbles: u64) -> u64 {
    let halves = (nibbles | nibbles << 16) & 0x0000_ffff_0000_ffff;
    let quarters = (halves | halves << 8) & 0x00ff_00ff_00ff_00ff;
    (quarters | quarters << 4) & 0x0f0f_0f0f_0f0f_0f0f
}
