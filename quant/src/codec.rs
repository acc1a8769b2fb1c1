//! The table of formats, and decoding and encoding through it.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, u8x16, u32x16};
use ggufkit_gguf::{TensorInfo, TensorType};

use crate::block::{BATCH, Batch, UNIT};
use crate::dispatch;
use crate::formats::float::Float;
use crate::formats::{Format, Plane, Scheme, Spare, table_of_formats};
use crate::simd::{Isa, LANES, Target, load_padded, store_clipped};

static CODECS: &[Codec] = table_of_formats!(Codec);

/// Why values could not be encoded.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum EncodeError {
    /// The value at this index is NaN or infinite.
    #[error("value {0} is NaN or infinite")]
    NotFinite(usize),
    /// A value of this magnitude is beyond the format's range.
    #[error("a value of magnitude {0:e} is beyond the range of the type")]
    OutOfRange(f32),
    /// The type can be decoded and run, but not written.
    #[error("{0} can be read, but not written")]
    Unsupported(TensorType),
}

type Codes = fn(Isa, &[u8], &mut [[u8; UNIT]]);
type Encode = fn(Isa, &[f32], Option<&[f32]>, &mut [u8]) -> bool;

/// The decoder and encoder of one tensor type.
#[derive(Debug)]
pub struct Codec {
    ty: TensorType,
    decode: fn(Isa, &[u8], &mut [f32]),
    /// Writes each weight's unsigned code. A float has none.
    pub(crate) codes: Option<Codes>,
    /// Takes finite values below `overflow`, and returns whether every scale could be stored.
    encode: Option<Encode>,
    overflow: f32,
    pub(crate) scheme: fn() -> Scheme,
    pub(crate) planes: &'static [Plane],
    pub(crate) f16_scales: &'static [usize],
    pub(crate) gpu_table: fn() -> Vec<i8>,
    pub(crate) fallback: TensorType,
}

impl Codec {
    const fn float<F: Float>() -> Self {
        Self {
            ty: F::TYPE,
            decode: |isa, bytes, out| dispatch!(isa, simd => decode_floats::<_, F>(simd, bytes, out)),
            codes: None,
            encode: Some(|isa, values, _, out| dispatch!(isa, simd => encode_floats::<_, F>(simd, values, out))),
            overflow: F::OVERFLOW,
            scheme: || Scheme::Other,
            planes: const { &[Plane::Field(0, F::TYPE.block_bytes())] },
            f16_scales: &[],
            gpu_table: Vec::new,
            fallback: F::TYPE,
        }
    }

    const fn quantized<F: Format>() -> Self {
        Self {
            ty: F::TYPE,
            decode: |isa, bytes, out| dispatch!(isa, simd => decode_units::<_, F>(simd, bytes, out)),
            codes: Some(|isa, bytes, out| dispatch!(isa, simd => unit_codes::<_, F>(simd, bytes, out))),
            encode: if F::ENCODES { Some(encode_batches::<F>) } else { None },
            overflow: f32::INFINITY,
            scheme: F::scheme,
            planes: F::PLANES,
            f16_scales: F::F16_SCALES,
            gpu_table: F::gpu_table,
            fallback: F::FALLBACK,
        }
    }

    /// Every codec.
    pub fn all() -> &'static [Self] {
        CODECS
    }

    /// The codec of `ty`, if it is supported.
    pub fn of(ty: TensorType) -> Option<&'static Self> {
        CODECS.iter().find(|codec| codec.ty == ty)
    }

    /// The type that this codec handles.
    pub fn ty(&self) -> TensorType {
        self.ty
    }

    /// Whether values can be encoded in this type, as well as decoded.
    pub fn can_encode(&self) -> bool {
        self.encode.is_some()
    }

    fn check_lengths(&self, values: usize, bytes: usize) {
        let fits = values.is_multiple_of(self.ty.block_len()) && bytes == self.ty.bytes_for(values);
        assert!(fits, "{values} values are not {bytes} bytes of {}", self.ty);
    }

    /// Decodes whole blocks.
    ///
    /// # Panics
    /// If `bytes` is not the encoded size of `out`.
    pub fn decode(&self, isa: Isa, bytes: &[u8], out: &mut [f32]) {
        self.check_lengths(out.len(), bytes.len());
        (self.decode)(isa, bytes, out);
    }

    /// Encodes whole blocks. The bytes are the same for every `isa`.
    ///
    /// `importance` gives each value the cost of an error in it, finite and not negative.
    ///
    /// # Panics
    /// If `out` is not the encoded size of `values`, or `importance` is not as long as `values`.
    pub fn encode(
        &self,
        isa: Isa,
        values: &[f32],
        importance: Option<&[f32]>,
        out: &mut [u8],
    ) -> Result<(), EncodeError> {
        self.check_lengths(values.len(), out.len());
        assert!(importance.is_none_or(|importance| importance.len() == values.len()), "one importance for each value");
        let encode = self.encode.ok_or(EncodeError::Unsupported(self.ty))?;
        let largest = largest_magnitude(isa, values)?;
        let stored = largest < self.overflow && encode(isa, values, importance, out);
        if stored { Ok(()) } else { Err(EncodeError::OutOfRange(largest)) }
    }
}

