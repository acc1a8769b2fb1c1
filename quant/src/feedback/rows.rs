//! Feedback between rows: each row's rounding error is made up for by the rows still to come.
//!
//! An error E in a matrix costs about tr(Eᵀ G E H) at the model's output, where G holds the second moments of the
//! gradient at the matrix's outputs. A [`Rounder`] sees to H within each row. Here the rows are rounded in steps, and
//! each step's targets move to suit the errors of the earlier ones. The idea is YAQA's (Tseng et al.).

use std::ops::Range;

use ggufkit_gguf::TensorType;
use ndarray::linalg::general_mat_mul;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, s};
use rayon::prelude::*;

use super::factor::{cholesky, damping_of};
use super::{Panels, Rounder};
use crate::cancel::Cancel;
use crate::codec::{Codec, EncodeError, largest_magnitude};
use crate::matmul::Matrix;
use crate::simd::{Isa, LANES};

/// The damping of G with unlimited tokens, and what it gains for each row of a block per token.
const DAMPING: (f32, f32) = (0.03, 1.0);
/// The most steps for one matrix. Rows of one step are rounded side by side, and cannot help one another.
const STEPS: usize = 24;
/// A step has a multiple of this many rows, so that no strip is half empty.
const STEP_ROWS: usize = 2 * LANES;
/// The columns whose targets one thread moves at a time.
const TASK_COLUMNS: usize = 512;

/// How the rows of matrices with one input are dealt into blocks. A block has an equal share of each matrix in turn.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interleaving {
    /// Of each matrix.
    pub rows: Vec<usize>,
    /// The number of blocks.
    pub blocks: usize,
}

impl Interleaving {
    /// The most rows in a block of G. Only rows of one block make up for one another.
    pub const MOST_SIDE: usize = 1024;

    /// The fewest blocks that are small enough, if the rows can be shared evenly among any such.
    pub fn of(rows: Vec<usize>) -> Option<Self> {
        let total: usize = rows.iter().sum();
        let divides = |&blocks: &usize| rows.iter().all(|rows| rows.is_multiple_of(blocks));
        let blocks = (total.div_ceil(Self::MOST_SIDE)..=total.div_ceil(LANES)).find(divides)?;
        Some(Self { rows, blocks })
    }

    /// The places in a block that belong to `matrix`.
    pub fn share(&self, matrix: usize) -> Range<usize> {
        let start = self.rows[..matrix].iter().sum::<usize>() / self.blocks;
        start..start + self.rows[matrix] / self.blocks
    }

    /// The places in a block, padding included.
    pub fn side(&self) -> usize {
        self.share(self.rows.len() - 1).end.next_multiple_of(LANES)
    }
}

/// One matrix to round.
pub struct Part<'p> {
    /// The weights.
    pub matrix: Matrix<'p>,
    /// Their new type.
    pub codec: &'p Codec,
    /// Where they go.
    pub out: &'p mut [u8],
}

/// The order in which the rows of some matrices are rounded, and what each passes on.
pub struct RowFeedback {
    /// The last to be rounded comes first, as in a block.
    steps: Vec<Step>,
    blocks: Vec<Block>,
}

/// Rows of one part that are rounded together: the same positions of every block.
struct Step {
    part: usize,
    positions: Range<usize>,
}

struct Block {
    /// The row at each position, within its part.
    rows: Vec<usize>,
    /// `[position, later position]`: the share of the later one's error by which the first one's target rises.
    passes: Array2<f32>,
}

