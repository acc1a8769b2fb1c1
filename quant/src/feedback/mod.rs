//! Rounding with error feedback: each rounding error is made up for by the columns still to come.
//!
//! A row w that is stored as q costs (w − q) H (w − q)ᵀ, where H holds the second moments of the
//! matrix's inputs. With H = L Lᵀ that is a sum of squares, one for each column, and each column is
//! rounded to make its own square small. The idea is GPTQ's (Frantar et al.), and moving the target
//! to undo the drift of earlier layers is from GPTAQ and Qronos.
//!
//! Scales are chosen on the way: a group is rounded under each trial scale, feedback included.

mod factor;
mod panels;
mod rows;
mod sweep;

use ggufkit_gguf::TensorType;
use rayon::prelude::*;

pub use self::factor::Conditioning;
use self::factor::Factor;
use self::panels::BAND;
pub use self::panels::Panels;
pub use self::rows::{Interleaving, Part, RowFeedback};
use crate::cancel::Cancel;
use crate::codec::{Codec, EncodeError, largest_magnitude};
use crate::formats::Scheme;
use crate::lattice::feedback::PointCoder;
use crate::matmul::Matrix;
use crate::recipe::Effort;
use crate::search::feedback::LevelCoder;
use crate::simd::{Isa, LANES};

/// With fewer inputs than this, only the weight of each column is used.
pub const LEAST_SAMPLES: usize = 64;

/// How the inputs X̃ of the model as rounded so far relate to those of the original, X.
pub enum Drift<Sums = Panels> {
    /// The rows are to stay as close as they can to what they are.
    None,
    /// (X − X̃)ᵀ X̃.
    Inputs(Sums),
    /// X̃ᵀ T, where T is what the matrix should give. It serves one matrix only.
    Outputs(Sums),
    /// X̃ᵀ (T − X̃ Wᵀ), for one matrix W. Unlike `Outputs`, it holds with moments that are only near those of X̃.
    Shortfalls(Sums),
}

impl<Sums> Drift<Sums> {
    /// The same drift, with a reference to its sums.
    pub fn as_ref(&self) -> Drift<&Sums> {
        match self {
            Self::None => Drift::None,
            Self::Inputs(sums) => Drift::Inputs(sums),
            Self::Outputs(sums) => Drift::Outputs(sums),
            Self::Shortfalls(sums) => Drift::Shortfalls(sums),
        }
    }

    /// The same drift, with its sums in another form.
    pub fn try_map<New, E>(self, convert: impl FnOnce(Sums) -> Result<New, E>) -> Result<Drift<New>, E> {
        Ok(match self {
            Self::None => Drift::None,
            Self::Inputs(sums) => Drift::Inputs(convert(sums)?),
            Self::Outputs(sums) => Drift::Outputs(convert(sums)?),
            Self::Shortfalls(sums) => Drift::Shortfalls(convert(sums)?),
        })
    }
}

/// Rounds the matrices that share one input. Once it is cancelled, it returns soon, and its results mean nothing.
pub struct Rounder {
    /// The cost of an error in each column by itself.
    importance: Vec<f32>,
    feedback: Option<Feedback>,
    cancel: Cancel,
}

struct Feedback {
    factor: Factor,
    drift: Drift,
    /// The share of the drift that is corrected.
    trust: f32,
}

impl Rounder {
    /// Rounds each weight by itself. `squares` are the summed squares of each column's inputs.
    pub fn weighted(squares: Vec<f32>, cancel: &Cancel) -> Self {
        Self { importance: squares, feedback: None, cancel: cancel.clone() }
    }

    /// `moments` is the upper triangle of X̃ᵀ X̃, over this many `samples`.
    pub fn new(isa: Isa, moments: Panels, drift: Drift, samples: usize, effort: Effort, cancel: &Cancel) -> Self {
        let squares = (0..moments.depth).map(|column| moments.get(column, column)).collect();
        let conditioning = Conditioning::new(squares, samples, effort);
        let factor = Factor::new(isa, &moments, &conditioning, cancel);
        let feedback = factor.map(|factor| Feedback { factor, drift, trust: conditioning.trust });
        Self { importance: conditioning.squares, feedback, cancel: cancel.clone() }
    }

    /// The same without drift, for moments that have been factored elsewhere with their least damping. `both` is L,
    /// with its transpose in the other triangle.
    pub fn with_factor(conditioning: Conditioning, both: Panels, cancel: &Cancel) -> Self {
        let factor = Factor { damping: conditioning.damping(0), order: conditioning.order, both };
        let feedback = Feedback { factor, drift: Drift::None, trust: conditioning.trust };
        Self { importance: conditioning.squares, feedback: Some(feedback), cancel: cancel.clone() }
    }

