//! Scratch space for matrix products, its size in advance, and sharing products out to threads.

use ggufkit_gguf::TensorType;
use ndarray::{ArrayViewMut2, Axis};

use super::method::{Dot, Kernels, Method, Policy, STRIP_MIN_INPUTS};
use super::strips::{self, HEIGHT};
use super::vector::{self, InputUnit, STREAMS};
use super::{Matrix, Precision};
use crate::block::UNIT;
use crate::cancel::Cancel;
use crate::parallel::share;
use crate::simd::{Isa, Line};

/// The weights that a thread takes at a time for a few inputs. The later inputs find them in the cache.
const RUN_BYTES: usize = 192 << 10;

/// Scratch space for [`Matrix::multiply`]. It grows to the largest product and is then reused.
#[derive(Debug)]
pub struct Workspace {
    policy: Policy,
    /// Inputs in the form that a kernel takes.
    inputs: Vec<Line>,
    /// One unpacked strip for each thread.
    strips: Vec<Vec<Line>>,
    cancel: Cancel,
}

/// A matrix, and where its inputs and outputs are.
pub struct Product<'a> {
    /// The weights.
    pub matrix: Matrix<'a>,
    /// The number of its first input. The others follow that one.
    pub first_input: usize,
    /// For each input, a value for each row.
    pub output: &'a mut [f32],
}

/// The size of a [`Workspace`] that the products added to it will not grow.
#[derive(Clone, Debug)]
pub struct WorkspacePlan {
    policy: Policy,
    threads: usize,
    inputs: usize,
    strip: usize,
    cancel: Cancel,
}

fn unit_lines(columns: usize, inputs: usize) -> usize {
    inputs * columns.div_ceil(UNIT) * (size_of::<InputUnit>() / size_of::<Line>())
}

impl<'a> Product<'a> {
    /// Cuts the product into parts of `height` rows.
    fn parts(self, count: usize, height: usize) -> impl Iterator<Item = (Matrix<'a>, ArrayViewMut2<'a, f32>)> {
        let matrix = self.matrix;
        let rows = self.matrix.rows();
        let mut rest = ArrayViewMut2::from_shape((count, rows), self.output).ok();
        (0..rows).step_by(height).map_while(move |first| {
            let (part, left) = rest.take()?.split_at(Axis(1), height.min(rows - first));
            rest = Some(left);
            Some((matrix.slice(first, part.ncols()), part))
        })
    }
}

impl Workspace {
    /// Space for products that run on `threads` threads of the current rayon pool.
    pub fn new(isa: Isa, precision: Precision, threads: usize) -> Self {
        WorkspacePlan::new(isa, precision, threads).allocate()
    }

    /// The bytes that it holds.
    pub fn bytes(&self) -> usize {
        (self.inputs.capacity() + self.strips.iter().map(Vec::capacity).sum::<usize>()) * size_of::<Line>()
    }