impl RowFeedback {
    /// For the `chosen` matrices of `layout`. `moments` has the upper triangle of each block of G, side by side, over
    /// this many `samples`. Gives `None` if they are zero or not finite, or on `cancel`.
    pub fn new(
        isa: Isa,
        layout: &Interleaving,
        chosen: &[usize],
        moments: &Panels,
        samples: usize,
        cancel: &Cancel,
    ) -> Option<Self> {
        let side = layout.side();
        let moment = |block: usize, a: usize, b: usize| moments.get(a.min(b), block * side + a.max(b));
        // For each part and block, its places from the least to the most important.
        let rising = |matrix: usize, block: usize| {
            let mut places = Vec::from_iter(layout.share(matrix));
            places.sort_by(|&a, &b| moment(block, a, a).total_cmp(&moment(block, b, b)));
            places
        };
        let ranked: Vec<Vec<_>> =
            chosen.iter().map(|&matrix| (0..layout.blocks).map(|block| rising(matrix, block)).collect()).collect();

        let mut slices = Vec::new();
        for (part, places) in ranked.iter().enumerate() {
            let count = places[0].len();
            let len = (count.div_ceil(STEPS)..).find(|len| (len * layout.blocks).is_multiple_of(STEP_ROWS))?;
            slices.extend((0..count).step_by(len).map(|first| (part, first..count.min(first + len))));
        }
        let importance = |(part, ranks): &(usize, Range<usize>)| {
            let middle = ranks.start.midpoint(ranks.end);
            ranked[*part]
                .iter()
                .enumerate()
                .map(|(block, places)| moment(block, places[middle], places[middle]))
                .sum::<f32>()
        };
        slices.sort_by(|a, b| importance(a).total_cmp(&importance(b)));
        let mut end = 0;
        let step = |(part, ranks): &(usize, Range<usize>)| {
            end += ranks.len();
            Step { part: *part, positions: end - ranks.len()..end }
        };
        let steps: Vec<_> = slices.iter().map(step).collect();

        let damping = DAMPING.0 + DAMPING.1 * side as f32 / samples as f32;
        let block = |block: usize| {
            let mut places = Vec::new();
            let mut rows = Vec::new();
            for (part, ranks) in &slices {
                let share = layout.share(chosen[*part]);
                let own = &ranked[*part][block][ranks.clone()];
                places.extend(own);
                rows.extend(own.iter().map(|place| block * share.len() + place - share.start));
            }
            let diagonal: Vec<_> = places.iter().map(|&place| moment(block, place, place)).collect();
            let added = damping_of(&diagonal, damping, 1e-3);
            let damped = |a: usize, b: usize| moment(block, places[a], places[b]) + if a == b { added[a] } else { 0.0 };
            let factor = cholesky(isa, places.len(), damped, cancel)?;
            Some(Block { passes: passes(&factor, rows.len(), &steps), rows })
        };
        let blocks = (0..layout.blocks).into_par_iter().map(block).collect::<Option<_>>()?;
        Some(Self { steps, blocks })
    }

    /// Encodes `parts`, which are the chosen matrices. An error comes with the number of its part.
    pub fn round(&self, isa: Isa, rounder: &Rounder, parts: &mut [Part]) -> Result<(), (usize, EncodeError)> {
        let columns = parts[0].matrix.columns();
        // By position. Each row's target gives way to its error once it is rounded.
        let mut errors = self.targets(isa, rounder, parts)?;
        let mut moved = Vec::new();
        for Step { part: index, positions } in self.steps.iter().rev().take_while(|_| !rounder.cancel.is_set()) {
            let Part { codec, out, .. } = &mut parts[*index];
            moved.resize(self.blocks.len() * positions.len() * columns, 0.0);
            let by_block = moved.par_chunks_mut(positions.len() * columns).zip(&self.blocks).zip(&errors);
            by_block.for_each(|((moved, block), errors)| block.move_targets(positions, errors, moved));

            let row_bytes = codec.ty().bytes_for(columns);
            let mut bytes = vec![0; codec.ty().bytes_for(moved.len())];
            let matrix =
                Matrix::new(TensorType::F32, columns, bytemuck::cast_slice(&moved)).expect("these are whole rows");
            rounder.round_as_given(isa, matrix, codec, &mut bytes).map_err(|error| (*index, error))?;

            let rows = self.blocks.iter().flat_map(|block| &block.rows[positions.clone()]);
            for (row, bytes) in rows.zip(bytes.chunks_exact(row_bytes)) {
                out[row * row_bytes..][..row_bytes].copy_from_slice(bytes);
            }
            let errors = errors.par_iter_mut().zip(bytes.par_chunks(positions.len() * row_bytes));
            errors.for_each(|(errors, bytes)| {
                let rows = errors[positions.start * columns..].par_chunks_mut(columns).zip(bytes.par_chunks(row_bytes));
                rows.with_min_len(LANES).for_each_init(
                    || vec![0.0; columns],
                    |rounded, (error, bytes)| {
                        codec.decode(isa, bytes, rounded);
                        error.iter_mut().zip(&*rounded).for_each(|(target, rounded)| *target -= rounded);
                    },
                );
            });
        }
        Ok(())
    }

