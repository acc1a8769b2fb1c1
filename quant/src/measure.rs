//! Figures about the values of a tensor, and about how two tensors differ.

use ggufkit_gguf::validate::{Finding, RECONVERT};
use ggufkit_gguf::{Result, TensorInfo, TensorSource, TensorType};
use rayon::prelude::*;

use crate::codec::Codec;
use crate::simd::Isa;
use crate::stream::windows;

/// A summary of a tensor's decoded values. All but the first two fields cover the finite ones.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Statistics {
    /// How many values are NaN or infinite.
    pub not_finite: u64,
    /// The index of the first such value.
    pub first_not_finite: Option<u64>,
    /// The smallest value.
    pub min: f32,
    /// The largest value.
    pub max: f32,
    /// How many values are zero.
    pub zeros: u64,
    count: u64,
    sum: f64,
    squares: f64,
}

impl Statistics {
    const EMPTY: Self = Self {
        not_finite: 0,
        first_not_finite: None,
        min: f32::INFINITY,
        max: f32::NEG_INFINITY,
        zeros: 0,
        count: 0,
        sum: 0.0,
        squares: 0.0,
    };

    /// Reads `tensor` on the current rayon pool. `None` if its type cannot be decoded.
    pub fn of(source: &dyn TensorSource, tensor: usize, isa: Isa) -> Result<Option<Self>> {
        let info = &source.tensors()[tensor];
        let Some(codec) = Codec::of(info.ty()) else { return Ok(None) };
        let parts = map_windows(info, |buffer: &mut Buffer, start, len| {
            buffer.read(source, tensor, start, len)?;
            Ok(crate::dispatch!(isa, _simd => Self::of_values(buffer.decode(codec, isa, len), start)))
        })?;
        Ok(Some(parts.into_iter().fold(Self::EMPTY, Self::merge)))
    }

    #[inline(always)]
    fn of_values(values: &[f32], start: u64) -> Self {
        const LANES: usize = 16;
        let (mut min, mut max) = ([f32::INFINITY; LANES], [f32::NEG_INFINITY; LANES]);
        let (mut sum, mut squares, mut zeros, mut finite) = ([0.0; LANES], [0.0; LANES], [0u32; LANES], [0u32; LANES]);
        let (whole, rest) = values.as_chunks::<LANES>();
        let last = std::array::from_fn(|lane| rest.get(lane).copied().unwrap_or(f32::NAN));
        for values in whole.iter().chain([&last]) {
            for (lane, &value) in values.iter().enumerate() {
                let is_finite = value.is_finite();
                let counted = f64::from(if is_finite { value } else { 0.0 });
                min[lane] = if is_finite & (value < min[lane]) { value } else { min[lane] };
                max[lane] = if is_finite & (value > max[lane]) { value } else { max[lane] };
                sum[lane] += counted;
                squares[lane] += counted * counted;
                zeros[lane] += u32::from(value == 0.0);
                finite[lane] += u32::from(is_finite);
            }
        }
        let count = u64::from(finite.iter().sum::<u32>());
        let not_finite = values.len() as u64 - count;
        let first = (not_finite > 0).then(|| values.iter().take_while(|value| value.is_finite()).count());
        Self {
            not_finite,
            first_not_finite: first.map(|index| start + index as u64),
            min: min.into_iter().fold(f32::INFINITY, f32::min),
            max: max.into_iter().fold(f32::NEG_INFINITY, f32::max),
            zeros: zeros.iter().sum::<u32>().into(),
            count,
            sum: sum.iter().sum(),
            squares: squares.iter().sum(),
        }
    }

    fn merge(self, later: Self) -> Self {
        Self {
            not_finite: self.not_finite + later.not_finite,
            first_not_finite: self.first_not_finite.or(later.first_not_finite),
            min: self.min.min(later.min),
            max: self.max.max(later.max),
            zeros: self.zeros + later.zeros,
            count: self.count + later.count,
            sum: self.sum + later.sum,
            squares: self.squares + later.squares,
        }
    }

    /// The mean.
    pub fn mean(&self) -> f64 {
        self.sum / self.count.max(1) as f64
    }

    /// The standard deviation.
    pub fn deviation(&self) -> f64 {
        (self.squares / self.count.max(1) as f64 - self.mean().powi(2)).max(0.0).sqrt()
    }
}

/// Checks the data of `tensor` for NaN, infinity, bad scales and emptiness.
pub fn check_data(source: &dyn TensorSource, tensor: usize, isa: Isa) -> Result<Option<Finding>> {
    let info = &source.tensors()[tensor];
    let (name, ty) = (info.name(), info.ty());
    let Some(statistics) = Statistics::of(source, tensor, isa)? else {
        let has_floats = ty.is_quantized() || ty == TensorType::F64;
        let message = format!("the values of tensor {name} are not checked, since {ty} cannot be decoded");
        return Ok(has_floats.then(|| Finding::note("not-checked", message, "none is needed")));
    };
    if let Some(first) = statistics.first_not_finite {
        let place = format!("the first at row {}, column {}", first / info.row_len(), first % info.row_len());
        return Ok(Some(if ty.is_quantized() {
            let blocks = statistics.not_finite.div_ceil(ty.block_len() as u64);
            Finding::error(
                "bad-scale",
                format!("tensor {name} has a NaN or infinite scale in {blocks} blocks, {place}"),
                RECONVERT,
            )
        } else {
            let message = format!("tensor {name} has {} NaN or infinite values, {place}", statistics.not_finite);
            Finding::error("not-finite", message, RECONVERT)
        }));
    }
    let is_blank = info.trimmed_shape().len() > 1 && info.elements() > 0 && statistics.zeros == info.elements();
    let remedy = "an unfinished download or conversion leaves zeros; compare `ggufkit hash` with the source's";
    Ok(is_blank.then(|| Finding::warning("all-zero", format!("matrix {name} holds only zeros"), remedy)))
}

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
        let (a, b) = (&first.0.tensors()[first.1], &second.0.tensors()[second.1]);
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

/// Calls `work` with the start and length of each window of `tensor`, in parallel.
fn map_windows<State: Default, T: Send>(
    tensor: &TensorInfo,
    work: impl Fn(&mut State, u64, usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let windows: Vec<_> = windows(tensor).collect();
    windows.into_par_iter().map_init(State::default, |state, (start, len)| work(state, start, len)).collect()
}

#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    values: Vec<f32>,
}

impl Buffer {
    fn read(&mut self, source: &dyn TensorSource, tensor: usize, start: u64, len: usize) -> Result<()> {
        let ty = source.tensors()[tensor].ty();
        self.bytes.resize(ty.bytes_for(len), 0);
        source.read(tensor, ty.bytes_for(start as usize) as u64, &mut self.bytes)
    }

    fn decode(&mut self, codec: &Codec, isa: Isa, len: usize) -> &[f32] {
        self.values.resize(len, 0.0);
        codec.decode(isa, &self.bytes, &mut self.values);
        &self.values
    }
}
