//! Choosing scales and points for the formats that store runs of weights as points of a codebook.
//!
//! As in [`crate::search`], each lane holds one group. A group is rounded to its exactly nearest
//! points under several trial scales, and keeps the best. The block's scale follows from its largest
//! group, and each group then takes the better of the two stored scales around its own.

pub(crate) mod codebook;
pub(crate) mod feedback;
mod nearest;

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16, u32x16};
use ggufkit_gguf::TensorType;
use half::f16;

use self::codebook::Codebook;
use self::nearest::{Nearest, Tables, Vector};
use crate::block::{BATCH, Batch, ScaleOverflow, UNIT};
use crate::dispatch;
use crate::search::{Lanes, block_extremes, reciprocal, to_f16};
use crate::simd::{Fused, Isa, LANES, Target};

/// Weights that share a byte of signs.
const RUN: usize = 8;
/// Marks, beside its halves, a point that is shifted down.
const DOWN: u32 = 1 << 16;

/// How a format gives weights their signs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Signs {
    /// Points are magnitudes, and each weight has a sign.
    Free,
    /// The same, but each eight weights have an even number of minus signs.
    Even,
    /// Points are signed, and each group is shifted up or down by 1.
    GroupShift,
    /// The same, with a shift for each point.
    PointShift,
}

/// The points and scales that a format offers. A weight is
/// `scale * (2 * sub_scale + 1) * unit * coordinate`.
#[derive(Clone, Copy)]
pub(crate) struct Lattice {
    pub ty: TensorType,
    pub codebook: &'static Codebook,
    pub group: usize,
    pub signs: Signs,
    pub highest_sub_scale: u8,
    pub unit: f32,
    /// Trial scales, as multiples of the one that gives the codebook the group's energy. Each costs
    /// a search, so large codebooks have few.
    pub trials: &'static [f32],
}

/// One block's fields, ready to pack.
pub(crate) struct Block<'a> {
    pub scale: f16,
    pub sub_scales: &'a [u8],
    pub points: &'a [u16],
    /// For each eight weights: a bit for each minus sign, or 1 for a shift down.
    pub signs: &'a [u8],
}

/// The result for 16 groups. A block's scale is repeated in each of its groups.
struct Choice {
    scales: [u16; LANES],
    sub_scales: [u8; LANES],
    points: [u16; BATCH / 4],
    signs: [u8; BATCH / RUN],
}

impl Lattice {
    /// Encodes `batch`, calling `pack` with each block and its bytes of `out`.
    pub fn encode(
        &self,
        isa: Isa,
        batch: &Batch,
        out: &mut [u8],
        mut pack: impl FnMut(Block, &mut [u8]),
    ) -> Result<(), ScaleOverflow> {
        let span = LANES * self.group;
        let groups = UNIT / self.group;
        let points = UNIT / self.codebook.dimensions;
        for (part, out) in out.chunks_exact_mut(self.ty.bytes_for(span)).enumerate() {
            let choice = match self.group {
                16 => dispatch!(isa, simd => Groups::<_, 16>::load(simd, self, batch, part * span).choose()),
                _ => dispatch!(isa, simd => Groups::<_, 32>::load(simd, self, batch, part * span).choose()),
            }?;
            for (index, out) in out.chunks_exact_mut(self.ty.block_bytes()).enumerate() {
                let block = Block {
                    scale: f16::from_bits(choice.scales[index * groups]),
                    sub_scales: &choice.sub_scales[index * groups..][..groups],
                    points: &choice.points[index * points..][..points],
                    signs: &choice.signs[index * UNIT / RUN..][..UNIT / RUN],
                };
                pack(block, out);
            }
        }
        Ok(())
    }

    fn is_shifted(&self) -> bool {
        matches!(self.signs, Signs::GroupShift | Signs::PointShift)
    }
}

