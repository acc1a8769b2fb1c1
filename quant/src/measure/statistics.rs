//! The range, mean and spread of a tensor's values.

use ggufkit_gguf::{Result, TensorSource};

use super::{Buffer, map_windows};
use crate::codec::Codec;
use crate::simd::Isa;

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
        let mut min = [f32::INFINITY; LANES];
        let mut max = [f32::NEG_INFINITY; LANES];
        let mut sum = [0.0; LANES];
        let mut squares = [0.0; LANES];
        let mut zeros = [0u32; LANES];
        let mut finite = [0u32; LANES];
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
