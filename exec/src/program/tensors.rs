//! How operations name a model's tensors. Nothing is read until a backend loads them.

use std::f64::consts::TAU;
use std::ops::Range;

use ggufkit_gguf::internal::Rope;
use ggufkit_gguf::{TensorSource, TensorType};
use ggufkit_quant::{Codec, Isa};

use super::op::Attend;
use super::transpose;
use crate::error::Result;

/// Some rows of a tensor; of each expert's matrix, if it is a stack.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Matrix {
    pub tensor: usize,
    pub ty: TensorType,
    pub columns: usize,
    pub first: usize,
    pub rows: usize,
    /// One for a plain matrix.
    pub experts: usize,
    /// The tensor's rows for each expert.
    pub stride: usize,
    /// For each expert, a factor for the product.
    pub scale: Option<Constant>,
    /// For each row of the tensor, what is then added.
    pub bias: Option<Constant>,
    /// The tensor's own type, if this is the transpose of those rows. `ty`, `rows` and `columns` are the transpose's.
    pub transposes: Option<TensorType>,
}

/// Gives the rows of a matrix.
pub(crate) struct Reader<'r> {
    matrix: &'r Matrix,
    source: &'r dyn TensorSource,
    transpose: Option<Vec<u8>>,
}

impl Reader<'_> {
    /// Fills `out` with whole rows of `expert`, from `row` on.
    pub fn read(&self, expert: usize, row: usize, out: &mut [u8]) -> Result<()> {
        let Some(bytes) = &self.transpose else { return self.matrix.read(self.source, expert, row, out) };
        out.copy_from_slice(&bytes[(expert * self.matrix.rows + row) * self.matrix.row_bytes()..][..out.len()]);
        Ok(())
    }
}

impl Matrix {
    /// All of a tensor, with no scale or bias.
    pub fn whole(tensor: usize, ty: TensorType, [columns, rows, experts]: [usize; 3]) -> Self {
        Self { tensor, ty, columns, first: 0, rows, experts, stride: rows, scale: None, bias: None, transposes: None }
    }

    pub fn transposed(&self) -> Self {
        let ty = transpose::type_for(self.ty);
        Self { ty, rows: self.columns, columns: self.rows, bias: None, transposes: Some(self.ty), ..*self }
    }

    /// A transpose is made whole at this point.
    pub fn reader<'r>(&'r self, source: &'r dyn TensorSource) -> Result<Reader<'r>> {
        let stored = self.transposes.map(|ty| Self { ty, rows: self.columns, columns: self.rows, ..*self });
        let transpose = stored.map(|stored| transpose::of(source, &stored)).transpose()?;
        Ok(Reader { matrix: self, source, transpose })
    }

    pub fn row_bytes(&self) -> usize {
        self.ty.bytes_for(self.columns)
    }

    pub fn bytes(&self) -> usize {
        self.experts * self.rows * self.row_bytes()
    }

    /// The tensor's rows that belong to `expert`.
    pub fn rows_of(&self, expert: usize) -> Range<usize> {
        let first = expert * self.stride + self.first;
        first..first + self.rows
    }

    /// Fills `out` with whole stored rows of `expert`, from `row` on.
    pub fn read(&self, source: &dyn TensorSource, expert: usize, row: usize, out: &mut [u8]) -> Result<()> {
        Ok(source.read(self.tensor, ((self.rows_of(expert).start + row) * self.row_bytes()) as u64, out)?)
    }
}

/// A short vector that is held as 32-bit words.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Constant {
    pub origin: Origin,
    pub len: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Origin {
    /// A tensor's values, as f32.
    Tensor(usize),
    /// The same, column by column.
    Transposed(usize),
    /// T5's table of a bias for each class of distance and each head, spread out as [`Attend`] takes it.
    DistanceBias(usize),
    /// Ones, for a norm without weights.
    Ones,
    /// The share of a full turn that each pair makes from one position to the next, in units of
    /// 2⁻⁶⁴, low word first. An f32 would lose the phase of the fast pairs within a long context.
    RopeRates { rope: Rope, divisors: Option<usize> },
}

impl Constant {
    pub fn load(&self, source: &dyn TensorSource, out: &mut Vec<u32>) -> Result<()> {
        match self.origin {
            Origin::Tensor(tensor) => out.extend(values(source, tensor)?.into_iter().map(f32::to_bits)),
            Origin::Ones => out.resize(out.len() + self.len, 1f32.to_bits()),
            Origin::Transposed(tensor) => {
                let values = values(source, tensor)?;
                let columns = source.tensors()[tensor].row_len() as usize;
                for column in 0..columns {
                    out.extend(values[column..].iter().step_by(columns).map(|value| value.to_bits()));
                }
            }
            Origin::DistanceBias(tensor) => {
                let table = values(source, tensor)?;
                let heads = self.len / Attend::DISTANCES;
                for head in 0..heads {
                    let buckets = (0..Attend::DISTANCES).map(|place| distance_bucket(place, table.len() / heads));
                    out.extend(buckets.map(|bucket| table[bucket * heads + head].to_bits()));
                }
            }
            Origin::RopeRates { rope, divisors } => {
                let divisors = divisors.map(|tensor| values(source, tensor)).transpose()?.unwrap_or_default();
                for (pair, frequency) in rope.frequencies().into_iter().enumerate() {
                    let turn = frequency / divisors.get(pair).map_or(1.0, |&divisor| f64::from(divisor)) / TAU;
                    if !turn.is_finite() {
                        return Err(ggufkit_gguf::Error::model(source.path(), "a rotary factor is zero or NaN").into());
                    }
                    let turn = (turn.rem_euclid(1.0) * 2f64.powi(64)) as u64;
                    out.extend([turn as u32, (turn >> 32) as u32]);
                }
            }
        }
        Ok(())
    }
}

/// Half of the buckets are for earlier keys and half for later ones. In each, the nearest distances have one each,
/// and the others share theirs on a logarithmic scale.
fn distance_bucket(place: usize, buckets: usize) -> usize {
    let side = buckets / 2;
    let exact = side / 2;
    let distance = place.abs_diff(Attend::FARTHEST);
    let share = (distance as f32 / exact as f32).ln() / (Attend::FARTHEST as f32 / exact as f32).ln();
    let within = if distance < exact { distance } else { exact + (share * (side - exact) as f32) as usize };
    within.min(side - 1) + if place > Attend::FARTHEST { side } else { 0 }
}

/// The codec of a type that a model or a plan has accepted.
pub(crate) fn codec(ty: TensorType) -> &'static Codec {
    Codec::of(ty).expect("types are checked before loading")
}

pub(crate) fn values(source: &dyn TensorSource, tensor: usize) -> Result<Vec<f32>> {
    let info = &source.tensors()[tensor];
    let mut bytes = vec![0; info.byte_len() as usize];
    let mut values = vec![0.0; info.elements() as usize];
    source.read(tensor, 0, &mut bytes)?;
    codec(info.ty()).decode(Isa::best(), &bytes, &mut values);
    Ok(values)
}
