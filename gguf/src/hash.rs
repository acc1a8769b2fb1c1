//! SHA-256 of tensor data, as llama-gguf-hash computes it. Metadata and padding are left out.

use rayon::prelude::*;
use sha2::{Digest, Sha256};

use crate::error::Result;
use crate::source::TensorSource;

const WINDOW: u64 = 256 << 10;

/// Digests in lower-case hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hashes {
    /// Of all tensors' data in order, so a set and its merged file agree.
    pub overall: String,
    /// Of each tensor, if they were asked for.
    pub tensors: Vec<String>,
}

impl Hashes {
    /// Hashes `source` on the current rayon pool, calling `progress` with each count of bytes that
    /// the overall digest has taken in.
    pub fn of(source: &dyn TensorSource, per_tensor: bool, progress: &(dyn Fn(u64) + Sync)) -> Result<Self> {
        let count = source.tensors().len();
        // The overall digest cannot be split, so it sets the time. The others run beside it, in the
        // same order, and so find their pages cached.
        let each = |index| Ok((index, digest(source, index..index + 1, &|_| ())?));
        let (overall, tensors) = rayon::join(
            || digest(source, 0..count, progress),
            || (0..if per_tensor { count } else { 0 }).par_bridge().map(each).collect::<Result<Vec<_>>>(),
        );
        let mut tensors = tensors?;
        source.check_unchanged()?;
        tensors.sort();
        Ok(Self { overall: overall?, tensors: tensors.into_iter().map(|(_, digest)| digest).collect() })
    }
}

fn digest(source: &dyn TensorSource, tensors: std::ops::Range<usize>, progress: &dyn Fn(u64)) -> Result<String> {
    let mut state = Sha256::new();
    let mut buffer = Vec::new();
    for tensor in tensors {
        let len = source.tensors()[tensor].byte_len();
        for offset in (0..len).step_by(WINDOW as usize) {
            buffer.resize(WINDOW.min(len - offset) as usize, 0);
            source.read(tensor, offset, &mut buffer)?;
            state.update(&buffer);
            progress(buffer.len() as u64);
        }
    }
    Ok(hexadecimal(&state.finalize()))
}

/// `bytes` in lower-case hexadecimal.
pub fn hexadecimal(bytes: &[u8]) -> String {
    let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)]);
    bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect()
}
