//! Sixteen groups of weights, and their nearest points under a scale.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16, mask32x16, u16x16, u32x16};

use super::nearest::{Nearest, Tables, Vector};
use super::{Choice, DOWN, Lattice, RUN, Signs};
use crate::block::{Batch, UNIT};
use crate::search::{Lanes, group_costs, reciprocal};
use crate::simd::{Fused, LANES, Target};

/// Sixteen groups of `N` weights, each divided by its largest magnitude and stripped of the signs
/// that will be stored.
pub(super) struct Groups<'a, S: Target, const N: usize> {
    pub lattice: &'a Lattice,
    x: [f32x16<S>; N],
    w: [f32x16<S>; N],
    pub span: f32x16<S>,
    /// The factors that bring the errors of a block's groups to one unit.
    pub costs: f32x16<S>,
    signs: [u32x16<S>; 4],
}

/// A rounding of 16 groups.
#[derive(Clone, Copy)]
pub(super) struct Rounding<S: Target> {
    pub scale: f32x16<S>,
    pub error: f32x16<S>,
    halves: [u32x16<S>; 8],
}

impl<S: Target> Rounding<S> {
    #[inline(always)]
    fn add(&mut self, point: usize, nearest: Nearest<S>) {
        self.error += nearest.distance;
        self.halves[point] = nearest.halves;
    }

    /// In each lane, this if its error is lower, else `other`.
    #[inline(always)]
    pub fn or(self, other: &Self) -> Self {
        self.in_lanes(self.error.simd_lt(other.error), other)
    }

    /// This in the lanes of `chosen`, and `other` in the rest.
    #[inline(always)]
    pub fn in_lanes(mut self, chosen: mask32x16<S>, other: &Self) -> Self {
        for (halves, other) in self.halves.iter_mut().zip(other.halves) {
            *halves = chosen.select(*halves, other);
        }
        Self { scale: chosen.select(self.scale, other.scale), error: chosen.select(self.error, other.error), ..self }
    }
}

impl<'a, S: Target, const N: usize> Groups<'a, S, N> {
    #[inline(always)]
    pub fn load(simd: S, lattice: &'a Lattice, batch: &Batch, start: usize) -> Self {
        let [mut x, mut w] = [[f32x16::splat(simd, 0.0); N]; 2];
        let Lanes { extreme, importance, .. } = Lanes::load(batch, start, &mut x, &mut w);
        let span = extreme.abs();
        let shrink = reciprocal(span);
        let mut signs = [u32x16::splat(simd, 0); 4];
        for ((x, w), signs) in x.as_chunks_mut::<RUN>().0.iter_mut().zip(w.as_chunks().0).zip(&mut signs) {
            for x in x.iter_mut() {
                *x *= shrink;
            }
            if !lattice.is_shifted() {
                *signs = strip_signs(x, w, lattice.signs == Signs::Even);
            }
        }
        Self { lattice, x, w, span, costs: group_costs(span, importance, UNIT / N), signs }
    }

    /// The nearest points at `scale`. Kept out of line, because it is large and called from many places.
    #[inline(never)]
    pub fn round(&self, tables: &mut Tables<S>, scale: f32x16<S>) -> Rounding<S> {
        scale.simd.vectorize(
            #[inline(always)]
            || {
                let simd = scale.simd;
                let lattice = self.lattice;
                let codebook = lattice.codebook;
                let dimensions = lattice.codebook.dimensions;
                let blank = Rounding { scale, error: f32x16::splat(simd, 0.0), halves: [u32x16::splat(simd, 0); 8] };
                let target = |point: usize, shift| Vector {
                    x: &self.x[point * dimensions..],
                    w: &self.w[point * dimensions..],
                    shift,
                };
                // A shifted point is sought both ways; otherwise two points are sought together.
                let is_shifted = lattice.is_shifted();
                let mut roundings = [blank; 2];
                for point in (0..N / dimensions).step_by(if is_shifted { 1 } else { 2 }) {
                    let pair = if is_shifted {
                        [target(point, 1.0), target(point, -1.0)]
                    } else {
                        [target(point, 0.0), target(point + 1, 0.0)]
                    };
                    let [first, second] = tables.nearest(codebook, &pair, scale);
                    let down = Nearest { halves: second.halves | DOWN, ..second };
                    match lattice.signs {
                        Signs::PointShift => roundings[0].add(point, down.or(first)),
                        Signs::GroupShift => {
                            roundings[0].add(point, first);
                            roundings[1].add(point, down);
                        }
                        Signs::Free | Signs::Even => {
                            roundings[0].add(point, first);
                            roundings[0].add(point + 1, second);
                        }
                    }
                }
                if lattice.signs == Signs::GroupShift { roundings[1].or(&roundings[0]) } else { roundings[0] }
            },
        )
    }

