//! The nearest point of a codebook under a weighted distance, exactly, for 16 vectors at once.
//!
//! The distance is a sum over coordinates, so it is tabulated for every first and second half of a
//! point. Walking the codebook then takes one minimum for each point. A second half's number rides
//! in the lowest bits of its distance, so the minimum also tells which half it was.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, u32x16};

use super::codebook::{Codebook, HALVES};
use crate::simd::Target;

const NUMBER_BITS: u32 = 127;

/// The nearest point in each lane.
#[derive(Clone, Copy)]
pub(super) struct Nearest<S: Target> {
    pub distance: f32x16<S>,
    /// The number of its first half, times 256, plus that of its second.
    pub halves: u32x16<S>,
}

/// Scratch tables. There is room for any byte as an index, which spares the bounds checks.
pub(super) struct Tables<S: Target> {
    first: [f32x16<S>; HALVES],
    second: [f32x16<S>; NUMBER_BITS as usize + 1],
}

impl<S: Target> Tables<S> {
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        let zero = f32x16::splat(simd, 0.0);
        Self { first: [zero; HALVES], second: [zero; NUMBER_BITS as usize + 1] }
    }

    /// The point that, with `shift` added to each coordinate and times `scale`, is nearest to `x`.
    #[inline(always)]
    pub fn nearest(
        &mut self,
        codebook: &Codebook,
        x: &[f32x16<S>],
        w: &[f32x16<S>],
        scale: f32x16<S>,
        shift: f32,
    ) -> Nearest<S> {
        let half = codebook.dimensions / 2;
        if half == 4 {
            tabulate::<S, 3, 9>(codebook, &x[..half], &w[..half], scale, shift, &mut self.first, false);
            tabulate::<S, 3, 9>(codebook, &x[half..], &w[half..], scale, shift, &mut self.second, true);
        } else {
            tabulate::<S, 8, 8>(codebook, &x[..half], &w[..half], scale, shift, &mut self.first, false);
            tabulate::<S, 8, 8>(codebook, &x[half..], &w[half..], scale, shift, &mut self.second, true);
        }
        let far = f32x16::splat(scale.simd, f32::MAX);
        let mut best = Nearest { distance: far, halves: u32x16::splat(scale.simd, 0) };
        for (first, seconds) in &codebook.index().branches {
            let second = |number: u8| self.second[usize::from(number) & NUMBER_BITS as usize];
            let (pairs, last) = seconds.as_chunks();
            let (mut even, mut odd) = (last.first().map_or(far, |&number| second(number)), far);
            for &[a, b] in pairs {
                (even, odd) = (even.min(second(a)), odd.min(second(b)));
            }
            let closest = even.min(odd);
            let distance = closest + self.first[usize::from(*first)];
            let halves = (closest.bitcast::<u32x16<S>>() & NUMBER_BITS) | (u32::from(*first) << 8);
            best = Nearest { distance, halves }.or(best);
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
    x: &[f32x16<S>],
    w: &[f32x16<S>],
    scale: f32x16<S>,
    shift: f32,
    out: &mut [f32x16<S>],
    numbered: bool,
) {
    let per_quarter = if Q == LEVELS { 1 } else { 2 };
    let mut quarters = [[scale; Q]; 2];
    for (quarter, sums) in quarters.iter_mut().enumerate() {
        let mut costs = [[scale; LEVELS]; 2];
        for (coordinate, costs) in (quarter * per_quarter..).zip(&mut costs[..per_quarter]) {
            for (cost, &level) in costs.iter_mut().zip(codebook.levels) {
                let miss = scale.mul_sub_precise(f32::from(level) + shift, x[coordinate]);
                // The constant keeps a numbered distance from being a slow subnormal.
                *cost = (w[coordinate] * miss).mul_add_precise(miss, 1e-30);
            }
        }
        for (value, sum) in sums.iter_mut().enumerate() {
            *sum = if Q == LEVELS { costs[0][value] } else { costs[0][value / LEVELS] + costs[1][value % LEVELS] };
        }
    }
    for (high, out) in out[..Q * Q].as_chunks_mut::<Q>().0.iter_mut().enumerate() {
        for (low, out) in out.iter_mut().enumerate() {
            let distance = quarters[0][high] + quarters[1][low];
            let with_number = (distance.bitcast::<u32x16<S>>() & !NUMBER_BITS) | (high * Q + low) as u32;
            *out = if numbered { with_number.bitcast() } else { distance };
        }
    }
}
