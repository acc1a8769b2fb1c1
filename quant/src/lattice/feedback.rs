//! Choosing the scales and points of a lattice under error feedback, for 16 rows at once.
//!
//! Errors pass from one run of eight weights to the next. Within a run, the nearest point is sought
//! as if the columns were independent.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, u32x16};
use half::f16;

use super::groups::strip_signs;
use super::nearest::{Nearest, Tables, Vector};
use super::{Block, DOWN, Lattice, RUN, Signs};
use crate::block::{BATCH, ScaleOverflow, UNIT};
use crate::dispatch;
use crate::search::coder::{Coder, Group, Vectors, for_batches};
use crate::search::reciprocal;
use crate::simd::{Fused, Isa, LANES, Line, Target};

/// Sub-scales to try, beside the plain encoder's. Feedback widens a group, so more lie above.
const TRIALS: [f32; 4] = [0.0, 1.0, -1.0, 2.0];

/// What each row stores for eight weights.
#[derive(Clone, Copy, Default)]
struct Run {
    points: [[u16; 2]; LANES],
    signs: [u8; LANES],
}

/// The plain encoder goes first, and fixes each block's scale.
pub(crate) struct PointCoder {
    lattice: Lattice,
    pack: fn(Block, &mut [u8]),
    /// The scale and sub-scale of each group.
    groups: Vec<[Line; 2]>,
    runs: Vec<Run>,
}

impl PointCoder {
    pub fn new(
        isa: Isa,
        lattice: Lattice,
        pack: fn(Block, &mut [u8]),
        rows: &[f32],
        importance: &[f32],
    ) -> Result<Self, ScaleOverflow> {
        let count = importance.len() / lattice.group;
        let mut seen = 0;
        let mut groups = vec![[Line::default(); 2]; count];
        for_batches(rows, importance, |batch, bytes| {
            lattice.encode(isa, batch, &mut bytes[..lattice.ty.bytes_for(BATCH)], |block, _| {
                for &sub_scale in block.sub_scales {
                    let [scales, sub_scales] = &mut groups[seen % count];
                    let lane = seen / count;
                    if lane < LANES {
                        (scales.0[lane], sub_scales.0[lane]) = (block.scale.to_f32(), sub_scale.into());
                    }
                    seen += 1;
                }
            })
        })?;
        Ok(Self { lattice, pack, groups, runs: vec![Run::default(); importance.len() / RUN] })
    }

    #[inline(always)]
    fn search<S: Target>(&mut self, simd: S, group: &Group, values: &mut [Line]) {
        let lattice = &self.lattice;
        let [scale, sub_scale] = &mut self.groups[group.number()];
        let len = values.len();
        let (x, emphasis) = group.load(simd, values);
        let plain = sub_scale.load(simd);
        let mut tables = Tables::new(simd);
        let shifts: &[f32] = if lattice.signs == Signs::GroupShift { &[1.0, -1.0] } else { &[0.0] };
        let mut least = f32x16::splat(simd, f32::INFINITY);
        for (offset, shift) in TRIALS.iter().flat_map(|offset| shifts.iter().map(move |shift| (*offset, *shift))) {
            let sub = (plain + offset).max(0.0).min(f32::from(lattice.highest_sub_scale));
            let step = scale.load(simd) * lattice.unit * sub.fused(2.0, 1.0);
            let mut targets = x;
            let mut rounded = x;
            let mut runs = [Run::default(); 4];
            let mut error = f32x16::splat(simd, 0.0);
            for (first, run) in (0..len).step_by(RUN).zip(&mut runs) {
                let (wanted, costs) = aim(group, first, [&x, &targets, &emphasis], reciprocal(step));
                let coordinates = nearest(lattice, &mut tables, wanted, &costs, shift, run);
                for index in first..first + RUN {
                    rounded[index] = coordinates[group.columns[index] % RUN].load(simd) * step;
                    let miss = targets[index] - rounded[index];
                    error = (emphasis[index] * group.costs[index] * miss).fused(miss, error);
                    group.pass_on(index, x[index] - rounded[index], &mut targets[..len]);
                }
            }
            let better = error.simd_lt(least);
            (least, *sub_scale) = (least.min(error), better.select(sub, sub_scale.load(simd)).into());
            for (value, rounded) in values.iter_mut().zip(rounded) {
                *value = better.select(rounded, value.load(simd)).into();
            }
            for (run, columns) in runs.iter().zip(group.columns.chunks(RUN)) {
                let kept = &mut self.runs[columns[0] / RUN];
                for lane in (0..LANES).filter(|lane| better.to_bitmask() >> lane & 1 == 1) {
                    (kept.points[lane], kept.signs[lane]) = (run.points[lane], run.signs[lane]);
                }
            }
        }
    }
}

