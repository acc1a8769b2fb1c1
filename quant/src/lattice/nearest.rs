//! The nearest point of a codebook under a weighted distance, exactly, for 16 vectors at once.
//!
//! The distance is a sum over coordinates, so it is tabulated for every first and second half of a
//! point. Walking the codebook then takes one minimum for each point. A half's number rides
//! in the lowest bits of its distance, so the minimum also tells which half it was.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, u32x16};

use super::codebook::Codebook;
use crate::simd::{Fused, Target};

const NUMBER_BITS: u32 = 127;

/// The nearest point in each lane.
#[derive(Clone, Copy)]
pub(super) struct Nearest<S: Target> {
    pub distance: f32x16<S>,
    /// The number of its first half, times 256, plus that of its second.
    pub halves: u32x16<S>,
}

/// What to find the nearest point to.
pub(super) struct Vector<'a, S: Target> {
    pub x: &'a [f32x16<S>],
    pub w: &'a [f32x16<S>],
    /// Added to each coordinate of the points.
    pub shift: f32,
}

/// The distance of each half from each of two vectors. Any seven bits are a valid index, which
/// spares the bounds checks.
type Table<S> = [[f32x16<S>; 2]; NUMBER_BITS as usize + 1];

/// Scratch space for the first and second halves.
pub(super) struct Tables<S: Target>([Table<S>; 2]);

impl<S: Target> Tables<S> {
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        Self([[[f32x16::splat(simd, 0.0); 2]; NUMBER_BITS as usize + 1]; 2])
    }

    /// The point that, times `scale`, is nearest to each vector. Two share the cost of the walk.
    #[inline(always)]
    pub fn nearest(&mut self, codebook: &Codebook, vectors: &[Vector<S>; 2], scale: f32x16<S>) -> [Nearest<S>; 2] {
        for (half, table) in self.0.iter_mut().enumerate() {
            for (side, vector) in vectors.iter().enumerate() {
                if codebook.dimensions == 8 {
                    tabulate::<S, 3, 9>(codebook, vector, half, scale, table, side);
                } else {
                    tabulate::<S, 8, 8>(codebook, vector, half, scale, table, side);
                }
            }
        }
        let far = f32x16::splat(scale.simd, f32::MAX);
        let mut best = [Nearest { distance: far, halves: u32x16::splat(scale.simd, 0) }; 2];
        let entry = |half: usize, number: u8| &self.0[half][usize::from(number) & NUMBER_BITS as usize];
        for (first, seconds) in &codebook.index().branches {
            let mut closest = [far; 2];
            for &[a, b] in seconds {
                for (side, closest) in closest.iter_mut().enumerate() {
                    *closest = closest.min(entry(1, a)[side].min(entry(1, b)[side]));
                }
            }
            for (side, best) in best.iter_mut().enumerate() {
                let distance = closest[side] + entry(0, *first)[side];
                let halves = (closest[side].bitcast::<u32x16<S>>() & NUMBER_BITS) | (u32::from(*first) << 8);
                best.halves = distance.simd_lt(best.distance).select(halves, best.halves);
                best.distance = best.distance.min(distance);
            }
        }
        best
    }
}

impl<S: Target> Nearest<S> {
    /// In each lane, this if it is closer, else `other`.
    #[inline(always)]
    pub fn or(self, other: Self) -> Self {
        let closer = self.distance.simd_lt(other.distance);
        Self {
            distance: closer.select(self.distance, other.distance),
            halves: closer.select(self.halves, other.halves),
        }
    }
}

/// The distances of all halves, as sums of two quarters. A quarter is two coordinates of three
/// levels, or one of eight, and so has `Q` values.
#[inline(always)]
fn tabulate<S: Target, const LEVELS: usize, const Q: usize>(
    codebook: &Codebook,
    vector: &Vector<S>,
    half: usize,
    scale: f32x16<S>,
    table: &mut Table<S>,
    side: usize,
) {
    let per_quarter = if Q == LEVELS { 1 } else { 2 };
    let x = &vector.x[half * 2 * per_quarter..];
    let w = &vector.w[half * 2 * per_quarter..];
    let mut quarters = [[scale; Q]; 2];
    for (quarter, sums) in quarters.iter_mut().enumerate() {
        let mut costs = [[scale; LEVELS]; 2];
        for (coordinate, costs) in (quarter * per_quarter..).zip(&mut costs[..per_quarter]) {
            for (cost, &level) in costs.iter_mut().zip(codebook.levels) {
                let miss = scale.fused(f32::from(level) + vector.shift, -x[coordinate]);
                // The constant keeps a numbered distance from being a slow subnormal.
                *cost = (w[coordinate] * miss).fused(miss, 1e-30);
            }
        }
        for (value, sum) in sums.iter_mut().enumerate() {
            *sum = if Q == LEVELS { costs[0][value] } else { costs[0][value / LEVELS] + costs[1][value % LEVELS] };
        }
    }
    for (high, out) in table[..Q * Q].as_chunks_mut::<Q>().0.iter_mut().enumerate() {
        for (low, out) in out.iter_mut().enumerate() {
            let distance = quarters[0][high] + quarters[1][low];
            out[side] = ((distance.bitcast::<u32x16<S>>() & !NUMBER_BITS) | (high * Q + low) as u32).bitcast();
        }
    }
}