    /// The scale that gives the codebook each group's energy.
    #[inline(always)]
    pub fn matching_energy(&self) -> f32x16<S> {
        let mut squares = f32x16::splat(self.span.simd, 0.0);
        for x in &self.x {
            squares = x.fused(*x, squares);
        }
        (squares / N as f32).sqrt() / self.lattice.codebook.index().rms
    }

    /// The scale of least error for the points of `rounding`, and what it costs to miss that scale by one.
    #[inline(never)]
    pub fn solve(&self, rounding: &Rounding<S>) -> (f32x16<S>, f32x16<S>) {
        self.span.simd.vectorize(
            #[inline(always)]
            || {
                let codebook = self.lattice.codebook;
                let zero = f32x16::splat(self.span.simd, 0.0);
                let base = codebook.levels.len() as f32;
                let per_half = codebook.dimensions / 2;
                let mut wxl = zero;
                let mut wll = zero;
                for (point, &halves) in rounding.halves[..N / codebook.dimensions].iter().enumerate() {
                    let shift = match self.lattice.is_shifted() {
                        true => (halves & DOWN).simd_eq(0).select(zero + 1.0, zero - 1.0),
                        false => zero,
                    };
                    for (half, number) in [halves >> 8, halves].into_iter().enumerate() {
                        // A half's number has a digit for each of its coordinates, the last one lowest.
                        let mut number: f32x16<S> = (number & 255).bitcast::<i32x16<S>>().to_float();
                        for index in (0..per_half).rev().map(|place| (2 * point + half) * per_half + place) {
                            let higher = ((number + 0.5) * base.recip()).floor();
                            let digit = number - higher * base;
                            number = higher;
                            let mut level = zero;
                            for (candidate, &value) in codebook.levels.iter().enumerate() {
                                level = digit.simd_eq(candidate as f32).select(shift + f32::from(value), level);
                            }
                            wxl = (self.w[index] * level).fused(self.x[index], wxl);
                            wll = (self.w[index] * level).fused(level, wll);
                        }
                    }
                }
                (wxl.max(0.0) * reciprocal(wll) + 0.0, wll)
            },
        )
    }

    /// The fields that store `best`.
    #[inline(always)]
    pub fn choice(&self, scales: u16x16<S>, sub_scales: f32x16<S>, best: &Rounding<S>) -> Choice {
        let lattice = self.lattice;
        let sub_scales = sub_scales.to_array().map(|sub| sub as u8);
        let mut choice = Choice { scales: scales.to_array(), sub_scales, points: [0; _], signs: [0; _] };
        let numbers = &lattice.codebook.index().numbers;
        let per_group = N / lattice.codebook.dimensions;
        for lane in 0..LANES {
            for point in 0..per_group {
                let [second, first, ..] = best.halves[point][lane].to_le_bytes();
                choice.points[lane * per_group + point] = numbers[usize::from(first)][usize::from(second)];
            }
            for run in 0..N / RUN {
                let bits = if lattice.is_shifted() { best.halves[run][lane] / DOWN } else { self.signs[run][lane] };
                choice.signs[lane * N / RUN + run] = bits as u8;
            }
        }
        choice
    }
}

/// Makes `x` positive and returns a bit for each sign removed. Where the count must be `even` and
/// is not, the weight that suffers least takes the wrong sign, and so stays negative.
#[inline(always)]
pub(super) fn strip_signs<S: Target>(x: &mut [f32x16<S>; RUN], w: &[f32x16<S>; RUN], even: bool) -> u32x16<S> {
    let none = u32x16::splat(x[0].simd, 0);
    let mut signs = none;
    let mut cheapest = none;
    let mut lowest = f32x16::splat(none.simd, f32::MAX);
    for (position, (x, w)) in x.iter().zip(w).enumerate() {
        let bit = u32x16::splat(none.simd, 1 << position);
        let cost = x.abs() * *w;
        signs |= x.simd_lt(0.0).select(bit, none);
        cheapest = cost.simd_lt(lowest).select(bit, cheapest);
        lowest = lowest.min(cost);
    }
    if even {
        signs ^= (signs.count_ones() & 1).simd_eq(1).select(cheapest, none);
    }
    for (position, x) in x.iter_mut().enumerate() {
        *x = (signs & (1 << position)).simd_eq(0).select(*x, -*x);
    }
    signs
}
