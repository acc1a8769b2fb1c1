//! The CPU backend. Its operations run on the current rayon pool.

mod attention;
mod cache;
mod delta;
pub(crate) mod math;

use std::borrow::Cow;
use std::ops::Range;

use ggufkit_gguf::arch::{Activation, Hyperparameters, Position, Recurrence};
use ggufkit_gguf::{TensorSource, TensorType};
use ggufkit_quant::{Isa, Matrix, Precision, Workspace, dispatch};
use rayon::prelude::*;

use self::attention::Scratch;
use self::cache::Cache;
use crate::backend::{AttentionOptions, Backend, DeltaParameters, Normalisation};
use crate::device::Device;
use crate::error::Result;

/// Values below which an element-wise task is not worth another thread.
const TASK: usize = 1 << 15;

pub(crate) struct Cpu {
    isa: Isa,
    precision: Precision,
    workspace: Workspace,
    attention: Vec<Scratch>,
}

pub(crate) struct StoredMatrix<'a> {
    ty: TensorType,
    columns: usize,
    bytes: Cow<'a, [u8]>,
}

impl StoredMatrix<'_> {
    fn view(&self) -> Matrix<'_> {
        Matrix::new(self.ty, self.columns, &self.bytes).expect("types and shapes are checked before loading")
    }
}

impl Cpu {
    pub fn new(device: &Device) -> Self {
        let (isa, precision, threads) = (device.isa, device.precision, device.threads());
        let attention = (0..threads).map(|_| Scratch::default()).collect();
        Self { isa, precision, workspace: Workspace::new(isa, precision, threads), attention }
    }
}

/// Calls `work` with each piece of `len` values and its offset, in parallel if there is much to do.
fn for_pieces(values: &mut [f32], len: usize, work: impl Fn(usize, &mut [f32]) + Sync) {
    let pieces = values.par_chunks_mut(len).enumerate().with_min_len(TASK.div_ceil(len));
    pieces.for_each(|(index, piece)| work(index * len, piece));
}

impl Backend for Cpu {
    type Matrix<'a> = StoredMatrix<'a>;
    type Buffer = Vec<f32>;
    type Cache = Cache;
    type State = delta::State;

