//! The damped second moments of a matrix's inputs, reordered and factored as H = L Lᵀ.

use rayon::prelude::*;

use super::panels::{BAND, Panels, Tile, add_tile};
use crate::cancel::Cancel;
use crate::dispatch;
use crate::recipe::Effort;
use crate::simd::{Fused, Isa, LANES, Line};

/// The sizes of the runs of columns that some format rounds together, smallest first.
const RUNS: [usize; 3] = [8, 16, 32];
/// A column is damped by its own moment, up to this many medians. Beyond lie the few huge channels,
/// whose errors are the most worth passing on.
const MEDIANS: f32 = 10.0;
/// What huge columns are damped by all the same, so that f32 can tell them apart. It grows tenfold
/// whenever the factoring fails.
const LEAST_DAMPING: f32 = 1e-4;
/// The damping of H with unlimited inputs, and what it gains for each column per input. Feedback
/// moves errors into directions that the text leaves empty; with the usual 1%, other texts pay for it.
const DAMPING: (f32, f32) = (0.35, 0.5);
/// The first of those for a text that the model wrote itself, which leaves fewer directions empty.
const DAMPING_OF_OWN_TEXT: f32 = 0.15;
/// With this many inputs for each column, half of the drift is corrected.
const HALF_TRUST: f32 = 2.0;

/// What the diagonal of H, and the number of inputs, decide before it is factored.
pub struct Conditioning {
    /// That diagonal.
    pub squares: Vec<f32>,
    /// The column at each position of the factor.
    pub order: Vec<usize>,
    /// The share of the drift that is corrected.
    pub trust: f32,
    damping: f32,
}

impl Conditioning {
    /// For the summed `squares` of each column over this many `samples`.
    pub fn new(squares: Vec<f32>, samples: usize, effort: Effort) -> Self {
        // The fewer inputs there are for each column, the more of what they show is chance.
        let scarcity = squares.len() as f32 / samples as f32;
        let least = if effort == Effort::High { DAMPING_OF_OWN_TEXT } else { DAMPING.0 };
        let trust = 1.0 / (1.0 + HALF_TRUST * scarcity);
        Self { order: rising_order(&squares), squares, trust, damping: least + DAMPING.1 * scarcity }
    }

    /// What is added to each column's moment, after so many `failures` to factor them.
    pub fn damping(&self, failures: i32) -> Vec<f32> {
        damping_of(&self.squares, self.damping, LEAST_DAMPING * 10f32.powi(failures))
    }
}

pub(super) struct Factor {
    /// The column at each position. Positions are rounded from the last to the first.
    pub order: Vec<usize>,
    /// What was added to each column's moment.
    pub damping: Vec<f32>,
    /// L, with its transpose in the other triangle.
    pub both: Panels,
}

impl Factor {
    /// `moments` has its upper triangle filled. Gives `None` if it is zero or not finite, or on `cancel`.
    pub fn new(isa: Isa, moments: &Panels, conditioning: &Conditioning, cancel: &Cancel) -> Option<Self> {
        let order = &conditioning.order;
        (0..5).take_while(|_| !cancel.is_set()).find_map(|failures| {
            let damping = conditioning.damping(failures);
            let damped = |a: usize, b: usize| {
                let [a, b] = [order[a], order[b]];
                moments.get(a.min(b), a.max(b)) + if a == b { damping[a] } else { 0.0 }
            };
            let both = cholesky(isa, order.len(), damped, cancel)?;
            Some(Self { order: order.clone(), damping, both })
        })
    }

    /// Multiplies each of `strips` by the inverse of Lᵀ.
    pub fn solve(&self, isa: Isa, strips: &mut Panels, cancel: &Cancel) {
        for block in (0..self.both.count()).take_while(|_| !cancel.is_set()) {
            for strip in strips.lines.chunks_exact_mut(strips.depth) {
                substitute(isa, strip, block, self.both.panel(block));
            }
        }
    }
}

/// Columns from the least to the most important, with every run kept whole. So one factor serves all
/// formats, and the errors that cost most have the most columns left to make up for them.
fn rising_order(diagonal: &[f32]) -> Vec<usize> {
    let (mut order, mut part): (Vec<_>, _) = ((0..diagonal.len()).collect(), 1);
    let weight = |run: &[usize]| run.iter().map(|&column| diagonal[column]).sum::<f32>();
    for whole in RUNS.into_iter().chain([diagonal.len()]) {
        for run in order.chunks_mut(whole) {
            let mut parts: Vec<_> = run.chunks(part).map(<[_]>::to_vec).collect();
            parts.sort_by(|a, b| weight(a).total_cmp(&weight(b)));
            run.copy_from_slice(&parts.concat());
        }
        part = whole;
    }
    order
}