/// The best values for the run from `first` on, times `shrink`, and the cost of an error in each,
/// both in the order of the row.
#[inline(always)]
fn aim<S: Target>(
    group: &Group,
    first: usize,
    [x, targets, emphasis]: [&Vectors<S>; 3],
    shrink: f32x16<S>,
) -> ([f32x16<S>; RUN], [f32x16<S>; RUN]) {
    let mut targets = *targets;
    let mut wanted = [shrink; RUN];
    let mut costs = [shrink; RUN];
    let end = first + RUN;
    for index in first..end {
        let place = group.columns[index] % RUN;
        let passes = &group.passes[index];
        let passed: f32 = (index + 1..end).map(|later| group.costs[later] * passes[later] * passes[later]).sum();
        costs[place] = emphasis[index] * (group.costs[index] + passed);
        // The bounds keep distances finite in a group far larger than its block's scale allows.
        wanted[place] = (targets[index] * shrink).max(-1e6).min(1e6);
        group.pass_on(index, x[index] - targets[index], &mut targets[..end]);
    }
    (wanted, costs)
}

/// Fills `run` with what is nearest to `x`, and gives its signed coordinates.
#[inline(always)]
fn nearest<S: Target>(
    lattice: &Lattice,
    tables: &mut Tables<S>,
    mut x: [f32x16<S>; RUN],
    w: &[f32x16<S>; RUN],
    shift: f32,
    run: &mut Run,
) -> [Line; RUN] {
    let simd = x[0].simd;
    let codebook = lattice.codebook;
    let dimensions = lattice.codebook.dimensions;
    let mut signs = u32x16::splat(simd, u32::from(shift < 0.0));
    if !lattice.is_shifted() {
        signs = strip_signs(&mut x, w, lattice.signs == Signs::Even);
    }
    let shifts = if lattice.signs == Signs::PointShift { [1.0, -1.0] } else { [shift; 2] };
    let second = dimensions % RUN;
    let pair = [Vector { x: &x, w, shift: shifts[0] }, Vector { x: &x[second..], w: &w[second..], shift: shifts[1] }];
    let mut found = tables.nearest(codebook, &pair, f32x16::splat(simd, 1.0));
    if lattice.signs == Signs::PointShift {
        found[0] = Nearest { halves: found[1].halves | DOWN, ..found[1] }.or(found[0]);
        signs = found[0].halves >> DOWN.trailing_zeros();
    }
    run.signs = signs.to_array().map(|signs| signs as u8);
    look_up(lattice, [found[0].halves.to_array(), found[1].halves.to_array()], run)
}

#[inline(never)]
fn look_up(lattice: &Lattice, halves: [[u32; LANES]; 2], run: &mut Run) -> [Line; RUN] {
    let index = lattice.codebook.index();
    let dimensions = lattice.codebook.dimensions;
    let mut out = [Line::default(); RUN];
    for (lane, (points, &signs)) in run.points.iter_mut().zip(&run.signs).enumerate() {
        for (part, point) in points[..RUN / dimensions].iter_mut().enumerate() {
            let [second, first, ..] = halves[part][lane].to_le_bytes();
            *point = index.numbers[usize::from(first)][usize::from(second)];
            let coordinates = &index.coordinates[usize::from(*point) * dimensions..][..dimensions];
            for (place, coordinate) in (part * dimensions..).zip(coordinates) {
                out[place].0[lane] = match lattice.is_shifted() {
                    true => coordinate + 1.0 - f32::from(2 * signs),
                    false => coordinate * (1.0 - f32::from(2 * (signs >> place & 1))),
                };
            }
        }
    }
    out
}

impl Coder for PointCoder {
    fn group_len(&self) -> usize {
        self.lattice.group
    }

    fn round(&mut self, isa: Isa, group: &Group, values: &mut [Line]) -> Result<(), ScaleOverflow> {
        dispatch!(isa, simd => self.search(simd, group, values));
        Ok(())
    }

    fn pack(&self, lane: usize, out: &mut [u8]) {
        let per_run = RUN / self.lattice.codebook.dimensions;
        let blocks = self.groups.chunks_exact(UNIT / self.lattice.group).zip(self.runs.chunks_exact(UNIT / RUN));
        for ((groups, runs), out) in blocks.zip(out.chunks_exact_mut(self.lattice.ty.block_bytes())) {
            let sub_scales: Vec<_> = groups.iter().map(|[_, sub_scale]| sub_scale.0[lane] as u8).collect();
            let points: Vec<_> = runs.iter().flat_map(|run| &run.points[lane][..per_run]).copied().collect();
            let signs: Vec<_> = runs.iter().map(|run| run.signs[lane]).collect();
            let scale = f16::from_f32(groups[0][0].0[lane]);
            (self.pack)(Block { scale, sub_scales: &sub_scales, points: &points, signs: &signs }, out);
        }
    }
}