    /// The cost of an error in each column by itself: the summed squares of its inputs.
    pub fn squares(&self) -> &[f32] {
        &self.importance
    }

    /// Encodes `matrix` into `out`, and gives the cost of the errors.
    pub fn round(&self, isa: Isa, matrix: Matrix, codec: &Codec, out: &mut [u8]) -> Result<f64, EncodeError> {
        self.encode(isa, matrix, codec, true, out)
    }

    /// The same for rows that are [`targets`](Self::targets) already.
    fn round_as_given(&self, isa: Isa, matrix: Matrix, codec: &Codec, out: &mut [u8]) -> Result<f64, EncodeError> {
        self.encode(isa, matrix, codec, false, out)
    }

    fn drifts(&self) -> bool {
        self.feedback.as_ref().is_some_and(|feedback| !matches!(feedback.drift, Drift::None))
    }

    /// The weights that would undo the drift best.
    pub fn targets(&self, isa: Isa, matrix: Matrix) -> Result<Vec<f32>, EncodeError> {
        let mut values = vec![0.0; matrix.rows() * matrix.columns()];
        let floats = Codec::of(TensorType::F32).expect("F32 has a codec");
        self.round(isa, matrix, floats, bytemuck::cast_slice_mut(&mut values)).map(|_| values)
    }

    fn encode(
        &self,
        isa: Isa,
        matrix: Matrix,
        codec: &Codec,
        drifts: bool,
        out: &mut [u8],
    ) -> Result<f64, EncodeError> {
        let columns = matrix.columns();
        let row_bytes = codec.ty().bytes_for(matrix.columns());
        // Each band reads the whole factor, so it is as tall as it can be with every thread busy.
        let strips = (matrix.rows().div_ceil(LANES) / (2 * rayon::current_num_threads())).clamp(1, BAND);
        let band = |(index, out): (usize, &mut [u8])| {
            if self.cancel.is_set() {
                return Ok(Vec::new());
            }
            let first = index * strips * LANES;
            let mut rows = vec![0.0; out.len() / row_bytes * columns];
            rows.chunks_exact_mut(columns).zip(first..).for_each(|(out, row)| matrix.decode_row(isa, row, out));
            let largest = largest_magnitude(isa, &rows).map_err(|error| error.after(first * columns))?;
            let band =
                sweep::Band { isa, rows: &rows, first, importance: &self.importance, drifts, cancel: &self.cancel };
            let costs = match (&self.feedback, (codec.scheme)()) {
                (Some(feedback), Scheme::Grid(grid, pack)) if !grid.power_of_two => {
                    band.sweep(feedback, out, |rows| LevelCoder::new(isa, grid, pack, rows, &self.importance))
                }
                (Some(feedback), Scheme::Lattice(lattice, pack)) => {
                    band.sweep(feedback, out, |rows| PointCoder::new(isa, lattice, pack, rows, &self.importance))
                }
                (Some(feedback), _) if codec.ty() == TensorType::F32 && self.drifts() => {
                    band.sweep(feedback, out, |_| Ok(sweep::Exact::new(columns)))
                }
                _ => return self.round_plainly(isa, &rows, codec, out),
            };
            costs.map_err(|_| EncodeError::OutOfRange(largest))
        };
        let bands = out.par_chunks_mut(strips * LANES * row_bytes).enumerate().with_max_len(1);
        let costs: Vec<_> = bands.map(band).collect();
        Ok(costs.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten().map(f64::from).sum())
    }

    /// Gives the cost of each row.
    fn round_plainly(&self, isa: Isa, rows: &[f32], codec: &Codec, out: &mut [u8]) -> Result<Vec<f32>, EncodeError> {
        let columns = self.importance.len();
        let mut decoded = vec![0.0; columns];
        let round = |(row, out): (&[f32], &mut [u8])| {
            codec.encode(isa, row, Some(&self.importance), out)?;
            codec.decode(isa, out, &mut decoded);
            Ok(row.iter().zip(&decoded).zip(&self.importance).map(|((x, q), cost)| cost * (x - q) * (x - q)).sum())
        };
        rows.chunks_exact(columns).zip(out.chunks_exact_mut(codec.ty().bytes_for(columns))).map(round).collect()
    }
}

impl EncodeError {
    /// The same error in values that come after so many others.
    fn after(self, others: usize) -> Self {
        match self {
            Self::NotFinite(index) => Self::NotFinite(others + index),
            other => other,
        }
    }
}
