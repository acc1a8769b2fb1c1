//! Many inputs times weights of any type, in f32.

use std::ops::Range;

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use super::Matrix;
use super::strips::{Job, Kernel, Layout, steps_of};
use crate::block::UNIT;
use crate::dispatch;
use crate::simd::{Isa, LANES, Line, Target, load_padded};

const TILE: usize = 6;

pub(super) struct Floats;

impl Kernel for Floats {
    fn layout(&self) -> Layout {
        Layout { tile: TILE, step: LANES, input_bytes: size_of::<Line>(), panel_lines: LANES, span: 3 * UNIT }
    }

    fn arrange(&self, isa: Isa, input: &[f32], place: usize, tile: &mut [u8]) {
        dispatch!(isa, simd => for (values, line) in input.chunks(LANES).zip(steps_of::<Line>(tile, place, TILE)) {
            *line = load_padded(simd, values).into();
        });
    }

    fn unpack(&self, isa: Isa, matrix: &Matrix, columns: Range<usize>, panel: &mut [Line]) {
        let mut decoded = [[Line::default(); UNIT / LANES]; LANES];
        for (start, out) in columns.step_by(UNIT).zip(panel.chunks_exact_mut(UNIT)) {
            for (row, decoded) in decoded[..matrix.rows()].iter_mut().enumerate() {
                matrix.decode_unit(isa, row, start, decoded);
            }
            dispatch!(isa, simd => for (index, out) in out.chunks_exact_mut(LANES).enumerate() {
                simd.transpose(|row| &decoded[row][index].0, out, |lane| lane);
            });
        }
    }

    fn multiply(&self, isa: Isa, job: Job) {
        #[inline(always)]
        fn run<S: Target>(simd: S, job: Job) {
            if S::WIDE { tiles::<S, 4>(simd, job) } else { tiles::<S, 1>(simd, job) }
        }
        dispatch!(isa, simd => run(simd, job));
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant bounds keep the tile in registers")]
fn tiles<S: Target, const V: usize>(simd: S, job: Job) {
    job.tiles::<S, Line, V, TILE, 1>(
        simd,
        #[inline(always)]
        |panels, steps| {
            let mut totals = [[f32x16::splat(simd, 0.0); V]; TILE];
            for (step, inputs) in steps.iter().enumerate() {
                let mut weights = panels;
                for v in 0..V {
                    weights[v] = &panels[v][step * LANES..][..LANES];
                }
                for column in 0..LANES {
                    for t in 0..TILE {
                        let input = f32x16::splat(simd, inputs[t].0[column]);
                        for v in 0..V {
                            totals[t][v] = weights[v][column].load(simd).mul_add(input, totals[t][v]);
                        }
                    }
                }
            }
            // A copy, or the compiler keeps the sums where the caller wants them, and stores them at every step.
            let mut finished = [[f32x16::splat(simd, 0.0); V]; TILE];
            for t in 0..TILE {
                for v in 0..V {
                    finished[t][v] = totals[t][v] + 0.0;
                }
            }
            finished
        },
    );
}