    /// For each block, the weights that would undo the drift best, by position.
    fn targets(&self, isa: Isa, rounder: &Rounder, parts: &[Part]) -> Result<Vec<Vec<f32>>, (usize, EncodeError)> {
        let columns = parts[0].matrix.columns();
        let mut targets: Vec<_> = self.blocks.iter().map(|block| vec![0.0; block.rows.len() * columns]).collect();
        for (index, part) in parts.iter().enumerate() {
            let moved = rounder.drifts().then(|| rounder.targets(isa, part.matrix)).transpose();
            let moved = moved.map_err(|error| (index, error))?;
            let fill = |(out, &row): (&mut [f32], &usize)| {
                match &moved {
                    Some(moved) => out.copy_from_slice(&moved[row * columns..][..columns]),
                    None => part.matrix.decode_row(isa, row, out),
                }
                largest_magnitude(isa, out).map(drop).map_err(|error| (index, error.after(row * columns)))
            };
            for Step { positions, .. } in self.steps.iter().filter(|step| step.part == index) {
                targets.par_iter_mut().zip(&self.blocks).try_for_each(|(targets, block)| {
                    let rows = &block.rows[positions.clone()];
                    targets[positions.start * columns..].par_chunks_mut(columns).zip(rows).try_for_each(fill)
                })?;
            }
        }
        Ok(targets)
    }
}

impl Block {
    /// Sets `moved` to the targets at these `positions` of `errors`, raised for the errors at the later ones.
    fn move_targets(&self, positions: &Range<usize>, errors: &[f32], moved: &mut [f32]) {
        let columns = errors.len() / self.rows.len();
        let errors = ArrayView2::from_shape((self.rows.len(), columns), errors).expect("these are whole rows");
        let mut moved = ArrayViewMut2::from_shape((positions.len(), columns), moved).expect("these are whole rows");
        let passes = self.passes.slice(s![positions.clone(), positions.end..]);
        let tasks: Vec<_> = moved
            .axis_chunks_iter_mut(Axis(1), TASK_COLUMNS)
            .zip(errors.axis_chunks_iter(Axis(1), TASK_COLUMNS))
            .collect();
        tasks.into_par_iter().for_each(|(mut moved, errors)| {
            moved.assign(&errors.slice(s![positions.clone(), ..]));
            general_mat_mul(1.0, &passes, &errors.slice(s![positions.end.., ..]), 1.0, &mut moved);
        });
    }
}

/// With G = L Lᵀ, errors e cost |Lᵀ e|². These are the rises with which each step's own part of that would be zero.
fn passes(factor: &Panels, len: usize, steps: &[Step]) -> Array2<f32> {
    let mut passes = Array2::zeros((len, len));
    for Step { positions, .. } in steps {
        for position in positions.clone().rev() {
            let mut own = ndarray::Array1::from_iter((positions.end..len).map(|later| factor.get(later, position)));
            for other in position + 1..positions.end {
                own.scaled_add(-factor.get(other, position), &passes.slice(s![other, positions.end..]));
            }
            passes.slice_mut(s![position, positions.end..]).assign(&(own / factor.get(position, position)));
        }
    }
    passes
}
