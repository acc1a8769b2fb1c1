//! Choosing the scales and codes of a grid under error feedback, for 16 rows at once.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use half::f16;

use super::fit::extreme_positions;
use super::groups::{Levels, Steps, nearest_in_table, range, reciprocal};
use super::{Block, Grid, to_f16};
use crate::block::{BATCH, ScaleOverflow, UNIT};
use crate::dispatch;
use crate::search::coder::{Coder, Group, Vectors, for_batches};
use crate::simd::{Fused, Isa, LANES, Line, Target};

/// How far past each end level the furthest weight is tried, in steps.
const OVERHANGS: [f32; 5] = [-0.4, -0.15, 0.1, 0.35, 0.6];

/// A group's step is `scale * sub_scale`, and its min is `min * sub_min`.
#[derive(Clone, Copy, Default)]
struct Fields {
    scale: Line,
    min: Line,
    sub_scale: Line,
    sub_min: Line,
}

/// The plain encoder goes first. Its choice is each group's first trial, and where groups share
/// their block's scale, that stays.
pub(crate) struct LevelCoder {
    grid: Grid,
    pack: fn(Block, &mut [u8]),
    groups: Vec<Fields>,
    /// For each column.
    codes: Vec<[u8; LANES]>,
}

impl LevelCoder {
    pub fn new(
        isa: Isa,
        grid: Grid,
        pack: fn(Block, &mut [u8]),
        rows: &[f32],
        importance: &[f32],
    ) -> Result<Self, ScaleOverflow> {
        let count = importance.len() / grid.group;
        let mut seen = 0;
        let mut groups = vec![Fields::default(); count];
        for_batches(rows, importance, |batch, bytes| {
            grid.encode(isa, batch, &mut bytes[..grid.ty.bytes_for(BATCH)], |block, _| {
                for (&sub_scale, &sub_min) in block.sub_scales.iter().zip(block.sub_mins) {
                    let Fields { scale, min, sub_scale: scales, sub_min: mins } = &mut groups[seen % count];
                    let lane = seen / count;
                    if lane < LANES {
                        (scale.0[lane], min.0[lane]) = (block.scale.to_f32(), block.min.to_f32());
                        (scales.0[lane], mins.0[lane]) = (sub_scale.into(), sub_min.into());
                    }
                    seen += 1;
                }
            })
        })?;
        Ok(Self { grid, pack, groups, codes: vec![[0; LANES]; importance.len()] })
    }

    #[inline(always)]
    fn search<S: Target>(&mut self, simd: S, group: &Group, values: &mut [Line]) -> Result<(), ScaleOverflow> {
        let grid = &self.grid;
        let fields = &mut self.groups[group.number()];
        let trial = Trial::new(simd, grid, group, values);
        let zero = f32x16::splat(simd, 0.0);
        let (low, high) = range(&trial.x[..values.len()]);
        let shared = Levels { scale: fields.scale.load(simd), min: fields.min.load(simd) };
        let plain =
            Levels { scale: shared.scale * fields.sub_scale.load(simd), min: shared.min * fields.sub_min.load(simd) };

        let mut levels = plain;
        let mut chosen = [zero; _];
        let (mut least, mut stretch) = trial.round(plain, &mut chosen);
        // Mins that share one multiplier cannot differ in sign.
        let floor = if grid.sub_scales.is_some() { low.min(0.0) + 0.0 } else { low };
        let mut positions = finer_positions(grid);
        for number in 0.. {
            let ideal = match (grid.has_mins, OVERHANGS.get(number / OVERHANGS.len()), positions.next()) {
                (true, Some(&below), _) => {
                    let scale = (high - floor) / (grid.highest as f32 + below + OVERHANGS[number % OVERHANGS.len()]);
                    Levels { scale, min: -scale.fused(below, floor) }
                }
                (false, _, Some(position)) => {
                    Levels { scale: high.simd_ge(-low).select(high, low) / position, min: zero }
                }
                _ => break,
            };
            let tried = match subs(grid, shared, ideal) {
                Some(subs) => Levels { scale: shared.scale * subs.scale, min: shared.min * subs.min },
                None => ideal,
            };
            let (error, its_stretch) = trial.round(tried, &mut chosen);
            let better = error.simd_lt(least);
            levels = tried.or(better, levels);
            (least, stretch) = (better.select(error, least), better.select(its_stretch, stretch));
        }

        trial.round(levels, &mut chosen);
        match subs(grid, shared, levels) {
            Some(subs) => (fields.sub_scale, fields.sub_min) = (subs.scale.into(), subs.min.into()),
            None => {
                levels = Levels { scale: to_f16(levels.scale * stretch)?.1, min: to_f16(levels.min * stretch)?.1 };
                (fields.scale, fields.min) = (levels.scale.into(), levels.min.into());
            }
        }
        for ((value, level), &column) in values.iter_mut().zip(chosen).zip(&group.columns) {
            *value = (level * levels.scale - levels.min).into();
            self.codes[column] =
                (level + f32::from(grid.zero)).to_int::<fearless_simd::i32x16<S>>().to_array().map(|code| code as u8);
        }
        Ok(())
    }
}

