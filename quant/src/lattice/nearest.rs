//! The nearest point of a codebook under a weighted distance, exactly, for 16 vectors at once.
//!
//! The distance is a sum over coordinates, so it is tabulated for every quarter of a point, and from those for every
//! second half. Walking the codebook then takes one minimum for each point. A half's number rides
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

/// The distance of each value of a quarter from each of two vectors. A quarter is two coordinates of three levels, or
/// one of eight.
type Quarter<S> = [[f32x16<S>; 2]; 9];

/// Scratch space.
pub(super) struct Tables<S: Target> {
    quarters: [Quarter<S>; 4],
    /// Any seven bits are a valid index, which spares the bounds checks.
    second_halves: [[f32x16<S>; 2]; NUMBER_BITS as usize + 1],
}

impl<S: Target> Tables<S> {
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        let zeros = [f32x16::splat(simd, 0.0); 2];
        Self { quarters: [[zeros; _]; _], second_halves: [zeros; _] }
    }

    /// The point that, times `scale`, is nearest to each vector. Two share the cost of the walk.
    #[inline(always)]
    pub fn nearest(&mut self, codebook: &Codebook, vectors: &[Vector<S>; 2], scale: f32x16<S>) -> [Nearest<S>; 2] {
        for (side, vector) in vectors.iter().enumerate() {
            if codebook.dimensions == 8 {
                self.tabulate_pairs(codebook, vector, scale, side);
                self.join_second_half::<9>(side);
            } else {
                self.tabulate_singles(codebook, vector, scale, side);
                self.join_second_half::<8>(side);
            }
        }
        let far = f32x16::splat(scale.simd, f32::MAX);
        let mut best = [Nearest { distance: far, halves: u32x16::splat(scale.simd, 0) }; 2];
        let second = |number: u8| &self.second_halves[usize::from(number) & NUMBER_BITS as usize];
        for branch in &codebook.index().branches {
            let mut closest = *second(branch.lead);
            for &[a, b] in &branch.others {
                for (side, closest) in closest.iter_mut().enumerate() {
                    *closest = closest.min(second(a)[side].min(second(b)[side]));
                }
            }
            let high = &self.quarters[0][usize::from(branch.quarters[0])];
            let low = &self.quarters[1][usize::from(branch.quarters[1])];
            for (side, best) in best.iter_mut().enumerate() {
                let distance = closest[side] + (high[side] + low[side]);
                let halves = (closest[side].bitcast::<u32x16<S>>() & NUMBER_BITS) | (u32::from(branch.first) << 8);
                best.halves = distance.simd_lt(best.distance).select(halves, best.halves);
                best.distance = best.distance.min(distance);
            }
        }
        best
    }

    #[inline(always)]
    fn tabulate_pairs(&mut self, codebook: &Codebook, vector: &Vector<S>, scale: f32x16<S>, side: usize) {
        let levels = &codebook.levels[..3];
        let levels = [vector.level(scale, levels[0]), vector.level(scale, levels[1]), vector.level(scale, levels[2])];
        for (index, quarter) in self.quarters.iter_mut().enumerate() {
            let late = 2 * index + 1;
            let lows = [vector.cost(late, levels[0]), vector.cost(late, levels[1]), vector.cost(late, levels[2])];
            for (out, level) in quarter.as_chunks_mut::<3>().0.iter_mut().zip(levels) {
                let high = vector.cost(2 * index, level);
                for (out, low) in out.iter_mut().zip(lows) {
                    out[side] = high + low;
                }
            }
        }
    }

    #[inline(always)]
    fn tabulate_singles(&mut self, codebook: &Codebook, vector: &Vector<S>, scale: f32x16<S>, side: usize) {
        for (value, &level) in codebook.levels[..8].iter().enumerate() {
            let level = vector.level(scale, level);
            for (coordinate, quarter) in self.quarters.iter_mut().enumerate() {
                quarter[value][side] = vector.cost(coordinate, level);
            }
        }
    }

    /// For quarters that have `Q` values.
    #[inline(always)]
    fn join_second_half<const Q: usize>(&mut self, side: usize) {
        let [_, _, highs, lows] = &self.quarters;
        for (high, out) in self.second_halves[..Q * Q].as_chunks_mut::<Q>().0.iter_mut().enumerate() {
            for (low, out) in out.iter_mut().enumerate() {
                let distance = highs[high][side] + lows[low][side];
                out[side] = ((distance.bitcast::<u32x16<S>>() & !NUMBER_BITS) | (high * Q + low) as u32).bitcast();
            }
        }
    }
}

impl<S: Target> Vector<'_, S> {
    #[inline(always)]
    fn level(&self, scale: f32x16<S>, level: i8) -> f32x16<S> {
        scale * (f32::from(level) + self.shift)
    }

    #[inline(always)]
    fn cost(&self, coordinate: usize, level: f32x16<S>) -> f32x16<S> {
        let miss = level - self.x[coordinate];
        // The constant keeps a numbered distance from being a slow subnormal.
        (self.w[coordinate] * miss).fused(miss, 1e-30)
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
