//! Matrices as panels of 16 columns, and the one product that all the algebra is built on.
//!
//! Sums run in a fixed order, so results depend on neither threads nor instruction set.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use rayon::prelude::*;

use crate::dispatch;
use crate::simd::{Fused, Isa, LANES, Line, Target};

/// A square of 16 lines.
pub(super) type Tile = [Line; LANES];
/// Panels that one task holds, so that they stay in its cache while the other operand streams by.
pub(super) const BAND: usize = 8;
/// Lines of each operand that fit the first-level cache together.
const SPAN: usize = 128;

/// A matrix whose columns are cut into panels. A panel is one [`Line`] for each row, and the last
/// is completed with zeros.
#[derive(Clone, Debug, Default)]
pub struct Panels {
    /// The number of rows.
    pub depth: usize,
    /// Panel after panel.
    pub lines: Vec<Line>,
}

impl Panels {
    /// A matrix of zeros.
    pub fn zeros(width: usize, depth: usize) -> Self {
        Self { depth, lines: bytemuck::zeroed_vec(width.div_ceil(LANES) * depth) }
    }

    /// The number of panels.
    pub fn count(&self) -> usize {
        self.lines.len() / self.depth.max(1)
    }

    pub(super) fn panel(&self, index: usize) -> &[Line] {
        &self.lines[index * self.depth..][..self.depth]
    }

    /// The value in `row` and `column`.
    pub fn get(&self, row: usize, column: usize) -> f32 {
        self.lines[column / LANES * self.depth + row].0[column % LANES]
    }

    /// Becomes `depth` rows of `width` values. `row` gives each as a factor, values, and perhaps
    /// values to subtract before that factor applies.
    pub fn fill<'a>(
        &mut self,
        width: usize,
        depth: usize,
        row: impl Fn(usize) -> (f32, &'a [f32], Option<&'a [f32]>) + Sync,
    ) {
        self.depth = depth;
        self.lines.resize(width.div_ceil(LANES) * depth, Line::default());
        let padded = |values: &[f32]| match values.first_chunk() {
            Some(whole) => *whole,
            None => std::array::from_fn::<_, LANES, _>(|lane| values.get(lane).copied().unwrap_or(0.0)),
        };
        self.lines.par_chunks_mut(BAND * depth).enumerate().for_each(|(band, panels)| {
            for index in 0..depth {
                let (factor, values, less) = row(index);
                for (panel, first) in panels.chunks_exact_mut(depth).zip((band * BAND * LANES..).step_by(LANES)) {
                    let values = padded(&values[first..]);
                    let less = less.map(|less| padded(&less[first..]));
                    let less = less.unwrap_or_default();
                    panel[index] = Line(std::array::from_fn(|lane| factor * (values[lane] - less[lane])));
                }
            }
        });
    }

    /// Adds the summed squares of each column to `sums`.
    pub fn add_squares_to(&self, sums: &mut [f32]) {
        sums.par_chunks_mut(LANES).enumerate().with_min_len(BAND).for_each(|(panel, sums)| {
            for line in self.panel(panel) {
                sums.iter_mut().zip(line.0).for_each(|(sum, value)| *sum += value * value);
            }
        });
    }

    /// Adds `factor` times a matrix of the same shape.
    pub fn add_scaled(&mut self, factor: f32, other: &Self) {
        self.lines.par_iter_mut().zip(&other.lines).with_min_len(1 << 12).for_each(|(sums, terms)| {
            sums.0.iter_mut().zip(terms.0).for_each(|(sum, term)| *sum += factor * term);
        });
    }

    /// Adds `rows`ᵀ × `columns`. With `upper`, it holds square blocks of the diagonal side by side, of which only the
    /// tiles on and above the diagonal are computed.
    pub fn add_product(&mut self, isa: Isa, rows: &Self, columns: &Self, upper: bool) {
        let depth = self.depth;
        // The longest tasks go first.
        self.lines.chunks_mut(BAND * depth).enumerate().rev().par_bridge().for_each(|(band, panels)| {
            let tiles = depth / LANES;
            for tile in 0..tiles {
                for (panel, column) in panels.chunks_exact_mut(depth).zip(band * BAND..) {
                    let row = if upper { column / tiles * tiles + tile } else { tile };
                    if !upper || row <= column {
                        add_tile(isa, &mut panel.as_chunks_mut().0[tile], columns.panel(column), rows.panel(row));
                    }
                }
            }
        });
    }
}

/// Adds to `tile[t]` the sum over k of `vectors[k]` times lane t of `factors[k]`.
#[inline(never)]
pub(super) fn add_tile(isa: Isa, tile: &mut Tile, vectors: &[Line], factors: &[Line]) {
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "constant bounds keep the sums in registers")]
    fn part<S: Target, const FIRST: usize, const N: usize>(
        simd: S,
        tile: &mut Tile,
        vectors: &[Line],
        factors: &[Line],
    ) {
        let mut sums = [f32x16::splat(simd, 0.0); N];
        for (vector, factors) in vectors.iter().zip(factors) {
            let vector = vector.load(simd);
            for t in 0..N {
                sums[t] = vector.fused(factors.0[FIRST + t], sums[t]);
            }
        }
        for t in 0..N {
            tile[FIRST + t] = (tile[FIRST + t].load(simd) + sums[t]).into();
        }
    }
    #[inline(always)]
    fn spans<S: Target>(simd: S, tile: &mut Tile, vectors: &[Line], factors: &[Line]) {
        for (vectors, factors) in vectors.chunks(SPAN).zip(factors.chunks(SPAN)) {
            if S::WIDE {
                part::<S, 0, 16>(simd, tile, vectors, factors);
            } else {
                part::<S, 0, 6>(simd, tile, vectors, factors);
                part::<S, 6, 5>(simd, tile, vectors, factors);
                part::<S, 11, 5>(simd, tile, vectors, factors);
            }
        }
    }
    dispatch!(isa, simd => spans(simd, tile, vectors, factors));
}