/// The largest magnitude in `values`, all of which must be finite.
pub(crate) fn largest_magnitude(isa: Isa, values: &[f32]) -> Result<f32, EncodeError> {
    /// Magnitudes order as their bits do, with infinity and NaN on top.
    #[inline(always)]
    fn largest_bits<S: Target>(simd: S, values: &[f32]) -> u32 {
        let (vectors, rest) = values.as_chunks::<LANES>();
        let mut largest: u32x16<S> = load_padded(simd, rest).abs().bitcast();
        for vector in vectors {
            largest = largest.max(f32x16::load_array_ref(simd, vector).abs().bitcast::<u32x16<S>>());
        }
        largest.reduce_max()
    }
    let largest = f32::from_bits(dispatch!(isa, simd => largest_bits(simd, values)));
    if largest.is_finite() {
        return Ok(largest);
    }
    Err(EncodeError::NotFinite(values.iter().take_while(|value| value.is_finite()).count()))
}

#[inline(always)]
fn decode_floats<S: Target, F: Float>(simd: S, bytes: &[u8], out: &mut [f32]) {
    let (vectors, rest) = out.as_chunks_mut::<LANES>();
    for (bytes, out) in bytes.chunks_exact(F::VECTOR_BYTES).zip(&mut *vectors) {
        F::load(simd, bytes).store_array(out);
    }
    if !rest.is_empty() {
        store_clipped(F::load_rest(simd, &bytes[vectors.len() * F::VECTOR_BYTES..]), rest);
    }
}

#[inline(always)]
fn encode_floats<S: Target, F: Float>(simd: S, values: &[f32], out: &mut [u8]) -> bool {
    let (vectors, rest) = values.as_chunks::<LANES>();
    let (whole, tail) = out.split_at_mut(vectors.len() * F::VECTOR_BYTES);
    for (vector, out) in vectors.iter().zip(whole.chunks_exact_mut(F::VECTOR_BYTES)) {
        F::store(f32x16::load_array_ref(simd, vector), out);
    }
    let mut padded = [0; 4 * LANES];
    F::store(load_padded(simd, rest), &mut padded);
    tail.copy_from_slice(&padded[..tail.len()]);
    true
}

#[inline(always)]
fn decode_units<S: Target, F: Format>(simd: S, bytes: &[u8], out: &mut [f32]) {
    let mut spare = Spare::new();
    for (bytes, out) in bytes.chunks(F::UNIT_BYTES).zip(out.chunks_mut(UNIT)) {
        let unit = spare.unit::<F>(bytes);
        let scales = F::scales(simd, unit);
        let mut levels = [0; UNIT];
        for quarter in 0..4 {
            (F::codes(simd, unit, quarter) - F::ZERO).store_slice(&mut levels[64 * quarter..][..64]);
        }
        for (lane, (levels, out)) in levels.as_chunks::<LANES>().0.iter().zip(out.as_chunks_mut().0).enumerate() {
            let levels: f32x16<S> = simd.widen_bytes(u8x16::load_array_ref(simd, levels).bitcast()).to_float();
            let group = lane * LANES / F::GROUP;
            let scaled = levels * scales.scales[group];
            match &scales.mins {
                Some(mins) => (scaled - mins[group]).store_array(out),
                None => scaled.store_array(out),
            }
        }
    }
}

#[inline(always)]
fn unit_codes<S: Target, F: Format>(simd: S, bytes: &[u8], out: &mut [[u8; UNIT]]) {
    let mut spare = Spare::new();
    for (bytes, out) in bytes.chunks(F::UNIT_BYTES).zip(out) {
        let unit = spare.unit::<F>(bytes);
        for (quarter, out) in out.chunks_exact_mut(64).enumerate() {
            F::codes(simd, unit, quarter).store_slice(out);
        }
    }
}

fn encode_batches<F: Format>(isa: Isa, values: &[f32], importance: Option<&[f32]>, out: &mut [u8]) -> bool {
    let batch_bytes = F::TYPE.bytes_for(BATCH);
    out.fill(0);
    let (batches, rest) = values.as_chunks::<BATCH>();
    let (whole, tail) = out.split_at_mut(batches.len() * batch_bytes);
    for (index, (values, out)) in batches.iter().zip(whole.chunks_exact_mut(batch_bytes)).enumerate() {
        let importance = importance.map(|importance| &importance.as_chunks().0[index]);
        if F::encode(isa, &Batch { values, importance }, out).is_err() {
            return false;
        }
    }
    if rest.is_empty() {
        return true;
    }
    // Blocks do not affect one another, so the last few are completed with zeros.
    let pad = |all: &[f32]| std::array::from_fn(|i| all.get(batches.len() * BATCH + i).copied().unwrap_or(0.0));
    let mut padded = vec![0; batch_bytes];
    let values = pad(values);
    let importance = importance.map(pad);
    let stored = F::encode(isa, &Batch { values: &values, importance: importance.as_ref() }, &mut padded).is_ok();
    tail.copy_from_slice(&padded[..tail.len()]);
    stored
}

/// Words an error met in the values from `start` on of `tensor`, on their way to `ty`.
pub fn explain(error: EncodeError, tensor: &TensorInfo, ty: TensorType, start: u64) -> String {
    let name = tensor.name();
    match error {
        EncodeError::NotFinite(index) => {
            let position = start + index as u64;
            let row = position / tensor.row_len();
            let column = position % tensor.row_len();
            format!("tensor {name} holds NaN or infinity at row {row}, column {column}; the source model is damaged")
        }
        EncodeError::Unsupported(_) => format!("tensor {name}: {error}"),
        EncodeError::OutOfRange(magnitude) => {
            format!("tensor {name} holds a value of magnitude {magnitude:e}, beyond the range of {ty}; use BF16 or F32")
        }
    }
}
