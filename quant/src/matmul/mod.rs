//! Products of stored weights with f32 inputs.
//!
//! | Inputs | Quantized weights | Float weights, or [`Precision::Exact`] |
//! |---|---|---|
//! | A few | [`vector`]: codes go from memory straight into dot products | [`vector`] |
//! | Many | [`integer`]: a strip of rows is unpacked once, to interleaved bytes | [`float`]: the same, to f32 |

mod float;
mod inputs;
mod integer;
mod vector;
mod workspace;

use ggufkit_gguf::TensorType;
use ndarray::{ArrayViewMut2, Axis};

use self::inputs::InputUnit;
use self::workspace::sized;
pub use self::workspace::{Workspace, WorkspacePlan};
use crate::codec::Codec;
use crate::formats::Format;
use crate::formats::float::Float;
use crate::parallel::share;
use crate::simd::{Isa, LANES, Line};

/// From this many inputs on, unpacking a strip costs less than it saves.
const STRIP_MIN_INPUTS: usize = 5;

/// What an integer kernel does on an instruction set without them. [`Workspace::new`] prevents it.
fn no_byte_dot() {
    unreachable!("integer kernels need byte dot products");
}

/// How inputs are treated when the weights are quantized.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Precision {
    /// Round them to 8 bits in groups of 32, as llama.cpp's CPU backend does.
    #[default]
    Fast,
    /// Keep them in f32, so that the only error is that of the weights.
    Exact,
}

type FloatDot = fn(Isa, Rows, &[f32], &mut [f32]);

/// One format's matrix kernels.
#[derive(Debug)]
pub(crate) enum Kernels {
    Float(FloatDot),
    Integer(IntegerKernels),
}

#[derive(Debug)]
pub(crate) struct IntegerKernels {
    dot: fn(Isa, Rows, &[InputUnit], &mut [f32]),
    unpack: fn(Isa, Rows, &mut [Line]),
    shape: integer::Shape,
}

impl Kernels {
    pub const fn float<F: Float>() -> Self {
        Self::Float(vector::dot_floats::<F>)
    }

    pub const fn integer<F: Format>() -> Self {
        let shape = integer::Shape::of::<F>();
        Self::Integer(IntegerKernels { dot: vector::dot_codes::<F>, unpack: integer::unpack::<F>, shape })
    }
}

/// Consecutive rows of a matrix.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    bytes: &'a [u8],
    row_bytes: usize,
    columns: usize,
}

impl<'a> Rows<'a> {
    fn len(&self) -> usize {
        self.bytes.len() / self.row_bytes
    }

    fn range(&self, first: usize, count: usize) -> Self {
        Self { bytes: &self.bytes[first * self.row_bytes..][..count * self.row_bytes], ..*self }
    }

    /// The bytes from the start of `row` to the end of all rows.
    fn from(&self, row: usize) -> &'a [u8] {
        &self.bytes[row * self.row_bytes..]
    }
}

/// A matrix of stored weights, borrowed.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    codec: &'static Codec,
    rows: Rows<'a>,
}

impl<'a> Matrix<'a> {
    /// A matrix with rows of `columns` weights, or `None` if the type is not supported or `bytes`
    /// is not a whole number of such rows.
    pub fn new(ty: TensorType, columns: usize, bytes: &'a [u8]) -> Option<Self> {
        let row_bytes = ty.bytes_for(columns);
        let whole = columns.is_multiple_of(ty.block_len()) && row_bytes > 0 && bytes.len().is_multiple_of(row_bytes);
        whole.then_some(Self { codec: Codec::of(ty)?, rows: Rows { bytes, row_bytes, columns } })
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    /// The length of a row.
    pub fn columns(&self) -> usize {
        self.rows.columns
    }

    /// The `count` rows from `first` on.
    pub fn slice(&self, first: usize, count: usize) -> Self {
        Self { rows: self.rows.range(first, count), ..*self }
    }

    /// Decodes one row.
    pub fn decode_row(&self, isa: Isa, row: usize, out: &mut [f32]) {
        self.codec.decode(isa, self.rows.range(row, 1).bytes, out);
    }

    /// Sets `output[t * rows + r]` to the dot product of row `r` and input `t`.
    ///
    /// The result does not depend on the number of threads.
    ///
    /// # Panics
    /// If `inputs` and `output` do not hold the same whole number of vectors.
    pub fn multiply(&self, inputs: &[f32], output: &mut [f32], workspace: &mut Workspace) {
        let count = inputs.len() / self.columns();
        assert_eq!((inputs.len(), output.len()), (count * self.columns(), count * self.rows()), "mismatched shapes");
        if output.is_empty() {
            return;
        }
        let output = ArrayViewMut2::from_shape((count, self.rows()), output).expect("the length was checked");
        let (isa, few) = (workspace.isa, count < STRIP_MIN_INPUTS);
        match (&self.codec.kernels, workspace.precision) {
            (Kernels::Float(dot), _) if few => self.by_vectors(output, &mut workspace.strips, |rows, input, out| {
                dot(isa, rows, &inputs[input * self.columns()..][..self.columns()], out);
            }),
            (Kernels::Integer(kernels), Precision::Fast) if few => {
                let units = inputs::round_to_units(isa, inputs, self.columns(), &mut workspace.units);
                let per_input = units.len() / count;
                self.by_vectors(output, &mut workspace.strips, |rows, input, out| {
                    (kernels.dot)(isa, rows, &units[input * per_input..][..per_input], out);
                });
            }
            (Kernels::Integer(kernels), Precision::Fast) => integer::multiply(self, kernels, inputs, output, workspace),
            _ => float::multiply(self, inputs, output, workspace),
        }
    }

    /// Calls `dot` for each input on each of a few long runs of rows.
    fn by_vectors(
        &self,
        output: ArrayViewMut2<f32>,
        workers: &mut [Vec<Line>],
        dot: impl Fn(Rows, usize, &mut [f32]) + Sync,
    ) {
        // Long runs stream best, but several inputs should find a run still in the cache.
        let (min_bytes, max_bytes) = (32 << 10, if output.nrows() == 1 { 1 << 20 } else { 128 << 10 });
        let run_bytes = (self.rows.bytes.len() / (4 * workers.len())).clamp(min_bytes, max_bytes);
        let run = run_bytes.div_ceil(self.rows.row_bytes).next_multiple_of(LANES);
        self.by_strips(run, output, workers, |_, rows, mut output| {
            for (input, out) in output.rows_mut().into_iter().enumerate() {
                dot(rows, input, out.into_slice().expect("output rows are contiguous"));
            }
        });
    }

    /// Shares out strips of `height` rows, each with its columns of `output`.
    fn by_strips(
        &self,
        height: usize,
        mut output: ArrayViewMut2<f32>,
        workers: &mut [Vec<Line>],
        work: impl Fn(&mut Vec<Line>, Rows, ArrayViewMut2<f32>) + Sync,
    ) {
        share(workers, output.axis_chunks_iter_mut(Axis(1), height).enumerate(), |strip, (index, output)| {
            work(strip, self.rows.range(index * height, output.ncols()), output);
        });
    }
}

/// The outputs of input `input` within a strip.
#[inline(always)]
fn outputs_of<'a>(output: &'a mut ArrayViewMut2<f32>, input: usize) -> &'a mut [f32] {
    output.row_mut(input).into_slice().expect("output rows are contiguous")
}