    /// Does what [`Matrix::multiply`] does for each of `products`, which take `count` of `inputs` each. Inputs
    /// are prepared once where they can be, and threads do not wait for one another between small products.
    ///
    /// # Panics
    /// If a product's rows do not have `columns` weights, or its inputs or its outputs are not `count` vectors.
    pub fn multiply<'a>(
        &mut self,
        inputs: &[f32],
        columns: usize,
        count: usize,
        products: impl IntoIterator<Item = Product<'a>, IntoIter: Send>,
    ) {
        let policy @ Policy { isa, precision, .. } = self.policy;
        let products = products.into_iter().inspect(|Product { matrix, first_input, output }| {
            let has_inputs = inputs.len().is_multiple_of(columns) && (first_input + count) * columns <= inputs.len();
            let fits = has_inputs && matrix.columns() == columns && output.len() == count * matrix.rows();
            assert!(fits, "mismatched shapes");
        });
        if count < STRIP_MIN_INPUTS && precision == Precision::Fast {
            return self.by_vectors(inputs, columns, count, products);
        }
        let mut arranged = None;
        for product in products {
            let Method::Strips(kernel) = policy.choose(product.matrix.kernels, count) else {
                self.by_vectors(inputs, columns, count, std::iter::once(product));
                continue;
            };
            let lines = sized(&mut self.inputs, kernel.layout().input_lines(columns, count));
            let wanted = Some((product.matrix.codec.ty(), product.first_input));
            if std::mem::replace(&mut arranged, wanted) != wanted {
                strips::arrange(
                    isa,
                    kernel,
                    &inputs[product.first_input * columns..][..count * columns],
                    columns,
                    lines,
                );
            }
            let parts = product.parts(count, HEIGHT).take_while(|_| !self.cancel.is_set());
            share(&mut self.strips, parts, |panels, (strip, output)| {
                strips::multiply(isa, kernel, &strip, lines, output, panels);
            });
        }
    }

    fn by_vectors<'a>(
        &mut self,
        inputs: &[f32],
        columns: usize,
        count: usize,
        products: impl Iterator<Item = Product<'a>> + Send,
    ) {
        let policy @ Policy { isa, precision, .. } = self.policy;
        let per_input = columns.div_ceil(UNIT);
        let rounded = if precision == Precision::Fast { inputs.len() / columns } else { 0 };
        let units: &mut [InputUnit] = bytemuck::cast_slice_mut(sized(&mut self.inputs, unit_lines(columns, rounded)));
        for (input, units) in inputs.chunks_exact(columns).zip(units.chunks_exact_mut(per_input)) {
            vector::round_to_units(isa, input, units);
        }
        let runs = products.flat_map(|product| {
            let first = product.first_input;
            let height = RUN_BYTES.div_ceil(product.matrix.rows.row_bytes);
            product.parts(count, height.next_multiple_of(STREAMS)).map(move |run| (first, run))
        });
        share(&mut self.strips, runs, |_, (first, (run, mut output))| {
            let Method::Vectors(dot) = policy.choose(run.kernels, count) else {
                unreachable!("only products by vectors come here");
            };
            for (input, out) in (first..).zip(output.rows_mut()) {
                let out = out.into_slice().expect("output rows are contiguous");
                match dot {
                    Dot::Floats(dot) => dot(isa, run.rows, &inputs[input * columns..][..columns], out),
                    Dot::Codes(dot) => dot(isa, run.rows, &units[input * per_input..][..per_input], out),
                }
            }
        });
    }
}

impl WorkspacePlan {
    /// A plan with no products yet. The arguments are those of [`Workspace::new`].
    pub fn new(isa: Isa, precision: Precision, threads: usize) -> Self {
        let precision = if isa.has_byte_dot() { precision } else { Precision::Exact };
        let policy = Policy { isa, precision, rounds_floats: false };
        Self { policy, threads: threads.max(1), inputs: 0, strip: 0, cancel: Cancel::default() }
    }

    /// The same plan, whose products of many inputs end early on `cancel`.
    pub fn until(self, cancel: Cancel) -> Self {
        Self { cancel, ..self }
    }

    /// The same plan, before any product is added, in which batches of inputs to F16 and BF16 weights are
    /// multiplied at [`Precision::Fine`]. [`Precision::Fast`] by itself leaves them in f32.
    pub fn rounding_floats(self) -> Self {
        Self { policy: Policy { rounds_floats: true, ..self.policy }, ..self }
    }

    /// Makes room to multiply rows of `columns` weights by up to `inputs` inputs, in one product or several.
    pub fn add(&mut self, ty: TensorType, columns: usize, inputs: usize) {
        let Some(kernels) = Kernels::of(ty) else { return };
        if self.policy.precision == Precision::Fast {
            self.inputs = self.inputs.max(unit_lines(columns, inputs));
        }
        if let Method::Strips(kernel) = self.policy.choose(kernels, inputs) {
            self.inputs = self.inputs.max(kernel.layout().input_lines(columns, inputs));
            self.strip = self.strip.max(kernel.layout().strip_lines(columns));
        }
    }

    /// The bytes that [`allocate`](Self::allocate) takes.
    pub fn bytes(&self) -> usize {
        (self.inputs + self.threads * self.strip) * size_of::<Line>()
    }

    /// The workspace.
    pub fn allocate(&self) -> Workspace {
        Workspace {
            policy: self.policy,
            inputs: Vec::with_capacity(self.inputs),
            strips: (0..self.threads).map(|_| Vec::with_capacity(self.strip)).collect(),
            cancel: self.cancel.clone(),
        }
    }
}

/// The first `len` lines of a buffer that only grows.
pub(super) fn sized(buffer: &mut Vec<Line>, len: usize) -> &mut [Line] {
    if buffer.len() < len {
        buffer.resize(len, Line::default());
    }
    &mut buffer[..len]
}
