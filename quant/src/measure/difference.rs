//! Comparing the data of two tensors.

use ggufkit_gguf::{Result, TensorSource};

use super::{Buffer, map_windows};
use crate::codec::Codec;
use crate::simd::Isa;

/// How two tensors with the same number of values differ.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Difference {
    /// Whether the types and the stored bytes are the same.
    pub identical: bool,
    /// The numeric error, where the two are not identical and both can be decoded.
    pub error: Option<Distance>,
}

/// The error of one tensor's values against another's. NaN where either holds a NaN.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Distance {
    /// The root mean square of the differences.
    pub rms: f64,
    /// That, over the root mean square of the first tensor.
    pub relative: f64,
    /// The largest difference.
    pub max: f64,
}

impl Difference {
    /// Compares two tensors, each given as a source and an index, on the current rayon pool.
    pub fn between(first: (&dyn TensorSource, usize), second: (&dyn TensorSource, usize), isa: Isa) -> Result<Self> {
        let a = &first.0.tensors()[first.1];
        let b = &second.0.tensors()[second.1];
        let codecs = Codec::of(a.ty()).zip(Codec::of(b.ty()));
        let same_layout = a.ty() == b.ty() && a.byte_len() == b.byte_len();
        if a.elements() != b.elements() || !(same_layout || codecs.is_some()) {
            return Ok(Self::default());
        }
        let read = |(ours, theirs): &mut (Buffer, Buffer), start, len| {
            ours.read(first.0, first.1, start, len).and_then(|()| theirs.read(second.0, second.1, start, len))
        };
        // Most tensors of two related files are identical, which is far cheaper to find out.
        let same = |buffers: &mut (Buffer, Buffer), start, len| {
            read(buffers, start, len).map(|()| buffers.0.bytes == buffers.1.bytes)
        };
        let identical = same_layout && map_windows(a, same)?.into_iter().all(|same| same);
        let Some(codecs) = codecs.filter(|_| !identical) else { return Ok(Self { identical, error: None }) };

        let parts = map_windows(a, |buffers: &mut (Buffer, Buffer), start, len| {
            read(buffers, start, len)?;
            let pairs = buffers.0.decode(codecs.0, isa, len).iter().zip(buffers.1.decode(codecs.1, isa, len));
            Ok(pairs.fold([0.0; 3], |[signal, noise, max], (&ours, &theirs)| {
                let error = if ours.to_bits() == theirs.to_bits() { 0.0 } else { f64::from(ours) - f64::from(theirs) };
                [signal + f64::from(ours).powi(2), noise + error * error, error.abs().max(max)]
            }))
        })?;
        let [signal, noise, max] =
            parts.into_iter().fold([0.0; 3], |sum, part| [sum[0] + part[0], sum[1] + part[1], part[2].max(sum[2])]);
        let max = if noise.is_nan() { f64::NAN } else { max };
        let relative = if noise == 0.0 { 0.0 } else { (noise / signal).sqrt() };
        Ok(Self {
            identical,
            error: Some(Distance { rms: (noise / a.elements().max(1) as f64).sqrt(), relative, max }),
        })
    }
}