/// The plain encoder's trials, and one between each two. Feedback makes every trial a fresh draw.
fn finer_positions(grid: &Grid) -> impl Iterator<Item = f32> {
    let neighbours = extreme_positions(grid).zip(extreme_positions(grid).skip(1));
    extreme_positions(grid).chain(neighbours.filter(|(a, b)| a * b > 0.0).map(|(a, b)| (a + b) / 2.0))
}

/// The integers that bring a block's `shared` scale and min nearest to `ideal`, if it has such.
#[inline(always)]
fn subs<S: Target>(grid: &Grid, shared: Levels<S>, ideal: Levels<S>) -> Option<Levels<S>> {
    let (lowest, highest) = grid.sub_scales?;
    let scale = (ideal.scale * reciprocal(shared.scale)).round_ties_even().max(lowest as f32).min(highest as f32);
    // The min follows the scale so that the middle level stays where it was.
    let min = ideal.min + (scale * shared.scale - ideal.scale) * (grid.highest as f32 / 2.0);
    Some(Levels { scale, min: (min * reciprocal(shared.min)).round_ties_even().max(0.0).min(highest as f32) })
}

/// One group, to be rounded under many levels.
struct Trial<'t, S: Target> {
    grid: &'t Grid,
    group: &'t Group,
    x: Vectors<S>,
    costs: Vectors<S>,
    /// The targets that columns would have if the earlier ones were all rounded to zero.
    whole: Vectors<S>,
    steps: Steps,
}

impl<'t, S: Target> Trial<'t, S> {
    #[inline(always)]
    fn new(simd: S, grid: &'t Grid, group: &'t Group, values: &[Line]) -> Self {
        let (x, mut costs) = group.load(simd, values);
        let mut whole = x;
        for index in 0..values.len() {
            costs[index] *= group.costs[index];
            group.pass_on(index, x[index], &mut whole[..values.len()]);
        }
        Self { grid, group, x, costs, whole, steps: grid.steps() }
    }

    /// Fills `chosen` with each column's level. Gives the cost, and the factor for `levels` that it
    /// assumes: the best one where a group has a scale of its own, else one.
    #[inline(never)]
    fn round(&self, levels: Levels<S>, chosen: &mut Vectors<S>) -> (f32x16<S>, f32x16<S>) {
        let simd = levels.scale.simd;
        simd.vectorize(
            #[inline(always)]
            || {
                let grid = self.grid;
                let len = self.group.columns.len();
                let inverse = reciprocal(levels.scale);
                let [lowest, highest] =
                    [f32x16::splat(simd, grid.lowest as f32), f32x16::splat(simd, grid.highest as f32)];
                let mut targets = self.x;
                let [mut error, mut slope, mut size] = [f32x16::splat(simd, 0.0); 3];
                for index in 0..len {
                    let position = (targets[index] + levels.min) * inverse;
                    chosen[index] = match grid.table {
                        Some(_) => nearest_in_table(position, lowest, &self.steps),
                        None => simd.round_within(position, lowest, highest),
                    };
                    let value = chosen[index].fused(levels.scale, -levels.min);
                    self.group.pass_on(index, self.x[index] - value, &mut targets[..len]);
                    let miss = targets[index] - value;
                    let cost = self.costs[index];
                    let reached = self.whole[index] - miss;
                    error = (cost * miss).fused(miss, error);
                    slope = (cost * reached).fused(miss, slope);
                    size = (cost * reached).fused(reached, size);
                }
                let stretch = slope * reciprocal(size) * f32::from(u8::from(grid.sub_scales.is_none()));
                (error - stretch * slope, stretch + 1.0)
            },
        )
    }
}

impl Coder for LevelCoder {
    fn group_len(&self) -> usize {
        self.grid.group
    }

    fn round(&mut self, isa: Isa, group: &Group, values: &mut [Line]) -> Result<(), ScaleOverflow> {
        dispatch!(isa, simd => self.search(simd, group, values))
    }

    fn pack(&self, lane: usize, out: &mut [u8]) {
        let len = self.grid.ty.block_len();
        let per_block = self.grid.groups_per_block();
        let mut codes = [0; UNIT];
        let mut sub_scales = [0; LANES];
        let mut sub_mins = [0; LANES];
        let blocks = self.groups.chunks_exact(per_block).zip(self.codes.chunks_exact(len));
        for ((groups, columns), out) in blocks.zip(out.chunks_exact_mut(self.grid.ty.block_bytes())) {
            codes.iter_mut().zip(columns).for_each(|(code, column)| *code = column[lane]);
            for (index, fields) in groups.iter().enumerate() {
                (sub_scales[index], sub_mins[index]) = (fields.sub_scale.0[lane] as i8, fields.sub_min.0[lane] as u8);
            }
            let [scale, min] = [groups[0].scale, groups[0].min].map(|line| f16::from_f32(line.0[lane]));
            let sub_scales = &sub_scales[..per_block];
            let sub_mins = &sub_mins[..per_block];
            (self.pack)(Block { scale, min, sub_scales, sub_mins, codes: &codes[..len] }, out);
        }
    }
}