    fn matrix<'a>(&self, source: &'a dyn TensorSource, tensor: usize, rows: Range<usize>) -> Result<StoredMatrix<'a>> {
        let info = &source.tensors()[tensor];
        let (ty, columns) = (info.ty(), info.row_len() as usize);
        let range = rows.start * ty.bytes_for(columns)..rows.end * ty.bytes_for(columns);
        let bytes = match source.mapped(tensor) {
            Some(all) => all[range].into(),
            None => {
                let mut bytes = vec![0; range.len()];
                source.read(tensor, range.start as u64, &mut bytes)?;
                bytes.into()
            }
        };
        Ok(StoredMatrix { ty, columns, bytes })
    }

    fn cache(&self, model: &Hyperparameters, context: usize) -> Result<Cache> {
        Cache::new(model, context, self.precision)
    }

    fn state(&self, shape: Recurrence) -> Result<delta::State> {
        delta::State::new(shape)
    }

    fn zero(&self, out: &mut Vec<f32>, len: usize) {
        out.clear();
        out.resize(len, 0.0);
    }

    fn upload(&self, values: &[f32], out: &mut Vec<f32>) {
        values.clone_into(out);
    }

    fn download<'b>(&self, buffer: &'b mut Vec<f32>) -> &'b [f32] {
        buffer
    }

    fn select(&self, from: &Vec<f32>, values: Range<usize>, out: &mut Vec<f32>) {
        from[values].clone_into(out);
    }

    fn pick(&self, from: &Vec<f32>, width: usize, vectors: &[usize], out: &mut Vec<f32>) {
        out.resize(vectors.len() * width, 0.0);
        for_pieces(out, width, |offset, out| out.copy_from_slice(&from[vectors[offset / width] * width..][..width]));
    }

    fn is_finite(&self, buffer: &Vec<f32>) -> bool {
        let finite =
            |values: &[f32]| dispatch!(self.isa, _simd => values.iter().fold(true, |all, x| all & x.is_finite()));
        buffer.par_chunks(4 * TASK).all(finite)
    }

    fn gather(&self, matrix: &StoredMatrix, rows: &[u32], out: &mut Vec<f32>) {
        out.resize(rows.len() * matrix.columns, 0.0);
        for_pieces(out, matrix.columns, |offset, out| {
            matrix.view().decode_row(self.isa, rows[offset / matrix.columns] as usize, out);
        });
    }

    fn multiply(&mut self, matrix: &StoredMatrix, input: &Vec<f32>, out: &mut Vec<f32>) {
        let matrix = matrix.view();
        out.resize(input.len() / matrix.columns() * matrix.rows(), 0.0);
        matrix.multiply(input, out, &mut self.workspace);
    }

    fn add(&self, sum: &mut Vec<f32>, addend: &Vec<f32>) {
        let piece = if addend.len() < sum.len() { addend.len() } else { TASK };
        for_pieces(sum, piece, |offset, sum| {
            let addend = &addend[offset % addend.len()..];
            dispatch!(self.isa, _simd => sum.iter_mut().zip(addend).for_each(|(sum, addend)| *sum += addend));
        });
    }

    fn add_weighted(&self, sum: &mut Vec<f32>, vectors: &[usize], weights: &[f32], addend: &Vec<f32>) {
        let width = addend.len() / vectors.len();
        dispatch!(self.isa, _simd => for ((vector, weight), addend) in vectors.iter().zip(weights).zip(addend.chunks_exact(width)) {
            sum[vector * width..].iter_mut().zip(addend).for_each(|(sum, addend)| *sum += weight * addend);
        });
    }

    fn scale(&self, values: &mut Vec<f32>, factor: f32) {
        for_pieces(values, TASK, |_, values| values.iter_mut().for_each(|value| *value *= factor));
    }

    fn soft_cap(&self, values: &mut Vec<f32>, cap: f32) {
        for_pieces(values, TASK, |_, values| dispatch!(self.isa, simd => math::soft_cap(simd, cap, values)));
    }

    fn add_squares(&self, input: &Vec<f32>, tokens: usize, sums: &mut Vec<f32>) {
        /// Columns in a task. Each column is summed in token order, whatever the threads.
        const STRIP: usize = 256;
        let columns = input.len() / tokens;
        sums.resize(columns, 0.0);
        sums.par_chunks_mut(STRIP).enumerate().for_each(|(strip, sums)| {
            dispatch!(self.isa, _simd => for token in input.chunks_exact(columns) {
                sums.iter_mut().zip(&token[strip * STRIP..]).for_each(|(sum, value)| *sum += value * value);
            });
        });
    }

    fn normalise(&self, norm: &Normalisation<Vec<f32>>, input: &Vec<f32>, out: &mut Vec<f32>) {
        out.resize(input.len(), 0.0);
        for_pieces(out, norm.weight.len(), |offset, out| {
            dispatch!(self.isa, simd => math::normalise(simd, norm, &input[offset..][..out.len()], out));
        });
    }

    fn activate(&self, activation: Activation, values: &mut Vec<f32>, linear: Option<&Vec<f32>>) {
        for_pieces(values, TASK, |offset, values| {
            let linear = linear.map(|linear| &linear[offset..][..values.len()]);
            dispatch!(self.isa, simd => math::activate(simd, activation, values, linear));
        });
    }

    fn rotate(&self, model: &Hyperparameters, values: &mut Vec<f32>, turns: &Vec<f32>) {
        let per_token = model.rope.dims / 2 * 2;
        let Some(tokens) = turns.len().checked_div(per_token) else { return };
        let width = values.len() / tokens;
        for_pieces(values, width, |offset, token| {
            let turns = &turns[offset / width * per_token..][..per_token];
            dispatch!(self.isa, _simd => for head in token.chunks_exact_mut(model.head_size) {
                let turn = |[x, y]: [f32; 2], &[cos, sin]: &[f32; 2]| [x * cos - y * sin, x * sin + y * cos];
                if model.family.position == Position::RopeAdjacent {
                    head.as_chunks_mut().0.iter_mut().zip(turns.as_chunks().0).for_each(|(pair, by)| *pair = turn(*pair, by));
                } else {
                    let (first, second) = head.split_at_mut(per_token / 2);
                    first.iter_mut().zip(second).zip(turns.as_chunks().0).for_each(|((x, y), by)| [*x, *y] = turn([*x, *y], by));
                }
            });
        });
    }

    fn attend(
        &mut self,
        cache: &mut Cache,
        position: usize,
        options: &AttentionOptions<Vec<f32>>,
        [queries, keys, values]: &[Vec<f32>; 3],
        out: &mut Vec<f32>,
    ) {
        cache.store(self.isa, position, keys, values);
        out.resize(queries.len(), 0.0);
        attention::attend(self.isa, cache, position, options, queries, out, &mut self.attention);
    }

    fn recur(
        &self,
        state: &mut delta::State,
        position: usize,
        parameters: &DeltaParameters<Vec<f32>>,
        inputs: &mut [Vec<f32>; 3],
        out: &mut Vec<f32>,
    ) {
        if position == 0 {
            state.reset();
        }
        state.convolve(self.isa, parameters, &mut inputs[0]);
        state.advance(self.isa, parameters, inputs, out);
    }
}