/// What is added to each moment of a `diagonal`: a `share` of a typical one and of itself, and `least` times itself.
pub(super) fn damping_of(diagonal: &[f32], share: f32, least: f32) -> Vec<f32> {
    let mut sorted = diagonal.to_vec();
    sorted.sort_by(f32::total_cmp);
    // Where most columns are never active, the median says nothing.
    let mean = diagonal.iter().map(|&moment| f64::from(moment)).sum::<f64>() / diagonal.len() as f64;
    let median = sorted[sorted.len() / 2].max(mean as f32 * 1e-6);
    diagonal.iter().map(|&moment| share * (median + moment.min(MEDIANS * median)) + least * moment).collect()
}

/// L and its transpose, for the symmetric matrix of `len` rows whose values `entry` gives. `None` if it has no such factor.
pub(super) fn cholesky(
    isa: Isa,
    len: usize,
    entry: impl Fn(usize, usize) -> f32 + Sync,
    cancel: &Cancel,
) -> Option<Panels> {
    let padded = len.next_multiple_of(LANES);
    let mut both = Panels::zeros(padded, padded);
    both.lines.par_chunks_mut(padded).enumerate().for_each(|(index, panel)| {
        for (row, line) in panel[..(index + 1) * LANES].iter_mut().enumerate() {
            for (column, value) in (index * LANES..).zip(&mut line.0) {
                *value = if row.max(column) < len { entry(row, column) } else { f32::from(row == column) };
            }
        }
    });
    factor(isa, &mut both, cancel).then_some(both)
}

/// Cholesky's method, in place. Tells whether every pivot was positive.
fn factor(isa: Isa, matrix: &mut Panels, cancel: &Cancel) -> bool {
    let depth = matrix.depth;
    let count = matrix.count();
    for first in (0..count).step_by(BAND) {
        let (band, later) = matrix.lines[first * depth..].split_at_mut(BAND.min(count - first) * depth);
        let finish = |panel: &mut [Line], done: &[Line]| {
            done.chunks_exact(depth).zip(first..).for_each(|(pivots, block)| substitute(isa, panel, block, pivots));
        };
        for index in 0..band.len() / depth {
            let (done, rest) = band.split_at_mut(index * depth);
            finish(&mut rest[..depth], done);
            if cancel.is_set() || !factor_diagonal(isa, &mut rest[..depth], first + index) {
                return false;
            }
        }
        later.par_chunks_mut(depth).for_each(|panel| finish(panel, band));
    }
    for column in 0..count {
        let (earlier, rest) = matrix.lines.split_at_mut(column * depth);
        for (panel, tile) in earlier.chunks_exact_mut(depth).zip(rest.as_chunks::<LANES>().0) {
            panel.as_chunks_mut().0[column] =
                std::array::from_fn::<_, LANES, _>(|row| Line(tile.map(|line| line.0[row])));
        }
    }
    true
}

#[allow(clippy::needless_range_loop, reason = "both triangles are indexed")]
fn factor_diagonal(isa: Isa, panel: &mut [Line], block: usize) -> bool {
    let (earlier, tile) = panel.split_at_mut(block * LANES);
    let mut known = Tile::default();
    add_tile(isa, &mut known, earlier, earlier);
    for row in 0..LANES {
        for column in row..LANES {
            let within: f32 = tile[..row].iter().map(|line| line.0[row] * line.0[column]).sum();
            let rest = tile[row].0[column] - known[row].0[column] - within;
            if column == row && !(rest.is_normal() && rest > 0.0) {
                return false;
            }
            let value = if column == row { rest.sqrt() } else { rest / tile[row].0[row] };
            (tile[row].0[column], tile[column].0[row]) = (value, value);
        }
    }
    true
}

/// One block of forward substitution in 16 vectors. `pivots` is the factor's panel of that number.
fn substitute(isa: Isa, strip: &mut [Line], block: usize, pivots: &[Line]) {
    let (earlier, tile) = strip.split_at_mut(block * LANES);
    let mut known = Tile::default();
    let pivots_within = &pivots[block * LANES..];
    add_tile(isa, &mut known, earlier, pivots);
    dispatch!(isa, simd => for row in 0..LANES {
        let mut sum = known[row].load(simd);
        for (solved, pivots) in tile[..row].iter().zip(pivots_within) {
            sum = solved.load(simd).fused(pivots.0[row], sum);
        }
        tile[row] = ((tile[row].load(simd) - sum) / pivots_within[row].0[row]).into();
    });
}