/// Sixteen groups of `N` weights, each divided by its largest magnitude and stripped of the signs
/// that will be stored.
struct Groups<'a, S: Target, const N: usize> {
    lattice: &'a Lattice,
    x: [f32x16<S>; N],
    w: [f32x16<S>; N],
    span: f32x16<S>,
    signs: [u32x16<S>; 4],
}

/// A rounding of 16 groups.
#[derive(Clone, Copy)]
struct Rounding<S: Target> {
    scale: f32x16<S>,
    error: f32x16<S>,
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
    fn or(mut self, other: &Self) -> Self {
        let better = self.error.simd_lt(other.error);
        for (halves, other) in self.halves.iter_mut().zip(other.halves) {
            *halves = better.select(*halves, other);
        }
        Self { scale: better.select(self.scale, other.scale), error: better.select(self.error, other.error), ..self }
    }
}

impl<'a, S: Target, const N: usize> Groups<'a, S, N> {
    #[inline(always)]
    fn load(simd: S, lattice: &'a Lattice, batch: &Batch, start: usize) -> Self {
        let Lanes { mut x, w, extreme, .. } = Lanes::<S, N>::load(simd, batch, start);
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
        Self { lattice, x, w, span, signs }
    }

    /// The nearest points at `scale`. Kept out of line, because it is large and called from many places.
    #[inline(never)]
    fn round(&self, tables: &mut Tables<S>, scale: f32x16<S>) -> Rounding<S> {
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

    /// The best real-valued scale of each group.
    #[inline(always)]
    fn fit(&self, tables: &mut Tables<S>) -> f32x16<S> {
        let simd = self.span.simd;
        let codebook = self.lattice.codebook;
        let mut squares = f32x16::splat(simd, 0.0);
        for x in &self.x {
            squares = x.fused(*x, squares);
        }
        let matched = (squares / N as f32).sqrt() / codebook.index().rms;
        let mut best = self.round(tables, matched * self.lattice.trials[0]);
        for &trial in &self.lattice.trials[1..] {
            best = self.round(tables, matched * trial).or(&best);
        }
        // A group with an outlier may do best with that on the top level.
        if !self.lattice.is_shifted() {
            best = self
                .round(tables, f32x16::splat(simd, 1.0 / f32::from(codebook.levels[codebook.levels.len() - 1])))
                .or(&best);
        }
        self.solve(&best) * self.span
    }

    /// The scale of least error for the points of `rounding`.
    #[inline(always)]
    fn solve(&self, rounding: &Rounding<S>) -> f32x16<S> {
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
        wxl.max(0.0) * reciprocal(wll) + 0.0
    }

    #[inline(always)]
    fn choose(&self) -> Result<Choice, ScaleOverflow> {
        let lattice = self.lattice;
        let mut tables = Tables::new(self.span.simd);
        let ideal = self.fit(&mut tables);
        let highest = f32::from(lattice.highest_sub_scale);
        let step = block_extremes(ideal, UNIT / N) / (2.0 * highest + 1.0);
        let (scales, _) = to_f16(step / lattice.unit)?;

        // In a group far smaller than its block, the cap keeps the squared distances finite.
        let shrink = reciprocal(self.span);
        let normalised_step = (step * shrink.simd_gt(0.0).select(shrink, shrink + 1e30)).min(1e6);
        let below = ((ideal * reciprocal(step) - 1.0) * 0.5).floor().max(0.0).min(highest - 1.0) + 0.0;
        let lower = self.round(&mut tables, (below * 2.0 + 1.0) * normalised_step);
        let upper = self.round(&mut tables, (below * 2.0 + 3.0) * normalised_step);
        let sub_scales = upper.error.simd_lt(lower.error).select(below + 1.0, below);
        let best = upper.or(&lower);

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
        Ok(choice)
    }
}

/// Makes `x` positive and returns a bit for each sign removed. Where the count must be `even` and
/// is not, the weight that suffers least takes the wrong sign, and so stays negative.
#[inline(always)]
fn strip_signs<S: Target>(x: &mut [f32x16<S>; RUN], w: &[f32x16<S>; RUN], even: bool) -> u32x16<S> {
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
